"""The role `fold`, and `leaderboard`. All rows but those of hpc_cv are synthetic."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import t
from sklearn.metrics import f1_score, roc_auc_score

import clframe
from benchmarks.simulation import models
from clframe import DataError, SchemaError
from tests.helpers import assert_same, close, counts, one

ROWS = clframe.datasets.make_alerts(6000, seed=2).with_columns(fold=pl.int_range(pl.len()) % 5)
REPEATED = pl.concat(
    ROWS.with_columns(pl.col("fold").shuffle(seed), seed=seed) for seed in range(3)
)
BOTH = ["seed", "fold"]


def aucs(rows, score, keys=("fold",)):
    return np.array(
        [roc_auc_score(f["y_true"], f[score]) for f in rows.sort(keys).partition_by(keys)]
    )


def test_the_published_folds(anywhere, public_data):
    scores = {name: name for name in ("VF", "F", "M", "L")}
    model = anywhere(
        pl.read_csv(public_data / "hpc_cv.csv"), y_true="obs", y_score=scores, fold="Resample"
    )
    row = one(model.report(average="macro", metrics=["mcc", "log_loss"]))
    published = {
        "mcc": [0.542, 0.521, 0.602, 0.519, 0.520, 0.494, 0.461, 0.538, 0.459, 0.498],
        "log_loss": [0.734, 0.808, 0.705, 0.747, 0.799, 0.766, 0.927, 0.855, 0.861, 0.821],
    }
    for name, values in published.items():
        assert row[name] == pytest.approx(np.mean(values), abs=3e-4)
        assert row[f"{name}_sd"] == pytest.approx(np.std(values, ddof=1), abs=3e-4)
    assert (row["n"], row["design"]) == (3467, "folds")


def test_repeats_with_the_corrected_variance(anywhere):
    table = anywhere(REPEATED, fold=BOTH).report(
        metrics=["roc_auc", "alerts"], threshold=0.2, ci=0.95
    )
    row, fold_aucs, plain = (
        one(table),
        aucs(REPEATED, "y_score", BOTH),
        ROWS.clf.report(threshold=0.2),
    )
    assert table.columns[-8:-4] == ["roc_auc", "roc_auc_sd", "roc_auc_low", "roc_auc_high"]
    assert row["roc_auc_low"] == close(
        fold_aucs.mean() - t.ppf(0.975, 14) * fold_aucs.std(ddof=1) * (1 / 15 + 1 / 4) ** 0.5
    )
    assert (counts(table), row["n"]) == (counts(plain), len(ROWS))
    assert row["alerts"] == close(row["tp"] + row["fp"])


@pytest.mark.parametrize(
    "options",
    [{"by": "channel", "totals": True}, {"every": "1mo", "time": "time", "at": {"fpr": 0.1}}],
)
def test_folds_within_slices(clf, options):
    rows = ROWS.filter((pl.col("fold") > 0) | (pl.col("time").dt.month() > 1))
    table = clf(rows, fold="fold").report(metrics="recall", **options)
    keys = [name for name in ("channel", "window_start") if name in table]
    apart = rows.clf.report(**options | {"by": [*keys[: "by" in options], "fold"], "totals": False})
    expected = apart.group_by(keys).agg(pl.mean("recall"), pl.sum("n")).sort(keys)
    assert_same(table.drop_nulls(keys).select(expected.columns), expected)


def test_a_sweep_of_folds(clf):
    model = clf(ROWS, fold="fold")
    reports = [model.report(by="channel", threshold=threshold) for threshold in (0.1, 0.3)]
    assert_same(
        model.sweep([0.1, 0.3], by="channel"), pl.concat(reports).sort("channel", "threshold")
    )


def test_a_fold_without_positives_is_left_out_and_counted():
    rows = ROWS.filter((pl.col("fold") > 1) | (pl.col("y_true") == 0))
    row = one(rows.clf.report(fold="fold", metrics="roc_auc"))
    assert row["roc_auc"] == close(aucs(rows.filter(pl.col("fold") > 1), "y_score").mean())
    assert row["notes"] == "2_of_5_folds_left_out"


def test_compare_takes_the_corrected_t_test(anywhere):
    row = one(anywhere(ROWS, fold="fold").compare("challenger", metrics="roc_auc"))
    gains = aucs(ROWS, "challenger") - aucs(ROWS, "y_score")
    statistic = gains.mean() / gains.std(ddof=1) / (1 / 5 + 1 / 4) ** 0.5
    assert (row["n"], row["p_value"]) == (len(ROWS), close(2 * t.sf(abs(statistic), 4)))


def test_check_holds_the_mean_to_its_bound_whatever_is_missing(clf):
    mean = aucs(ROWS, "y_score").mean()

    def status(bound, rows=ROWS, **options):
        return clf(rows, fold="fold").check(at_least={"roc_auc": bound}, **options)["status"].item()

    assert (status(mean - 1e-3), status(mean + 1e-3)) == ("pass", "fail")
    assert status(mean - 1e-3, confidence=0.95) == "inconclusive"
    partly_labelled = ROWS.with_columns(pl.when(pl.int_range(pl.len()) % 100 > 0).then("y_true"))
    assert (status(mean - 0.03, partly_labelled), status(0.3, partly_labelled)) == (
        "unlabelled",
        "pass",
    )


@pytest.mark.parametrize("thresholds", ["all", 21])
@pytest.mark.parametrize(("rows", "fold"), [(ROWS, ["fold"]), (REPEATED, BOTH)])
def test_a_cross_fitted_policy_by_hand(anywhere, rows, fold, thresholds):
    goal = {"maximize": "f1", "by": "channel", "thresholds": thresholds}
    table = anywhere(rows, fold=fold).pick_threshold(**goal)
    assert table["threshold"].equals(ROWS.clf.pick_threshold(**goal)["threshold"])
    decided = pl.concat(
        repeat.filter(fold=k).clf.decide(
            threshold=repeat.filter(pl.col("fold") != k).clf.pick_threshold(**goal)
        )
        for repeat in (rows.partition_by("seed") if len(fold) > 1 else [rows])
        for k in range(5)
    )
    expected = [
        f1_score(channel_rows["y_true"], channel_rows["alert"])
        for channel_rows in decided.sort("channel").partition_by("channel")
    ]
    assert table["f1"].to_list() == pytest.approx(expected)
    assert (table["n"].sum(), set(table["design"])) == (len(ROWS), {"folds"})
    assert len(ROWS.clf.report(by="channel", threshold=table)) == 3


@pytest.mark.parametrize(
    ("rows", "call", "error", "message"),
    [
        (ROWS.filter(fold=0), lambda m: m.report(fold="fold"), DataError, "a single fold"),
        (
            REPEATED.filter(pl.sum_horizontal(BOTH) < 6),
            lambda m: m.report(fold=BOTH),
            DataError,
            "unequal numbers of folds: 4, 5",
        ),
        (
            ROWS,
            lambda m: m.report(fold=pl.col("fold").replace(0, None)),
            DataError,
            "missing on some",
        ),
        (ROWS, lambda m: m.sweep("all", fold="fold"), SchemaError, "needs a grid"),
        (REPEATED, lambda m: m.calibration(fold=BOTH), SchemaError, "several times"),
        (ROWS, lambda m: m.report(fold="fold").clf.rollup(), DataError, "cross-validation"),
        (
            ROWS,
            lambda m: m.pick_threshold(fold="fold", at_most={"alerts": 9}),
            SchemaError,
            "Bound a rate",
        ),
        (ROWS, lambda m: m.leaderboard(), SchemaError, "two models or more"),
        (
            ROWS,
            lambda m: m.leaderboard(y_score=["y_score", "challenger"], metric="prevalence"),
            SchemaError,
            "better high or low",
        ),
    ],
)
def test_bad_input(rows, call, error, message):
    with pytest.raises(error, match=message):
        call(rows.clf)


MODELS = ["weak", "y_score", "challenger"]
FIELD = ROWS.with_columns(weak=(pl.col("y_score") + pl.col("y_score").shuffle(0) * 3) / 4)


@pytest.mark.parametrize(
    "roles", [{}, {"fold": "fold"}, {"cluster": "customer"}, {"sample_weight": "amount"}]
)
@pytest.mark.parametrize(
    "options",
    [
        {"metric": "brier"},
        {"metric": "f1", "threshold": 0.1},
        {"metric": "recall", "at": {"fpr": 0.05}},
    ],
)
def test_a_leaderboard_is_paired_tests_against_the_best(anywhere, roles, options):
    table = anywhere(FIELD, y_score=MODELS, **roles).leaderboard(by="channel", **options)
    assert table["rank"].gather_every(3).to_list() == [1, 1, 1]
    assert table["status"].gather_every(3).to_list() == ["best"] * 3
    sign = -1 if options["metric"] == "brier" else 1
    rule = {k: v for k, v in options.items() if k != "metric"}
    for channel, channel_table in table.group_by("channel"):
        for row in channel_table[1:].iter_rows(named=True):
            model = FIELD.filter(channel=channel[0]).clf(y_score=row["model_column"], **roles)
            # Two others share the 5%, on one side.
            comparison = one(
                model.compare(
                    channel_table["model_column"][0], metrics=options["metric"], ci=0.95, **rule
                )
            )
            assert (row["value"], row["behind"]) == (
                close(comparison["champion"]),
                close(sign * comparison["difference"]),
            )
            low = comparison["difference_low"] if sign > 0 else -comparison["difference_high"]
            assert row["behind_low"] == close(low, 1e-6)
            assert (row["status"] == "worse") == (comparison["verdict"] == "better" and low > 0)


def test_a_leaderboard_is_of_the_rows_that_all_scored():
    rows = FIELD.with_columns(pl.when(pl.col("fold") > 0).then("challenger"))
    table = rows.clf.leaderboard(y_score=MODELS, metric="roc_auc")
    assert set(table["n"]) == {4800}
    assert set(table["status"]) == {"inconclusive"}
    allowed = rows.clf.leaderboard(y_score=MODELS, metric="roc_auc", allow_unscored=True)
    assert allowed["status"].gather([0, -1]).to_list() == ["best", "worse"]


@pytest.mark.parametrize(("declined", "status"), [(25, "best"), (150, "inconclusive")])
def test_no_model_is_best_by_declining_a_rare_class(anywhere, declined, status):
    y_true = [1] * 200 + [0] * 3800
    rows = {"y_true": y_true, "shy": [None] * declined + y_true[declined:]}
    rows["bold"] = y_true[:190] + [0] * 3810
    model = anywhere(rows, y_pred=["shy", "bold"])
    assert model.leaderboard(metric="recall")["status"][0] == status
    assert model.leaderboard(metric="recall", allow_unscored=0.05)["status"][0] == "best"


def test_a_leaderboard_of_predicted_classes(anywhere):
    y = pl.col("channel")
    rows = ROWS.with_columns(
        **{
            f"p{k}": pl.when(pl.col("fold") >= k).then(y).otherwise(y.shift(fill_value="app"))
            for k in (3, 0, 1)
        }
    )
    table = anywhere(rows, y_true="channel", y_pred=["p3", "p0", "p1"]).leaderboard(
        metric="f1", average="macro"
    )
    assert table.select("model_column", "status").rows() == [
        ("p0", "best"),
        ("p1", "worse"),
        ("p3", "worse"),
    ]
    assert table["value"][2] == close(f1_score(rows["channel"], rows["p3"], average="macro"))


def test_simulated_equal_learners():
    result = models.equal_learners("linear", 5, 1, 150)
    assert result["with_fold"] <= 0.07


@pytest.mark.parametrize("fold", ["fold", None])
def test_simulated_leaderboards(fold):
    assert models.leaderboards("roc_auc", fold, 15)["called_worse"] <= 0.06


def test_simulated_cross_fitting():
    result = models.cross_fitted(15, 300)
    assert result["cross_fitted"] <= result["truth"] + 0.02 < result["without_fold"] - 0.04


def test_a_fold_without_scores_is_not_simply_left_out():
    rows = ROWS.with_columns(pl.when(pl.col("fold") > 1).then("y_score")).clf(fold="fold")
    for allowed, status in ((False, "inconclusive"), (True, "pass")):
        assert (
            rows.check(at_least={"roc_auc": 0.8}, allow_unscored=allowed)["status"].item() == status
        )


def test_a_fold_without_alerts_counts_against_the_model():
    rows = ROWS.with_columns(y_score=pl.col("y_true") * (pl.col("fold") < 2) * 1.0)
    assert rows.clf.report(fold="fold", metrics="precision")["precision"].item() == close(0.4)


def test_a_total_of_ones_own_is_summed():
    harm = clframe.metric("harm", 10 * pl.col("fn") + pl.col("fp"), better="lower")
    row = one(ROWS.clf.report(fold="fold", metrics=harm))
    assert row["harm"] == close(10 * row["fn"] + row["fp"])


def test_no_model_is_tied_without_an_interval():
    rows = FIELD.filter((pl.col("channel") != "app") | (pl.col("fold") == 0))
    table = rows.clf.leaderboard(y_score=MODELS, fold="fold", by="channel", metric="roc_auc")
    assert table["status"][:3].to_list() == ["best", "inconclusive", "inconclusive"]


def test_a_threshold_that_fails_in_other_folds_is_not_ok():
    goal = {"fold": "fold", "maximize": "recall", "at_least": {"precision": 0.7}}
    assert ROWS.clf.pick_threshold(**goal)["status"].item() == "ok"
    shifted = pl.col("y_score") / 10 + pl.col("fold") / 5
    assert ROWS.clf.pick_threshold(y_score=shifted, **goal)["status"].item() == "inconclusive"


def test_a_matrix_of_classes_pools_the_folds(anywhere):
    rows = {"y_true": [0, 1, 2] * 2, "y_pred": [0, 1, 2, 0, 1, 1], "fold": [0, 0, 0, 1, 1, 1]}
    model = anywhere(rows | {"seed": [0] * 6}, labels=[0, 1, 2], fold="fold")
    assert model.confusion_matrix().rows() == [(0, 2, 0, 0), (1, 0, 2, 0), (2, 0, 1, 1)]
    with pytest.raises(SchemaError, match="pools the folds"):
        model.confusion_matrix(fold=BOTH)


@pytest.mark.parametrize("ci", [None, 0.9])
@pytest.mark.parametrize("metric", ["recall", "roc_auc", "brier"])
def test_clusters_that_cross_folds_are_refused(anywhere, metric, ci):
    roles, options = {"fold": "fold", "cluster": "customer"}, {"metrics": metric, "ci": ci}
    model = anywhere(ROWS, **roles)
    for ask in (
        lambda: model.report(**options),
        lambda: model.check(at_least={metric: 0}, confidence=ci),
        lambda: model.pick_threshold(thresholds=11),
    ):
        with pytest.raises(DataError, match="lie in several folds"):
            ask()
    grouped = pl.concat(
        ROWS.with_columns(fold=pl.col("customer") // (seed + 1) % 5, seed=seed) for seed in (0, 1)
    )
    actual = anywhere(grouped, **roles).report(**options, fold=BOTH)
    assert_same(actual.drop("design"), grouped.clf.report(**options, fold=BOTH).drop("design"))
