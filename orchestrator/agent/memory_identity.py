"""Who a profile is at its external memory provider.

Inside a container every profile looks like `default` to the agent, so two profiles on one
account would otherwise read each other's memories.
"""

import os

from orchestrator.agent.home import Home

_VARIABLES = ("MEM0_USER_ID", "MEM0_AGENT_ID", "HERMES_HONCHO_HOST")


def with_new_memory_identity(home: Home, profile: str) -> Home:
    """The random part keeps apart profiles that share a name on different machines."""
    return home.edited(dict.fromkeys(_VARIABLES, f"hermes-{profile}-{os.urandom(4).hex()}"))
