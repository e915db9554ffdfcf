import json
from contextlib import closing

import docker
import pytest

from driver import AGENT_PYTHON
from orchestrator.agent import releases
from orchestrator.engines.docker.endpoint import find_endpoint
from orchestrator.engines.docker.engine import open_engine
from orchestrator.errors import HermesError
from orchestrator.images.build import agent_image, build_image, ensure_image
from orchestrator.images.recipe import Recipe

pytestmark = pytest.mark.engine


@pytest.fixture
def image():
    return ensure_image(open_engine(), Recipe().name)


@pytest.fixture
def client():
    with closing(docker.DockerClient(find_endpoint().url)) as client:
        yield client


def shell(client, image, script):
    return client.containers.run(
        image.id,
        ["sh", "-ec", script],
        user="12345:12345",
        read_only=True,
        tmpfs={"/tmp": "exec"},
        network_mode="none",
        labels={"hermesctl.test": "1"},
        remove=True,
    ).decode()


def test_any_uid_finds_the_agent_its_extras_and_its_tools(client, image):
    program = (
        "import importlib.metadata as m, importlib.util as u, os;"
        "assert all(map(u.find_spec, ['anthropic', 'mcp', 'mem0', 'telegram', 'aiohttp']));"
        "assert all(os.path.exists(u.find_spec(name).cached) for name in ['run_agent', 'argparse']);"
        "print(m.version('hermes-agent'))"
    )
    tools = "for tool in hermes git rg curl; do command -v $tool >/dev/null; done"
    assert shell(client, image, f'{tools}; {AGENT_PYTHON} -c "{program}"').strip() == releases.DEFAULT_RELEASE
    assert agent_image(open_engine(), Recipe().name).agent.version == releases.DEFAULT_RELEASE


def test_the_scanner_runs_exactly_where_the_label_says_so(client, image):
    assert ("tirith" in shell(client, image, "tirith --version 2>/dev/null || true")) == agent_image(
        open_engine(), Recipe().name
    ).agent.has_scanner


def test_nothing_of_the_hosts_pip_settings_or_certificates_is_left(client, image):
    places = "/host /etc/pip.conf /opt/hermes/pip.conf /root/.cache /usr/local/share/ca-certificates/*"
    assert shell(client, image, f"ls -d {places} 2>/dev/null || true") == ""
    assert "/host" not in json.dumps(
        [client.api.history(image.id), client.api.inspect_image(image.id)["Config"]]
    )


@pytest.mark.long
def test_asking_for_node_gives_a_working_npx(client):
    engine, recipe = open_engine(), Recipe(packages=("node",))
    try:
        assert shell(client, build_image(engine, recipe), "npx -c 'node -p 6*7'").strip() == "42"
    finally:
        engine.remove_image(recipe.name)


@pytest.mark.long
def test_an_extra_that_the_agent_lacks_fails_the_build():
    with pytest.raises(HermesError, match="no extra named telegramm"):
        build_image(open_engine(), Recipe(extras=("telegramm",)))
