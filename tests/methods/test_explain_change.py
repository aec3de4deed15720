"""`explain_change`. All counts are synthetic."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from clframe import SchemaError
from tests.helpers import CELLS, assert_same, close, one

CAUSES = ["from_mix", "from_prevalence", "from_recall", "from_fpr"]
USUAL = {"rows": 1000, "prevalence": 0.1, "recall": 0.8, "fpr": 0.05}
OTHER = {"rows": 3000, "prevalence": 0.02, "recall": 0.5, "fpr": 0.1}
COUNTS = st.lists(st.tuples(*[st.sampled_from([0, 1, 7, 300, 50_000])] * 4), min_size=6, max_size=6)


def segment(shop, old, rows, prevalence, recall, fpr):
    positives, negatives = rows * prevalence, rows * (1 - prevalence)
    cells = (positives * recall, negatives * fpr, positives * (1 - recall), negatives * (1 - fpr))
    return {
        "shop": shop,
        "old": old,
        **{cell: round(n) for cell, n in zip(CELLS, cells, strict=True)},
    }


def explained(*after, **options):
    saved = pl.DataFrame([segment("a", True, **USUAL), segment("b", True, **OTHER), *after])
    return saved.clf.explain_change("old", by="shop", **options)


@given(COUNTS, st.sampled_from(["precision", "recall", "f1", "mcc", "accuracy"]))
def test_parts_add_up_and_flip_with_the_periods(cells, metric):
    saved = pl.DataFrame(cells, CELLS, orient="row").insert_column(
        0, pl.Series("shop", list("abcabc"))
    )
    saved = saved.with_columns(pl.col("tn") + 1, old=pl.int_range(6) < 3)
    table, back = (
        saved.clf.explain_change(old, by="shop", metric=metric) for old in ("old", ~pl.col("old"))
    )
    total = table.row(-1, named=True)
    change = None if None in (total["before"], total["after"]) else total["after"] - total["before"]
    assert total["contribution"] == close(change)
    if change is not None:
        assert table[:-1].select(pl.sum_horizontal(CAUSES).sum()).item() == close(change)
    assert_same(table.select(CAUSES), back.select(-pl.col(CAUSES)))


@pytest.mark.parametrize(("rate", "to"), [("prevalence", 0.3), ("recall", 0.4), ("fpr", 0.2)])
def test_a_planted_change_lands_only_there(rate, to):
    table = explained(segment("a", False, **USUAL | {rate: to}), segment("b", False, **OTHER))
    change = table["after"][-1] - table["before"][-1]
    assert abs(change) > 0.03
    for cause in CAUSES:
        contribution = change if cause == f"from_{rate}" else 0
        assert table[cause].to_list() == [close(contribution), close(0), close(contribution)]


@pytest.mark.parametrize("shop", ["b", "new"])
def test_more_rows_or_a_new_segment_are_all_mix(shop):
    others = [segment("b", False, **OTHER)] if shop == "new" else []
    table = explained(
        segment("a", False, **USUAL), *others, segment(shop, False, **OTHER | {"rows": 9000})
    )
    assert table["from_mix"][-1] == close(table["after"][-1] - table["before"][-1])
    assert table.select(CAUSES[1:]).to_numpy() == pytest.approx(0, abs=1e-12)


def test_a_part_is_the_integral_of_the_derivative():
    saved = pl.DataFrame([segment("a", True, **USUAL), segment("a", False, **OTHER)])

    def along(t):
        p, r, f = (
            USUAL[name] + t * (OTHER[name] - USUAL[name])
            for name in ("prevalence", "recall", "fpr")
        )
        return r * f / (p * r + (1 - p) * f) ** 2 * (0.02 - 0.1)

    row = one(saved.clf.explain_change("old"))
    assert (row["grouped_by"], row["from_prevalence"]) == ("all", close(quad(along, 0, 1)[0], 1e-8))


def test_rows_give_what_their_reports_do(anywhere, alerts):
    rows = alerts.with_columns(old=pl.col("time").dt.month() == 1)
    table = anywhere(rows, sample_weight="amount").explain_change(
        "old", by=["country", "channel"], metric="f1"
    )
    assert table.columns[:5] == ["grouped_by", "country", "channel", "n_before", "n_after"]
    for side, old in (("before", True), ("after", False)):
        report = rows.filter(old=old).clf.report(
            by=["country", "channel"], totals=True, sample_weight="amount"
        )
        report = report.filter(pl.col("grouped_by").is_in(["country, channel", "all"]))
        assert_same(
            table.select("country", n=f"n_{side}", f1=side), report.select("country", "n", "f1")
        )


@pytest.mark.parametrize("metric", ["roc_auc", "alerts", "total_alert_rate", "cost"])
def test_a_metric_that_cannot_be_split(alerts, metric):
    with pytest.raises(SchemaError, match="takes a ratio of the four counts"):
        alerts.clf.explain_change(pl.col("amount") > 50, metric=metric)


@pytest.mark.parametrize("metric", ["precision", "recall", "mcc"])
@pytest.mark.parametrize("copies", [1, 4])
def test_simulated_intervals_of_a_contribution(metric, copies):
    """The mix shifts a long way. With copies, each row is a cluster of like rows."""
    shares = np.array([[[8, 4, 2, 46], [3, 6, 3, 28]], [[2, 2, 1, 15], [5, 14, 7, 54]]]) / 100
    side, shop, cell = np.unravel_index(np.arange(16), shares.shape)
    kinds = pl.DataFrame(
        {"old": side == 0, "shop": shop, "y_true": cell % 2 == 0, "y_pred": cell < 2}
    )
    options = {"by": "shop", "metric": metric}
    weighted = kinds.with_columns(w=shares.ravel()).clf(sample_weight="w")
    truth = weighted.explain_change("old", **options)["contribution"].to_numpy()
    random, covered, errors, widths = np.random.default_rng(0), [], [], []
    for _ in range(40):
        counts = np.concatenate(
            [random.multinomial(800, period_shares.ravel()) for period_shares in shares]
        )
        rows = kinds[np.arange(16).repeat(counts)].with_row_index("id")
        table = pl.concat([rows] * copies).clf.explain_change(
            "old", cluster="id" if copies > 1 else None, **options
        )
        low, high = (table[f"contribution_{end}"].to_numpy() for end in ("low", "high"))
        covered.append((low <= truth) & (truth <= high))
        errors.append(table["contribution"].to_numpy() - truth)
        widths.append((high - low) / 3.92)
    assert np.mean(covered) >= 0.9
    assert np.mean(widths, 0) == pytest.approx(np.std(errors, 0), rel=0.3)
