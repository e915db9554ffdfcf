"""The console's roads into the store. tests/profiles/test_roads.py has the command's."""

from driver import bot_token


def test_a_restore_from_the_console_takes_no_bot_back(console, fake):
    fake.create("old")
    fake.ok("profile", "set", "old", "--bot-token-stdin", stdin=bot_token(7012))
    fake.ok("snapshot", "create", "old")
    fake.ok("profile", "set", "old", "--no-bot")
    fake.ok("profile", "create", "holder", "--bot-token-stdin", stdin=bot_token(7012))
    [snapshot] = fake.json("snapshot", "list", "old")

    assert "already belongs to 'holder'" in console.act(f"/profiles/old/snapshots/{snapshot['id']}/restore")
    assert fake.show("old")["bots"] == []


def test_a_clone_from_the_console_gets_neither_port_nor_bot(console, fake):
    fake.ok("profile", "create", "holder", "--bot-token-stdin", stdin=bot_token(7012))

    console.act("/new-profile", name="new", source="holder", mode="clone-all")

    assert fake.show("new")["bots"] == []
    assert fake.show("new")["port"] != fake.show("holder")["port"]
