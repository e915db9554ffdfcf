from driver import docker
from orchestrator.doctor.probes import check_model_host
from orchestrator.gateways.one_off import container_for


def model_host(hermes):
    findings = hermes.json("doctor", code=1)["findings"]
    return [f"{one['level']}: {one['what']}" for one in findings if one["check"] == "model.host"]


def test_doctor_tries_a_relayed_model_from_the_relay(relayed, provider):
    relayed.create(
        "coder",
        "--model",
        "gpt-4o",
        "--base-url",
        provider.base_url,
        "--api-key-stdin",
        stdin="sk-0123456789",
    )
    relayed.ok("keys", "move")
    docker("pause", provider.name)
    try:
        to_relay, onwards = model_host(relayed)
    finally:
        docker("unpause", provider.name)

    assert to_relay.startswith("ok: its container reaches http://hermesctl-relay")
    assert "cannot be reached from the relay" in onwards


def test_doctor_tries_a_relayed_model_through_the_relays_proxy(relayed, provider):
    """The provider is also the proxy, and so the only way to llm.invalid."""
    relayed.create("coder", "--model", "gpt-4o", "--base-url", "http://llm.invalid/v1")
    relayed.env["HTTP_PROXY"] = f"http://{provider.name}:{provider.port}"
    relayed.ok("keys", "add", "custom", "--base-url", "http://llm.invalid/v1", stdin="sk-0123456789")
    app, profile = relayed.app, relayed.store.profile("coder")

    with container_for(app.store, app.runtime, profile) as container:
        _, onwards = check_model_host(app.store, app.runtime, profile, container)

    assert onwards.what == "the relay reaches http://llm.invalid"


def test_a_refusal_by_the_allow_list_is_no_answer_from_the_model(live):
    live.settings(network={"egress": ["allowed.invalid"]})
    live.create("coder", "--model", "m", "--base-url", "http://model.invalid/v1")

    [found] = model_host(live)

    assert "the proxy says 403" in found
