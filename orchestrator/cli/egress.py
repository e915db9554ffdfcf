"""`egress`"""

from orchestrator.cli import options
from orchestrator.cli.output import note, say_json, say_table
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.fleet.proxy import blocked
from orchestrator.fleet.spec import network_settings
from orchestrator.profiles.active import choose
from orchestrator.profiles.egress import PRESETS
from orchestrator.profiles.store import Store


def log(
    name: options.OptionalName = None, profile: options.Chosen = None, as_json: options.AsJson = False
) -> None:
    """The latest 1,000 refusals, with those of its subagents. The JSON has each; the table has each host."""
    store = Store()
    chosen = choose(store, name or profile)
    try:
        refused = blocked(store, chosen)
    except EngineUnavailable as error:
        note(f"warning: what a running proxy has refused is missing: {error.what}")
        refused = blocked(store, chosen, live=False)
    if as_json:
        say_json(refused)
    elif refused:
        hosts = [one["host"] for one in refused]
        last = {one["host"]: one["time"] for one in refused}
        say_table(("HOST", "TIMES", "LAST"), ((host, hosts.count(host), time) for host, time in last.items()))
    elif isinstance(egress := network_settings(store, chosen).egress, str):
        note(f"""'{chosen.name}' has egress = "{egress}". Only an allow-list keeps a log.""")
    else:
        note(f"Nothing has been refused to '{chosen.name}'.")


def presets(as_json: options.AsJson = False) -> None:
    """A preset's name can stand in an allow-list for its hosts."""
    if as_json:
        say_json(PRESETS)
    else:
        say_table(("PRESET", "HOSTS"), ((name, ", ".join(hosts)) for name, hosts in PRESETS.items()))
