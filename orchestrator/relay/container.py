"""Starts and removes the relay's container. A store has one, and it has no access to the engine."""

import logging
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from orchestrator.engines.kubernetes.cluster import no_sidecars
from orchestrator.engines.spec import RELAY, ROLE_LABEL, ContainerSpec, Mount, Network, Resources
from orchestrator.errors import HermesError
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.images.build import ensure_helper_image
from orchestrator.images.programs import PYTHON_VARIABLE, Sources, modules_in, program, zipped
from orchestrator.relay.keyring import Route, config_dir, ledger_dir, load_keyring
from orchestrator.relay.outbound import publish_outbound, published_proxies
from orchestrator.relay.routing import RELAY_ALIASES, RELAY_PORT
from orchestrator.relay.standings import ledger_timezone
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

_CONFIG, _LEDGER, _PROGRAM = "/relay/config", "/relay/ledger", "program.zip"
_START = (
    f"import sys; sys.path.insert(0, '{_CONFIG}/{_PROGRAM}'); from images.relay.server import main; main()"
)
_SHARED_MODULES = ("relay/ledger.py", "relay/budgets.py", "relay/prices.py", "relay/proxies.py")
_START_SECONDS = 120
_STOP_SECONDS = 10
_LOG_LINES = 1000


def relay_name(runtime: Runtime) -> str:
    return f"hermesctl-{runtime.id}.relay"


def ensure_relay(store: Store, runtime: Runtime, route: Route | None = None) -> None:
    """Start the relay, unless it runs with the right spec, and let it reach a route's accounts.

    It does not wait, so that an agent can load meanwhile. Call `await_relay` before the agent works.
    """
    if runtime.is_remote:
        raise no_sidecars()
    engine, image = runtime.engine, ensure_helper_image(runtime.engine)
    with store.profile_locked(f"relay-of-{runtime.id}"):
        make_private_folder(config_dir(store))
        publish_outbound(store, replace=False)
        spec, network = (
            _spec(store, runtime, image).stamped(repr(relay_sources())),
            _network(store, runtime, route),
        )
        found = engine.find(spec.name)
        engine.prepare_network(network)
        if found and found.state == "running" and found.is_made_from(spec):
            return
        log.info("Starting the relay ...")
        engine.remove(spec.name, _STOP_SECONDS)
        make_private_folder(ledger_dir(store))
        write_file(config_dir(store) / _PROGRAM, zipped(relay_sources()))
        engine.start(replace(spec, network=network))


def await_relay(store: Store, runtime: Runtime) -> None:
    """Wait until the relay listens. One that fails to start is removed."""
    name = relay_name(runtime)
    deadline = runtime.clock.monotonic() + _START_SECONDS
    while "ready" not in (output := runtime.engine.logs(name, _LOG_LINES)).split():
        state = runtime.engine.inspect(name)
        if state and state.state == "running" and len(output.splitlines()) >= _LOG_LINES:
            return  # it has run for so long that its first line has scrolled away
        if not state or state.restarts or state.state != "running" or runtime.clock.monotonic() > deadline:
            runtime.engine.remove(name)
            raise HermesError(
                "the relay did not start", output[-2000:], f"Check that {ledger_dir(store)} is yours."
            )
        runtime.clock.sleep(0.1)


def remove_relay(runtime: Runtime) -> None:
    """Remove the relay's container and its network."""
    runtime.engine.remove(relay_name(runtime), _STOP_SECONDS)
    runtime.engine.remove_networks(_labels(runtime))


def _spec(store: Store, runtime: Runtime, image: str) -> ContainerSpec:
    at_once = store.settings.relay.max_concurrency
    return ContainerSpec(
        name=relay_name(runtime),
        image=image,
        command=("python3", "-I", "-c", _START, _CONFIG, _LEDGER, str(RELAY_PORT), str(at_once)),
        user=runtime.engine.info().user,
        resources=Resources(memory=2**30, cpus=2, pids=64),
        labels=_labels(runtime),
        env={"TZ": ledger_timezone(), PYTHON_VARIABLE: "python3"},
        mounts=(
            Mount(config_dir(store), PurePosixPath(_CONFIG), owned=True),
            Mount(ledger_dir(store), PurePosixPath(_LEDGER), writable=True, owned=True),
        ),
        aliases=RELAY_ALIASES,
        restart=True,
    )


def _labels(runtime: Runtime) -> dict[str, str]:
    return {**runtime.labels(), ROLE_LABEL: RELAY}


def _network(store: Store, runtime: Runtime, route: Route | None) -> Network:
    """Describe the relay's network. A service of the user's joins it if it hosts an account or the proxy."""
    settings = store.settings.network
    own = store.survey(lambda profile: profile.config.network.services or ()).values()
    keyring, routed = (
        load_keyring(store),
        (route.account, *route.secondary_accounts.values()) if route else (),
    )
    urls = [account.base_url for account in (*keyring.accounts, *keyring.kept, *routed)]
    urls += [url for scheme, url in published_proxies(store).items() if scheme in ("http", "https")]
    hosts = {urlsplit(url).hostname for url in urls}
    wanted = {name for names in (settings.services, *own) for name in names if name.lower() in hosts}
    services = tuple(
        name for name in wanted if (found := runtime.engine.find(name)) and found.state == "running"
    )
    # Docker routes a container through the first of its networks by name. The two dashes make that
    # this one, so that no call is cut when a profile's network comes or goes.
    return Network(f"hermesctl--{runtime.id}.relay", _labels(runtime), "open", settings.pool, services)


@cache
def relay_sources() -> Sources:
    """Return the relay's program, with the host's own price list."""
    prices = find_spec("genai_prices")
    assert prices is not None
    return program("relay", *_SHARED_MODULES) | modules_in(Path(prices.origin or "").parent, "genai_prices")
