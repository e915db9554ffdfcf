"""JSON Schemas for fleet files, task files and project files, with which editors check and complete them."""

import json
from typing import Any, Literal

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from orchestrator.files.schema import Model
from orchestrator.fleetfile.read import FleetFile
from orchestrator.profiles.spec import ProfileSpec, false_as_none
from orchestrator.runs.project.file import ProjectFile
from orchestrator.runs.spec import Task
from orchestrator.runs.taskfile import TaskFile
from orchestrator.store.profile import NAME

Kind = Literal["fleet", "tasks", "project"]
_BOUNDS = {"ge": "minimum", "le": "maximum"}


class _ForToml(GenerateJsonSchema):
    """Describes what a person may write, which is more than the types that it is read into."""

    schema_dialect = "http://json-schema.org/draft-07/schema#"  # the newest that TOML editors all know

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        """Allow text such as "2g" wherever a validator comes first, or `false` where that removes a key."""
        parsed = super().function_before_schema(schema)
        is_removable = schema["function"]["function"] is false_as_none
        return {"anyOf": [parsed, {"const": False} if is_removable else {"type": "string"}]}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        """Leave null out, since TOML has none."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """Leave out a default of null, and rename pydantic's `ge` and `le` to `minimum` and `maximum`."""
        found = super().default_schema(schema)
        return {_BOUNDS.get(key, key): value for key, value in found.items() if value is not None}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _Fleet(Model):
    """Profiles for `hermes fleet plan` and `hermes fleet apply`."""

    format: int = Field(1, description=FleetFile.model_fields["format"].description)
    defaults: ProfileSpec | None = Field(None, description=FleetFile.model_fields["defaults"].description)
    profiles: dict[str, ProfileSpec] = Field(
        {},
        description=FleetFile.model_fields["profiles"].description,
        json_schema_extra={"propertyNames": {"pattern": f"^{NAME.pattern}$"}},
    )


class _Tasks(TaskFile):
    """Tasks for `hermes fanout`."""

    task: list[Task] = Field(description=TaskFile.model_fields["task"].description)  # type: ignore[assignment]


def render_schema(kind: Kind) -> str:
    models: dict[Kind, type[Model]] = {"fleet": _Fleet, "tasks": _Tasks, "project": ProjectFile}
    schema = models[kind].model_json_schema(schema_generator=_ForToml)
    if kind == "tasks":
        schema["$defs"]["Task"]["required"] = ["goal"]  # the others have defaults when the file is read
    return (
        json.dumps({"$schema": _ForToml.schema_dialect, **schema, "title": f"hermesctl {kind}"}, indent=2)
        + "\n"
    )


def schema_name(kind: Kind) -> str:
    return f"{kind}.schema.json"
