"""Every command that is ours. Any other goes to the agent.

A command's module is imported only when it runs, so help and passed-through commands start fast.
"""

from typing import NamedTuple


class Command(NamedTuple):
    function: str
    """module.function, below orchestrator.cli"""
    summary: str


COMMANDS = {
    "profile create": Command("create.create", "Make a profile: blank, from a template, or as a clone."),
    "profile list": Command("listing.list_profiles", "List the profiles."),
    "profile show": Command("listing.show", "Show one profile."),
    "profile use": Command("profile.use", "Choose the profile that commands mean by default."),
    "profile describe": Command("profile.describe", "Show or set what a profile is for."),
    "profile set": Command("profile.set_", "Change a profile's model, bot, port, time zone or limits."),
    "profile rename": Command("profile.rename", "Give a profile another name."),
    "profile delete": Command("trash.delete", "Stop a profile and move it to the trash."),
    "profile trash": Command("trash.list_trash", "List deleted profiles."),
    "profile undelete": Command("trash.undelete", "Bring a deleted profile back."),
    "profile purge": Command("trash.purge", "Erase deleted profiles for good."),
    "profile adopt": Command("moving.adopt", "Copy a profile in from a native Hermes Agent."),
    "profile export": Command("moving.export", "Write a profile to a file that can be shared."),
    "profile import": Command("moving.import_", "Make a profile from an export or a Hermes Agent backup."),
    "profile upgrade": Command("upgrade.upgrade", "Change a profile's agent version, or roll back."),
    "up": Command("lifecycle.up", "Start profiles, and wait until they are healthy."),
    "down": Command("lifecycle.down", "Stop profiles. Their data stays."),
    "restart": Command("lifecycle.restart", "Start profiles anew."),
    "ps": Command("listing.ps", "Show how each profile is doing."),
    "mount add": Command("mount.add", "Give a profile a folder of yours, read-only unless asked."),
    "mount list": Command("mount.list_mounts", "List the extra folders."),
    "mount remove": Command("mount.remove", "Take a folder away from a profile."),
    "image build": Command("image.build", "Build the agent image."),
    "fanout": Command("fanout.fanout", "Run a file of tasks, each in a throw-away subagent."),
    "snapshot create": Command("snapshot.create", "Back a profile up, even while it runs."),
    "snapshot list": Command("snapshot.list_", "List the snapshots."),
    "snapshot verify": Command("snapshot.verify", "Check that snapshots would restore."),
    "snapshot prune": Command("snapshot.prune", "Remove old snapshots."),
    "snapshot restore": Command("snapshot.restore", "Bring a snapshot back."),
    "pair": Command("pair.pair", "Let one profile write and another review, until it is approved."),
    "runs list": Command("runs.list_runs", "List the runs, newest first."),
    "runs show": Command("runs.show", "Show a run's results and timeline."),
    "runs logs": Command("runs.logs", "Show what a run's subagents and checks did."),
    "runs cancel": Command("runs.cancel", "Stop a run."),
    "runs resume": Command("runs.resume", "Go on with a run that was cut short."),
    "runs apply": Command("runs.apply", "Land a run's patches in your folder."),
    "runs prune": Command("runs.prune", "Remove old runs."),
    "gateway start": Command("lifecycle.up", "The same as `up`."),
    "gateway stop": Command("lifecycle.down", "The same as `down`."),
    "gateway restart": Command("lifecycle.restart", "The same as `restart`."),
    "gateway status": Command("listing.ps", "The same as `ps`."),
}

GROUPS = {
    "profile": "Make, change and move profiles.",
    "runs": "See, resume and apply what subagents did.",
    "mount": "Give profiles folders of yours.",
    "image": "Build the agent image.",
    "snapshot": "Back profiles up, and bring them back.",
}
"""Words that are ours whatever follows. Below `gateway`, what is not listed above is the agent's."""
