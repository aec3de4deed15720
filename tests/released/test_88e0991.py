"""What release 88e0991 gave on synthetic rows, limits and p-values included, and what it saved."""

import json
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest

import clframe
from tests.helpers import assert_same
from tests.released.calls import FEW, arguments
from tests.released.more_calls import CALLS, KINDS, SUMS

RELEASE = Path(__file__).parents[1] / "saved" / "88e0991"
ARGUMENTS = json.loads((RELEASE / "arguments.json").read_text())
ROWS = pl.read_parquet(RELEASE / "synthetic_rows.parquet")


def stored(name):
    with ZipFile(RELEASE / "tables.zip") as archive:
        return pl.read_ipc(archive.read(f"{name}.arrow"))


def saved(kind):
    return pl.read_parquet(RELEASE / f"{kind}.parquet")


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_released_table(name):
    # Some limits rest on finite differences, which keep about eight digits.
    assert_same(CALLS[name](ROWS), stored(name), tolerance=1e-7)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_released_name_keeps_its_arguments_and_defaults(name):
    now = arguments(name)
    assert {argument: now.get(argument) for argument in ARGUMENTS[name]} == ARGUMENTS[name]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_saved_table_is_shown(kind):
    assert clframe.style(saved(kind)).as_raw_html().count("<tr") > len(saved(kind))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("report", {"by": "region", "every": "1mo", "totals": True}),
        ("report_of_classes", {"by": ["region", "channel"], "metrics": FEW}),
        ("report_of_models", {"by": "region"}),
        ("sweep", {"every": "1mo", "metrics": SUMS}),
        ("sweep_weighted", {"by": ["region", "channel"], "metrics": SUMS[:2]}),
        ("sweep_of_all_scores", {"metrics": FEW}),
        ("report_without_threshold", {"by": "region", "metrics": ["total_scored", "mean_score"]}),
    ],
)
def test_a_saved_table_rolls_up_into_itself(kind, options):
    table = saved(kind).clf.rollup(**options)
    # The weight of the unscored rows is not saved, and one note depends on it.
    table = table.drop("notes") if kind == "sweep_weighted" else table
    assert_same(table, saved(kind).select(table.columns))


def test_the_saved_policy_gives_its_own_counts():
    table = ROWS.clf.report(by="region", threshold=saved("policy"))
    assert table["tp", "fp"].equals(saved("policy")["tp", "fp"])


def test_the_saved_gates_are_judged():
    clframe.assert_passed(saved("monitor"))
    clframe.assert_passed(saved("check"))
    with pytest.raises(clframe.CheckFailed, match="did not pass"):
        clframe.assert_passed(saved("disparity"))
