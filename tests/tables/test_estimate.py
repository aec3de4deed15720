"""`estimate`. All rows are synthetic."""

from datetime import date

import polars as pl
import pytest
from hypothesis import given

from benchmarks.simulation import monitoring
from clframe import SchemaError
from tests.helpers import close, from_counts, one, scored_rows

NAMES = ["prevalence", "recall", "precision", "mcc", "f1", "accuracy"]


def test_what_could_be(anywhere):
    data = from_counts(8, 2, 2, 88)
    data = {"y_true": data["y_true"] + [None] * 25, "y_pred": data["y_pred"] + [1] * 5 + [0] * 20}
    table = anywhere(data).estimate(metrics=["precision", "recall"])
    assert table["notes"].to_list() == ["unlabelled"] * 2
    assert table.drop("notes").rows() == [
        ("precision", 100, 25, 0.8, close(8 / 15), close(13 / 15)),
        ("recall", 100, 25, 0.8, close(8 / 30), close(13 / 15)),
    ]


@given(scored_rows())
def test_the_truth_never_leaves_the_bounds(frame):
    options = {"by": "g", "metrics": NAMES, "sample_weight": "w"}
    table = frame.clf.estimate(y_true=pl.when(pl.col("h") == 1).then("y_true"), **options)
    truth = pl.Series(
        frame.clf.report(**options).select(NAMES).to_numpy().ravel(), nan_to_null=True
    )
    assert ((table["lowest"] - 1e-12 <= truth) & (truth <= table["highest"] + 1e-12)).all()


def scored(score, positives, rows, old):
    labels = [1] * positives + [0] * (rows - positives) if positives is not None else [None] * rows
    return pl.DataFrame({"y_true": pl.Series(labels, dtype=pl.Int8), "y_score": score, "old": old})


def test_expected_counts_by_hand(anywhere):
    # The scores overstate: 0.9 means 3 in 5, and 0.2 means 1 in 20.
    reference = [scored(0.9, 60, 100, True), scored(0.2, 50, 1000, True)]
    later = [
        scored(0.9, None, 50, False),
        scored(0.2, None, 200, False),
        scored(0.9, 10, 10, False),
    ]
    table = anywhere(pl.concat(reference + later)).estimate("old")
    assert table.select("n", "n_unlabelled", "estimate").rows() == [
        (10, 250, close(50 / 260)),
        (10, 250, close(40 / 50)),
        (10, 250, close(40 / 60)),
    ]
    error = (50 * 0.25 + 50**2 * 0.25 / 100) ** 0.5 / 60
    assert table["estimate_high"][2] == pytest.approx(40 / 60 + 1.96 * error, rel=1e-4)


def test_calibration_never_falls_as_the_score_rises(clf):
    rows = pl.concat(
        [scored(0.6, 80, 100, True), scored(0.9, 60, 100, True), scored(0.9, None, 10, False)]
    )
    assert clf(rows).estimate("old", metrics="precision")["estimate"].item() == close(0.7)


def test_a_reference_of_alerts_alone_says_nothing_of_recall(clf):
    rows = pl.concat(
        [scored(0.9, 60, 100, True), scored(0.9, None, 50, False), scored(0.1, None, 50, False)]
    )
    assert clf(rows).estimate("old")["estimate"].to_list() == [None, None, close(0.6)]


def test_windows_that_were_missed_widen_the_interval(clf):
    def width(*positives):
        days = [scored(0.9, k, 1000, True) for k in positives] + [scored(0.9, None, 1000, False)]
        rows = pl.concat(day.with_columns(time=date(2025, 1, i + 1)) for i, day in enumerate(days))
        row = one(clf(rows, time="time").estimate("old", every="1d", metrics="precision"))
        assert row["estimate"] == close(0.5)
        return row["estimate_high"] - row["estimate_low"]

    assert width(400, 600, 450, 550, 400, 600) > 5 * width(*[500] * 6)


def test_labelled_windows_are_known_exactly(clf, alerts):
    model = clf(alerts, time="time", labelled_until=date(2025, 3, 1), cluster="customer")
    table = model.estimate((None, date(2025, 2, 1)), every="1mo", threshold=0.1)
    february, march = table.head(3), table.tail(3)
    assert len(table) == 6
    for name in ("lowest", "highest", "estimate", "estimate_low", "estimate_high"):
        assert february[name].to_numpy() == pytest.approx(february["observed"].to_numpy())
    assert (march["estimate_low"] < march["estimate_high"]).all()


@pytest.mark.parametrize("metric", ["roc_auc", "total_alerts"])
def test_only_count_metrics(alerts, metric):
    with pytest.raises(SchemaError, match="four counts alone"):
        alerts.clf.estimate(metrics=metric)


def test_simulated_under_a_shift():
    found = monitoring.estimates(1000, shift=0.7, runs=200)
    assert found["bias_in_errors"].abs().max() < 0.25
    assert found["coverage"].min() >= 0.9
    assert set(found["within_bounds"]) == {1}


def test_positives_that_come_first_are_not_counted_twice(anywhere):
    # 100 of 1,000 such rows are positive. Of the next 1,000, 80 positives alone have a label.
    rows = [scored(0.9, 100, 1000, True), scored(0.9, 80, 80, False), scored(0.9, None, 920, False)]
    row = one(anywhere(pl.concat(rows)).estimate("old", metrics="precision"))
    assert row["estimate"] == close(0.92 * 0.1 + 0.08 * (80 + 92) / 1000)
    assert row["estimate_low"] < 0.1 < (80 + 92) / 1000 < row["estimate_high"]


@pytest.mark.parametrize("labelled", ["positives first", "negatives first"])
def test_simulated_with_one_class_labelled_first(labelled):
    assert monitoring.estimates(1000, 0.0, 200, labelled)["coverage"].min() >= 0.9
