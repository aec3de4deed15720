"""Many classes and many labels, against scikit-learn. All rows are synthetic."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn import metrics as sk
from statsmodels.stats.inter_rater import cohens_kappa

import clframe
from benchmarks.simulation import classes as simulated
from benchmarks.simulation import classes as simulation
from clframe import ClframeError, DataError
from tests.helpers import assert_same, close, counts, one

CLASSES = ["ant", "bee", "cat", "dog"]
SCORES = {label: f"p_{label}" for label in CLASSES}
LABELS = {label: f"is_{label}" for label in CLASSES}
AVERAGES = st.sampled_from(["macro", "weighted", "micro"])
SEEDS = st.integers(0, 1000)
COUNTED = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    "jaccard": sk.jaccard_score,
}
RANKED = {"roc_auc": sk.roc_auc_score, "average_precision": sk.average_precision_score}


def animals(seed=0, rows=240):
    """One label in `y_true`, several in `is_<class>`, and scores in tenths, so that many tie."""
    random = np.random.default_rng(seed)
    home_class = np.arange(rows) // 2 % 4
    has = (home_class[:, None] == np.arange(4)) | (random.random((rows, 4)) < 0.2)

    def scores():
        odds = random.random((rows, 4)) + 0.5 * has
        return random.multinomial(10, odds / odds.sum(1, keepdims=True)) / 10

    p = scores()
    return pl.DataFrame(
        {
            "site": np.arange(rows) % 2,
            "time": np.datetime64("2025-01-01") + np.arange(rows) * 12 // rows,
            "w": random.integers(1, 4, rows) / 2,
            "home": random.integers(rows // 3, size=rows),
            "y_true": np.array(CLASSES)[home_class],
            "guess": np.array(CLASSES)[p.argmax(1)],
            "p": p,
            "rival": scores(),
            **dict(zip(SCORES.values(), p.T, strict=True)),
            **dict(zip(LABELS.values(), has.T, strict=True)),
        }
    )


def by_site(rows, table):
    for row in table.iter_rows(named=True):
        site_rows = rows.filter(site=row["site"])
        yield (
            row,
            site_rows,
            site_rows["p"].to_numpy(),
            {"sample_weight": site_rows["w"].to_numpy()},
        )


@given(SEEDS, AVERAGES, st.sampled_from([None, ["ant", "cat"]]), st.booleans())
def test_one_label_on_each_row(seed, average, classes, from_scores):
    rows = animals(seed)
    roles = {"y_score": "p", "labels": CLASSES} if from_scores else {"y_pred": "guess"}
    whole = {
        "accuracy": sk.accuracy_score,
        "mcc": sk.matthews_corrcoef,
        "kappa": sk.cohen_kappa_score,
        "hamming_loss": sk.hamming_loss,
    }
    metrics = [*COUNTED, *whole]
    if from_scores:
        metrics.append("brier")
    table = rows.clf(sample_weight="w", **roles).report(
        by="site", average=average, classes=classes, metrics=metrics
    )
    for row, site_rows, _, weights in by_site(rows, table):
        for name, score in COUNTED.items():
            assert row[name] == close(
                score(
                    site_rows["y_true"],
                    site_rows["guess"],
                    average=average,
                    labels=classes,
                    **weights,
                )
            )
        for name, score in whole.items():
            assert row[name] == close(score(site_rows["y_true"], site_rows["guess"], **weights))


@given(SEEDS, AVERAGES)
def test_metrics_of_class_scores(seed, average):
    rows = animals(seed)
    metrics = [
        *RANKED,
        "log_loss",
        "top_2_accuracy",
        "kappa_linear",
        "kappa_quadratic",
        "top_label_ece",
    ]
    table = rows.clf(y_score=SCORES, sample_weight="w").report(
        by="site", average=average, metrics=metrics
    )
    for row, site_rows, p, weights in by_site(rows, table):
        y, w = site_rows["y_true"].to_numpy(), weights["sample_weight"]
        for name, score in RANKED.items():
            assert row[name] == close(score(y[:, None] == CLASSES, p, average=average, **weights))
        assert row["log_loss"] == close(sk.log_loss(y, p, **weights))
        assert row["top_2_accuracy"] == close(sk.top_k_accuracy_score(y, p, k=2, **weights))
        for kind in ("linear", "quadratic"):
            assert row[f"kappa_{kind}"] == close(
                sk.cohen_kappa_score(y, site_rows["guess"], weights=kind, **weights)
            )
        bin_errors = np.bincount(
            np.minimum(np.rint(p.max(1) * 10), 9).astype(int),
            w * ((site_rows["guess"].to_numpy() == y) - p.max(1)),
        )
        assert row["top_label_ece"] == close(np.abs(bin_errors).sum() / w.sum())


@given(SEEDS, AVERAGES, st.sampled_from([None, ["bee", "dog"]]))
def test_several_labels_on_each_row(seed, average, classes):
    rows, thresholds = animals(seed), dict(zip(CLASSES, [0.2, 0.3, 0.3, 0.4], strict=True))
    whole = {"exact_match": sk.accuracy_score, "hamming_loss": sk.hamming_loss}
    metrics = [*COUNTED, *RANKED, *(whole if average != "weighted" else ["exact_match"])]
    model = rows.clf(y_true=LABELS, y_score=SCORES, sample_weight="w")
    table = model.report(
        by="site", threshold=thresholds, average=average, classes=classes, metrics=metrics
    )
    chosen = np.isin(CLASSES, classes or CLASSES)
    for row, site_rows, p, weights in by_site(rows, table):
        y = site_rows[list(LABELS.values())].to_numpy()[:, chosen]
        alert = (p >= list(thresholds.values()))[:, chosen]
        for name, score in (COUNTED | RANKED).items():
            assert row[name] == close(
                score(y, p[:, chosen] if name in RANKED else alert, average=average, **weights)
            )
        for name in whole.keys() & metrics:
            assert row[name] == close(whole[name](y, alert, **weights))


def test_published_kappas(clf, public_data):
    model = clf(
        pl.read_csv(public_data / "hpc_cv.csv"),
        y_true="obs",
        y_pred="pred",
        labels=["VF", "F", "M", "L"],
    )
    row = one(model.report(average="macro", metrics=["kappa_quadratic", "kappa_linear"]))
    assert (row["kappa_quadratic"], row["kappa_linear"]) == pytest.approx(
        (0.691892, 0.593303), abs=1e-6
    )


def tags(holds):
    return pl.concat_list(
        pl.when(holds(label)).then(pl.lit(label)) for label in CLASSES
    ).list.drop_nulls()


def test_every_way_to_give_several_labels(anywhere):
    rows = animals().with_columns(
        tags=tags(lambda label: pl.col(LABELS[label])),
        said=tags(lambda label: pl.col(SCORES[label]) >= 0.5),
        **{f"said_{label}": (pl.col(column) >= 0.5).cast(int) for label, column in SCORES.items()},
    )
    options = {"by": "site", "average": "per_class"}
    expected = rows.clf.report(y_true=LABELS, y_score=SCORES, **options).drop("threshold")
    for roles in (
        {"y_true": "tags", "y_pred": "said", "labels": CLASSES},
        {"y_true": "tags", "y_score": SCORES},
        {"y_true": LABELS, "y_score": "p"},
        {"y_true": LABELS, "y_pred": {label: f"said_{label}" for label in CLASSES}},
    ):
        assert_same(
            anywhere(rows, **roles).report(**options).drop("threshold", strict=False), expected
        )
    assert_same(rows.clf.report(y_true="tags", y_pred="said", **options), expected)


def test_each_class_has_its_own_missing_labels(anywhere):
    data = {"a": [1, None, 0], "b": [1, 1, None], "p_a": [0.9, 0.9, None], "p_b": [0.1, 0.8, 0.8]}
    table = anywhere(data, y_true={"a": "a", "b": "b"}, y_score={"a": "p_a", "b": "p_b"}).report(
        average="per_class"
    )
    assert table.select("n", "n_unlabelled", "n_unscored", "recall").rows() == [
        (1, 1, 1, 1),
        (2, 1, 0, 0.5),
    ]


REFERENCE = (None, date(2025, 1, 9))
CALLS = [
    (
        "report",
        {
            "ci": 0.9,
            "by": "site",
            "totals": True,
            "metrics": ["recall", "npv", "mcc", "total_alert_rate", "amount_recall"],
        },
    ),
    ("report", {"ci": 0.9, "metrics": ["npv", "mcc"]}),
    ("confusion_matrix", {"by": "site"}),
    ("check", {"at_least": {"recall": 0.3, "specificity": 0.7}, "confidence": 0.9}),
    ("compare", {"metrics": ["recall", "f1", "specificity"]}),
    ("weak_slices", {"columns": "site", "q": 0.9, "metric": "specificity"}),
    ("disparity", {"groups": "site", "every": "1w"}),
    ("monitor", {"reference": REFERENCE, "every": "1d", "metrics": ["recall", "total_alert_rate"]}),
    ("estimate", {"reference": REFERENCE, "by": "site"}),
    ("explain_change", {"reference": REFERENCE, "by": "site"}),
]
OF_SCORES = [
    (
        "report",
        {"at": {"fpr": 0.2}, "ci": 0.9, "by": "site", "metrics": ["recall", "roc_auc", "brier"]},
    ),
    ("sweep", {"thresholds": "all"}),
    ("calibration", {"by": "site", "ci": 0.9}),
    ("pick_threshold", {"by": "site"}),
    ("monitor", {"reference": REFERENCE, "every": "1d", "metrics": "psi"}),
]


@pytest.mark.parametrize(
    "design", [{}, {"sample_weight": "w", "cluster": "home"}], ids=["plain", "sampled"]
)
@pytest.mark.parametrize(
    ("kind", "method", "options"),
    [("predicted", *call) for call in CALLS]
    + [(kind, *call) for kind in ("scored", "multilabel") for call in CALLS + OF_SCORES],
)
def test_per_class_is_each_class_against_the_rest(kind, method, options, design):
    rows = animals(rows=480).with_columns(other=pl.col("guess").shift(8))
    model = rows.clf(time="time", amount="home", labelled_until=date(2025, 1, 12), **design)
    rule = {"threshold": 0.3} if kind != "predicted" and (method, options) in CALLS else {}

    def run(challenger, **roles):
        positional = [challenger] if method == "compare" else []
        return getattr(model, method)(*positional, **options, **rule, **roles)

    roles = {"y_pred": "guess"} if kind == "predicted" else {"y_score": "p", "labels": CLASSES}
    roles |= {"y_true": LABELS} if kind == "multilabel" else {}
    table = run(
        "other" if kind == "predicted" else "rival",
        average="per_class",
        classes=["bee", "dog"] if "totals" in options else None,
        **roles,
    )
    adjusted = {"compare": ["q_value", "verdict"], "monitor": ["q_value", "status"]}.get(method, [])
    for label in ("bee", "dog"):
        binary_roles = (
            {"y_pred": pl.col("guess") == label}
            if kind == "predicted"
            else {"y_score": SCORES[label]}
        )
        binary_roles["y_true"] = (
            LABELS[label] if kind == "multilabel" else pl.col("y_true") == label
        )
        challenger = (
            pl.col("other") == label
            if kind == "predicted"
            else pl.col("rival").arr.get(CLASSES.index(label))
        )
        class_table = table.filter(class_label=label).drop("class_label", *adjusted)
        assert_frame_equal(
            class_table, run(challenger, **binary_roles).drop(adjusted), rel_tol=1e-6
        )


def test_a_policy_has_a_threshold_for_each_class(anywhere):
    model = anywhere(animals(), y_score="p", labels=CLASSES)
    policy = model.pick_threshold(by="site", thresholds=11, average="per_class")
    assert policy["threshold"].n_unique() > 1
    assert counts(model.report(by="site", threshold=policy, average="per_class")) == counts(policy)


def test_a_sweep_and_a_saved_table_are_averaged_too(clf):
    model = clf(animals(), y_true=LABELS, y_score=SCORES)
    options = {"metrics": ["f1", "recall"], "average": "macro"}
    swept = model.sweep([0.2, 0.4], by="site", **options)
    assert_same(swept.filter(threshold=0.4), model.report(threshold=0.4, by="site", **options))
    saved = model.sweep([0.2, 0.4], by=["site", "time"], average="per_class")
    assert_same(
        saved.clf.rollup(by="site", **options).select("site", "threshold", "f1", "recall"),
        swept.select("site", "threshold", "f1", "recall"),
    )


def nudged_influences(rows, metric, **options):
    """The change that each row's weight makes."""
    value = rows.clf.report(metrics=metric, **options)[metric].item()
    copies = rows.with_row_index().join(pl.DataFrame({"nudge": range(len(rows))}), how="cross")
    weight = 1 + 1e-6 * (pl.col("index") == pl.col("nudge"))
    return (
        copies.clf.report(by="nudge", metrics=metric, sample_weight=weight, **options)[metric]
        - value
    ) / 1e-6


@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
@pytest.mark.parametrize(
    ("metric", "roles"),
    [
        (name, {})
        for name in (
            "f1",
            "precision",
            "mcc",
            "balanced_accuracy",
            "kappa_quadratic",
            "roc_auc",
            "brier",
        )
    ]
    + [(name, {"y_true": LABELS, "threshold": 0.3}) for name in ("f1", "average_precision")],
)
def test_the_delta_method_against_nudging_each_row(metric, roles, average):
    rows, options = animals(rows=320), {"labels": CLASSES, "average": average, **roles}
    first, second = (
        nudged_influences(rows, metric, y_score=score, **options) for score in ("p", "rival")
    )
    row = one(rows.clf.report(metrics=metric, ci=0.95, y_score="p", **options))
    assert row[f"{metric}_high"] - row[f"{metric}_low"] == pytest.approx(
        3.92 * np.sqrt((first**2).sum()), rel=0.04
    )
    comparison = one(rows.clf.compare("rival", metrics=metric, y_score="p", **options))
    assert comparison["difference_high"] - comparison["difference"] == pytest.approx(
        1.96 * np.sqrt(((second - first) ** 2).sum()), rel=0.025
    )


def test_kappas_intervals_against_statsmodels():
    rows = animals(rows=4000)
    expected = cohens_kappa(sk.confusion_matrix(rows["y_true"], rows["guess"]), wt="linear")
    row = one(
        rows.clf.report(
            y_pred="guess", labels=CLASSES, average="macro", metrics="kappa_linear", ci=0.95
        )
    )
    assert (row["kappa_linear_low"], row["kappa_linear_high"]) == pytest.approx(
        (expected.kappa_low, expected.kappa_upp), abs=5e-4
    )


@pytest.mark.parametrize(
    "roles", [{"y_pred": "guess"}, {"y_true": LABELS, "y_score": SCORES, "threshold": 0.3}]
)
def test_copies_in_a_cluster_add_no_certainty_to_an_average(roles):
    rows = animals().with_row_index()
    options = {"average": "macro", "metrics": "f1", "ci": 0.95, **roles}
    once = one(rows.clf.report(**options))
    copied = one(pl.concat([rows] * 4).clf.report(cluster="index", **options))
    assert (copied["f1_low"], copied["f1_high"]) == pytest.approx(
        (once["f1_low"], once["f1_high"]), abs=0.002
    )


@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
@pytest.mark.parametrize(
    "roles", [{"y_pred": "said"}, {"y_true": LABELS, "y_score": SCORES, "threshold": 0.3}]
)
def test_averages_are_gated_searched_and_monitored(clf, roles, average):
    is_weak = pl.col("site") == 1
    rows = animals(rows=2400).with_columns(
        pl.when(is_weak).then(pl.col("^p_.*$").shift(2, fill_value=0)).otherwise(pl.col("^p_.*$")),
        said=pl.when(is_weak).then(pl.col("guess").shift(2)).otherwise("guess"),
    )
    model, options = clf(rows, time="time"), {"average": average, **roles}
    recall = model.report(by="site", **options)["recall"]
    gate = model.check(
        by="site",
        at_least={"recall": recall.mean()},
        confidence=0.95,
        allow_unscored=True,
        **options,
    )
    assert gate["status"].to_list() == ["pass", "fail"]
    weak_slice = one(model.weak_slices("site", **options))
    assert (weak_slice["slice"], weak_slice["value"]) == (
        "site=1",
        pytest.approx(recall[1], abs=0.005),
    )
    assert model.disparity("site", metrics="recall", against=0, **options)["ratio"][1] == close(
        recall[1] / recall[0]
    )
    assert set(model.monitor(REFERENCE, every="1d", **options)["status"]) == {"reference", "steady"}


def test_undefined_classes_left_out_and_some_classes(anywhere):
    model = anywhere({"y_true": list("aabc"), "y_pred": list("aabb")})
    assert one(model.report(average="macro", zero_division=float("nan")))["precision"] == 3 / 4
    assert one(model.report(average="macro", classes=["a", "c"]))["recall"] == 1 / 2
    assert model.report(average="per_class", classes=["c"])["class_label"].to_list() == ["c"]


@pytest.mark.parametrize("roles", [{"y_pred": "guess"}, {"y_score": SCORES}])
def test_a_base_rate_for_each_class(anywhere, roles):
    rows, rates = animals(), dict(zip(CLASSES, [0.7, 0.1, 0.1, 0.1], strict=True))
    metrics = ["precision", "prevalence"]
    if "y_score" in roles:
        metrics.append("brier")
    table = anywhere(rows, **roles).report(
        average="per_class", assume_prevalence=rates, metrics=metrics
    )
    weights = rows["y_true"].replace_strict(rates)
    assert table["precision"].to_numpy() == pytest.approx(
        sk.precision_score(rows["y_true"], rows["guess"], average=None, sample_weight=weights)
    )
    assert table["prevalence"].to_list() == pytest.approx(list(rates.values()))
    assert set(table["design"]) == {"restated"}


def test_the_output_of_predict_proba():
    y, p = np.array([0, 1, 1, 0]), np.array([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.5, 0.5]])
    arrays = {"y_true": y, "y_score": p}
    expected = pl.DataFrame({"y_true": y, "y_score": p[:, 1]}).clf.report()
    for data in (arrays, pa.table({"y_true": y, "y_score": p.tolist()})):
        for labels in (None, np.array([0, 1])):
            assert_same(clframe.evaluate(data, labels=labels).report(), expected)
    named = clframe.evaluate(
        {"y_true": np.array(["ok", "bad"])[y], "y_score": p[:, ::-1]}, labels=["bad", "ok"]
    )
    assert_same(named.report(pos_label="bad"), expected)
    frame = pd.DataFrame({"y_true": y, "y_score": list(p)})
    assert counts(pl.from_pandas(frame.clf.report())) == counts(expected)
    rows = animals()
    many = clframe.evaluate(
        {"y_true": rows["y_true"].to_numpy(), "y_score": rows["p"].to_numpy()},
        labels=np.array(CLASSES),
    )
    assert (
        many.confusion_matrix().drop("actual").to_numpy().tolist()
        == sk.confusion_matrix(rows["y_true"], rows["guess"]).tolist()
    )


def test_ordered_grades_are_ranked_in_their_own_order():
    grades = pl.Series(["low", "high", "mid", "low"], dtype=pl.Enum(["low", "mid", "high"]))
    rows = pl.DataFrame({"y_true": [0, 1, 1, 1], "y_score": grades})
    ordered = rows.to_pandas().astype(
        {"y_score": pd.CategoricalDtype(["low", "mid", "high"], ordered=True)}
    )
    for frame in (rows, ordered):
        assert frame.clf.report(metrics="roc_auc")["roc_auc"].item() == close(5 / 6)


@pytest.mark.parametrize(("decimals", "classes"), [(2, 100), (3, 100), (2, 20)])
def test_rows_add_up_to_1_within_rounding(decimals, classes):
    p = np.random.default_rng(0).dirichlet(np.ones(classes), 300)
    model = clframe.evaluate(
        {"y_true": np.arange(300) % classes, "p": p.round(decimals), "more": p * 1.4},
        labels=range(classes),
    )
    assert one(model.report(y_score="p", average="macro", metrics="log_loss"))["log_loss"] > 0
    for metric in ("log_loss", "top_label_ece"):
        with pytest.raises(DataError, match=r"add up to 1.* on 300 rows"):
            model.report(y_score="more", average="macro", metrics=metric)


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (
            {"y_true": [0, 1], "y_score": [[0.2, 0.8], [1.0]]},
            {},
            "a row of 1 values, and there are 2 classes",
        ),
        (
            {"y_true": [0, 1], "y_score": np.eye(3)[:2]},
            {"average": "macro"},
            "List them in labels=",
        ),
        (
            {"y_true": [0, 1], "y_score": np.eye(3)[:2]},
            {"average": "macro", "labels": [0, 1]},
            "a row of 3 values",
        ),
        (
            {"a": [1], "p": [0.5]},
            {"y_true": {"a": "a"}, "y_score": {"b": "p"}, "average": "macro"},
            "differ in 'a', 'b'",
        ),
        (
            {"a": [1], "p": [0.5]},
            {"y_true": {"a": "a"}, "y_score": {"a": "p"}},
            "several labels here",
        ),
        (
            {"a": [2], "p": [0.5]},
            {"y_true": {"a": "a"}, "y_score": {"a": "p"}, "average": "macro"},
            "Boolean or 0 and 1",
        ),
        (
            {"y_true": [["a", "z"]], "y_pred": [["a"]]},
            {"labels": ["a"], "average": "macro"},
            "has the tags 'z'",
        ),
        (
            {"y_true": [[0, 0, 1]], "y_pred": [[0, 1, 1]]},
            {"labels": [0, 1, 2], "average": "macro"},
            "rows of 0 and 1",
        ),
        (
            {"y_true": ["a", "b"], "y_pred": ["a", "b"]},
            {"average": "macro", "classes": ["z"]},
            "'z', which is not a class",
        ),
        (
            {"y_true": ["a", "z"], "p": [0.5, 0.5]},
            {"y_score": {"a": "p", "b": "p"}, "average": "macro", "metrics": "brier"},
            "Not among the classes",
        ),
        (
            {"y_true": ["cat", "dog"], "y_pred": ["LABEL_0", "LABEL_1"]},
            {"average": "macro"},
            "'cat', 'dog'.*'LABEL_0', 'LABEL_1'",
        ),
        (
            {"y_true": ["a", "b"], "y_pred": ["a", "b"]},
            {"average": "macro", "metrics": "kappa_linear"},
            "order of the classes",
        ),
    ],
)
def test_bad_input(anywhere, data, arguments, message):
    with pytest.raises(ClframeError, match=message):
        anywhere(data).report(**arguments)


def test_a_thousand_classes_in_a_hundred_segments():
    random = np.random.default_rng(0)
    y, site = random.integers(1000, size=200_000), random.integers(100, size=200_000)
    guess = np.where(random.random(len(y)) < 0.7, y, random.integers(1000, size=len(y)))
    model = clframe.evaluate({"y_true": y, "y_pred": guess, "site": site})
    assert len(model.report(by="site", average="per_class")) == 100_000
    macro_row = model.report(by="site", average="macro", metrics="f1", ci=0.95).row(0, named=True)
    assert (
        macro_row["f1_low"]
        < macro_row["f1"]
        == close(sk.f1_score(y[site == 0], guess[site == 0], average="macro"))
    )


@pytest.mark.parametrize("design", ["plain", "uneven weights", "clustered"])
def test_simulated_averages(design):
    cells = simulation.cell("5 uneven", 0.9, design, rows=400, runs=600)
    assert cells["coverage"].min() >= 0.9
    assert cells["coverage"].mean() >= 0.93
    assert cells["false_verdicts"].max() <= 0.07


@pytest.mark.parametrize("at", [{"fpr": 0.05}, {"total_alert_rate": 0.2}])
def test_simulated_averages_at_an_operating_point(at):
    result = simulated.at_point(at, rows=1000, runs=300)
    assert min(result[name] for name in ("f1", "recall", "precision")) >= 0.92
    assert result["most_false_verdicts"] <= 0.07


def test_defaults_and_an_operating_point_suit_an_average(anywhere):
    frame = clframe.datasets.make_alerts(2000).with_columns(rest=1 - pl.col("y_score"))
    model = anywhere(frame, y_score={0: "rest", 1: "y_score"})
    assert model.disparity("channel", average="macro")["metric"].n_unique() == 3
    table = model.report(average="micro", at={"fpr": 0.1}, metrics=["recall", "log_loss"])
    assert table["log_loss"].item() == close(
        frame.clf.report(metrics="log_loss")["log_loss"].item()
    )
