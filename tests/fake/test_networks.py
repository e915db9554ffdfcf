"""Which network a task or a profile is given. tests/fleet/test_internet.py shows what each one reaches."""

import threading

import pytest
import yaml

from orchestrator.engines.spec import Opening
from orchestrator.gateways.egress import may_reach
from orchestrator.store.settings import NetworkSettings

pytestmark = pytest.mark.slow


@pytest.fixture
def coder(coder):
    coder.settings(network={"egress": "internet"})
    coder.seen = {}

    def note(work):
        proxy = coder.engine.box(f"{work.box.spec.network.name}.proxy")
        coder.seen[work.goal] = work.box.spec.network, proxy and proxy.spec.env["FILTER"].split()
        work.answer(work.brief)

    coder.engine.subagent = note
    return coder


def test_a_task_reaches_only_its_model_unless_it_says_and_its_brief_tells_it(coder, tasks):
    file = tasks("alone", {"id": "wide", "network": "profile"}, {"id": "some", "network": ["a.test"]})

    alone, wide, some = (task["answer"] for task in coder.json("fanout", file)["tasks"])

    assert "you reach only your model" in alone
    assert "what your profile may" in wide
    assert "you reach only a.test" in some
    assert {name: (one.egress, bool(one.guard), hosts) for name, (one, hosts) in coder.seen.items()} == {
        "alone": ("none", False, None),
        "wide": ("open", True, None),
        "some": ("none", False, [r"^a\.test$"]),
    }
    assert coder.engine.leftovers() == []


def test_the_setting_is_the_default_of_the_key_and_the_flag_beats_it(coder, project):
    coder.settings(subagents={"network": "profile"})

    coder.ok("run", "usual", "--repo", project)
    coder.ok("run", "narrow", "--repo", project, "--network", "model")

    assert [network.egress for network, _ in coder.seen.values()] == ["open", "none"]


def test_both_sides_of_a_pair_get_its_network(coder, project):
    coder.create("reviewer")

    coder.run("pair", "Work", "--repo", project, "--rounds", 1, "--network", "a.test,b.test")

    assert {tuple(hosts) for _, hosts in coder.seen.values()} == {(r"^a\.test$", r"^b\.test$")}


def test_subagents_that_work_at_once_share_no_network(coder, tasks):
    together, names = threading.Barrier(3), []

    def meet(work):
        names.append(work.box.spec.network.name)
        together.wait(30)
        work.answer("Done.")

    coder.engine.subagent = meet
    coder.ok("fanout", tasks("a", "b", "c"), "--concurrency", 3)

    assert len(set(names)) == 3


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ("profil", "Did you mean 'profile'?"),
        ("open", "cannot stand in a list"),
        ("https://a.test/x", "no scheme, port or path"),
        ("localhost", "names this machine"),
        ("internet,*.a.test", 'cannot have a * beside "internet"'),
    ],
)
def test_a_network_that_is_none_of_these_is_refused(coder, project, given, why):
    assert why in coder.refused("run", "Work", "--repo", project, "--network", given, code=2)


def test_an_address_that_the_agent_writes_into_its_settings_opens_nothing(coder):
    coder.ok("profile", "set", "coder", "--model", "m", "--base-url", "http://192.168.77.20:11434/v1")
    config = coder.data("coder") / "config.yaml"
    config.write_text(config.read_text().replace("192.168.77.20", "192.168.77.99"))

    coder.ok("up", "coder")

    guard = coder.engine.box(coder.container("coder")).spec.network.guard
    assert guard.openings == (Opening("192.168.77.20", 11434),)


def test_a_gateway_that_started_with_open_egress_runs_on_until_the_next_up(coder):
    coder.settings(network={"egress": "open"})
    coder.ok("up", "coder")
    born = coder.engine.box(coder.container("coder")).id
    coder.settings(network={"egress": "internet"})

    [row] = coder.json("ps")
    assert row["state"] == "healthy"
    assert 'egress "internet" applies after' in row["reason"]
    assert "applies after" in coder.ok("ps").stdout
    assert "its egress changed" in coder.run("doctor", "coder").stdout
    assert coder.engine.box(coder.container("coder")).id == born

    coder.ok("up", "coder")
    assert coder.json("ps")[0]["reason"] == ""


def test_the_kubernetes_export_leaves_out_every_private_range_but_what_is_listed(hermes):
    hermes.settings(network={"egress": ["internet", "192.168.77.21"]})
    hermes.create("coder")

    documents = yaml.safe_load_all(hermes.ok("kubernetes", "export", "coder").stdout)

    [policy] = [one for one in documents if one["kind"] == "NetworkPolicy"]
    listed, public, dns = policy["spec"]["egress"]
    assert listed == {"to": [{"ipBlock": {"cidr": "192.168.77.21/32"}}]}
    assert {"10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16"} < set(public["to"][0]["ipBlock"]["except"])
    assert {port["port"] for port in dns["ports"]} == {53}


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        *[("203.0.113.10", True), ("openrouter.ai", True), ("192.168.77.21", True), ("db", True)],
        *[
            ("192.168.77.20", False),
            ("3232255252", False),
            ("[fd77::5]", False),
            ("[::ffff:10.9.0.1]", False),
        ],
        *[("localhost", False), ("host.docker.internal", False), ("nas", False), ("100.64.77.5", False)],
    ],
)
def test_the_internet_is_what_is_not_known_to_be_private(host, allowed):
    settings = NetworkSettings(egress=["internet", "192.168.77.21"], services=["db"])

    assert may_reach(settings, f"http://{host}:8000/v1") is allowed
