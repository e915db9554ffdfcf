import sys

import pytest
from hypothesis import given, strategies as st

from driver import plant
from orchestrator.knowledge.lint import Resolver, lint
from orchestrator.knowledge.notes import read_note

TARGETS = {
    "people/Ada Lovelace.md": "---\naliases: [Countess]\n---\n# Life\n## Work: notes?\nA line. ^Quote-1\n\n"
    "Legacy\n------\n```\n# Hidden\n```\n",
    "media/chart (1).png": b"\x89PNG",
    "v1.2.md": "",
    "cafe\u0301.md": "",
    "概念/记忆.md": "# 上限\n",
}
SOUND = [
    "[[Ada Lovelace]] [[ada LOVELACE]] [[Ada Lovelace.md]] [[people/Ada Lovelace]] [[ Ada Lovelace | her ]]",
    "[[Ada Lovelace#life]] [[Ada Lovelace#Life#Work notes]] [[Ada Lovelace#Legacy|x]]",
    "![[Ada Lovelace#^quote-1]] ![[chart (1).png|300]] [[v1.2]] [[café]] [[记忆#上限]]",
    "| a |\n|---|\n| [[Ada Lovelace\\|her]] |",
    '[a](people/Ada%20Lovelace.md#Life) [b](<./people/Ada Lovelace.md> "t") ![c](media/chart%20(1).png)',
    "[a](https://example.org/x.md) [b](mailto:a@example.org) [c](obsidian://open) [d](#Top)\n# Top\n[[#Top]]",
    "`[[gone]]` ``a ` [[gone]]`` \\[[gone]] <!-- [[gone]]\n--> $$ x[[1]] $$",
    "```\n[[gone]]\n```\n~~~md\n[[gone]]\n~~~\n\n    [[gone]]\n\n> ```\n> [[gone]]\n> ```",
    "````\n```\n[[gone]]\n```\n````\n- a\n  ```\n  [[gone]]\n  ```",
    "$[X,Y](f)$ and $M=[[1,0],[0,1]]$, ($\\$ [a](b)$) $a +\n[b](c)$",
    "<div>\n[[gone]]\n</div>\n\n<pre>\nif [[ -f x ]]\n\n[a](b)\n</pre>",
    'a <span title="[[gone]]">b</span> https://example.org/?q=[[1]] <https://example.org/[a](b)>',
    "a claim[^1](disputed)\n\n%% [[gone]] %%\n\n%%\n![[gone.png]]\n%%",
]
BROKEN = {
    "one\n\n[[gone]]": (3, "no such file"),
    "![[gone.png]]": (1, "no such file"),
    "[a](gone.md)": (1, "no such file"),
    "[[places/Ada Lovelace]]": (1, "no such file"),
    "[[Ada Lovelace#Hidden]]": (1, "no such heading"),
    "[[Ada Lovelace#Work notes#Life]]": (1, "no such heading"),
    "[[Ada Lovelace#^other]]": (1, "no such block"),
    '---\nup: "[[gone]]"\n---\n': (2, "no such file"),
    "---\na: b\n---\n```\nx\n```\n[[gone]]": (7, "no such file"),
    "- a\n\t- b\n\t\t- [[gone]]": (3, "no such file"),
    "a ` stray\n\n[[gone]] and ` another": (3, "no such file"),
    "$5 for [[gone]] and $10": (1, "no such file"),
    "$5 for [[gone]] and US$10": (1, "no such file"),
    "\\$a [[gone]] b$": (1, "no such file"),
    "$a\n\n[[gone]] b$": (3, "no such file"),
    "$a$ [[gone]] $b$": (1, "no such file"),
    "<details>\n\n[[gone]]\n\n</details>": (3, "no such file"),
    "<b>a</b> [[gone]]": (1, "no such file"),
    "|https://example.org|[[gone]]|": (1, "no such file"),
    "%%\na\n%%\n[[gone]] 100%%": (4, "no such file"),
}


@pytest.mark.parametrize("text", SOUND)
def test_links_that_obsidian_follows_or_ignores_are_not_broken(tmp_path, text):
    assert lint(plant(tmp_path, {**TARGETS, "page.md": text})).broken_links == []


@pytest.mark.parametrize(("text", "expected"), BROKEN.items())
def test_a_broken_link_is_told_with_its_line_and_cause(tmp_path, text, expected):
    (found,) = lint(plant(tmp_path, {**TARGETS, "page.md": text})).broken_links
    line, cause = expected
    assert found.line == line
    assert found.reason.partition(" in ")[0] == cause


def test_a_link_by_alias_counts_and_gets_advice(tmp_path):
    report = lint(plant(tmp_path, {**TARGETS, "page.md": "[[countess#Life]]"}))
    assert not report.broken_links
    assert "people/Ada Lovelace.md" not in report.orphans
    assert "[[people/Ada Lovelace|countess]]" in report.alias_links[0].reason


def test_a_link_in_a_comment_keeps_its_page_from_being_an_orphan(tmp_path):
    assert lint(plant(tmp_path, {"index.md": "%% [[page]] %%", "page.md": ""})).problems == 0


def test_of_two_files_with_one_name_the_exact_then_the_nearest_then_the_shortest_wins():
    resolver = Resolver(["a/x.md", "b/deep/x.md", "y.md", "b/y.md"])
    asked = [("x", "b/p.md"), ("x", "c/p.md"), ("y", "b/p.md"), ("./y", "b/p.md"), ("../y", "b/deep/p.md")]
    assert [resolver.resolve(*one) for one in asked] == ["b/deep/x.md", "a/x.md", "y.md", "b/y.md", "b/y.md"]


def test_the_command_lists_each_kind_of_problem_and_fails_only_for_one(hermes, vault):
    assert "Problems: 0" in hermes.ok("vault", "lint", vault).stdout
    more = {"alone.md": "[[alone]] [[side]] [[gone]]", "side.md": "", "old.md": b"caf\xe9"}
    plant(vault, {**more, ".trash/x.md": "[[gone]]", "raw/source.md": ""})

    report = hermes.json("vault", "lint", vault, code=1)

    assert report["broken_links"] == [
        {"page": "alone.md", "line": 1, "link": "[[gone]]", "reason": "no such file"}
    ]
    assert report["orphans"] == ["alone.md"]
    assert report["missing_from_index"] == ["alone.md", "side.md"]
    assert report["unreadable"] == ["old.md, line 1: this is not UTF-8 text"]
    assert "alone.md:1: broken link [[gone]]" in hermes.run("vault", "lint", vault).stdout
    assert "is not a folder" in hermes.refused("vault", "lint", vault / "index.md")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_note_saved_on_windows_reads_like_any_other(tmp_path, encoding):
    saved = "---\r\naliases: A\r\n---\r\n# Top\r\ntext ^b\r\n".encode(encoding)
    report = lint(plant(tmp_path, {"n.md": saved, "index.md": "[[A#Top]] [[n#^b]]"}))
    assert report.problems == 0


def test_a_link_out_of_the_vault_is_not_read(vault, tmp_path):
    (vault / "out.md").symlink_to(plant(tmp_path, {"private.md": "[[SECRET]]"}) / "private.md")
    assert lint(vault).problems == 0


@given(
    st.lists(st.sampled_from([*"[]()`\\#|^!<>\n\t -a", "[[", "]]", "```", "---\n", "$", "%%"])).map("".join)
)
def test_whatever_a_note_holds_each_link_is_on_the_line_that_is_told(text):
    lines = text.split("\n")
    assert all(link.written in lines[link.line - 1] for link in read_note(text).links)


def test_the_work_grows_in_step_with_the_vault_even_when_all_notes_share_a_name(tmp_path):
    def calls(size):
        notes = {f"f{n}/note.md": f"# H\n[[note#H]] [[f{(n + 1) % size}/note]]" for n in range(size)}
        folder, events = plant(tmp_path / str(size), notes), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert lint(folder).problems == 0
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(800) < 4.2 * calls(200)


@pytest.mark.slow
def test_one_broken_link_is_found_among_ten_thousand_notes(hermes, tmp_path):
    notes = {f"f{n % 50}/n{n}.md": f"[[n{n + 1}]]" for n in range(10_000)}
    report = hermes.json("vault", "lint", plant(tmp_path / "large", notes), code=1)
    assert [one["link"] for one in report["broken_links"]] == ["[[n10000]]"]
    assert report["orphans"] == ["f0/n0.md"]
