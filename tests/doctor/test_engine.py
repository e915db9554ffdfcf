"""`doctor --engine`, and the part of it that the first start on an engine runs."""

import pytest

from driver import plant

# Every process of ours meets an engine that ignores the option that takes the host off a closed network.
ON_A_LEAKY_ENGINE = "from orchestrator.engines.docker import render; render.CLOSED_NETWORK_OPTIONS.clear()"


@pytest.fixture
def first_use(live, tmp_path):
    """A user for whom the engine is new."""
    live.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return live


@pytest.fixture
def leaky(first_use, engine, tmp_path):
    if engine.info().product != "Docker" or engine.info().in_vm:
        pytest.skip("only a Docker on this kernel can be made to leave the host on a network")
    site = plant(tmp_path / "site", {"sitecustomize.py": ON_A_LEAKY_ENGINE})
    first_use.prefix = ["env", f"PYTHONPATH={site}"]
    return first_use


def levels(diagnosis):
    return {finding["check"]: finding["level"] for finding in diagnosis["findings"]}


@pytest.mark.guarantee(1, 3, 4)
def test_what_the_guarantees_rest_on_holds_and_nothing_is_left(live, engine):
    found = levels(live.json("doctor", "--engine"))

    for check in ("hardening", "mounts", "closed", "apart", "internet", "sidecars", "pause", "names"):
        assert found[f"engine.{check}"] == "ok"
    assert found["engine.limits"] == ("ok" if engine.info().has_cgroups else "warning")
    assert live.containers() == []
    assert live.networks() == []


def test_a_network_that_is_not_closed_fails_the_check(leaky):
    assert levels(leaky.json("doctor", "--engine", code=1))["engine.closed"] == "error"


@pytest.mark.parametrize("line", ["up coder", "shell coder -- true", "run Work. --done-when Done."])
def test_no_agent_starts_on_a_network_that_is_not_closed(leaky, model, line):
    leaky.create("coder", model=model)

    assert "a closed network is not closed" in leaky.refused(*line.split(), cwd=leaky.workspace("coder"))
    assert leaky.containers() == []


def test_a_new_engine_is_tried_once(first_use, model):
    first_use.create("coder", model=model)

    assert "This engine is new" in first_use.ok("up", "coder").stderr
    assert "This engine is new" not in first_use.ok("up", "coder").stderr


def test_it_is_not_mixed_with_other_checks(hermes):
    assert "checks the engine alone" in hermes.refused("doctor", "--engine", "--fix", code=2)
