"""Writes profiles as a Compose file, under the names and labels that `up` would give them.

It translates the very request that the Docker engine would be sent, so the two cannot drift apart.
"""

import logging
from collections.abc import Sequence
from typing import Any

import yaml

from orchestrator.engines.docker import render
from orchestrator.engines.docker.guard import guard_of
from orchestrator.engines.spec import PODMAN, PROFILE_LABEL, ContainerSpec, EngineInfo, Network, guard_name
from orchestrator.errors import Conflict, HermesError, NotFound, Unsupported, command
from orchestrator.gateways.lifecycle import prepare_gateway
from orchestrator.gateways.plan import network_settings
from orchestrator.gateways.render import render_config
from orchestrator.relay.keyring import route_of
from orchestrator.runtime import Runtime
from orchestrator.store.selection import Selection
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

HOST_KEYS = {
    "ReadonlyRootfs": "read_only",
    "CapDrop": "cap_drop",
    "CapAdd": "cap_add",
    "SecurityOpt": "security_opt",
    "Init": "init",
    "Memory": "mem_limit",
    "MemorySwap": "memswap_limit",
    "PidsLimit": "pids_limit",
    "Sysctls": "sysctls",
    "ExtraHosts": "extra_hosts",
    "Dns": "dns",
}
_NANO = 10**9
_HEADER = """\
# Written by `hermesctl compose export`. It holds no secret: each agent reads its own data/.env.
# Export it again after any change to a profile.
"""


def export_compose(store: Store, runtime: Runtime, selection: Selection) -> str:
    """Return a Compose file for the profiles, and write the managed folders that it mounts.

    If one of them could not start, or uses the relay or an allow-list, nothing is exported.
    """
    names = selection.resolve(store)
    if runtime.is_remote:
        fix = f"For a cluster, use: {command('kubernetes export')}"
        raise Unsupported("Compose does not work on Kubernetes", fix=fix)
    if not names:
        raise NotFound("there is no profile to export", fix=f"Make one: {command('profile create NAME')}")
    specs = []
    for name in names:
        try:
            specs.append(_prepare_service(store, runtime, name))
        except HermesError as error:
            raise error.within(f"'{name}' cannot be exported") from None
    return _compose_file(f"hermesctl-{runtime.id}", specs, runtime.engine.info())


def _prepare_service(store: Store, runtime: Runtime, name: str) -> ContainerSpec:
    """Return a profile's container spec, after every check that a start makes.

    It also writes the managed folder that the container mounts, and builds the helper image if one is needed.
    It refuses Podman, and a profile that uses the relay or an egress allow-list.
    """
    profile = store.profile(name)
    network = network_settings(store.settings, profile)
    fix = f"Export the others, and start it with: {command(f'up {name}')}"
    if route_of(store, profile):
        keep = f"Or let it hold its key: {command(f'profile set {name} --key-in-profile')}"
        why = "Its virtual key is issued anew at each start."
        raise Unsupported("it uses the key relay", why, f"{fix}\n{keep}")
    if network.is_allow_list:
        raise Unsupported("it has an egress allow-list", "The proxy for that is set up at each start.", fix)
    if runtime.engine.info().product == PODMAN:
        why = "Through Docker's API, which Compose uses, Podman would leave a closed network open."
        raise Unsupported("the engine is Podman", why, f"Start it with: {command(f'up {name}')}")
    with store.profile_locked(name):
        plan = prepare_gateway(store, runtime, name)
        container = runtime.engine.find(plan.spec.name)
        if container is None or not container.is_live:
            render_config(store, runtime, plan)
        elif plan.changes(container):
            raise Conflict("it runs with older settings", fix=f"Stop it first: {command(f'down {name}')}")
    if profile.wanted_marker.exists():
        log.warning("'%s' is up. Before Compose starts it: %s", name, command(f"down {name}"))
    if network.services:
        log.warning(
            "Compose cannot join %s to the network of '%s'. After `docker compose up`, run: %s",
            *(", ".join(network.services), name, command(f"up {name}")),
        )
    return plan.spec


def _compose_file(project: str, specs: Sequence[ContainerSpec], engine_info: EngineInfo) -> str:
    """Return a Compose file with a service and a private network for each spec."""
    services: dict[str, Any] = {}
    networks: dict[str, Any] = {}
    for spec in specs:
        assert spec.network is not None
        name = spec.labels[PROFILE_LABEL]
        services[name], networks[name] = _service(spec, engine_info), _network(spec.network)
        services[name]["networks"] = [name]
        if guard := guard_of(spec):
            holder = guard_name(name)
            services[holder] = _service(guard, engine_info) | {"networks": services[name].pop("networks")}
            services[name]["network_mode"] = f"service:{holder}"
        if (forwarder := render.port_forwarder(spec)) and forwarder.network:
            outer = name + render.FORWARDER_SUFFIX
            services[name]["networks"] = {name: {"aliases": [render.AGENT_ALIAS]}}
            services[outer] = _service(forwarder, engine_info) | {"networks": [outer, name]}
            networks[outer] = _network(forwarder.network)
    document = {"name": project, "services": services, "networks": networks}
    return _HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**16)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Escape each $, and quote text such as 12e34567, which Compose takes for a number."""
        style = "|" if "\n" in text else "'" if text[:1].isdigit() else None
        return self.represent_scalar("tag:yaml.org,2002:str", text.replace("$", "$$"), style)

    def represent_words(self, items: list[object]) -> yaml.SequenceNode:
        on_one_line = all(isinstance(item, str) and "\n" not in item for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, on_one_line)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_words)


def _service(spec: ContainerSpec, engine_info: EngineInfo) -> dict[str, Any]:
    request = render.create_request(spec, engine_info)
    host = request["HostConfig"]
    service = {
        "container_name": spec.name,
        "image": request["Image"],
        "entrypoint": request["Cmd"][:1],
        "command": request["Cmd"][1:],
        "user": request["User"],
        "working_dir": request["WorkingDir"],
        "environment": dict(spec.env),
        "ports": [
            f"{binding['HostIp']}:{binding['HostPort']}:{inner}"
            for inner, bindings in host.get("PortBindings", {}).items()
            for binding in bindings
        ],
        "volumes": [*host["Binds"], *map(_bind, host["Mounts"])],
        "tmpfs": [f"{target}:{options}" for target, options in host["Tmpfs"].items()],
        **{ours: host.get(theirs) for theirs, ours in HOST_KEYS.items()},
        "cpus": host["NanoCpus"] / _NANO,
        "restart": host["RestartPolicy"]["Name"],
        "stop_grace_period": f"{request['StopTimeout']}s",
        "healthcheck": _health_check(request["Healthcheck"]),
        "logging": {"driver": host["LogConfig"]["Type"], "options": host["LogConfig"]["Config"]},
        "labels": request["Labels"],
    }
    return {key: value for key, value in service.items() if value}


def _bind(mount: dict[str, Any]) -> dict[str, Any]:
    """Return a bind mount that fails if its source is gone. By default Compose creates an empty folder."""
    bind = {"create_host_path": False} | (
        {"recursive": "disabled"} if mount["BindOptions"]["NonRecursive"] else {}
    )
    return {
        "type": "bind",
        "source": mount["Source"],
        "target": mount["Target"],
        "read_only": mount["ReadOnly"],
        "bind": bind,
    }


def _health_check(check: dict[str, Any]) -> dict[str, Any]:
    if check["Test"] == ["NONE"]:
        return {"disable": True}
    times = {"interval": "Interval", "timeout": "Timeout", "start_period": "StartPeriod"}
    seconds = {ours: f"{check[theirs] // _NANO}s" for ours, theirs in times.items()}
    return {"test": check["Test"], **seconds, "retries": check["Retries"]}


def _network(network: Network) -> dict[str, Any]:
    closed = {"internal": True, "driver_opts": render.CLOSED_NETWORK_OPTIONS}
    return {
        "name": network.name,
        "labels": dict(network.labels),
        **({} if network.egress == "open" else closed),
    }
