"""The JSON Schemas take what the commands take."""

import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from orchestrator.fleetfile.schemas import render_schema

CHECKOUT = Path(__file__).parents[2]
TASK = '[[task]]\ngoal = "g"\ndone_when = "d"\n'


def errors(kind, text):
    schema = json.loads(render_schema(kind))
    Draft7Validator.check_schema(schema)
    return [error.message for error in Draft7Validator(schema).iter_errors(tomllib.loads(text))]


@pytest.mark.parametrize("kind", ["fleet", "tasks", "project"])
def test_the_schemas_are_what_the_code_gives(fake, kind):
    printed = fake.ok("fleet", "export", "--schema", kind).stdout

    assert printed == (CHECKOUT / f"schemas/{kind}.schema.json").read_text(), "run `make reference`"


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("fleet", (CHECKOUT / "examples/fleet/fleet.toml").read_text()),
        ("fleet", (CHECKOUT / "tests/samples/fleet-format-1/fleet.toml").read_text()),
        (
            "fleet",
            '[profiles.a]\nbot_token = false\njobs.old = false\nallowed_users = "42,7"\nbudget.daily = "off"',
        ),
        ("tasks", (CHECKOUT / "examples/tasks.toml").read_text()),
        (
            "tasks",
            f'timeout = "10m"\nbudget = "$2"\nskills = "one"\n{TASK}id = 2\nneeds = [1, "b"]\ntimeout = 90',
        ),
        ("tasks", 'check = "make test"\ndone_when = "It passes."\n[[task]]\ngoal = "g"'),
        ("project", (CHECKOUT / "tests/samples/project-format-1/hermesctl.toml").read_text()),
    ],
    ids=range(7),
)
def test_a_schema_accepts_the_forms_that_people_write(kind, text):
    assert errors(kind, text) == []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("fleet", '[profiles.a]\nmodle = "m"'),
        ("fleet", '[profiles.a]\napi_key = "literal"'),
        ("fleet", "[profiles.a]\nport = 80"),
        ("fleet", "[profiles.Upper]"),
        ("tasks", '[[task]]\ndone_when = "d"'),
        ("project", 'mounts = ["/"]'),
        ("project", "repairs = 99"),
        ("tasks", f"{TASK}timeout = 0"),
    ],
)
def test_a_schema_refuses_a_mistake(kind, text):
    assert errors(kind, text)
