"""The [supervisor] table of settings.toml."""

from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.files.schema import Model, Words


def _web_address(text: str) -> str:
    if not text.startswith(("http://", "https://")):
        raise ValueError("should start with https:// or http://")
    return text


class SupervisorSettings(Model):
    alerts: Words = Field(
        (), repr=False, description='Apprise URLs that are told of each incident, such as "ntfys://TOPIC".'
    )
    ping_url: Annotated[str, AfterValidator(_web_address)] | None = Field(
        None, repr=False, description="A dead man's switch, fetched each minute while all is well."
    )
    page_port: int | None = Field(
        None, ge=1024, le=65535, strict=True, description="The status page's port; by default a free one."
    )
