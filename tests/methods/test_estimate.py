"""`estimate`. All rows are synthetic."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from scipy.stats import beta

from benchmarks.simulation import few_labels
from clframe import SchemaError
from tests.helpers import COUNT_METRICS, close, from_counts, one, scored_rows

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
    table = anywhere(pl.concat(reference + later)).estimate("old", assume="calibration")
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
        row = one(
            clf(rows, time="time").estimate(
                "old", every="1d", metrics="precision", assume="calibration"
            )
        )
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


def test_positives_that_come_first_are_not_counted_twice(anywhere):
    # 100 of 1,000 such rows are positive. Of the next 1,000, 80 positives alone have a label.
    rows = [scored(0.9, 100, 1000, True), scored(0.9, 80, 80, False), scored(0.9, None, 920, False)]
    row = one(anywhere(pl.concat(rows)).estimate("old", metrics="precision"))
    assert row["estimate"] == close(0.92 * 0.1 + 0.08 * (80 + 92) / 1000)
    assert row["estimate_low"] < 0.1 < (80 + 92) / 1000 < row["estimate_high"]


@pytest.mark.parametrize(("change", "labelled"), few_labels.CELLS)
def test_simulated_coverage(change, labelled):
    results = few_labels.estimates(300, change, labelled, 300)
    assert results["coverage"].min() >= 0.9
    assert set(results["within_bounds"]) == {1}


def test_simulated_labels_outrank_the_forecast():
    both = (
        few_labels.estimates(2000, "broken model", "a random 50%", 60, a)
        for a in (None, "calibration")
    )
    default, calibration = (table.filter(metric="recall").row(0, named=True) for table in both)
    assert default["coverage"] >= 0.9
    assert default["error"] < calibration["error"]


def test_simulated_as_accurate_as_calibration_where_that_holds():
    both = (
        few_labels.estimates(2000, "scores higher", "a random 20%", 60, a)
        for a in (None, "calibration")
    )
    default, calibration = (result["error"] for result in both)
    assert (default <= 1.05 * calibration).all()


def answers(tp, fp, fn, tn, alerts=0, predicted_negatives=0, old=False):
    known = from_counts(tp, fp, fn, tn)
    labels = pl.Series(known["y_true"] + [None] * (alerts + predicted_negatives), dtype=pl.Int8)
    return pl.DataFrame(
        {
            "y_true": labels,
            "y_pred": known["y_pred"] + [1] * alerts + [0] * predicted_negatives,
            "old": old,
        }
    )


def test_a_balanced_reference_gives_rogan_and_gladen(anywhere):
    # A recall of 0.9 and a false positive rate of 0.2, so 27% alert where 10% are positive.
    rows = pl.concat([answers(450, 100, 50, 400, old=True), answers(0, 0, 0, 0, 270, 730)])
    table = anywhere(rows).estimate("old", assume="error_rates")
    assert table["estimate"].to_list() == [close(0.1), close(0.9), close(1 / 3)]


def test_a_reference_of_scores_that_is_balanced_by_class():
    random = np.random.default_rng(0)
    before, after = (
        few_labels.scored(n, 1, random, share) for n, share in ((20_000, 0.5), (20_000, 0.05))
    )
    row = one(
        after.with_columns(y_true=None).clf.estimate(
            before, metrics="prevalence", assume="error_rates"
        )
    )
    assert (
        row["estimate_low"]
        < after["y_true"].mean()
        < row["estimate_high"]
        < row["estimate_low"] + 0.012
    )


def test_random_labels_correct_a_judge(anywhere):
    table = anywhere(answers(40, 20, 12, 228, 2000, 8000)).estimate(assume="random_labels")
    caught, missed = 40 + 2000 * 40 / 60, 12 + 8000 * 12 / 240
    assert table["estimate"].to_list() == [
        close((caught + missed) / 10_300),
        close(caught / (caught + missed)),
        close(2 / 3),
    ]
    size = 1 / (1 / 60 + 1 / 2000)
    low = beta.ppf(0.025, size * 2 / 3 + 0.5, size / 3 + 0.5)
    assert table["estimate_low"][2] == close((40 + 2000 * low) / 2060)
    assert table["notes"].to_list() == ["unlabelled"] * 3


def test_random_labels_take_the_regression_on_the_score(anywhere):
    rows = few_labels.scored(3000, 1, np.random.default_rng(0), 0.3).filter(
        pl.col("y_score") > 0.05
    )
    known, others = rows.head(200), rows[200:]
    slope, intercept = np.polyfit(known["y_score"], known["y_true"], 1)
    hidden = pl.concat([known, others.with_columns(y_true=None)])
    table = anywhere(hidden).estimate(threshold=0, metrics="prevalence", assume="random_labels")
    expected = known["y_true"].sum() + (intercept + slope * others["y_score"]).sum()
    assert table["estimate"].item() == close(expected / len(rows))


def test_labels_that_are_not_random_are_named():
    table = answers(60, 40, 1, 19, 0, 5000).clf.estimate(assume="random_labels")
    assert "refuted_random_labels" in table["notes"][0]


def test_with_all_three_refuted_there_are_only_the_bounds():
    rows = pl.concat([answers(800, 200, 200, 8800, old=True), answers(50, 950, 5, 95, 1000, 7900)])
    row = one(rows.clf.estimate("old", metrics="recall"))
    assert row["notes"].count("refuted") == 3
    assert (row["estimate"], row["estimate_low"], row["estimate_high"]) == (
        None,
        row["lowest"],
        row["highest"],
    )


def test_a_reference_that_has_too_few_labels_is_not_calibrated_on(anywhere):
    rows = pl.concat([answers(66, 40, 17, 95, 0, 1782, old=True), answers(0, 0, 0, 0, 106, 1894)])
    table = anywhere(rows).estimate("old", metrics=["recall", "precision"])
    assert table["estimate"].to_list() == [None, close(66 / 106)]
    assert "unlabelled_reference" in table["notes"][0]


def test_an_assumption_that_needs_a_reference():
    with pytest.raises(SchemaError, match="needs a reference"):
        answers(1, 1, 1, 1).clf.estimate(assume="error_rates")


@pytest.mark.parametrize("seed", range(12))
def test_the_bounds_hold_against_every_labelling(seed):
    random = np.random.default_rng(seed)
    counts = [9, 0, 0, 0, 0, 4] if seed == 0 else random.choice([0, 0, 1, 2, 5], 6).tolist()
    names = [*COUNT_METRICS, "cost", "baseline_cost"]
    options = {"metrics": names, "costs": {"fp": 1, "fn": 2}}
    table = answers(*counts).clf.estimate(**options)
    tp, fp, fn, tn, alerts, predicted_negatives = counts
    every = pl.DataFrame(
        [
            (f"{a} {s}", tp + a, fp + alerts - a, fn + s, tn + predicted_negatives - s)
            for a in range(alerts + 1)
            for s in range(predicted_negatives + 1)
        ],
        ["labelling", "tp", "fp", "fn", "tn"],
        orient="row",
    ).clf.rollup(by="labelling", **options)
    for name, lowest, highest in table.select("metric", "lowest", "highest").rows():
        if every[name].count():
            assert lowest - 1e-12 <= every[name].min(), name
            assert every[name].max() <= highest + 1e-12, name


def test_a_formula_that_turns_has_no_bounds():
    share = (pl.col("tp") + pl.col("fn")) / pl.sum_horizontal("tp", "fp", "fn", "tn")
    custom_metrics = [(share * (1 - share)).alias("spread"), share.alias("share")]
    assert answers(1, 1, 1, 1, 12, 4).clf.estimate(metrics=custom_metrics)["lowest"].to_list() == [
        None,
        0.1,
    ]


def test_all_alerts_and_a_share_of_the_rest_widen_the_interval():
    rows = pl.concat([answers(460, 160, 540, 8840, old=True), answers(500, 160, 150, 780, 0, 8410)])
    row = one(rows.clf.estimate("old", metrics="recall"))
    assert row["estimate_low"] < 500 / (500 + 150 * 9340 / 930) < row["estimate_high"]
    assert "surprising_labels" in row["notes"]


def test_error_rates_know_recall_no_better_than_the_reference():
    rows = pl.concat([answers(46, 16, 54, 884, old=True), answers(0, 0, 0, 0, 150, 850)])
    row = one(rows.clf.estimate("old", metrics="recall", assume="error_rates"))
    assert row["estimate_low"] < 0.39 < 0.55 < row["estimate_high"]


def test_rows_without_a_weight_allow_no_bounds():
    rows = answers(1, 0, 0, 1, 0, 2).with_columns(w=pl.col("y_true") * 0 + 1)
    row = one(rows.clf.estimate(sample_weight="w", metrics="recall"))
    assert (row["observed"], row["lowest"], row["highest"]) == (1, None, None)


def test_a_reference_without_positives_gives_no_recall_in_any_segment():
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"segment": np.arange(6000) // 20, "y_score": random.random(6000)})
    is_old = pl.int_range(pl.len()) % 20 < 14
    rows = rows.with_columns(is_old=is_old, y_true=pl.when(is_old).then(0))
    table = rows.clf.estimate(
        pl.col("is_old"), by="segment", metrics="recall", assume="calibration", threshold=0.5
    )
    assert table.filter(pl.col("lowest") < pl.col("highest"))["estimate"].is_null().all()
