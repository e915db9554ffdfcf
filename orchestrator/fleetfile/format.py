"""The name that the reference's script and test still import from here."""

from orchestrator.profiles.spec import ProfileSpec

Entry = ProfileSpec
