"""The rows that a challenger fixes and breaks, and weak slices among numbers with few values."""

import numpy as np
import polars as pl
import pytest

import clframe

ROWS = clframe.datasets.make_alerts(4000, seed=4)


def by_hand(rows, champion, challenger):
    was_right, is_right = champion == pl.col("y_true"), challenger == pl.col("y_true")
    counts = rows.group_by("channel").agg(
        n_fixed=(is_right & ~was_right).sum(), n_broken=(was_right & ~is_right).sum()
    )
    return counts.sort("channel").rows()


@pytest.mark.parametrize("roles", [{}, {"sample_weight": "amount"}, {"fold": "fold"}])
def test_fixed_and_broken_rows_are_counted(anywhere, roles):
    rows = ROWS.with_columns(fold=pl.col("customer") % 3)
    table = anywhere(rows, **roles).compare("challenger", by="channel", threshold=0.1, metrics="f1")
    expected = by_hand(rows, pl.col("y_score") >= 0.1, pl.col("challenger") >= 0.1)
    assert table.select("channel", "n_fixed", "n_broken").rows() == expected


@pytest.mark.parametrize("rule", [{"at": {"fpr": 0.05}}, {"threshold": 0.1, "match": "alerts"}])
def test_they_follow_thresholds_that_are_found_from_the_rows(rule):
    table = ROWS.clf.compare("challenger", by="channel", metrics="recall", **rule)
    rows = ROWS.join(table.select("channel", "threshold", "challenger_threshold"), on="channel")
    decisions = (
        pl.col("y_score") >= pl.col("threshold"),
        pl.col("challenger") >= pl.col("challenger_threshold"),
    )
    assert table.select("channel", "n_fixed", "n_broken").rows() == by_hand(rows, *decisions)


def test_with_classes_a_row_is_right_if_its_class_is_predicted(anywhere):
    labels = np.random.default_rng(0).integers(0, 4, (3, len(ROWS)))
    rows = ROWS.select("channel", y_true=labels[0], y_pred=labels[1], new=labels[2])
    table = anywhere(rows).compare("new", by="channel", average="macro", metrics="f1")
    expected = by_hand(rows, pl.col("y_pred"), pl.col("new"))
    assert table.select("channel", "n_fixed", "n_broken").rows() == expected
    assert "n_fixed" not in ROWS.clf.compare("challenger", metrics="roc_auc")


def positives(seed, recall, n=30_000):
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame(
        {
            "age": rng.integers(18, 91, n),
            "store": rng.integers(1, 81, n),
            "channel": rng.choice(["app", "web"], n),
            "y_true": 1,
        }
    )
    return rows.with_columns(y_pred=pl.lit(pl.Series(rng.random(n))) < recall)


def findings(rows):
    return rows.clf.weak_slices(["age", "store", "channel"], q=0.01)["slice"].to_list()


@pytest.mark.parametrize(
    ("is_weak", "expected"),
    [
        (pl.col("age").is_between(60, 75), "age=[60, 75]"),
        (pl.col("store") == 37, "store=37"),
        (
            pl.col("age").is_between(60, 75) & (pl.col("channel") == "app"),
            "age=[60, 75], channel=app",
        ),
    ],
)
def test_a_number_with_few_values_is_searched_by_value_and_by_range(is_weak, expected):
    found = [findings(positives(seed, 0.8 - 0.4 * is_weak)) for seed in range(10)]
    assert sum(slices == [expected] for slices in found) >= 8


def test_a_range_is_found_where_no_value_has_the_rows_to_show_it():
    recall = 0.8 - 0.2 * (pl.col("age") >= 69)
    found = [positives(seed, recall, 1500).clf.weak_slices("age") for seed in range(10)]
    assert sum("[" in table["slice"][0] and table["age"][0] >= 68 for table in found) >= 9


def test_a_healthy_model_seldom_has_a_finding():
    n_runs = 60
    tables = (
        positives(seed, 0.8, 5000).clf.weak_slices(["age", "channel"]) for seed in range(n_runs)
    )
    assert sum(len(table) > 0 for table in tables) <= 0.1 * n_runs


def test_the_figures_of_a_range_are_those_of_its_rows(anywhere):
    rows = positives(0, 0.8 - 0.4 * pl.col("age").is_between(60, 75) - 0.35 * (pl.col("age") == 66))
    rows = rows.with_columns(pl.when(pl.col("age") != 30).then("age"))
    table = anywhere(rows).weak_slices("age", q=0.01)
    assert table["slice"].str.replace_all(r"\.0", "").to_list() == ["age=[60, 75]", "age=66"]
    inside = rows.filter(pl.col("age").is_between(60, 75))
    assert table.select("age", "n", "value").row(0) == (
        60,
        len(inside),
        pytest.approx(inside["y_pred"].mean()),
    )
