"""The metrics of money, against scikit-learn with amounts as weights. All rows are synthetic."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix

from clframe import DataError, SchemaError
from tests.helpers import assert_same, close, counts, one, rows_of, scored_rows

NAMES = ["amount_caught", "amount_missed", "amount_alerted", "amount_recall", "amount_precision"]
FOUR = {"y_true": [1, 1, 0, 1], "y_score": [0.9, 0.7, 0.6, 0.2], "value": [10, 20, 50, 70]}


@given(scored_rows(), st.booleans())
def test_against_scikit_learn(frame, weighted):
    model = frame.clf(amount="amount", sample_weight="w" if weighted else None)
    for row in model.report(by="g", totals=True, metrics=NAMES).iter_rows(named=True):
        slice_rows = rows_of(frame, row, ["g"])
        money = slice_rows["amount"] * (slice_rows["w"] if weighted else 1)
        fp = fn = tp = 0
        if money.sum():
            alert = (slice_rows["y_score"] >= 0.5).cast(int)
            _, fp, fn, tp = confusion_matrix(
                slice_rows["y_true"], alert, labels=[0, 1], sample_weight=money
            ).ravel()
        ratios = [tp / whole if whole else None for whole in (tp + fn, tp + fp)]
        assert [row[name] for name in NAMES] == list(map(close, [tp, fn, tp + fp, *ratios]))


def test_the_counts_stay_counts_and_unlabelled_money_is_left_out(anywhere):
    data = {name: [*values, None if name == "y_true" else 0.9] for name, values in FOUR.items()}
    data["value"] = [10.0, 20, 50, 70, None]
    table = anywhere(data, amount="value").sweep([0.1, 0.5], metrics=NAMES)
    assert counts(table) == [(3, 1, 0, 0), (2, 1, 1, 0)]
    assert table.select(NAMES).rows() == [(100, 0, 150, 1, close(2 / 3)), (30, 70, 80, 0.3, 0.375)]


def test_money_is_optimised_bounded_and_compared(clf):
    model = clf(FOUR | {"new": [0.1, 0.1, 0.1, 0.9]}, amount="value")
    policy = model.pick_threshold(maximize="amount_caught", at_most={"amount_alerted": 100})
    assert one(policy)["threshold"] == 0.7
    gate = model.check(at_least={"recall": 0.5, "amount_recall": 0.5})
    assert gate["status"].to_list() == ["pass", "fail"]
    assert one(model.compare("new", metrics="amount_recall"))["difference"] == close(0.4)


def test_one_budget_goes_where_the_money_is():
    rows = pl.DataFrame(FOUR | {"shop": list("aaab")})
    policy = rows.clf.pick_threshold(
        by="shop", amount="value", maximize="amount_caught", shared_alerts=1
    )
    assert policy["amount_caught"].to_list() == [0, 70]


def test_saved_sums_roll_up(alerts):
    model = alerts.clf(amount="amount")
    saved = model.report(by=["country", "channel"], metrics=NAMES[:3])
    assert_same(
        saved.clf.rollup(by="channel", metrics=NAMES), model.report(by="channel", metrics=NAMES)
    )
    with pytest.raises(SchemaError, match="lacks 'amount_missed'"):
        saved.drop("amount_missed").clf.rollup(metrics="amount_recall")


def test_equal_amounts_give_the_intervals_of_the_counts(alerts):
    row = one(alerts.clf.report(amount=pl.lit(25), metrics=["recall", "amount_recall"], ci=0.95))
    for end in ("", "_low", "_high"):
        assert row[f"amount_recall{end}"] == close(row[f"recall{end}"])


@pytest.mark.parametrize("value", [-1.0, None, float("inf")])
def test_a_bad_amount_is_refused(anywhere, value):
    with pytest.raises(DataError, match="amount column 'value' must be finite and not negative"):
        anywhere(FOUR | {"value": [1.0, 1.0, 1.0, value]}, amount="value").report(metrics=NAMES)
