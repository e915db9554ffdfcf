"""What is decided, refused or written before any cluster is asked."""

import codecs
import json
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import tomli_w
import yaml
from hypothesis import given, strategies as st

from cluster.namespaces import REPOSITORY
from driver import MODEL_KEY, bot_token
from orchestrator.agent.releases import DEFAULT_RELEASE as VERSION
from orchestrator.engines.kubernetes import sidecars
from orchestrator.engines.kubernetes.objects import slug
from orchestrator.engines.kubernetes.render import MAIN, PodOptions, network_policy, pod_template
from orchestrator.engines.kubernetes.workloads import pod_state
from orchestrator.engines.spec import ContainerSpec, Network, Resources
from orchestrator.runs.inputs.inherit import inherit
from orchestrator.runs.inputs.settings import inherited_files, without_spare_keys
from orchestrator.store.settings import EngineSettings


@pytest.fixture
def remote(hermes):
    hermes.settings(engine={"kind": "kubernetes", "namespace": "agents"})
    hermes.create("coder", "--model", "gpt-5", "--api-key-stdin", stdin=MODEL_KEY)
    return hermes


def test_a_host_folder_is_refused(remote, tmp_path):
    (tmp_path / "notes").mkdir()
    refusal = remote.refused("mount", "add", "coder", tmp_path / "notes")
    assert "cannot be mounted on Kubernetes" in refusal
    assert "workspace/" in refusal


def test_a_compose_export_is_refused(remote):
    assert "Compose does not work on Kubernetes" in remote.refused("compose", "export")


def test_an_egress_allow_list_is_refused(remote):
    remote.settings(network={"egress": ["example.com"]})
    assert "allow-lists do not work on Kubernetes" in remote.refused("up")


def test_a_subagent_goes_through_a_relay_and_its_files_hold_no_key(remote):
    inherited = inherit(remote.store, remote.runtime, "coder", dry_run=True)

    assert [key.secret for key in inherited.route.account.keys] == [MODEL_KEY]
    assert inherited.model_hosts == ()
    given = without_spare_keys(inherited.agent_config, relayed=True, with_tools=True)
    assert MODEL_KEY not in str(inherited_files(given, relayed=True))


def test_a_budget_for_a_run_is_refused(remote, tasks):
    done = remote.ok("fanout", tasks("one.toml", ["Think"], budget=1000), "--dry-run")
    assert "would be refused: budgets do not work on Kubernetes" in done.stderr


def test_the_policies_let_a_subagent_reach_its_relay_and_nothing_else():
    def pod(name, *listed, aliases=()):
        network = Network(name, {}, "none", "", sidecars=listed)
        spec = ContainerSpec(
            name, "image", (), "1:1", Resources(1, 1, 1), {}, network=network, aliases=aliases
        )
        template = pod_template(EngineSettings().as_cluster(), sidecars.labelled(spec), PodOptions(name))
        return template["metadata"]["labels"], [network_policy(network), *sidecars.policies(network)]

    pods = {name: pod(name, aliases=("relay",)) for name in ("a.relay", "b.relay")}
    pods |= {name: pod(name, f"{name[0]}.relay") for name in ("a.1", "a.2", "b.1")}

    def selects(selector, name):
        return selector["podSelector"]["matchLabels"].items() <= pods[name][0].items()

    def allowed(kind, way):
        return {
            (own, other)
            for _, policies in pods.values()
            for policy in policies
            for rule in policy["spec"].get(kind, ())
            for peer in rule[way]
            for own in pods
            for other in pods
            if selects(policy["spec"], own) and selects(peer, other)
        }

    wanted = {("a.1", "a.relay"), ("a.2", "a.relay"), ("b.1", "b.relay")}
    assert allowed("egress", "to") == wanted
    assert {(source, target) for target, source in allowed("ingress", "from")} == wanted
    names = [policy["metadata"]["name"] for _, policies in pods.values() for policy in policies]
    assert len(set(names)) == len(names)


def test_a_runs_relay_holds_only_the_keys_that_it_was_last_sent_and_ends_with_its_input(tmp_path):
    program = "from images.relay.piped import main; main()"
    command = [sys.executable, "-c", program, tmp_path / "config", tmp_path / "ledger", "0", "1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=REPOSITORY, text=True, **pipes) as relay:
        assert relay.stdout.readline() == "ready\n"
        for keys in ({"a.json": {"expires": 1}, "b.json": {}}, {"a.json": {"expires": 2}}, {}):
            print(json.dumps(keys), file=relay.stdin, flush=True)
            assert relay.stdout.readline() == "taken\n"
            held = (tmp_path / "config/grants").iterdir()
            assert {path.name: json.loads(path.read_bytes()) for path in held} == keys
        relay.stdin.close()
        assert relay.wait(60) == 0


def test_a_missing_kubeconfig_is_reported(remote):
    assert "no cluster is configured" in remote.refused("up")


@pytest.fixture
def kubeconfig(remote, tmp_path):
    remote.env["KUBECONFIG"] = str(tmp_path / "kubeconfig")
    return tmp_path / "kubeconfig"


def test_a_broken_kubeconfig_is_reported_without_its_token(remote, kubeconfig):
    kubeconfig.write_text("token: [A-TOKEN")
    refusal = remote.refused("up")
    assert "not valid YAML" in refusal
    assert "A-TOKEN" not in refusal


def test_a_cluster_that_does_not_answer_is_named(remote, kubeconfig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        named = {"name": "a", "context": {"cluster": "a"}, "cluster": {"server": server}}
        kubeconfig.write_text(yaml.dump({"current-context": "a", "contexts": [named], "clusters": [named]}))
        assert f"no cluster answers at {server}" in remote.refused("up")


@pytest.mark.parametrize(
    "mark_and_encoding", [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_the_engine_is_read_from_settings_as_windows_saves_them(hermes, mark_and_encoding):
    mark, encoding = mark_and_encoding
    text = '[engine]\r\nkind = "kubernetes"\r\n'
    hermes.store.settings_file.write_bytes(mark + text.encode(encoding))

    assert hermes.runtime.location == "Kubernetes, namespace hermesctl"


@pytest.mark.parametrize("table", [{"kind": "k8s"}, {"knid": "kubernetes"}, "kubernetes"])
def test_a_misspelt_engine_does_not_fall_back_to_docker(hermes, table):
    hermes.create("coder")
    hermes.store.settings_file.write_text(tomli_w.dumps({"engine": table}))

    assert "settings.toml has 1 problem" in hermes.refused("-p", "coder", "status")


def test_choosing_docker_does_not_load_the_kubernetes_client(hermes):
    hermes.settings(engine={"kind": "docker", "namespace": "agents"})
    program = (
        "import sys, orchestrator.deploy.kubernetes; from orchestrator.app import App\n"
        "App().runtime.id; print(*sys.modules)"
    )

    loaded = subprocess.check_output([sys.executable, "-c", program], env=hermes.env, text=True).split()

    assert "orchestrator.deploy.kubernetes" in loaded
    assert "kubernetes" not in loaded


def test_two_stores_at_the_same_path_of_different_machines_have_different_names(remote):
    first = remote.runtime.id
    assert remote.runtime.id == first
    (remote.root / "cluster-id").unlink()
    assert remote.runtime.id != first


def test_the_export_holds_no_secret_and_its_role_reads_none(remote):
    token = bot_token(7012)
    remote.ok("profile", "set", "coder", "--bot-token-stdin", "--allowed-users", 42, stdin=token)

    text = remote.ok("kubernetes", "export", "--all").stdout

    assert not any(secret in text for secret in (MODEL_KEY, token, remote.env_of("coder")["API_SERVER_KEY"]))
    by_kind = {one["kind"]: one for one in yaml.safe_load_all(text)}
    assert {one["metadata"]["namespace"] for one in by_kind.values()} == {"agents"}
    assert {"StatefulSet", "PersistentVolumeClaim", "Service", "NetworkPolicy"} < by_kind.keys()
    assert "Secret" not in by_kind
    assert by_kind["NetworkPolicy"]["spec"]["egress"] == []
    assert [rule["verbs"] for rule in by_kind["Role"]["rules"] if "secrets" in rule["resources"]] == [
        ["create"]
    ]


def test_an_export_that_names_no_profile_has_no_workload(remote):
    assert "StatefulSet" not in remote.ok("kubernetes", "export").stdout


@pytest.mark.parametrize(
    ("setting", "asked", "pulled"),
    [
        (None, f"hermesctl-agent:{VERSION}", f"hermesctl-agent:{VERSION}"),
        ("r.example:5000/agent", f"hermesctl-agent:{VERSION}", f"r.example:5000/agent:{VERSION}"),
        ("r.example/agent@sha256:ab", f"hermesctl-agent:{VERSION}", "r.example/agent@sha256:ab"),
        ("r.example/agent:mine", "hermesctl-agent:0.1.0", "r.example/agent:0.1.0"),
        ("r.example/agent", "other/image:1", "other/image:1"),
    ],
)
def test_the_image_setting_stands_for_the_agent_image_only(setting, asked, pulled):
    assert replace(EngineSettings().as_cluster(), image=setting).image_for(asked) == pulled


@given(st.text("ab_-.A中", min_size=1, max_size=90), st.text("ab_-.A中", min_size=1, max_size=90))
def test_different_names_stay_different_and_fit_the_clusters_alphabet(one, other):
    assert (slug(one) == slug(other)) == (one == other)
    assert len(slug(one)) <= 52
    assert set(slug(one)) <= set("abcdefx0123456789-")
    assert slug(one) == slug(one).strip("-")


def test_a_container_that_a_service_mesh_added_is_not_taken_for_ours():
    statuses = [{"name": "istio-proxy", "state": {"running": {}}}, {"name": MAIN, "state": {"waiting": {}}}]

    assert pod_state({"metadata": {}, "status": {"containerStatuses": statuses}}) == "restarting"
