"""The names that the Python API still imports from here. They forward to `roster.create`."""

from dataclasses import dataclass

from orchestrator.machine import Machine
from orchestrator.profiles.create import Clone
from orchestrator.profiles.spec import ProfileSpec
from orchestrator.roster import create


@dataclass(frozen=True, kw_only=True)
class CreateRequest:
    name: str
    changes: ProfileSpec | None = None
    clone: Clone | None = None
    template: str | None = None


def create_profile(machine: Machine, request: CreateRequest) -> None:
    spec = ProfileSpec.given(**{**dict(request.changes or ()), "template": request.template})
    given = {*(request.changes.model_fields_set if request.changes else ()), "template"}
    create.create_profile(
        machine,
        request.name,
        ProfileSpec.given(**{key: getattr(spec, key) for key in given}),
        clone=request.clone,
    )
