"""Intervals and tests on audit samples, heavy weights and few clusters. All rows are synthetic."""

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import binom
from statsmodels.stats.contingency_tables import Table2x2

from benchmarks.simulation import decisions, intervals
from tests.helpers import CELLS, COUNT_METRICS, assert_same, close, from_counts, one

OUTCOMES = {"tp": (1, 1), "fp": (0, 1), "fn": (1, 0), "tn": (0, 0)}
WEIGHTS = st.sampled_from([1.0, 2.0, 50.0]) | st.floats(0.1, 100)
STRATA = st.lists(
    st.tuples(st.sampled_from(CELLS), WEIGHTS, st.sampled_from([1, 2, 30, 300])),
    min_size=1,
    max_size=7,
)
ERRORS = [("recall", "fn"), ("precision", "fp"), ("specificity", "fp"), ("npv", "fn")]


def sample(*strata):
    rows = [(*OUTCOMES[cell], float(weight)) for cell, weight, size in strata for _ in range(size)]
    return pl.DataFrame(rows, ["y_true", "y_pred", "w"], orient="row").clf(sample_weight="w")


def test_a_light_miss_does_not_rule_out_heavy_ones():
    audit = [("tp", 1, 300), ("fp", 1, 700), ("tn", 50, 500)]
    before, after = (one(sample(*rows).report(ci=0.95)) for rows in (audit, [*audit, ("fn", 1, 1)]))
    assert before["recall_low"] == close(300 / (300 + 50 * 1.959963984540054**2))
    assert 0.6 < after["recall_low"] < before["recall_low"]


@settings(max_examples=200)
@given(STRATA, st.sampled_from(ERRORS), WEIGHTS, st.sampled_from(["auto", "exact"]))
def test_one_more_error_never_raises_a_lower_bound(strata, error, weight, method):
    (metric, cell), options = error, {"ci": 0.95, "ci_method": method}
    # The next test has the first row of a class.
    assume(any(OUTCOMES[seen][0] == OUTCOMES[cell][0] for seen, _, _ in strata))
    before, after = (
        one(sample(*rows).report(metrics=metric, **options))[f"{metric}_low"]
        for rows in (strata, [*strata, (cell, weight, 1)])
    )
    assert before is None or after <= before + 1e-9


def test_the_first_row_of_a_class_shows_how_that_class_was_sampled():
    negatives = ("tn", 50, 300)
    unseen, heavy, light = (
        one(sample(negatives, *misses).report(metrics="npv", ci=0.95))["npv_low"]
        for misses in ([], [("fn", 50, 1)], [("fn", 1, 1)])
    )
    assert unseen == close(300 / (300 + 1.959963984540054**2))
    assert heavy < unseen < light < 15_000 / 15_001


@given(
    st.lists(st.integers(1, 50), min_size=4, max_size=4),
    st.sampled_from(ERRORS),
    st.sampled_from([1, 20]),
)
def test_under_sampling_by_class_it_raises_neither(sizes, error, of_negatives):
    metric, wrong = error
    strata = {
        cell: (cell, of_negatives if cell in ("fp", "tn") else 1, n)
        for cell, n in zip(CELLS, sizes, strict=True)
    }
    before, after = (
        one(sample(*strata.values(), *more).report(metrics=metric, ci=0.95))
        for more in ([], [(wrong, strata[wrong][1], 1)])
    )
    assert all(after[metric + end] < before[metric + end] for end in ("_low", "_high"))


@given(STRATA, st.sampled_from([1e-3, 7.0]))
def test_intervals_hold_the_estimate_and_ignore_the_scale_of_the_weights(strata, scale):
    names = [name for name in COUNT_METRICS if name != "alerts"]
    table = sample(*strata).report(ci=0.95, metrics=names)
    for name in names:
        low, value, high = table.select(f"{name}_low", name, f"{name}_high").row(0)
        assert None in (low, value) or low <= value + 1e-12
        assert None in (high, value) or value <= high + 1e-12
    scaled = sample(*strata).report(ci=0.95, metrics=names, sample_weight=pl.col("w") * scale)
    assert_frame_equal(
        *(report.select("^.*_(low|high)$") for report in (table, scaled)),
        rel_tol=1e-5,
        abs_tol=1e-6,
    )


def test_a_sweep_has_the_intervals_of_a_report_at_each_threshold(alerts):
    options = {"sample_weight": "amount", "ci": 0.95, "by": "channel"}
    rows = alerts.head(3000).with_columns(pl.col("y_score").round(1))
    expected = rows.clf.report(threshold=0.2, **options)
    for thresholds in ("all", 11):
        assert_same(rows.clf.sweep(thresholds, **options).filter(threshold=0.2), expected)


def test_engines_know_the_heaviest_rows_too(anywhere, alerts):
    options = {
        "sample_weight": "amount",
        "amount": "customer",
        "ci": 0.95,
        "metrics": ["recall", "amount_recall", "mcc"],
    }
    assert_same(anywhere(alerts).report(**options), alerts.clf.report(**options))


def test_published_ratios(clf):
    names = ["diagnostic_odds_ratio", "lr_positive", "lr_negative"]
    row = one(clf(from_counts(30, 20, 19, 31)).report(ci=0.95, metrics=names))
    expected = (
        Table2x2([[30, 19], [20, 31]]).oddsratio_confint(),
        Table2x2([[30, 19], [20, 31]]).riskratio_confint(),
        Table2x2([[19, 30], [31, 20]]).riskratio_confint(),
    )
    for name, interval in zip(names, expected, strict=True):
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(interval)


def test_a_zero_cell_leaves_one_bound(clf):
    row = one(
        clf(from_counts(30, 0, 0, 50)).report(ci=0.95, metrics=["lr_positive", "lr_negative"])
    )
    sensitivity, specificity = 30 / (30 + 3.8414588), 50 / (50 + 3.8414588)
    assert (row["lr_positive"], row["lr_positive_high"]) == (None, None)
    assert row["lr_positive_low"] == pytest.approx(sensitivity / (1 - specificity))
    assert (row["lr_negative_low"], row["lr_negative_high"]) == (
        0,
        pytest.approx((1 - sensitivity) / specificity),
    )


def test_paired_proportions_get_mcnemars_test(anywhere):
    data = {"y_true": 1, "y_pred": [1, 1] + [0] * 19, "new": [1, 0] + [1] * 7 + [0] * 12}
    row = one(anywhere(data).compare("new", metrics="recall"))
    assert row["p_value"] == close(2 * binom.cdf(1, 8, 0.5) - binom.pmf(1, 8, 0.5))
    margin = 1.959963984540054 * np.sqrt((10 / 23 - (6 / 23) ** 2) / 23)
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(
        (6 / 23 - margin, 6 / 23 + margin)
    )


def test_six_hospitals_that_all_improve(clf):
    rows = pl.concat(
        pl.DataFrame({"hospital": i, "y_pred": np.arange(1000) < old, "new": np.arange(1000) < new})
        for i, (old, new) in enumerate(
            [(480, 870), (520, 890), (500, 860), (470, 900), (530, 880), (500, 880)]
        )
    )
    model = clf(rows, y_true=pl.lit(True), cluster="hospital")
    assert one(model.compare("new", metrics="recall"))["p_value"] < 0.001


@pytest.mark.parametrize("rows", [3000, 8000])
def test_simulated_audits(rows):
    assert intervals.audit(rows, 0.02, 2.5, runs=600)["coverage"].min() >= 0.9
    gates = decisions.audit_gates(rows, 0.02, 2.5, runs=300)
    assert max(gates[name] for name in gates if name.startswith(("false", "floor"))) <= 0.05
    assert gates["returns_threshold"] > 0.5


def test_simulated_amounts():
    assert intervals.money("plain", 100, spread=1.5, runs=600)["coverage"].min() >= 0.9


def test_simulated_rings():
    cells = intervals.cell("rings", 100, 2.5, runs=600, metrics=["recall", "mcc", "roc_auc"])
    assert cells["coverage"].min() >= 0.9


@pytest.mark.parametrize("clusters", [6, 30])
def test_few_clusters_keep_the_level_and_the_power_of_a_t_test(clusters):
    assert decisions.few_clusters(clusters, 0, runs=1000)["compare"] < 0.065
    power = decisions.few_clusters(clusters, 0.2, runs=300)
    assert power["compare"] >= 0.8 * power["t_test_on_clusters"] > 0.2


@pytest.mark.parametrize(("within", "drop"), [(False, 0.5), (True, 0.2)])
def test_weak_slices_has_power_on_32_clusters(within, drop):
    assert decisions.weak_clusters(32, 0, within, runs=60)["weak_slices"] <= 0.1
    power = decisions.weak_clusters(32, drop, within, runs=60)
    assert power["weak_slices"] >= 0.8 * power["t_test_on_clusters"] > 0.5


def test_matched_alerts_have_the_power_of_a_test_of_the_swaps():
    power = decisions.matched_alerts(150, 0.3, runs=400)
    assert power["compare"] >= 0.95 * power["fisher_on_swaps"] > 0.4


def test_an_auc_near_1_is_known_better_from_more_rows():
    random = np.random.default_rng(0)
    y = np.arange(400_000) % 2
    model = pl.DataFrame({"y_true": y, "y_score": random.random(len(y)) + 0.95 * y}).clf
    ours, delong = (
        model.report(metrics="roc_auc", ci=0.95, ci_method=method)
        .select(pl.col("roc_auc_high") - pl.col("roc_auc_low"))
        .item()
        for method in ("auto", "delong")
    )
    assert delong < ours < 1.2 * delong
