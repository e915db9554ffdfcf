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
    "up": Command("lifecycle.up", "Start profiles, and wait until they are healthy."),
    "down": Command("lifecycle.down", "Stop profiles. Their data stays."),
    "restart": Command("lifecycle.restart", "Start profiles anew."),
    "ps": Command("listing.ps", "Show how each profile is doing."),
    "mount add": Command("mount.add", "Give a profile a folder of yours, read-only unless asked."),
    "mount list": Command("mount.list_mounts", "List the extra folders."),
    "mount remove": Command("mount.remove", "Take a folder away from a profile."),
    "image build": Command("image.build", "Build the agent image."),
    "fanout": Command("fanout.fanout", "Run a file of tasks, each in a throw-away subagent."),
    "gateway start": Command("lifecycle.up", "The same as `up`."),
    "gateway stop": Command("lifecycle.down", "The same as `down`."),
    "gateway restart": Command("lifecycle.restart", "The same as `restart`."),
    "gateway status": Command("listing.ps", "The same as `ps`."),
}

GROUPS = {
    "profile": "Make, change and move profiles.",
    "mount": "Give profiles folders of yours.",
    "image": "Build the agent image.",
}
"""Words that are ours whatever follows. Below `gateway`, what is not listed above is the agent's."""
