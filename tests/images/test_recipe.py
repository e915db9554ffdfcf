import re

import pytest

from orchestrator.agent import layout, releases
from orchestrator.errors import UsageError
from orchestrator.images.recipe import Recipe


def test_the_default_recipe_of_a_version_is_named_for_that_version():
    assert Recipe().name == f"hermesctl-agent:{releases.DEFAULT_RELEASE}"
    assert Recipe("0.18.2").name == "hermesctl-agent:0.18.2"


def test_every_other_recipe_has_a_name_of_its_own():
    recipes = [Recipe(extras=()), Recipe(base="app:1"), Recipe(packages=("jq",)), Recipe(extras=("jq",))]
    names = {recipe.name for recipe in recipes}
    assert len(names) == len(recipes)
    assert all(re.fullmatch(rf"{Recipe().name}-[0-9a-f]{{8}}", name) for name in names)


def test_order_repeats_and_spelling_do_not_change_the_name():
    assert Recipe(extras=("MCP", *reversed(layout.AGENT_EXTRAS))).name == Recipe().name
    assert Recipe(packages=("node", "jq")).name == Recipe(packages=("jq", "nodejs", "jq")).name


@pytest.mark.parametrize(
    "text", ["", "a b", "jq;id", "$(id)", "`id`", "--help", "jq\n", "lib*", "git-", "1.0\n"]
)
@pytest.mark.parametrize("field", ["agent_version", "extras", "base", "packages"])
def test_text_that_is_more_than_a_name_is_refused(field, text):
    with pytest.raises(UsageError, match="is not"):
        Recipe(**{field: (text,) if field in ("extras", "packages") else text})


@pytest.mark.parametrize(
    "base", ["python:3.13-slim", "localhost:5000/team/my_app:V1", f"app@sha256:{'a' * 64}"]
)
def test_a_base_may_be_any_image_reference(base):
    assert Recipe(base=base).base == base


def test_a_package_may_carry_a_version():
    assert Recipe(packages=("g++", "jq=1.6-2.1+deb12u1")).packages == ("g++", "jq=1.6-2.1+deb12u1")
