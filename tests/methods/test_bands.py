"""`bands`, each row's class and loss, and ranges and losses in `weak_slices`. All synthetic."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

import clframe
from clframe import SchemaError
from clframe._backends.frames import table_to_polars
from tests.helpers import assert_same, close

ROWS = clframe.datasets.make_alerts(4000, seed=1)


def test_deciles_against_pandas(anywhere):
    table = anywhere(ROWS, amount="amount").bands(ci=0.95)
    rows = ROWS.cast({"y_true": pl.Int64}).to_pandas()
    bands = rows.assign(money=rows.y_true * rows.amount).groupby(
        -pd.qcut(rows.y_score, 10, labels=False)
    )
    positives, recall = bands.y_true.sum(), bands.y_true.sum().cumsum() / rows.y_true.sum()
    expected = {
        "band": range(1, 11),
        "score_low": bands.y_score.min(),
        "score_high": bands.y_score.max(),
        "n_positive": positives,
        "lift": bands.y_true.mean() / rows.y_true.mean(),
        "cumulative_precision": positives.cumsum() / bands.size().cumsum(),
        "cumulative_amount_recall": bands.money.sum().cumsum() / bands.money.sum().sum(),
        "ks": recall - (400 - positives).cumsum() / (1 - rows.y_true).sum(),
        "prevalence_high": proportion_confint(positives, 400, method="wilson")[1],
    }
    for name, values in expected.items():
        assert table[name].to_list() == pytest.approx(list(values)), name


def test_ties_are_never_split(anywhere):
    rows = {"y_true": [1, 0, 1, 0, 0, None, 0, 0], "y_score": [9, 5, 5, 5, 5, 5, 1, 1]}
    table = anywhere(rows).bands(4)
    assert table.select("band", "score_low", "n", "n_unlabelled", "share").rows() == [
        (1, 9, 1, 0, 1 / 8),
        (2, 5, 4, 1, 5 / 8),
        (3, 1, 2, 0, 2 / 8),
    ]


@pytest.mark.parametrize("roles", [{}, {"sample_weight": "amount"}, {"cluster": "customer"}])
def test_named_bands_are_slices(anywhere, roles):
    table = anywhere(ROWS, **roles).bands(
        {"decline": 0.15, "review": 0.05, "approve": None}, by="channel", ci=0.9
    )
    band = -(pl.col("y_score") >= 0.05).cast(int) - (pl.col("y_score") >= 0.15).cast(int)
    expected = ROWS.clf.report(
        by=["channel", band.alias("band")], metrics="prevalence", threshold=np.inf, ci=0.9, **roles
    )
    assert table["band"].to_list() == ["decline", "review", "approve"] * 3
    names = ["n", "prevalence", "prevalence_low", "prevalence_high"]
    assert_same(table.select(names), expected.select(names))


@pytest.mark.parametrize(
    ("given", "lower"),
    [(5, 5), ([0.05, 0.15], [-0.15, -0.05]), ({"a": 0.1, "b": None}, {"a": -0.1, "b": None})],
)
def test_points_where_low_is_bad(anywhere, given, lower):
    table = anywhere(ROWS.with_columns(-pl.col("y_score")), direction="lower").bands(lower)
    assert_same(
        table.with_columns(score_low=-pl.col("score_high"), score_high=-pl.col("score_low")),
        ROWS.clf.bands(given),
    )


def test_reversed_scores_are_noted():
    assert "worse_than_chance" in ROWS.clf.bands(y_score=-pl.col("y_score"))["notes"][0]


@pytest.mark.parametrize("given", [1, [0.5, 0.1], [], {"a": 0.1, "b": 0.1}, {"a": None}, "ten"])
def test_bad_bands(given):
    with pytest.raises(SchemaError, match="rising edges"):
        ROWS.clf.bands(given)


def test_each_rows_loss(anywhere):
    rows = ROWS.with_row_index().with_columns(pl.when(pl.col("index") > 0).then("y_true"))
    decided = table_to_polars(anywhere(rows).decide(metrics=["log_loss", "brier"])).sort("index")
    assert decided["log_loss"][0] is decided["brier"][0] is None
    assert decided["log_loss"].mean() == close(sk.log_loss(ROWS["y_true"][1:], ROWS["y_score"][1:]))
    assert decided["brier"][1:].to_numpy() == pytest.approx(
        (ROWS["y_true"] - ROWS["y_score"])[1:] ** 2
    )
    with pytest.raises(SchemaError, match="log_loss and brier"):
        ROWS.clf.decide(metrics="recall")


PETS = pl.DataFrame(
    {"id": range(4), "y_true": ["cat", " Dog", None, "eel"], "guess": ["cat", "eel", "dog", None]}
    | {"cat": [0.7, 0.5, 0.1, None], "dog": [0.2, 0.4, 0.1, 0.5], "eel": [0.1, 0.1, 0.8, 0.5]}
)
SCORES = {name: name for name in ("cat", "dog", "eel")}


def test_decide_for_classes(anywhere):
    decided = table_to_polars(
        anywhere(PETS, y_score=SCORES).decide(metrics=["log_loss", "brier"])
    ).sort("id")
    assert decided[:, -4:].rows() == [
        ("cat", True, close(-np.log(0.7)), close(0.14 / 3)),
        ("cat", False, close(-np.log(0.4)), close(0.62 / 3)),
        ("eel", None, None, None),
        (None, None, None, None),
    ]
    decided = table_to_polars(anywhere(PETS, y_pred="guess", labels=list(SCORES)).decide()).sort(
        "id"
    )
    assert decided[:, -2:].rows() == [("cat", True), ("eel", False), ("dog", None), (None, None)]


def test_decide_for_classes_checks_the_labels(clf):
    with pytest.raises(clframe.DataError, match="eel"):
        clf(PETS, y_pred="guess", labels=["cat", "dog", "ant"]).decide()


def test_decide_for_tags(clf):
    rows = PETS.with_columns(y_true=pl.Series([["cat"], ["cat", "dog"], [], ["eel"]]))
    model = clf(rows, y_score=SCORES)
    assert model.decide()[:, -2:].rows() == [
        (["cat"], True),
        (["cat"], False),
        (["eel"], False),
        (None, None),
    ]
    by_class = model.decide(threshold={"cat": 0.5, "dog": 0.4, "eel": 0.9})
    assert by_class["correct"].to_list() == [True, True, True, None]


def planted(seed=0, size=6000):
    random = np.random.default_rng(seed)
    income = random.integers(0, 100_000, size)
    caught = random.random(size) < np.where(income < 30_000, 0.2, 0.9)
    return pl.DataFrame(
        {"income": income, "y_true": 1, "y_pred": caught, "shop": random.integers(0, 3, size)}
    )


@pytest.mark.parametrize(
    ("column", "edge"),
    [
        (pl.col("income"), "["),
        ((pl.col("income") / 100).cast(pl.Decimal(10, 2)), "[0."),
        (pl.col("income") / 100, "[0."),
        (
            pl.lit(date(2020, 1, 1)) + pl.duration(days=pl.col("income") // 100),
            "[2020-01-01",
        ),
        (pl.lit(datetime(2020, 1, 1)) + pl.duration(minutes="income"), "[2020-01-01 00"),
    ],
)
def test_a_planted_range_is_one_finding(anywhere, column, edge):
    rows = planted().with_columns(feature=column)
    table = anywhere(rows).weak_slices(["feature", "shop"])
    assert len(table) == 1
    assert table["slice"][0].startswith("feature=" + edge)
    assert table["n"][0] == pytest.approx(1800, abs=20)
    assert (table["value"][0], table["rest"][0]) == pytest.approx((0.2, 0.9), abs=0.03)


def test_ranges_in_an_engine(load):
    rows = planted(size=1500).with_columns(
        day=pl.lit(date(2020, 1, 1)) + pl.duration(days=pl.col("income") // 100)
    )
    for name in ("income", "day"):
        assert_same(clframe.evaluate(load(rows)).weak_slices(name), rows.clf.weak_slices(name))


def losses(seed, weak=False):
    random = np.random.default_rng(seed)
    score, shop = 1 / (1 + np.exp(random.normal(3, 1.7, 4000))), random.integers(0, 20, 4000)
    y_true = random.random(4000) < np.where((shop == 7) & weak, 0.3, score)
    return pl.DataFrame(
        {"y_true": y_true, "y_score": score, "shop": shop, "age": random.integers(0, 999, 4000)}
    )


@pytest.mark.parametrize("metric", ["log_loss", "brier"])
def test_weak_slices_by_loss(anywhere, metric):
    rows = losses(0, weak=True)
    table = anywhere(rows).weak_slices(["shop", "age"], metric=metric)
    expected = rows.clf.report(by=pl.col("shop") == 7, metrics=metric)[metric]
    assert table.select("slice", "rest", "value").rows() == [("shop=7", *map(close, expected))]
    assert rows.clf.weak_slices("shop", metric=metric, cluster="age")["slice"].to_list() == [
        "shop=7"
    ]


@pytest.mark.parametrize("metric", ["log_loss", "brier", "recall"])
def test_simulated_false_discoveries(metric):
    searches = (
        losses(seed).clf.weak_slices(["shop", "age"], metric=metric, threshold=0.2)
        for seed in range(60)
    )
    assert np.mean([len(table) > 0 for table in searches]) <= 0.05
