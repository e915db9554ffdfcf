import io
from pathlib import Path

import pytest
from dotenv import dotenv_values
from hypothesis import given, strategies as st

from orchestrator.agent.envfile import edit_env, parse_env

PATH = Path(".env")
names = st.from_regex(r"V[A-Z0-9]{0,3}", fullmatch=True)
pieces = st.sampled_from(
    ["$", "${", "${VA}", "}", "#", " #", " ", "'", '"', "\\", "\n", "=", "\\n", "é", "值", "x"]
)
values = st.lists(pieces, max_size=8).map("".join)
SAVED = "# heading\nexport KEPT='a # b' # remark\n\nVA=old # about VA\n"


@pytest.mark.slow
@given(changes=st.dictionaries(names, st.none() | values, max_size=4))
def test_an_edit_reads_back_the_same_for_us_and_for_dotenv_and_spares_the_rest(changes):
    edited = edit_env(SAVED, changes)

    merged = {"KEPT": "a # b", "VA": "old"} | changes
    expected = {name: value for name, value in merged.items() if value is not None}
    assert parse_env(edited, PATH) == expected
    assert dotenv_values(stream=io.StringIO(edited)) == expected
    assert edited.startswith("# heading\nexport KEPT='a # b' # remark\n")
    assert edit_env(edited, changes) == edited


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A=pa$$word", "pa$$word"),
        ("A=one#two # remark", "one#two"),
        ('  export A = "x y" ', "x y"),
        ("A=${HOME}", ""),
        ("B=1\nA=${B}2", "12"),
    ],
)
def test_a_value_owes_nothing_to_the_callers_environment(line, value):
    assert parse_env(line, PATH)["A"] == value
