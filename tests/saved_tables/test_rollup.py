"""Saved tables add up to what the raw rows give, or are refused."""

from datetime import date
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clframe import DataError, SchemaError
from tests.helpers import CELLS, assert_same, close, counts, one, scored_rows

SAVED = Path(__file__).parents[1] / "saved"
COSTS = {"fn": "amount", "fp": 2}


@given(
    frame=scored_rows(),
    weight=st.sampled_from([None, "w"]),
    saved_totals=st.booleans(),
    by=st.sampled_from([None, "g", ["h", "g"]]),
    windows=st.sampled_from([{}, {"every": "1mo"}, {"every": "1w", "period": "3w"}]),
    totals=st.booleans(),
)
def test_daily_files_give_what_the_rows_give(
    tmp_path_factory, frame, weight, saved_totals, by, windows, totals
):
    frame = frame.with_columns(
        day=(pl.col("amount") * 4).replace(8, None).cast(pl.Int32).cast(pl.Date),
        y_true=pl.when(pl.col("amount") != 5).then("y_true"),
    )
    roles = {"time": "day", "sample_weight": weight, "costs": COSTS}
    metrics = ["recall", "mcc", "alerts", "cost", "net_benefit"]
    folder = tmp_path_factory.mktemp("daily")
    for i, day in enumerate(frame.partition_by("day")):
        daily = day.clf(**roles).sweep(
            3, by=["g", "h"], every="1d", totals=saved_totals, metrics=metrics
        )
        daily.write_parquet(folder / f"{i}.parquet")
    options = {"by": by, "totals": totals, "metrics": metrics, **windows}
    rolled = pl.scan_parquet(folder / "*.parquet").clf.rollup(**options).collect()
    assert_same(rolled, frame.clf(**roles).sweep(3, **options))


@pytest.mark.parametrize("options", [{}, {"ci": 0.9}, {"ci": 0.9, "assume_prevalence": 0.3}])
def test_intervals_and_reweighting_match_the_rows(clf, alerts, options):
    model = alerts.clf(time="time", time_zone="America/New_York")
    daily = model.report(by=["country", "channel"], every="1d", ci=0.5, metrics=["alerts", "f2"])
    expected = clf(model.report(by="channel", every="1mo", **options)).frame
    rolled_up = clf(daily).rollup(by="channel", every="1mo", **options)
    expected = pl.from_pandas(expected) if hasattr(expected, "iloc") else expected.lazy().collect()
    assert_same(rolled_up, expected)


def test_classes_are_never_summed(clf, alerts):
    model = alerts.clf(
        y_true="channel", y_pred=pl.col("channel").shift(1), labels=["web", "store", "app"]
    )
    saved = model.report(by="country", average="per_class")
    assert_same(
        clf(saved).rollup(labels=["web", "store", "app"]), model.report(average="per_class")
    )


def test_four_typed_counts_reweighted(clf):
    typed = {"tp": [95], "fp": [70], "fn": [5], "tn": [930]}
    row = one(clf(typed).rollup(assume_prevalence=0.008))
    assert (row["n"], row["recall"]) == (1100, close(0.95))
    assert row["precision"] == close(0.008 * 0.95 / (0.008 * 0.95 + 0.992 * 0.07))
    assert one(clf(typed).rollup(costs={"fn": 10, "fp": 1}, metrics="cost"))["cost"] == 120


def test_shards_add_a_column_of_their_own(clf, alerts):
    shards = [part.clf.report(by="country") for part in alerts.iter_slices(8000)]
    marked = pl.concat(shard.with_columns(shard=i) for i, shard in enumerate(shards))
    assert_same(clf(marked).rollup(by="country"), alerts.clf.report(by="country"))
    with pytest.raises(DataError, match=r"country='BR', threshold=0.5 twice.*shards"):
        clf(pl.concat(shards)).rollup()


def test_a_key_may_be_named_like_a_later_column(clf):
    rows = pl.DataFrame({"design": ["a", "b"], "status": 1, "y_true": 1, "y_pred": [1, 0]})
    assert counts(clf(rows.clf.report(by=["design", "status"])).rollup(by="status", ci=0.9)) == [
        (1, 0, 1, 0)
    ]


def mixed_groupings(model):
    coarse = model.report(by="country", every="1mo", totals=True)
    fine = model.report(by=["country", "channel"], every="1mo", totals=True)
    january = pl.col("window_start").dt.month() == 1
    return pl.concat([fine.filter(january), coarse.filter(~january)], how="diagonal")


@pytest.mark.parametrize(
    ("save", "options", "error", "message"),
    [
        (lambda m: pl.concat([m.report(every="1d")] * 2), {}, DataError, "2025-01-01.*twice"),
        (lambda m: m.sweep("all", by="channel"), {}, DataError, "one grid"),
        (lambda m: m.pick_threshold(by="channel"), {}, DataError, "one grid"),
        (lambda m: m.report(every="1d", period="7d"), {}, DataError, "overlap"),
        (lambda m: m.report(every="1w"), {"every": "1mo"}, DataError, "straddles"),
        (lambda m: m.report(every="1w"), {"every": "1d"}, DataError, "straddles"),
        (
            lambda m: m.report(every="1d"),
            {"every": "1mo", "time_zone": "Asia/Tokyo"},
            DataError,
            "straddles",
        ),
        (lambda m: m.report(assume_prevalence=0.1), {}, DataError, "Reweighted rows"),
        (lambda m: m.report(y_pred="y_true", average="macro"), {}, DataError, "Averaged"),
        (lambda m: m.report(cluster="customer"), {"ci": 0.9}, DataError, "clustered"),
        (
            lambda m: m.report(sample_weight="amount").drop("design"),
            {"ci": 0.9},
            DataError,
            "fractional",
        ),
        (lambda m: m.report().with_columns(fp=-1), {}, DataError, "'fp'.*-1"),
        (
            lambda m: m.report(by="country", totals=True).tail(1),
            {"by": "country"},
            DataError,
            "pooled over",
        ),
        (mixed_groupings, {}, DataError, "some slices lack it"),
        (
            lambda m: m.report(metrics=["f1", "roc_auc"]),
            {"metrics": "roc_auc"},
            SchemaError,
            "from counts",
        ),
        (lambda m: m.report(), {"metrics": "cost"}, SchemaError, "saved 'cost'"),
        (lambda m: m.report(), {"every": "1mo"}, SchemaError, "window_start"),
        (lambda m: m.report(by="channel"), {"cluster": "channel"}, SchemaError, "raw rows"),
        (lambda m: m.report().with_row_index("Unnamed: 0"), {}, SchemaError, "index=False"),
        (lambda m: m.report(), {"by": "threshold"}, SchemaError, "named like"),
    ],
)
def test_refusals(clf, alerts, save, options, error, message):
    with pytest.raises(error, match=message):
        clf(save(alerts.clf(time="time"))).rollup(**options)


# The files in tests/saved were written by a release from these synthetic rows. Never rewrite them.
ROWS_BEHIND_SAVED = pl.DataFrame(
    {
        "shop": ["a", "a", "a", "b", "b", None, None, "b"],
        "day": [date(2025, 1, 30), date(2025, 1, 31), date(2025, 2, 1), date(2025, 2, 1)] * 2,
        "y_true": [1, 0, 1, 1, 0, 0, 1, None],
        "y_score": [0.9, 0.6, 0.3, 0.7, 0.2, 0.1, 0.8, 0.5],
        "amount": [10, 20, 30, 40, 50, 60, 70, 80],
    }
)


def test_the_saved_report_of_format_1_opens(clf):
    table = clf(pl.read_parquet(SAVED / "report_v1.parquet")).rollup(every="1mo", metrics="cost")
    assert counts(table) == [(1, 1, 0, 2), (2, 0, 1, 0)]
    assert table.select("n_unlabelled", "cost").rows() == [(0, 2), (1, 30)]


def test_the_saved_sweep_of_format_1_opens(clf):
    table = clf(pl.read_parquet(SAVED / "sweep_v1.parquet")).rollup()
    assert counts(table) == [(150, 130, 0, 0), (120, 20, 30, 110), (0, 0, 150, 130)]
    assert table["design"].to_list() == ["weighted"] * 3


def test_the_saved_policy_of_format_1_applies(clf):
    table = clf(ROWS_BEHIND_SAVED).report(threshold=pl.read_parquet(SAVED / "policy_v1.parquet"))
    assert counts(table) == [(4, 1, 0, 2)]


def test_saved_sweeps_with_targets_models_and_money_open(clf):
    # Written from four synthetic rows: labels 1 1 0 0, amounts 10 20 30 40.
    saved = pl.read_parquet(SAVED / "sweep_at_v1.parquet")
    table = clf(saved).rollup(metrics=["recall", "amount_recall", "total_alert_rate"])
    assert table.select(
        "model_column", "threshold", "recall", "amount_recall", "total_alert_rate"
    ).rows() == [
        ("a", 0.4, 1, 1, 0.75),
        ("a", 0.9, 0.5, close(1 / 3), 0.25),
        ("b", 0.2, 0.5, close(2 / 3), 0.75),
        ("b", 0.8, 0, 0, 0.25),
    ]


def test_a_saved_policy_for_each_class_opens(clf):
    rows = {"y_true": ["x", "y", "y"], "p": [0.4, 0.3, 0.1], "q": [0.6, 0.7, 0.9]}
    policy = pl.read_parquet(SAVED / "class_policy_v1.parquet")
    table = clf(rows, y_score={"x": "p", "y": "q"}).report(threshold=policy, average="per_class")
    assert table.select(CELLS).rows() == [(1, 0, 0, 2), (2, 0, 0, 1)]
