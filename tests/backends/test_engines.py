"""Engines give the tables that polars gives, from sums or from a bounded batch of rows."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from math import inf, nan
from pathlib import Path

import duckdb
import ibis
import narwhals as nw
import numpy as np
import polars as pl
import pytest

import clframe
from clframe._backends.engines import queries
from clframe._backends.engines.native import Native
from clframe._backends.frames import table_to_polars
from clframe._scan import layout
from clframe._spec import size_limits
from tests.helpers import assert_same

ENGINES_PAGE = (Path(__file__).parents[2] / "docs/reference/engines.md").read_text("utf-8")
ODD_NAME = "it's a.\"b`"
ODD_VALUE = "x'); drop table t; --"


@pytest.fixture(scope="session")
def rows():
    alerts, row = clframe.datasets.make_alerts(4000, seed=5), pl.int_range(pl.len())

    def sometimes(every, value, column):
        return pl.when(row % every == 1).then(value).otherwise(column)

    score = sometimes(53, nan, sometimes(59, None, pl.col("y_score").sqrt().round(2)))
    return alerts.with_columns(
        sometimes(7, None, pl.col("channel").replace("app", ODD_VALUE)).alias(ODD_NAME),
        time=sometimes(97, None, "time"),
        naive=pl.col("time").dt.replace_time_zone(None),
        day=pl.col("time").dt.date(),
        month=pl.col("time").dt.truncate("1mo"),
        y_true=sometimes(61, nan, sometimes(11, 1, pl.col("y_true").cast(pl.Float64))),
        y_score=score,
        narrow=score.cast(pl.Float32),
        wild=sometimes(13, inf, sometimes(17, -inf, sometimes(19, -0.0, score * 10 - 1))),
        band=sometimes(5, nan, sometimes(9, None, (row % 3).cast(pl.Float64))),
        w=(row % 4).cast(pl.Decimal(6, 2)) * Decimal("0.5"),
        guess=sometimes(3, pl.lit("web"), sometimes(31, None, "channel")),
        rest=1 - score,
        ring=row // 7 % 300,
        is_web=pl.col("channel") == "web",
        own=(row % 10) / 10,
    )


@pytest.fixture(scope="session")
def in_engine(load, rows):
    return load(rows)


RANKS = ["roc_auc", "average_precision", "ks", "gini", "partial_auc_0.1"]
SCORES = [*RANKS, "brier", "log_loss", "ece"]
COSTS = {"costs": {"fn": "amount", "fp": 3}}
CLASSES = {"y_true": "channel", "y_pred": "guess"}
POLICY = pl.DataFrame({ODD_NAME: [ODD_VALUE, None, "web"], "threshold": [0.07, 0.3, inf]})
MONTHS = pl.DataFrame({"month": [datetime(2025, 2, 1, tzinfo=UTC)], "band": 1, "threshold": 0.1})
MONEY = {"amount": "amount", "metrics": ["precision", "amount_recall"]}
BOTH = {0: "own", 1: "y_score"}
LABELS = {"y_true": {"a": "y_true", "b": "is_web"}, "y_score": {"a": "y_score", "b": "own"}}
CASES = {
    "report": lambda m: m.report(ci=0.95),
    "keys": lambda m: m.report(by=[ODD_NAME, "band", "month", "w"], totals=True),
    "weights": lambda m: m.sweep(11, sample_weight="w", ci=0.9, metrics=["mcc", "cost"], **COSTS),
    "float32 count": lambda m: m.sweep(y_score="narrow", by="country"),
    "float32 list": lambda m: m.sweep([0.07, 0.07 + 1e-12, 0.3, 1e300], y_score="narrow"),
    "infinities": lambda m: m.sweep([-inf, 0, 0.5, 2, inf], y_score="wild"),
    "zoned days": lambda m: m.report(every="1d", time="time", time_zone="Europe/Berlin"),
    "utc hours": lambda m: m.report(every="6h", time="time"),
    "naive hours": lambda m: m.report(every="1h", time="naive"),
    "dates": lambda m: m.report(by="day", every="1mo", time="day"),
    "scores": lambda m: m.report(
        by=ODD_NAME, totals=True, every="1w", period="3w", time="time", metrics=SCORES
    ),
    "reweighted scores": lambda m: m.report(
        by="band", sample_weight="w", assume_prevalence=0.01, metrics=["recall", *SCORES]
    ),
    "infinite ranks": lambda m: m.report(y_score="wild", metrics=RANKS),
    "text labels": lambda m: m.report(
        **CLASSES, y_score="narrow", pos_label=["app"], metrics=["f1", "roc_auc"]
    ),
    "per class": lambda m: m.report(**CLASSES, average="per_class", by="country", ci=0.9),
    "class scores": lambda m: m.report(
        y_score={0: "rest", 1: "y_score"}, average="macro", metrics=["f1", "log_loss"]
    ),
    "matrix": lambda m: m.confusion_matrix(**CLASSES, labels=["web", "app", "store"]),
    "calibration": lambda m: m.calibration(by="channel", bins="logit", ci=0.9),
    "pick": lambda m: m.pick_threshold(
        by="country", thresholds=51, at_least={"precision": 0.2}, confidence=0.9
    ),
    "policy": lambda m: m.report(y_score="narrow", threshold=POLICY, default_threshold=1e300),
    "policy on times": lambda m: m.report(by="band", threshold=MONTHS, default_threshold=0.5),
    "keyless policy": lambda m: m.report(threshold=pl.DataFrame({"threshold": 0.2})),
    "models": lambda m: m.report(y_score=["y_score", "own"], by="band", metrics=["f1", "roc_auc"]),
    "swept models": lambda m: m.sweep(11, y_score=["y_score", "own", "narrow"], sample_weight="w"),
    "models of classes": lambda m: m.report(
        y_true="channel", y_pred=["guess", "channel"], average="macro"
    ),
    "every score": lambda m: m.sweep("all", by="band", sample_weight="w", cluster="ring", ci=0.9),
    "exact pick": lambda m: m.pick_threshold(by="channel", y_score="wild", at_most={"alerts": 40}),
    "clusters": lambda m: m.report(by="band", totals=True, cluster="ring", ci=0.9, **MONEY),
    "swept clusters": lambda m: m.sweep(5, cluster="ring", sample_weight="w", ci=0.9),
    "ranks with intervals": lambda m: m.report(by="band", ci=0.9, metrics=[*RANKS, "eer"]),
    "sampled ranks": lambda m: m.report(
        sample_weight="w", cluster="ring", assume_prevalence=0.1, ci=0.9, metrics=RANKS[:2]
    ),
    "losses with intervals": lambda m: m.report(
        by="band",
        sample_weight="w",
        ci=0.9,
        metrics=["log_loss", "observed_to_expected", "mean_score"],
    ),
    "fits": lambda m: m.report(by="band", ci=0.9, metrics=["calibration_slope"]),
    "quantiles": lambda m: m.calibration(by="band", strategy="quantile", sample_weight="w", ci=0.9),
    "at": lambda m: m.report(by="band", totals=True, at={"recall": 0.6}, ci=0.9, **MONEY),
    "gains": lambda m: m.sweep(
        at={"total_alert_rate": [0, 0.1, 0.4, 1]}, y_score="wild", sample_weight="w"
    ),
    "paired ranks": lambda m: m.compare(
        "challenger", cluster="ring", metrics=["roc_auc", "ks", "ece"]
    ),
    "paired costs": lambda m: m.compare("challenger", by="band", metrics=["cost", "f1"], **COSTS),
    "paired at": lambda m: m.compare(
        "challenger", at={"total_alert_rate": 0.1}, sample_weight="w", **MONEY
    ),
    "matched": lambda m: m.compare("challenger", match="alerts", by="band", threshold=0.3),
    "weak ranges": lambda m: m.weak_slices(["amount", "band"], threshold=0.3, metric="fpr", q=0.99),
    "weak clusters": lambda m: m.weak_slices(
        ["country", "channel"], cluster="ring", threshold=0.3, q=0.99
    ),
    "drift": lambda m: m.monitor(
        (None, "2025-03-01"),
        every="1w",
        time="time",
        cluster="ring",
        at={"fpr": 0.1},
        metrics=["psi", "recall"],
    ),
    "clustered classes": lambda m: m.report(**CLASSES, average="per_class", cluster="ring", ci=0.9),
    "ranked classes": lambda m: m.report(
        y_score=BOTH, average="weighted", ci=0.9, metrics=["roc_auc", "roc_auc_ovo"]
    ),
    "pooled classes": lambda m: m.report(
        y_score=BOTH, average="micro", classes=[1], ci=0.9, metrics="gini"
    ),
    "reweighted classes at": lambda m: m.report(
        y_score=BOTH, average="per_class", at={"fpr": 0.2}, assume_prevalence={0: 0.7, 1: 0.3}
    ),
    "labels": lambda m: m.report(
        **LABELS, average="macro", cluster="ring", ci=0.9, metrics=["f1", "exact_match"]
    ),
    "weak labels": lambda m: m.weak_slices("country", **LABELS, average="macro", q=0.99),
    "column": lambda m: m.check(threshold="own", y_score="narrow", at_least={"recall": 0.1}),
}


@pytest.mark.parametrize("name", CASES)
def test_equals_polars(in_engine, rows, name):
    assert_same(CASES[name](clframe.evaluate(in_engine)), CASES[name](rows.clf))


@pytest.mark.parametrize("name", ["report", "scores", "infinite ranks", "policy"])
def test_no_rows(in_engine, rows, name):
    assert_same(CASES[name](clframe.evaluate(in_engine.limit(0))), CASES[name](rows.clear().clf))


@pytest.mark.parametrize(
    "arguments",
    [
        {"y_score": "wild"},
        {"y_true": "channel"},
        {"sample_weight": "band"},
        {"threshold": POLICY},
        {"by": "contry"},
    ],
)
def test_errors_equal_polars(in_engine, rows, arguments):
    with pytest.raises(clframe.ClframeError) as expected:
        rows.clf.report(**arguments)
    with pytest.raises(expected.type) as raised:
        clframe.evaluate(in_engine).report(**arguments)
    assert str(raised.value) == str(expected.value)


@pytest.fixture
def fetched(monkeypatch):
    """The length of each table that comes back from the engine."""
    lengths, fetch = [], Native.fetch

    def counting(*arguments):
        table = fetch(*arguments)
        lengths.append(len(table))
        return table

    monkeypatch.setattr(Native, "fetch", counting)
    return lengths


DOCUMENTED = re.findall(r"^\| `(\w+\(.*\))` \| (\d+) \|", ENGINES_PAGE, re.MULTILINE)


@pytest.mark.parametrize(("call", "count"), DOCUMENTED)
def test_the_documented_queries_bring_back_rows_only_where_they_say(
    call, count, fetched, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    def brought_back(size):
        fetched.clear()
        frame = clframe.datasets.make_alerts(size, seed=0).with_columns(
            pl.col("country").replace("NZ", "JP")
        )
        eval(f"model.{call}", {"model": clframe.evaluate(duckdb.from_arrow(frame), time="time")})
        assert len(fetched) == int(count)
        needs_rows = bool(re.search(r"pick_|bands\(\)|auc|cluster|at=|quantile|review", call))
        return sum(fetched) - size * needs_rows

    few, many = brought_back(20_000), brought_back(200_000)
    # The bins of a histogram fill up.
    most = 2.5 if call.startswith(("monitor", "estimate((", "sweep", "review", "to_html")) else 1.1
    assert 0 < many <= most * few


def test_every_method_has_its_queries_documented():
    methods = {name for name in vars(clframe.Evaluation) if not name.startswith("_")}
    assert methods - {call.split("(")[0] for call, _ in DOCUMENTED} == {"rollup", "audit_sample"}


def own_column(engine, name):
    if engine == "spark":
        from pyspark.sql.functions import col

        return col(name)
    return duckdb.ColumnExpression(name) if engine == "duckdb" else ibis._[name]


def test_expressions_as_columns(engine, load, rows):
    rows = rows.drop(ODD_NAME)

    def table(model, column, named):
        return model.report(
            by=[named(column("amount") > 50, "large"), "channel"],
            y_score=column("y_score") * 0.5,
            threshold=column("own"),
            costs={"fn": column("amount") * 2},
            metrics=["recall", "cost"],
        )

    def aliased(expression, name):
        return expression.alias(name)

    expected, model = table(rows.clf, pl.col, aliased), clframe.evaluate(load(rows))
    named = aliased if engine in ("spark", "duckdb") else lambda unnamed, name: unnamed.name(name)
    assert_same(table(model, partial(own_column, engine), named), expected)
    assert_same(table(model, nw.col, aliased), expected)
    with pytest.raises(clframe.SchemaError, match="is for polars"):
        model.report(by=pl.col("amount") > 5)
    with pytest.raises(clframe.SchemaError, match="does not give one column"):
        model.report(by=own_column(engine, "contry"))
    with pytest.raises(
        clframe.SchemaError, match="takes the name of a column, a polars expression"
    ):
        rows.clf.report(by=own_column(engine, "country"))


def test_arrays_tags_and_a_frame_as_the_reference(load, rows):
    rows = (
        rows.drop_nulls("y_score")
        .drop_nans("y_score")
        .select(
            "y_true",
            "y_score",
            both=pl.concat_list("rest", "y_score"),
            tags=pl.concat_list("channel", "guess").list.drop_nulls().list.unique(),
            guessed=pl.concat_list("channel"),
        )
    )
    tags = {"y_true": "tags", "y_pred": "guessed", "labels": ["web", "app", "store"]}

    def tables(place):
        model = clframe.evaluate(place(rows))
        yield model.report(y_score="both", metrics="brier")
        yield model.report(**tags, average="per_class")
        yield model.explain_change(place(rows.head(1000)))

    for actual, expected in zip(tables(load), tables(pl.DataFrame.clone), strict=True):
        assert_same(actual, expected)


def test_decide_keeps_odd_names_and_gives_the_engine_s_frame(in_engine, rows):
    options = {"by": ODD_NAME, "at": {"total_alerts": 30}}
    decided = clframe.evaluate(in_engine).decide(**options)
    assert type(decided) is type(in_engine)
    expected = rows.clf.decide(**options).select(
        ODD_NAME, "amount", "threshold", "alert", "outcome"
    )
    assert_same(table_to_polars(decided).select(expected.columns), expected, check_row_order=False)


@pytest.mark.parametrize("name", ["keys", "at", "policy on times"])
def test_lossless_arrow_in_duckdb(rows, name, tmp_path):
    rows.write_parquet(tmp_path / "rows.parquet")
    connection = duckdb.connect(config={"arrow_lossless_conversion": True})
    model = clframe.evaluate(connection.read_parquet(str(tmp_path / "rows.parquet")))
    assert_same(CASES[name](model), CASES[name](rows.clf))
    assert_same(model.report(by="is_web"), rows.clf.report(by="is_web"))


@pytest.mark.xdist_group("spark")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_legacy_intervals_and_a_vector_in_spark(spark, rows, tmp_path):
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql.functions import array

    rows = (
        rows.drop_nulls("y_score").drop_nans("y_score").select("y_true", "y_score", "rest", "naive")
    )
    rows.write_parquet(tmp_path / "rows.parquet")
    session = spark.newSession()
    session.conf.set("spark.sql.legacy.interval.enabled", "true")
    frame = session.read.parquet(str(tmp_path / "rows.parquet"))
    frame = frame.withColumn("probability", array_to_vector(array("rest", "y_score")))
    options = {"every": "6h", "time": "naive"}
    assert_same(
        clframe.evaluate(frame, y_score="probability").report(**options), rows.clf.report(**options)
    )


def test_a_long_uneven_grid_makes_a_short_query(rows, monkeypatch):
    queries, fetch = [], Native.fetch
    monkeypatch.setattr(Native, "fetch", lambda n, f: queries.append(f.sql_query()) or fetch(n, f))
    grid, rows = np.random.default_rng(0).random(10_000) ** 3, rows.select("y_true", "y_score")
    assert_same(clframe.evaluate(duckdb.from_arrow(rows)).sweep(grid), rows.clf.sweep(grid))
    assert len(queries[0]) < 30 * len(grid)


@pytest.mark.parametrize("thresholds", [[0.5], 101])
def test_several_models_take_one_scan(rows, tmp_path, monkeypatch, thresholds):
    rows.write_parquet(tmp_path / "rows.parquet")
    plans, fetch = [], Native.fetch

    def explained(native, frame):
        plans.append(duckdb.sql(f"explain (format json) {frame.sql_query()}").fetchall()[0][1])
        return fetch(native, frame)

    monkeypatch.setattr(Native, "fetch", explained)
    relation = duckdb.read_parquet(str(tmp_path / "rows.parquet"))
    clframe.evaluate(relation).sweep(thresholds, y_score=["y_score", "challenger"])
    assert [plan.count('"name": "PARQUET_SCAN') for plan in plans] == [1]


def test_limits_are_enforced_before_the_sums_are_fetched(in_engine, fetched, monkeypatch):
    monkeypatch.setattr(queries, "_UNMEASURED_ROWS", 100)
    model = clframe.evaluate(in_engine)
    with pytest.raises(clframe.DataError, match="slices x 100,000 thresholds"):
        model.sweep(100_000, by="amount")
    assert max(fetched) == 101
    assert model.report(by="customer")["n"].sum() == model.report()["n"].item()


def test_a_collation_does_not_merge_keys(load, engine):
    rows = pl.DataFrame({"g": ["br", "BR", "BR", "br"], "y_true": [1, 1, 0, 0]})
    rows = rows.with_columns(y_score=pl.Series([0.9, 0.1, 0.8, 0.2]))
    frame = load(rows)
    if engine == "duckdb":
        frame = frame.project("g collate nocase as g, y_true, y_score")
    elif engine == "spark":
        frame = frame.selectExpr("g collate UTF8_LCASE as g", "y_true", "y_score")
    policy = pl.DataFrame({"g": ["br", "BR"], "threshold": 0.5})
    options = {"by": "g", "threshold": policy, "metrics": "roc_auc"}
    assert_same(clframe.evaluate(frame).report(**options), rows.clf.report(**options))


def test_a_default_threshold_brings_back_only_sums(load, fetched):
    rows = pl.DataFrame({"id": range(5000), "y_true": 1, "y_score": 0.4})
    policy = pl.DataFrame({"id": [0], "threshold": 0.9})
    table = clframe.evaluate(load(rows)).report(threshold=policy, default_threshold=0.3)
    assert (table["tp"].item(), table["fn"].item(), fetched) == (4999, 1, [2])


NEED_ROWS = ["scores", "models", "clusters", "at", "paired ranks", "drift", "ranked classes"]


@pytest.mark.parametrize("name", NEED_ROWS)
def test_rows_in_many_batches_give_the_same_table(in_engine, rows, name, monkeypatch):
    expected = CASES[name](rows.clf)
    monkeypatch.setattr(queries, "_BATCH_ROWS", 1500)
    monkeypatch.setattr(layout, "_BATCH_ROWS", 1500 if name != "scores" else 15_000)
    assert_same(CASES[name](clframe.evaluate(in_engine)), expected)


def test_rows_come_a_batch_at_a_time_and_never_to_spark_s_driver(
    in_engine, engine, fetched, monkeypatch
):
    monkeypatch.setattr(queries, "_BATCH_ROWS", 1000)
    monkeypatch.setattr(layout, "_BATCH_ROWS", 1000)
    model, options = clframe.evaluate(in_engine), {"by": "own", "cluster": "ring"}
    model.compare("challenger", metrics=["roc_auc", "recall"], at={"fpr": 0.1}, **options)
    assert max(fetched) <= (100 if engine == "spark" else 1200)


def test_a_slice_past_the_limit_is_refused_before_its_rows_are_read(
    in_engine, fetched, monkeypatch
):
    monkeypatch.setattr(size_limits, "MAX_BATCH_ROWS", 3999)
    with pytest.raises(clframe.DataError, match="4,000 here, and the limit is 3,999"):
        clframe.evaluate(in_engine).report(metrics="roc_auc")
    assert max(fetched) < 10


@pytest.mark.parametrize("sample", ["20% (bernoulli)", "1000 rows"])
def test_a_source_that_changes_gives_a_consistent_row_or_an_error(rows, sample):
    relation = duckdb.from_arrow(rows.select("y_true", "y_score")).query(
        "t", f"from t using sample {sample}"
    )
    errors = []
    for _ in range(10):
        try:
            row = clframe.evaluate(relation).report(at={"recall": 0.8}).row(0, named=True)
        except clframe.DataError as error:
            errors.append(str(error))
        else:
            assert row["tp"] + row["fn"] == row["n_positive"]
            assert row["tp"] + row["fp"] + row["fn"] + row["tn"] == row["n"]
    assert "other rows when it was read again" in errors[0]


@pytest.mark.xdist_group("spark")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_spark_says_what_its_executors_lack(spark, monkeypatch):
    monkeypatch.setattr(clframe, "__version__", "0.0.0")
    model = clframe.evaluate(spark.createDataFrame([(1, 0.9), (0, 0.2)], ["y_true", "y_score"]))
    assert model.report()["tp"].item() == 1
    with pytest.raises(ImportError, match=r"executors, which lack clframe 0.0.0.*spark.archives"):
        model.report(metrics="roc_auc")


@pytest.mark.xdist_group("spark")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_spark_s_type_of_timestamp_moves_no_row(spark):
    rows = [(1, 0.9, "2025-03-01T23:30:00-05:00"), (0, 0.2, "2025-03-02T00:30:00+01:00")]
    session = spark.newSession()
    session.conf.set("spark.sql.timestampType", "TIMESTAMP_NTZ")
    model = clframe.evaluate(session.createDataFrame(rows, ["y_true", "y_score", "t"]))
    table = model.report(every="1d", time="t", time_zone="UTC")
    assert table.select(pl.col("window_start").dt.day(), "tp").rows() == [(1, 0), (2, 1)]
