"""Every column of what release fb651f2 gave on synthetic rows, but for the changelog's list."""

import json
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import clframe
from tests.helpers import without_wider_money_bounds
from tests.released.calls import arguments
from tests.released.calls_of_fb651f2 import CALLS, KINDS
from tests.released.monitor_upgrade import without_new_rules

RELEASE = Path(__file__).parents[1] / "saved" / "fb651f2"
ARGUMENTS = json.loads((RELEASE / "arguments.json").read_text())
ROWS = pl.read_parquet(RELEASE / "synthetic_rows.parquet")


@pytest.fixture(scope="module")
def stored():
    with ZipFile(RELEASE / "tables.zip") as archive:
        return {Path(name).stem: pl.read_ipc(archive.read(name)) for name in archive.namelist()}


def saved(kind):
    return pl.read_parquet(RELEASE / f"{kind}.parquet")


ADDED_COLUMNS = {
    "compare": ["n_fixed", "n_broken"],
    "estimate": ["assumes"],
    "check_with_at": ["threshold"],
    "leaderboard": ["value_low", "value_high"],
    "disparity": ["other_group", "other_value"],
    "monitor": ["margin_low", "margin_high", "until"],
}
# The first has many rows without a reference. The second's alarm takes some windows to end.
GATES_THAT_NOW_STOP = ("gate_after_new_segment", "gate_after_stuck_scores")
NARROWLY_FAILED = ("disparity_with_windows", "disparity_with_trailing", "disparity_with_weights")


def without_corrections(name, now, then):
    """Both tables, without what CHANGELOG.md lists as changed."""
    added = [column for part in ADDED_COLUMNS if part in name for column in ADDED_COLUMNS[part]]
    assert set(now.columns[then.width :]) <= set(added)
    now = now[:, : then.width]
    if name.startswith("compare_margin"):
        now = now.filter(pl.col("metric") != "precision")
    if name in NARROWLY_FAILED:
        # One row of each is now inconclusive, which stops the gate too.
        assert (now["status"] != then["status"]).sum() == 1
        stops = pl.col("status").replace("fail", "inconclusive")
        now, then = now.with_columns(stops), then.with_columns(stops)
    if name == "list_metrics":
        now = now.filter(~pl.col("name").is_in(["d2_brier", "d2_log_loss"]))
        then = then.with_columns(
            pl.col("definition").str.replace("Silences", "Predicted negatives")
        )
    if name in GATES_THAT_NOW_STOP:
        then = then.with_columns(passed=False)
    if name == "monitor_after_late_labels":
        # A test is now of the value that the missing labels make least alarming.
        now, then = now.drop("p_value", "q_value"), then.drop("p_value", "q_value")
    if "expected" in then:
        now, then = without_new_rules(now, then)
    return without_wider_money_bounds(now, then)


def assert_as_released(name, now, then):
    now, then = without_corrections(name, now, then)
    assert list(now.schema.items()) == list(then.schema.items())
    # An interval from finite differences keeps only about eight digits, even from one run of the
    # release to the next. The absolute tolerance is for values that are zero but for rounding.
    inferred = cs.ends_with("_low", "_high", "p_value", "q_value")
    assert_frame_equal(now.drop(inferred), then.drop(inferred), rel_tol=1e-9, abs_tol=1e-12)
    assert_frame_equal(now.select(inferred), then.select(inferred), rel_tol=1e-7, abs_tol=1e-10)


def test_every_stored_table_has_its_call(stored):
    assert stored.keys() == CALLS.keys()


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_released_table(name, stored, upgraded):
    assert_as_released(name, CALLS[name](ROWS), stored[name])


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_released_name_keeps_its_arguments_and_defaults(name):
    now = arguments(name)
    if name == "Evaluation.leaderboard":
        now["metric"] = now["metric"].replace("None", "'mcc'")
    assert {argument: now.get(argument) for argument in ARGUMENTS[name]} == ARGUMENTS[name]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_table_is_saved_as_it_was(kind, upgraded):
    assert_as_released(kind, KINDS[kind](ROWS), saved(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_saved_table_is_shown(kind):
    assert clframe.style(saved(kind)).as_raw_html().count("<tr") > len(saved(kind))
