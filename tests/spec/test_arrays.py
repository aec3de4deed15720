"""Arrays as models return them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from clframe import DataError, SchemaError, evaluate
from tests.helpers import counts, one

Y, P = np.array([0, 1, 1, 0]), np.array([0.0, 0.8, 0.7, 0.1])
BOTH = np.column_stack([1 - P, P])
NEARLY_EVEN = 0.3 + np.eye(3) / 10


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: (Y, P),
        lambda: (list(Y), [0, 0.8, 0.7, 0.1]),
        lambda: (Y, [[1, 0], [0.2, 0.8], [0.3, 0.7], [0.9, 0.1]]),
        lambda: (Y[:, None], P[:, None]),
        lambda: (np.matrix(Y).T, np.matrix(BOTH)),
        lambda: (Y.astype(object), P.astype(object)),
        lambda: (pd.Series(Y, list("abcd")), pd.DataFrame(BOTH, list("abcd"))),
        lambda: (Y, pd.DataFrame({1: P, 0: 1 - P})),
        lambda: (Y, pd.DataFrame({"p1": P, "p0": 1 - P})),
        lambda: (Y, pl.DataFrame({"1": P, "0": 1 - P})),
        lambda: (Y > 0, pl.DataFrame({"True": P, "False": 1 - P})),
        lambda: ([*Y, 1], np.ma.array([*P, 0], mask=[0, 0, 0, 0, 1])),
        lambda: (pl.DataFrame({"y": Y}), pl.DataFrame({"p": P})),
    ],
)
def test_two_classes(make):
    row = one(evaluate(*make()).report(metrics=["roc_auc", "brier", "recall"]))
    assert (row["roc_auc"], row["brier"], row["tp"]) == (1, pytest.approx(0.035), 2)


def test_the_columns_of_a_table_name_the_classes():
    scores = pd.DataFrame(NEARLY_EVEN, columns=["Dog", "p_cat", "bird"])
    for labels in (None, ["bird", "cat", "dog"]):
        model = evaluate(["dog", "cat", "bird"], scores, labels=labels)
        assert one(model.report(metrics="accuracy"))["accuracy"] == 1


def test_one_hot_labels_beside_probabilities_are_one_class():
    assert one(evaluate(np.eye(3), NEARLY_EVEN).report(average="macro"))["f1"] == 1
    named = evaluate(np.eye(3), NEARLY_EVEN, labels=["x", "y", "z"]).report(average="per_class")
    assert named.select("class_label", "tp").rows() == [("x", 1), ("y", 1), ("z", 1)]
    # Scores that do not add up to 1 are each a question of their own.
    assert one(evaluate(np.eye(3), NEARLY_EVEN / 2).report(average="macro"))["f1"] == 0


def test_one_predict_proba_for_each_label():
    table = evaluate(np.column_stack([Y, Y]), [BOTH, BOTH[:, ::-1]]).report(average="per_class")
    assert counts(table) == [(2, 0, 0, 2), (0, 2, 2, 0)]


def test_times_in_seconds():
    days = np.array(["2025-01-01", "2025-01-02"] * 2, "datetime64[s]")
    model = evaluate({"y_true": Y, "y_score": P, "t": days}, time="t")
    assert model.report(every="1d")["n"].to_list() == [2, 2]


def test_what_has_no_order_is_refused():
    with pytest.raises(SchemaError, match="different indexes"):
        evaluate(pd.Series(Y), pd.Series(P, [3, 2, 1, 0]))
    with pytest.raises(SchemaError, match="not named like the classes"):
        evaluate(Y, pl.DataFrame({"positive": P, "negative": 1 - P}))
    with pytest.raises(SchemaError, match="a set"):
        evaluate(list("abc"), NEARLY_EVEN, labels=set("abc")).report(average="macro")


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_two_logits_are_refused(anywhere, dtype):
    logits = pl.Series([[-5.0, -3], [3.0, 5], [4.0, 2], [1.0, -1]], dtype=dtype, strict=False)
    with pytest.raises(DataError, match="not to 1"):
        anywhere({"y_true": [1, 1, 0, 0], "y_score": logits}).report(metrics="roc_auc")
