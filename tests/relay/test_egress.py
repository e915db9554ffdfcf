"""An allow-list. The outside is a stand-in on the proxy's far side, so nothing leaves the machine."""

import json

import pytest

from driver import docker
from orchestrator.store.settings import PRESETS
from standins import eventually

SITES = ("api.telegram.org", "docs.example.test", "example.test", "evil.test", "api.telegram.org.evil.test")


def put_outside(provider, proxy):
    """Returns its address there."""
    docker("network", "connect", *(f"--alias={site}" for site in SITES), proxy, provider.name)
    return json.loads(docker("inspect", provider.name))[0]["NetworkSettings"]["Networks"][proxy]["IPAddress"]


@pytest.mark.guarantee(3)
def test_an_allowed_host_answers_and_another_does_not_by_name_or_by_address(live, model, provider):
    live.create("coder", model=model)
    live.ok("profile", "set", "coder", "--egress", "telegram,*.example.test")
    live.create("other", model=model)
    live.ok("up", "coder", "other")
    proxy = f"{live.container('coder')}.proxy"
    address = put_outside(provider, proxy)
    [neighbour] = [one["IPAddress"] for one in live.inspect("other")["NetworkSettings"]["Networks"].values()]

    def answers(host, *options, port=8000):
        curl = ("curl", "-sf", "-m", "3", *options, f"http://{host}:{port}/health")
        return docker("exec", live.container("coder"), *curl, check=False).startswith("{")

    for tunnel in ((), ("--proxytunnel",)):
        assert [site for site in (*SITES, address) if answers(site, *tunnel)] == list(SITES[:2])
    assert not answers("evil.test", "-H", "Host: api.telegram.org")
    assert not answers("api.telegram.org", "--noproxy", "*")
    assert not answers(address, "--noproxy", "*")
    assert not answers(neighbour, port=8642)

    command = "echo $HTTPS_PROXY"
    model.script("fetch", {"call": "terminal", "arguments": {"command": command}}, "{tool_result}")
    assert "hermesctl-proxy" in live.ask("coder", "fetch")

    docker("stop", "-t0", proxy)
    assert not answers("api.telegram.org")
    born = live.inspect("coder")["Id"]
    live.ok("profile", "set", "coder", "--egress", f"evil.test,{neighbour}")
    live.ok("up", "coder")
    assert live.inspect("coder")["Id"] == born
    eventually(lambda: answers("evil.test"))
    assert not answers("api.telegram.org")
    assert not answers(neighbour, port=8642)

    live.ok("down", "--all")
    assert {one["host"] for one in live.json("egress", "log", "coder")} >= {*SITES[2:], SITES[0], address}
    assert "evil.test" in live.ok("egress", "log", "coder").stdout
    assert live.json("egress", "log", "other") == []
    assert live.containers() == []
    assert live.networks() == []


def test_a_subagent_on_the_relay_reaches_only_its_model_unless_told_otherwise(relayed, provider):
    relayed.keyless("coder")
    relayed.ok("profile", "set", "coder", "--egress", "telegram")
    relayed.append("coder", ".env", "LLM_API_KEY=planted-model-key\nEXA_API_KEY=planted-tool-key")
    relayed.add_key("sk-real-0123456789")
    probe = f"curl -s -m3 {provider.name}:8000/; curl -s -m3 evil.test; cut -d= -f1 /data/.env"
    tasks = relayed.tasks(f"RUN<{probe}; echo end>")

    [closed] = relayed.json("fanout", tasks)["tasks"]
    assert json.loads(closed["answer"])["output"] == "end"

    relayed.settings(subagents={"network": "profile"})
    [wider] = relayed.json("fanout", tasks)["tasks"]
    assert "site" in wider["answer"]
    assert "EXA_API_KEY" in wider["answer"]
    assert "LLM_API_KEY" not in wider["answer"]
    assert "evil.test" in [one["host"] for one in relayed.json("egress", "log", "coder")]
    assert relayed.containers() == []
    assert relayed.containers("hermesctl.role=relay") == [relayed.relay]


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ("telegarm", "Did you mean 'telegram'?"),
        ("https://api.telegram.org/bot1:secret", "no scheme, port or path"),
        ("example.com:443", "no scheme, port or path"),
        ("*.com", "should be a preset"),
        ("*", "should be a preset"),
        ("a.com\n.*", "should be a preset"),
        ("open", "cannot stand in a list"),
        ("host.docker.internal", "names this machine"),
        ("127.0.0.1", "names this machine"),
    ],
)
def test_an_entry_that_is_no_host_is_refused_by_its_position(hermes, entry, why):
    hermes.settings(network={"egress": ["example.com", entry]})
    said = hermes.refused("profile", "create", "coder")
    assert "entry 2" in said
    assert why in said
    assert "secret" not in said


def test_hosts_are_read_as_people_write_them(hermes):
    hermes.settings(network={"egress": [" API.Example.com. ", "*.bücher.example", "Telegram"]})
    assert hermes.store.settings.network.egress == (
        "api.example.com",
        "*.xn--bcher-kva.example",
        "telegram",
    )


def test_every_preset_is_a_valid_list(hermes):
    hosts = [host for listed in hermes.json("egress", "presets").values() for host in listed]
    hermes.settings(network={"egress": hosts})
    assert hermes.store.settings.network.egress == sum(PRESETS.values(), ())
