"""Inputs that would give a plausible but wrong table. All rows are synthetic."""

import re

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import clframe
from clframe import DataError

KINDS = {
    "polars": lambda frame: frame,
    "lazy": pl.DataFrame.lazy,
    "pandas": pl.DataFrame.to_pandas,
    "duckdb": lambda frame: duckdb.connect().from_arrow(frame.to_arrow()),
}


@pytest.fixture(params=KINDS)
def report(request):
    def run(frame, **arguments):
        table = clframe.evaluate(KINDS[request.param](frame)).report(**arguments)
        return table.collect() if isinstance(table, pl.LazyFrame) else table

    return run


CASES = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.1, 0.1, 0.1], "id": list("aabb")})


def test_a_case_in_two_folds_is_refused(report):
    with pytest.raises(DataError, match="'id' lie in several folds"):
        report(CASES.with_columns(fold=pl.Series([0, 1, 0, 1])), unit="id", fold="fold")


def test_a_case_may_change_its_fold_between_repeats(report):
    repeats = pl.concat(
        CASES.with_columns(seed=seed, fold=pl.Series(folds), country=pl.lit("DE"))
        for seed, folds in enumerate([[0, 0, 1, 1], [1, 1, 0, 0]])
    )
    table = report(repeats, unit="id", fold=["seed", "fold"], by="country", totals=True)
    assert (list(table["tp"]), list(table["tn"])) == ([1, 1], [1, 1])


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    probability = expit(random.normal(-1, 2, 2000))
    return pl.DataFrame(
        {
            "y_true": (random.random(2000) < probability).astype(int),
            "y_pred": (probability >= 0.5).astype(int),
            "y_score": np.maximum(probability, 1 - probability),
            "probability": probability,
            "noise": random.integers(0, 2, 2000),
        }
    )


@pytest.mark.parametrize(
    "arguments", [{"metrics": "roc_auc"}, {"metrics": ["recall", "brier"]}, {"threshold": 0.8}]
)
def test_the_confidence_of_the_predicted_class_is_refused(report, rows, arguments):
    with pytest.raises(DataError, match="looks like the confidence"):
        report(rows, **arguments)


@pytest.mark.parametrize(
    ("names", "roles"),
    [
        ([0, 1], {}),
        ([False, True], {}),
        (["False", "True"], {}),
        (["ham", "spam"], {"pos_label": "spam"}),
        ([1, 0], {"pos_label": 0}),
    ],
)
def test_the_error_gives_the_conversion(rows, names, roles):
    named = rows.with_columns(pl.col("y_true", "y_pred").replace_strict([0, 1], names))
    with pytest.raises(DataError) as error:
        named.clf.report(metrics="roc_auc", **roles)
    conversion = eval(re.search(r"y_score=(pl.*)\. If", str(error.value))[1])
    table = named.clf.report(metrics="roc_auc", y_score=conversion, y_pred="y_pred", **roles)
    expected = roc_auc_score(rows["y_true"], rows["probability"])
    assert table["roc_auc"].item() == pytest.approx(expected)


def test_other_methods_refuse_a_confidence_too(rows):
    for call in (
        rows.clf.sweep,
        rows.clf.calibration,
        lambda: rows.clf.compare("probability", metrics="roc_auc"),
    ):
        with pytest.raises(DataError, match="looks like the confidence"):
            call()


def test_honest_scores_above_a_half_are_accepted(rows):
    queue = rows.with_columns(y_score="probability").filter(pl.col("y_score") >= 0.5)
    for honest in (
        queue.with_columns(y_pred=pl.col("y_score") > 0.8),
        queue.with_columns(y_pred="noise"),
        queue.with_columns(y_pred="noise", y_score=1.5 - pl.col("y_score")),
        rows.with_columns(y_true=pl.col("y_true") == pl.col("y_pred")),
        rows.with_columns(y_true=pl.col("y_true") != pl.col("y_pred")),
    ):
        expected = roc_auc_score(honest["y_true"], honest["y_score"])
        assert honest.clf.report(metrics="roc_auc")["roc_auc"].item() == pytest.approx(expected)


def test_a_true_score_beside_a_better_models_prediction_is_accepted():
    random = np.random.default_rng(0)
    score = random.uniform(0.5, 1, 300_000)
    y_true = random.random(len(score)) < score
    y_pred = 4 * (score - 0.75) + y_true + random.normal(0, 0.5, len(score)) > 0.1
    table = pl.DataFrame({"y_true": y_true, "y_pred": y_pred, "y_score": score}).clf.report(
        metrics="brier"
    )
    assert table["brier"].item() == pytest.approx(np.mean((y_true - score) ** 2))


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: rows.report(every="1w", time="time"),
        lambda rows: rows.report(labelled_until="7d", time="time"),
        lambda rows: rows.report(metrics="roc_auc"),
        lambda rows: rows.monitor((None, "2025-03-01"), time="time"),
        lambda rows: rows.weak_slices(["amount"]),
        lambda rows: rows.decide(),
    ],
)
def test_a_source_that_is_used_up_is_an_error(call):
    table = clframe.datasets.make_alerts(500).to_arrow(compat_level=pl.CompatLevel.oldest())
    reader = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(100))
    # DuckDB 2 refuses the second read by itself.
    with pytest.raises((DataError, duckdb.InvalidInputException), match=r"read again|consumed"):
        call(clframe.evaluate(duckdb.connect().from_arrow(reader)))


def test_a_source_without_rows_is_no_error():
    table = clframe.datasets.make_alerts(10).clear().to_arrow()
    rows = clframe.evaluate(duckdb.connect().from_arrow(table), time="time")
    assert rows.report(every="1w", labelled_until="7d").is_empty()


@pytest.mark.parametrize("by", [None, "id"])
def test_a_constant_metric_has_an_interval(by):
    table = CASES.clf.report(by=by, metrics=clframe.metric("one", pl.lit(1)), ci=0.95)
    assert table["one"].to_list() == [1] * len(table)
    for bound in ("one_low", "one_high"):
        assert set(table[bound]) <= {1, None}


@pytest.mark.external
@pytest.mark.parametrize("database", ["sqlite", "duckdb"])
def test_a_sweep_leaves_no_table_behind(database):
    ibis = pytest.importorskip("ibis")
    connection = getattr(ibis, database).connect()
    connection.raw_sql(
        "create table scored (y_true integer, y_score double, id text, fold integer)"
    )
    connection.raw_sql(
        "insert into scored values (1, 0.9, 'a', 0), (1, 0.2, 'a', 1), (0, 0.3, 'b', 0)"
    )
    rows = clframe.evaluate(connection.table("scored"))
    catalog = "sqlite_temp_master" if database == "sqlite" else "information_schema.tables"
    before = connection.raw_sql(f"select * from {catalog}").fetchall()
    assert rows.sweep(thresholds=[0.1, 0.25, 0.7])["tp"].to_list() == [2, 1, 1]
    assert connection.raw_sql(f"select * from {catalog}").fetchall() == before
    with pytest.raises(DataError, match="several folds"):
        rows.report(unit="id", fold="fold")
    weighted = connection.table("scored").mutate(audit_weight=2.0, y_pred=1)
    assert clframe.evaluate(weighted).report(threshold=0.5)["tp"].item() == 2
