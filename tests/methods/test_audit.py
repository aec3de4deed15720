"""`labels_needed`, `audit_sample`, and macro averages of rare classes. All rows are synthetic."""

import duckdb
import numpy as np
import polars as pl
import pytest
from statsmodels.stats.proportion import proportion_confint

import clframe
from benchmarks.simulation import few_labels
from clframe import DataError, SchemaError
from tests.helpers import assert_same, from_counts, one


@pytest.mark.parametrize("fn", [4, 0])
def test_the_fewest_positives_for_wilsons_interval(anywhere, fn):
    row = one(anywhere(from_counts(20 - fn, 20, fn, 960)).labels_needed(0.05, metrics="recall"))

    def half_width(positives):
        return np.ptp(proportion_confint(row["value"] * positives, positives, method="wilson")) / 2

    assert half_width(row["positives_needed"]) <= 0.05 < half_width(row["positives_needed"] - 1)
    assert row["half_width"] == pytest.approx(half_width(20))
    assert row["rows_needed"] == pytest.approx(50 * row["positives_needed"], abs=50)


def test_an_audit_tells_what_a_random_sample_would_need():
    audit = pl.DataFrame(from_counts(16, 20, 1, 240)).with_columns(w=4 - 3 * pl.col("y_pred"))
    plain = pl.DataFrame(from_counts(16, 20, 4, 960)).clf.labels_needed(0.05)
    assert audit.clf.labels_needed(0.05, sample_weight="w")["rows_needed"].equals(
        plain["rows_needed"]
    )
    with pytest.raises(SchemaError, match="From weighted rows"):
        audit.clf.labels_needed(0.05, sample_weight="w", cluster="w")


def test_clusters_need_more_rows(alerts):
    copies = pl.concat([alerts.with_row_index()] * 3).clf
    apart, together = (
        copies.labels_needed(0.01, cluster=c)["rows_needed"] for c in (None, "index")
    )
    assert (together / apart).to_numpy() == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(("metric", "within"), [("recall", 0.1), ("mcc", 0.1), ("roc_auc", 0.01)])
def test_simulated_samples_reach_their_margin(metric, within):
    assert few_labels.planned(metric, within, 30)["reached"] == pytest.approx(1, abs=0.1)


def test_a_sample_has_its_size_and_stands_for_all_rows(clf, alerts):
    rows = alerts.drop("y_true").with_columns(pl.when(pl.col("customer") % 9 > 0).then("y_score"))
    sample = clf(rows).audit_sample(500, by="country", threshold=0.2)
    assert (len(sample), sample.columns) == (500, [*rows.columns, "audit_weight"])
    assert sample["y_score"].has_nulls()
    assert set(sample["country"]) == set(rows["country"])
    assert sample["audit_weight"].min() >= 1
    assert sample["audit_weight"].sum() == pytest.approx(len(rows), rel=0.02)


def test_each_row_is_drawn_as_often_as_its_weight_says():
    rows = pl.DataFrame(
        {"y_score": np.arange(30) / 40, "shop": np.arange(30) // 25}
    ).with_row_index()
    samples = pl.concat(rows.clf.audit_sample(8, by="shop", seed=seed) for seed in range(400))
    stood_for = samples.group_by("index").agg(pl.sum("audit_weight") / 400)["audit_weight"]
    assert stood_for.to_numpy() == pytest.approx(np.ones(30), abs=0.4)
    assert stood_for.mean() == pytest.approx(1, abs=0.02)


def test_the_seed_decides_and_a_pandas_index_stays(alerts):
    first = alerts.clf.audit_sample(100, seed=1)
    assert_same(alerts.lazy().clf.audit_sample(100, seed=1).collect(), first)
    assert not first.equals(alerts.clf.audit_sample(100, seed=2))
    frame = alerts.to_pandas().set_axis([f"row {i}" for i in range(len(alerts))])
    sample = frame.clf.audit_sample(100, seed=1)
    assert sample.drop(columns="audit_weight").equals(frame.loc[sample.index])
    assert list(sample["audit_weight"]) == list(first["audit_weight"])


def test_budgets_at_either_end(alerts):
    assert alerts.clf.audit_sample(10**6).equals(alerts.with_columns(audit_weight=1.0))
    assert alerts.clf.audit_sample(6, by="country")["country"].n_unique() == 6
    with pytest.raises(DataError, match="at least 6 rows"):
        alerts.clf.audit_sample(5, by="country")


def test_other_ways_to_decide(alerts):
    plain = alerts.clf.audit_sample(200, threshold=0.2)
    lower = alerts.clf.audit_sample(
        200, y_score=-pl.col("y_score"), direction="lower", threshold=-0.2
    )
    assert_same(lower, plain)
    weighted = alerts.clf.audit_sample(200, threshold=0.2, sample_weight=pl.lit(3))
    assert_same(weighted, plain.with_columns(pl.col("audit_weight") * 3))
    judged = alerts.select(y_pred=pl.col("y_score") > 0.2).clf.audit_sample(200)
    assert judged["y_pred"].sum() == pytest.approx(50, abs=1)
    queue = alerts.clf.audit_sample(200, at={"total_alerts": 20})
    assert queue["audit_weight"].to_list().count(1) == 20


def test_what_cannot_be_sampled(alerts):
    with pytest.raises(SchemaError, match="join that back"):
        clframe.evaluate(duckdb.from_arrow(alerts.to_arrow())).audit_sample(10)
    with pytest.raises(SchemaError, match="has it already"):
        alerts.clf.audit_sample(100).clf.audit_sample(10)
    with pytest.raises(SchemaError, match="how many rows"):
        alerts.clf.audit_sample(0.1)


@pytest.mark.parametrize(
    ("scores", "recall", "precision"), [("overconfident", 0.65, 0.4), ("poor", 1.1, 1.1)]
)
def test_simulated_audits(scores, recall, precision):
    result = few_labels.audits(scores, 150)
    assert result["recall_error"] <= recall
    assert result["precision_error"] <= precision
    assert result["lowest_coverage"] >= 0.93


@pytest.mark.parametrize("guesses", ["by share", "evenly"])
@pytest.mark.parametrize(("classes", "rows"), [(50, 2000), (100, 1000)])
def test_simulated_rare_classes(classes, rows, guesses):
    result = few_labels.rare_classes(classes, rows, 0.5, guesses, 200)
    assert min(result[name] for name in ("precision", "recall", "f1")) >= 0.9


@pytest.mark.parametrize(("rows_per_class", "is_noted"), [(4, True), (5, False)])
def test_many_rare_classes_have_a_note(rows_per_class, is_noted):
    labels = [0, 1, 2] * 20 + [3, 4] * rows_per_class
    table = pl.DataFrame({"y_true": labels, "y_pred": labels}).clf.report(average="macro")
    assert ("rare_classes" in (table["notes"].item() or "")) == is_noted


@pytest.mark.parametrize("rows", [400, 2000])
def test_simulated_weighted_precision_of_small_classes(rows):
    random = np.random.default_rng(0)
    y_true, guess = random.integers(200, size=(2, 100 * rows))
    y_pred = np.where(random.random(len(guess)) < 0.7, y_true, guess)
    frame = pl.DataFrame({"run": np.arange(100).repeat(rows), "y_true": y_true, "y_pred": y_pred})
    table = frame.clf.report(by="run", average="weighted", metrics="precision", ci=0.95)
    assert ((table["precision_low"] <= 0.7015) & (table["precision_high"] >= 0.7015)).mean() >= 0.9


def test_a_sample_shows_the_rows_without_an_answer(clf):
    answers = ["unsafe"] * 300 + ["refused"] * 700 + ["safe"] * 9000
    rows = {"y_true": ["unsafe"] * 1000 + ["safe"] * 9000, "y_pred": answers}
    roles = {"pos_label": "unsafe", "abstain": ["refused"], "unscored": "wrong"}
    sample = clf(rows, **roles).audit_sample(2000)
    report = sample.clf(**roles).report(
        sample_weight="audit_weight", metrics=["coverage", "recall"]
    )
    assert report.select("coverage", "recall").row(0) == pytest.approx((0.93, 0.3), abs=0.005)
