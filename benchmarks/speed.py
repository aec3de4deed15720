"""`python -m benchmarks.speed [part ...]`: clframe beside other ways to get the same answer.

Every figure is a ratio of times taken in the same run, each the best of several tries made in
turn. Answers are compared before anything is timed. The rows are synthetic.
"""

import sys
from datetime import timedelta
from functools import partial

import duckdb
import numpy as np
import polarbearings
import polars as pl
import polars_ds
import rapidstats
from fairlearn.metrics import MetricFrame
from sklearn import metrics as sk

import clframe  # noqa: F401
from benchmarks.racing import agree, race
from benchmarks.rows import floor, make_rows

CELLS = ["tp", "fp", "fn", "tn"]
RANKING = ["roc_auc", "average_precision"]


def per_segment(rows, measure):
    parts = rows.partition_by("segment", as_dict=True)
    return [measure(parts[key]["y_true"], parts[key]["y_score"]) for key in sorted(parts)]


def with_pandas_and_sklearn(frame):
    def cells(part):
        return sk.confusion_matrix(part["y_true"], part["y_score"] >= 0.5).ravel()[[3, 1, 2, 0]]

    return frame.groupby("segment")[["y_true", "y_score"]].apply(cells).tolist()


def with_fairlearn(rows, **bootstrap):
    return MetricFrame(
        metrics={"recall": sk.recall_score, "precision": sk.precision_score},
        y_true=rows["y_true"].to_numpy(),
        y_pred=(rows["y_score"] >= 0.5).to_numpy(),
        sensitive_features=rows["segment"].to_numpy(),
        **bootstrap,
    ).by_group


def with_duckdb(connection):
    return connection.sql(
        """select count_if(y_true = 1 and y_score >= 0.5), count_if(y_true = 0 and y_score >= 0.5),
                  count_if(y_true = 1 and y_score < 0.5), count_if(y_true = 0 and y_score < 0.5)
           from scores group by segment order by segment"""
    ).fetchall()


def with_query(rows, query):
    counts = rows.lazy().group_by("segment").agg(query.alias("found")).sort("segment")
    return counts.select(pl.col("found").struct.unnest()).collect()


def counts():
    rows = make_rows()
    frame, connection, arrow = rows.to_pandas(), duckdb.connect(), rows.to_arrow()
    connection.from_arrow(arrow).create("scores")

    def with_polars_ds_counts(y, score):
        # Inside group_by, this query of polars-ds 0.13 panics.
        query = polars_ds.query_confusion_matrix("y_true", "y_score", 0.5)
        return pl.DataFrame([y, score]).select(query.struct.unnest()).select(CELLS).row(0)

    def rapid(y, score):
        matrix = rapidstats.metrics.confusion_matrix(y, score >= 0.5)
        return [getattr(matrix, cell) for cell in CELLS]

    contenders = {
        "clframe report": lambda: rows.clf.report(by="segment").select(CELLS),
        "clframe report from pandas": lambda: frame.clf.report(by="segment")[CELLS],
        "clframe report, ci=0.95": lambda: rows.clf.report(by="segment", ci=0.95).select(CELLS),
        "DuckDB SQL on its own table, no checks": lambda: with_duckdb(connection),
        "polarbearings": lambda: with_query(
            rows, polarbearings.confusion_matrix("y_true", "y_score")
        ).select(CELLS),
        "polars-ds per segment": lambda: per_segment(rows, with_polars_ds_counts),
        "rapidstats per segment": lambda: per_segment(rows, rapid),
        "pandas groupby.apply with scikit-learn": lambda: with_pandas_and_sklearn(frame),
    }
    agree(*(run() for run in contenders.values()))
    sweep = rows.clf.sweep(by="segment").filter(threshold=0.5).select(CELLS)
    agree(contenders["clframe report"](), sweep)
    contenders["clframe sweep, 101 thresholds"] = lambda: rows.clf.sweep(by="segment")
    rival = rows.with_columns(rival=pl.col("y_score") ** 2).clf
    agree(
        rival.compare("rival", by="segment", metrics="recall")["champion"],
        rival.report(by="segment")["recall"],
    )
    contenders["clframe compare"] = lambda: rival.compare("rival", by="segment")
    race("counts", "floor", {"floor": lambda: floor(rows), **contenders}, tries=15)

    words, place = pl.Series(["ok", "fraud", "OK ", " Fraud"]), pl.col("y_true").cast(pl.Int64)
    models_by_format = {
        name: rows.with_columns(y_true=pl.lit(words).gather(place + 2 * is_odd)).clf(
            pos_label="fraud"
        )
        for name, is_odd in (("clean", 0), ("in two spellings", pl.int_range(pl.len()) % 2))
    }
    contenders = {
        name: partial(model.report, by="segment") for name, model in models_by_format.items()
    }
    agree(*(run().select(CELLS) for run in contenders.values()))
    race("labels as text", "clean", contenders, tries=15)

    few = rows.head(100_000)
    agree(few.clf.report(by="segment").select("recall", "precision"), with_fairlearn(few))
    race(
        "100,000 rows",
        "clframe report",
        {
            "clframe report": lambda: few.clf.report(by="segment"),
            "fairlearn MetricFrame": lambda: with_fairlearn(few),
        },
    )


def small():
    rows = make_rows(1000)
    y, alerts = rows["y_true"].to_numpy(), (rows["y_score"] >= 0.5).to_numpy().astype(np.int8)
    agree(
        rows.clf.report()["f1"],
        [sk.classification_report(y, alerts, output_dict=True)["1"]["f1-score"]],
    )
    race(
        "1,000 rows",
        "scikit-learn",
        {
            "scikit-learn": lambda: sk.classification_report(y, alerts),
            "clframe report": rows.clf.report,
        },
        tries=200,
    )
    score = rows["y_score"].to_numpy()
    for metric, theirs in (
        ("roc_auc", partial(sk.roc_auc_score, y, score)),
        ("f1", partial(sk.f1_score, y, alerts)),
    ):
        ours = partial(rows.clf.report, metrics=metric)
        agree(ours()[metric], [theirs()])
        race(
            f"{metric} of 1,000 rows",
            "scikit-learn",
            {"scikit-learn": theirs, "clframe": ours},
            200,
        )


def expressions():
    label, few = pl.col("y_true").clf, make_rows(1000)
    y, alerts = few["y_true"].to_numpy(), (few["y_score"] >= 0.5).to_numpy().astype(np.int8)
    contenders = {
        "scikit-learn": lambda: sk.f1_score(y, alerts),
        "clframe": lambda: few.select(label.f1("y_score", threshold=0.5)).item(),
    }
    agree(*(run() for run in contenders.values()))
    race("F1 of 1,000 rows as an expression", "scikit-learn", contenders, tries=300)

    is_positive, alerts = pl.col("y_true") == 1, pl.col("y_score") >= 0.5
    tp, fp, fn, tn = (
        (actual & decision).sum().cast(pl.Float64)
        for decision in (alerts, ~alerts)
        for actual in (is_positive, ~is_positive)
    )
    mcc = (tp * tn - fp * fn) / ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)).sqrt()
    in_polars_ds = polars_ds.query_binary_metrics(pl.col("y_true").cast(pl.UInt32), "y_score")
    counts = {
        "by hand": {"recall": tp / (tp + fn), "precision": tp / (tp + fp), "mcc": mcc},
        "clframe": {
            name: label.metric(name, "y_score", threshold=0.5)
            for name in ("recall", "precision", "mcc")
        },
        "polars-ds": {
            "recall": in_polars_ds.struct.field("recall"),
            "precision": in_polars_ds.struct.field("precision"),
            "mcc": polars_ds.query_mcc("y_true", alerts.cast(pl.Int8)),
        },
    }
    areas = {
        "polars-ds": {"auc": polars_ds.query_roc_auc(pl.col("y_true").cast(pl.UInt32), "y_score")},
        "clframe": {"auc": label.roc_auc("y_score")},
    }

    def side_by_side(title, frame, aggregations, tries):
        def run(named):
            table = frame.group_by("segment").agg(**named).sort("segment").drop("segment")
            return table.lazy().collect()

        contenders = {name: partial(run, named) for name, named in aggregations.items()}
        # The peers fill in a value where a small group's is undefined.
        tables = [contender() for contender in contenders.values()]
        is_defined = run(aggregations["clframe"]).select(pl.all_horizontal(pl.all() > 0))
        agree(*(table.filter(is_defined.to_series()) for table in tables), tolerance=1e-6)
        race(title, next(iter(contenders)), contenders, tries)

    rows = make_rows()
    side_by_side("recall, precision and MCC, lazy", rows.lazy(), counts, 9)
    side_by_side("recall, precision and MCC, eager", rows, counts, 5)
    side_by_side("ROC AUC as an expression", rows.lazy(), areas, 3)
    rows = make_rows(segments=100_000, prevalence=0.2)
    side_by_side("three metrics in 100,000 groups", rows.lazy(), dict([*counts.items()][:2]), 3)
    side_by_side("ROC AUC in 100,000 groups", rows.lazy(), areas, 1)


def sweeps():
    rows, score = make_rows(), pl.col("y_score")
    nearest = (score * 100 + 0.5).cast(pl.Int32)
    reached = (nearest + (score >= nearest / 100)).alias("bin")

    def by_hand(*keys):
        return rows.lazy().group_by("segment", *keys).len().collect(engine="streaming")

    at_half = by_hand("y_true", reached).filter(pl.col("bin") > 50, y_true=1)["len"].sum()
    agree([rows.clf.sweep(by="segment").filter(threshold=0.5)["tp"].sum()], [at_half])
    contenders = {
        "by hand, a packed key": partial(by_hand, reached * 2 + pl.col("y_true")),
        "by hand, three keys": partial(by_hand, "y_true", reached),
        "clframe sweep": partial(rows.clf.sweep, by="segment"),
    }
    race("101 thresholds", "by hand, a packed key", contenders, tries=11)

    rows = make_rows(with_time=True)
    day, alert = pl.col("time").dt.date(), score >= 0.5
    contenders = {
        "by hand, a packed key": partial(
            by_hand, day.cast(pl.Int32) * 4 + pl.col("y_true") * 2 + alert
        ),
        "by hand, four keys": partial(by_hand, day, "y_true", alert),
        "clframe report": partial(rows.clf.report, by="segment", every="1d", time="time"),
    }
    race("zoned days by segment", "by hand, a packed key", contenders, tries=5)


def windows():
    rows = make_rows(with_time=True)
    daily = rows.group_by(pl.col("time").dt.truncate("1d")).len().sort("time")
    model = rows.clf(time="time")
    agree(model.report(every="1d")["n"], daily["len"])
    race(
        "90 days in Europe/Berlin",
        "floor",
        {
            "floor": lambda: floor(rows),
            "clframe report by day": lambda: model.report(every="1d"),
            "clframe report by day and segment": lambda: model.report(every="1d", by="segment"),
        },
    )


def models():
    rows, random = make_rows(1_000_000), np.random.default_rng(0)
    noisy = {
        f"model_{i}": (pl.col("y_score") * random.lognormal(0, 0.3, len(rows))).clip(0, 1)
        for i in range(10)
    }
    field = rows.with_columns(**noisy).clf(y_score=list(noisy))
    for metric in ("mcc", "roc_auc"):
        ranked = partial(field.leaderboard, metric=metric)
        reported = partial(field.report, metrics=metric)
        agree(ranked().sort("model_column")["value"], reported()[metric])
        race(
            f"ten models by {metric}, a million rows",
            "report",
            {"report": reported, "leaderboard": ranked},
        )
    model = (everyone := make_rows()).clf
    auc = partial(model.report, by="segment", metrics="roc_auc")
    contenders = {
        "floor": partial(floor, everyone),
        "ROC AUC": auc,
        "ROC AUC, ci=0.95": partial(auc, ci=0.95),
        "bands(10)": partial(model.bands, by="segment"),
        "sweep('logit')": partial(model.sweep, "logit", by="segment"),
    }
    race("100 segments", "floor", contenders)


def monitoring():
    rows = make_rows(with_time=True, days=364)
    model, half = rows.clf(time="time"), (None, "2025-08-04")
    options = {
        "by": "segment",
        "metrics": ["total_alert_rate", "prevalence", "recall", "precision"],
    }
    weekly = options | {"every": "1w"}
    agree(
        model.monitor(half, **weekly, totals=False)["value"],
        model.report(**weekly)[options["metrics"]].to_numpy().ravel(),
    )
    race(
        "100 segments, 52 weeks",
        "report",
        {
            "report": lambda: model.report(**weekly),
            "monitor, count metrics": lambda: model.monitor(half, **weekly),
            "monitor, with psi": lambda: model.monitor(half, by="segment", every="1w"),
            "estimate, bounds": lambda: model.estimate(by="segment", every="1w"),
            "estimate, with a reference": lambda: model.estimate(half, by="segment", every="1w"),
            "explain_change": lambda: model.explain_change(half, by="segment"),
        },
    )


def ranking():
    query = polars_ds.query_binary_metrics(pl.col("y_true").cast(pl.UInt32), "y_score")

    bearings = pl.struct(
        roc_auc=polarbearings.roc_auc("y_true", "y_score"),
        average_precision=polarbearings.average_precision("y_true", "y_score"),
    )

    def measured_by(*functions):
        return lambda y, score: [function(y, score) for function in functions]

    def side_by_side(title, rows):
        rapid = measured_by(rapidstats.metrics.roc_auc, rapidstats.metrics.average_precision)
        contenders = {
            "clframe": lambda: rows.clf.report(by="segment", metrics=RANKING).select(RANKING),
            "polars-ds": lambda: with_query(rows, query).select("roc_auc", "avg_precision"),
            "polarbearings": lambda: with_query(rows, bearings),
            "rapidstats": lambda: per_segment(rows, rapid),
            "scikit-learn": lambda: per_segment(
                rows, measured_by(sk.roc_auc_score, sk.average_precision_score)
            ),
        }
        agree(*(run() for run in contenders.values()), tolerance=1e-6)
        race(title, "polars-ds", contenders, tries=5)

    side_by_side("ROC AUC and average precision", make_rows())
    side_by_side("50% positives", make_rows(prevalence=0.5))
    side_by_side("a single slice", make_rows(segments=1))
    frames = {f"{n:,} segments": make_rows(segments=n) for n in (100, 100_000)}
    race(
        "clframe ROC AUC",
        "100 segments",
        {
            name: lambda f=f: f.clf.report(by="segment", metrics="roc_auc")
            for name, f in frames.items()
        },
    )


def intervals():
    rows = make_rows(with_clusters=True)
    model = rows.clf
    agree(
        model.report(by="segment")["recall"],
        model.report(by="segment", ci=0.95, cluster="customer")["recall"],
    )
    race(
        "intervals",
        "floor",
        {
            "floor": lambda: floor(rows),
            "a million clusters, each in one segment": lambda: model.report(
                by="segment", ci=0.95, cluster="customer"
            ),
            "a million clusters across segments": lambda: model.report(
                by="segment", ci=0.95, cluster="roaming"
            ),
        },
    )
    few = make_rows(20_000, segments=2)
    bootstrap = rapidstats.Bootstrap(iterations=100, seed=0)

    def rapid(y, score):
        return bootstrap.confusion_matrix(y, score >= 0.5).tpr[1]

    agree(
        few.clf.report(by="segment")["recall"],
        per_segment(few, rapid),
        with_fairlearn(few)["recall"],
        tolerance=0.02,
    )
    race(
        "20,000 rows, 2 segments",
        "clframe",
        {
            "clframe": lambda: few.clf.report(by="segment", ci=0.95),
            "rapidstats, 100 resamples": lambda: per_segment(few, rapid),
            "fairlearn, 100 resamples": lambda: with_fairlearn(
                few, n_boot=100, ci_quantiles=[0.025, 0.975], random_state=0
            ),
        },
    )


def operating_points():
    rows = make_rows().with_columns(second=pl.col("y_score") ** 2, third=pl.col("y_score").sqrt())
    model, names = rows.clf, ["y_score", "second", "third"]
    separate = pl.concat(model.report(by="segment", y_score=name) for name in names)
    agree(model.report(by="segment", y_score=names).select(CELLS), separate.select(CELLS))
    race(
        "clframe report",
        "one model",
        {
            "one model": lambda: model.report(by="segment"),
            "three models": lambda: model.report(by="segment", y_score=names),
        },
    )

    def recall_at_limit(y, score):
        fpr, tpr, _ = sk.roc_curve(y, score, drop_intermediate=False)
        return tpr[fpr <= 0.01].max()

    agree(
        model.report(by="segment", at={"fpr": 0.01})["recall"], per_segment(rows, recall_at_limit)
    )
    race(
        "clframe report",
        "roc_auc",
        {
            "roc_auc": lambda: model.report(by="segment", metrics="roc_auc"),
            "at 1% false positives": lambda: model.report(by="segment", at={"fpr": 0.01}),
            "at 200 alerts": lambda: model.report(by="segment", at={"total_alerts": 200}),
            "decide at 200 alerts": lambda: model.decide(by="segment", at={"total_alerts": 200}),
            "audit_sample": lambda: model.audit_sample(2000, by="segment"),
        },
        tries=4,
    )


def classes():
    random, rows = np.random.default_rng(0), make_rows(1_000_000)
    y = random.integers(20, size=len(rows))
    guess = np.where(random.random(len(y)) < 0.7, y, random.integers(20, size=len(y)))
    rows = rows.select("segment", y_true=y, y_pred=guess)

    def with_sklearn():
        parts = rows.partition_by("segment", as_dict=True)
        return [
            sk.precision_recall_fscore_support(*parts[key].select("y_true", "y_pred"))[2]
            for key in sorted(parts)
        ]

    contenders = {
        "clframe": lambda: rows.clf.report(by="segment", average="per_class")["f1"],
        "scikit-learn per segment": lambda: np.ravel(with_sklearn()),
    }
    agree(*(run() for run in contenders.values()))
    race("a million rows, 20 classes", "clframe", contenders)


def picking():
    rows = make_rows()

    def best_by_mcc(y, score):
        tn, fp, fn, tp, thresholds = sk.confusion_matrix_at_thresholds(y, score)
        with np.errstate(invalid="ignore"):
            mcc = (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
        return thresholds[np.nanargmax(mcc)]

    agree(rows.clf.pick_threshold(by="segment")["threshold"], per_segment(rows, best_by_mcc))
    race(
        "the best of all thresholds",
        "scikit-learn's counts alone",
        {
            "scikit-learn's counts alone": lambda: per_segment(
                rows, sk.confusion_matrix_at_thresholds
            ),
            "clframe pick_threshold": lambda: rows.clf.pick_threshold(by="segment"),
            "clframe ROC AUC and average precision": lambda: rows.clf.report(
                by="segment", metrics=RANKING
            ),
        },
    )


def many_slices():
    rows = make_rows(segments=1_000_000).clf
    race(
        "a million segments",
        "report",
        {
            "report": lambda: rows.report(by="segment"),
            "with ci=0.95": lambda: rows.report(by="segment", ci=0.95),
        },
        tries=3,
    )

    saved = make_rows(1_000_000, segments=1000, with_time=True).clf.sweep(
        by="segment", every="1d", time="time", metrics=[]
    )

    def bare():
        return saved.lazy().group_by("segment", "threshold").agg(pl.col(CELLS).sum()).collect()

    agree(saved.clf.rollup(by="segment")[CELLS], bare().sort("segment", "threshold")[CELLS])
    race(
        "9 million saved rows",
        "group_by",
        {"group_by": bare, "rollup": lambda: saved.clf.rollup(by="segment")},
        tries=3,
    )

    random = np.random.default_rng(0)
    columns = {f"c{i}": random.integers(10, size=1_000_000) for i in range(30)}
    wide = make_rows(1_000_000).with_columns(**columns)
    race(
        "30 columns of 10 values, a million rows",
        "group_by",
        {
            "group_by": lambda: wide.lazy().group_by(*columns).len().collect(),
            "weak_slices of recall": lambda: wide.clf.weak_slices(list(columns)),
            "weak_slices of fpr": lambda: wide.clf.weak_slices(list(columns), metric="fpr"),
        },
        tries=2,
    )

    few = make_rows(20_000, with_time=True).clf(time="time")
    trailing = {
        period: partial(few.report, every=timedelta(minutes=1), period=period)
        for period in ("1h", "1d", "7d")
    }
    race("20,000 rows, every minute of 90 days", "1h", trailing, tries=3)


PARTS = {
    part.__name__: part
    for part in (
        counts,
        small,
        expressions,
        sweeps,
        windows,
        monitoring,
        models,
        ranking,
        intervals,
        operating_points,
        classes,
        picking,
        many_slices,
    )
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
