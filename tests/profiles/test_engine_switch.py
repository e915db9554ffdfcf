"""A started profile belongs to one engine, by whatever address that is reached."""

import pytest

from driver import plant
from orchestrator.engines.docker.endpoint import find_endpoint


def test_only_the_engine_that_started_a_profile_acts_on_it(live, model, engine, tmp_path):
    live.create("work", model=model)
    taken = live.json("snapshot", "create", "work")["id"]
    live.ok("up", "work")
    live.kill_supervisor()
    folder = live.data("work").parent
    assert (folder / "engine-id").read_text() == engine.info().id != ""

    plant(folder, {"engine-id": "another engine"})
    for arguments in (
        "down work", "up work", "restart work", "profile delete work --yes", "profile rename work client",
        "snapshot create work", f"snapshot restore {taken} --yes",
    ):  # fmt: skip
        assert "another Docker engine" in live.refused(*arguments.split())
    assert live.show("work")["state"] == "unknown"
    assert live.inspect("work")["State"]["Running"]

    plant(folder, {"engine-id": engine.info().id})

    if (socket := find_endpoint().socket_path) is None:
        pytest.skip("the engine has no socket to give a second address")
    (tmp_path / "alias").symlink_to(socket)
    live.env["DOCKER_HOST"] = f"unix://{tmp_path}/alias"
    live.ok("down", "work")
    assert live.containers() == []
