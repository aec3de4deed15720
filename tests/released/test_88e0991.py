"""What release 88e0991 gave and saved on synthetic rows, intervals and p-values included."""

import json
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest

import clframe
from tests.helpers import assert_same, with_released_columns, without_wider_money_bounds
from tests.released.calls import FEW, MISSING, arguments
from tests.released.more_calls import CALLS, KINDS, SUMS

RELEASE = Path(__file__).parents[1] / "saved" / "88e0991"
ARGUMENTS = json.loads((RELEASE / "arguments.json").read_text())
ROWS = pl.read_parquet(RELEASE / "synthetic_rows.parquet")


def stored(name):
    with ZipFile(RELEASE / "tables.zip") as archive:
        return pl.read_ipc(archive.read(f"{name}.arrow"))


def saved(kind):
    return pl.read_parquet(RELEASE / f"{kind}.parquet")


# The columns that the upgrade page lists as changed.
CORRECTED = {
    "compare_totals": ["p_value", "q_value"],
    "disparity_at_totals": ["status"],
    "at_budget_totals": ["notes"],
    "missing_pick": ["status"],
    "missing_check": ["status"],
    "missing_compare": ["verdict"],
    **{
        f"estimate{design}": ["estimate", "estimate_low", "estimate_high"]
        for design in ("", "_weighted", "_clustered")
    },
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_released_table(name, upgraded):
    now, then = with_released_columns(CALLS[name](ROWS), stored(name)), stored(name)
    now, then = without_wider_money_bounds(now, then)
    if name == "weak_ranges":
        # Neighbouring ranges are now one finding, of the same rows.
        assert (len(now), now["n"].sum()) == (len(then) - 1, then["n"].sum())
        return
    if "expected" in then:
        # The values of `monitor` stand. What it expects of them is new, as are these metrics.
        newer = ["psi", "coverage", *{"total_scored"} - set(then["metric"])]
        now, then = (t.filter(~pl.col("metric").is_in(newer)) for t in (now, then))
        now, then = (t[:, : t.columns.index("expected")] for t in (now, then))
    # Some intervals rest on finite differences, which keep about eight digits.
    assert_same(*(version.drop(CORRECTED.get(name, [])) for version in (now, then)), tolerance=1e-7)


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("missing_pick", "pick_threshold", {"by": "channel", "metrics": FEW}),
        (
            "missing_compare",
            "compare",
            {"challenger": "challenger", "metrics": ["recall", "roc_auc"]},
        ),
    ],
)
def test_the_allowances_keep_the_released_verdicts(name, method, options):
    allowed = {"allow_unlabelled": True, "allow_unscored": True}
    table = getattr(ROWS.clf, method)(**options, **MISSING, **allowed)
    assert_same(with_released_columns(table, stored(name)), stored(name))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_released_name_keeps_its_arguments_and_defaults(name):
    now = arguments(name)
    for argument, then in ARGUMENTS[name].items():
        # One that was required may gain a default.
        assert then in (now[argument], now[argument].split(", default")[0])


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
