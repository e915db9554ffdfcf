"""The [supervisor] table of settings.toml."""

from orchestrator.files.schema import Model


class SupervisorSettings(Model):
    pass
