"""Each promised error rate is spent as promised. All rows are synthetic."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest, false_discovery_control, fisher_exact

import clframe
from tests.helpers import from_counts


def exact_floor(right, rows, error):
    """The one-sided Clopper-Pearson bound."""
    return binomtest(right, rows, alternative="greater").proportion_ci(1 - error).low


def ranked(labels):
    """Rows from the highest score down, so that the first n alert together."""
    return clframe.evaluate(pl.DataFrame({"y_true": labels, "y_score": -np.arange(len(labels))}))


@pytest.mark.parametrize(("sign", "verdict"), [(1, "better"), (-1, "worse")])
def test_compare_decides_on_the_adjusted_p_value(sign, verdict):
    # In each shop one model alone catches 20 positives, and the other alone catches `wins`.
    shops = pl.concat(
        pl.DataFrame({"shop": shop, "y_true": 1, "gain": [sign] * wins + [-sign] * 20})
        for shop, wins in enumerate([21] * 30 + list(range(34, 52, 2)))
    )
    gain = pl.col("gain")
    table = shops.clf.compare(gain > 0, y_pred=gain < 0, by="shop", metrics="recall")
    p_values = table["p_value"].to_numpy()
    q_values = false_discovery_control(p_values)
    assert 0 < sum(q_values <= 0.05) < sum(p_values <= 0.05)
    assert table["q_value"].to_numpy() == pytest.approx(q_values)
    assert list(table["verdict"]) == [verdict if q <= 0.05 else "inconclusive" for q in q_values]


@pytest.mark.parametrize(("q", "n_reported"), [(0.05, 0), (0.1, 1), (0.2, 2)])
def test_weak_slices_decides_on_the_adjusted_p_value(q, n_reported):
    misses = [33, 30] + [20] * 8
    shops = pl.concat(
        pl.DataFrame({"shop": shop, **from_counts(100 - fn, 0, fn, 0)})
        for shop, fn in enumerate(misses)
    )
    tables = [[[fn, 100 - fn], [sum(misses) - fn, 900 - sum(misses) + fn]] for fn in misses]
    p_values = [fisher_exact(table, alternative="greater").pvalue for table in tables]
    q_values = false_discovery_control(p_values)
    # At 0.05 two shops look weak one at a time, and neither does as one of ten.
    assert p_values[0] < 0.01 < p_values[1] < 0.05
    assert sum(q_values <= q) == n_reported

    table = shops.clf.weak_slices("shop", q=q)
    assert list(table["shop"]) == list(range(n_reported))
    assert list(table["q_value"]) == pytest.approx(q_values[:n_reported])


@pytest.mark.parametrize("others", [{}, {"fpr": 0.99}, {"fpr": 0.99, "alert_rate": 0.99}])
def test_confidence_is_split_among_bounds(others):
    def fewest_hits(error):
        return next(tp for tp in range(400, 501) if exact_floor(tp, 500, error) >= 0.8)

    assert fewest_hits(0.05) < fewest_hits(0.05 / 2) < fewest_hits(0.05 / 3)
    policy = ranked([1, 0] * 500).pick_threshold(
        minimize="alerts", at_least={"recall": 0.8}, at_most=others, confidence=0.95
    )
    assert policy["tp"].item() == fewest_hits(0.05 / (1 + len(others)))


@pytest.mark.parametrize("metric", ["accuracy", "jaccard"])
def test_confidence_is_split_among_thresholds(metric):
    def most_false_alarms(error):
        def floor(fp):
            right, rows = {"accuracy": (400 - fp, 400), "jaccard": (200, 200 + fp)}[metric]
            return exact_floor(right, rows, error)

        return next(fp for fp in range(200) if floor(fp + 1) < 0.7)

    # The thresholds are the 400 scores and infinity.
    assert most_false_alarms(0.05 / 401) < most_false_alarms(0.05)
    policy = ranked([1] * 200 + [0] * 200).pick_threshold(
        maximize="alerts", at_least={metric: 0.7}, confidence=0.95
    )
    assert policy["fp"].item() == most_false_alarms(0.05 / 401)


# With 1,000 positives, no more than 1,111 alerts can have a precision of 0.9. The walk restarts at
# 44, 88, 176, 352 and 704 alerts: five times, with an error of 0.01 each, and 0.9 ** 44 < 0.01.
@pytest.mark.parametrize("bound", [{"at_least": {"precision": 0.9}}, {"at_most": {"fdr": 0.1}}])
def test_confidence_is_split_among_restarts(bound):
    def most_false_alarms(error):
        return next(fp for fp in range(100) if exact_floor(600, 601 + fp, error) < 0.9)

    assert most_false_alarms(0.05 / 5) < most_false_alarms(0.05 / 2)
    model = ranked([1] * 600 + [0] * 1000 + [1] * 400)
    policy = model.pick_threshold(maximize="alerts", confidence=0.95, **bound)
    assert policy["fp"].item() == most_false_alarms(0.05 / 5)


@pytest.mark.parametrize(("flawless", "status"), [(43, "infeasible"), (44, "ok")])
def test_the_first_restart_needs_a_record_long_enough_for_its_share(flawless, status):
    model = ranked([1] * flawless + [0] * 1000 + [1] * (1000 - flawless) + [0] * 2000)
    policy = model.pick_threshold(maximize="recall", at_least={"precision": 0.9}, confidence=0.95)
    assert policy["status"].item() == status


@pytest.mark.parametrize(
    ("metric", "part", "whole"), [("recall", 18, 20), ("precision", 18, 25), ("fpr", 7, 40)]
)
def test_check_turns_at_the_exact_confidence_bounds(metric, part, whole):
    model = clframe.evaluate(pl.DataFrame(from_counts(tp=18, fp=7, fn=2, tn=33)))
    low, high = binomtest(part, whole).proportion_ci(0.9, method="exact")

    def statuses(side):
        bounds = (low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6)
        return [model.check(**{side: {metric: b}}, confidence=0.95)["status"][0] for b in bounds]

    assert statuses("at_least") == ["pass", "inconclusive", "inconclusive", "fail"]
    assert statuses("at_most") == ["fail", "inconclusive", "inconclusive", "pass"]
