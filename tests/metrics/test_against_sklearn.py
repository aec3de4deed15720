"""Random small frames, slice by slice against scikit-learn and scipy."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp, rankdata
from sklearn import metrics as sk

from tests.helpers import assert_same, close, rows_of, scored_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
weights = st.sampled_from([None, "w"])
KEYS = ["g", "h"]


def slices_of(frame, table, weight, keys=KEYS):
    """Each row of the table with its raw rows of some weight, and those weights."""
    for row in table.iter_rows(named=True):
        part = rows_of(frame, row, keys)
        assert row["n"] == len(part)
        part = part.filter(pl.col("w") > 0) if weight else part
        if len(part):
            yield row, part, {"sample_weight": part["w"].to_numpy() if weight else None}


@given(scored_rows(), weights, st.sampled_from([0.0, 0.3, 0.5, 1.0]))
def test_count_metrics(frame, weight, threshold):
    names = ["accuracy", "recall", "precision", "f1", "f2", "mcc", "balanced_accuracy", "kappa"]
    table = frame.clf.report(
        by="g", totals=True, threshold=threshold, sample_weight=weight, metrics=names
    )
    for row, part, w in slices_of(frame, table, weight, ["g"]):
        y, p = part["y_true"].to_numpy(), (part["y_score"] >= threshold).cast(int).to_numpy()
        cells = sk.confusion_matrix(y, p, labels=[0, 1], **w).ravel()
        assert [row[cell] for cell in ("tn", "fp", "fn", "tp")] == cells.tolist()
        undefined = {"zero_division": np.nan, **w}
        assert row["accuracy"] == close(sk.accuracy_score(y, p, **w))
        assert row["recall"] == close(sk.recall_score(y, p, **undefined))
        assert row["precision"] == close(sk.precision_score(y, p, **undefined))
        assert row["f1"] == close(sk.f1_score(y, p, **undefined))
        assert row["f2"] == close(sk.fbeta_score(y, p, beta=2, **undefined))
        if len(set(y)) == 2:
            assert row["mcc"] == close(sk.matthews_corrcoef(y, p, **w))
            assert row["balanced_accuracy"] == close(sk.balanced_accuracy_score(y, p, **w))
            assert row["kappa"] == close(sk.cohen_kappa_score(y, p, **w))
        else:
            assert row["mcc"] is row["balanced_accuracy"] is None


@given(scored_rows(), weights, st.sampled_from(["all", 6, [0.3, 0.35]]))
def test_each_row_of_a_sweep_is_the_report_at_its_threshold(frame, weight, thresholds):
    model = frame.clf(sample_weight=weight, cluster="amount", costs={"fn": "amount", "fp": 2})
    options = {"by": "h", "metrics": ["recall", "mcc", "cost", "baseline_cost"], "ci": 0.9}
    sweep = model.sweep(thresholds, **options)
    if thresholds == "all":
        offered = frame.filter(pl.col("w") > 0) if weight else frame
        actual = sweep.select("h", "threshold").drop_nulls().rows()
        assert actual == sorted(set(offered.select("h", "y_score").rows()))
    for threshold in sweep["threshold"].drop_nulls().unique().sort().gather_every(3):
        swept = sweep.filter(threshold=threshold)
        report = model.report(threshold=threshold, **options)
        assert_same(swept, report.filter(pl.col("h").is_in(swept["h"].implode())))


any_score = st.floats(allow_nan=False) | st.sampled_from(
    [0.5, np.nextafter(0.5, 1), np.nextafter(0.5, 0), 0.0, -0.0, 5e-324, np.inf, -np.inf]
)


@given(scored_rows(scores=any_score), weights)
def test_ranking_metrics(frame, weight):
    names = ["roc_auc", "average_precision", "ks"]
    table = frame.clf.report(by=KEYS, totals=True, sample_weight=weight, metrics=names)
    for row, part, w in slices_of(frame, table, weight):
        y, s = part["y_true"].to_numpy(), rankdata(part["y_score"])
        expected = sk.average_precision_score(y, s, **w) if y.any() else None
        assert row["average_precision"] == close(expected)
        if len(set(y)) < 2:
            assert row["roc_auc"] is row["ks"] is None
            continue
        assert row["roc_auc"] == close(sk.roc_auc_score(y, s, **w))
        repeats = (2 * part["w"]).cast(int).to_numpy() if weight else 1
        y, s = y.repeat(repeats), s.repeat(repeats)
        with np.errstate(all="ignore"):
            assert row["ks"] == close(ks_2samp(s[y == 1], s[y == 0], method="asymp").statistic)


@given(scored_rows(), weights, st.sampled_from([None, 0.1]))
def test_probability_metrics_and_reweighting(frame, weight, prevalence):
    names = ["brier", "log_loss", "ece", "average_precision"]
    table = frame.clf.report(
        by="h", totals=True, sample_weight=weight, metrics=names, assume_prevalence=prevalence
    )
    for row, part, _ in slices_of(frame, table, weight, ["h"]):
        y, s = part["y_true"].to_numpy(), part["y_score"].to_numpy()
        w = part["w"].to_numpy() if weight else np.ones(len(y))
        if prevalence and len(set(y)) < 2:
            assert [row[name] for name in names] == [None] * 4
            continue
        if prevalence:
            w = w * np.where(y, prevalence / w[y == 1].sum(), (1 - prevalence) / w[y == 0].sum())
            assert row["average_precision"] == close(
                sk.average_precision_score(y, s, sample_weight=w)
            )
        assert row["brier"] == close(sk.brier_score_loss(y, s, sample_weight=w, pos_label=1))
        assert row["log_loss"] == close(sk.log_loss(y, s, sample_weight=w, labels=[0, 1]))
        bins = np.digitize(s, [i / 10 for i in range(1, 10)])
        assert row["ece"] == close(np.abs(np.bincount(bins, w * (y - s))).sum() / w.sum())


@given(st.integers(0, 10**6), weights, st.sampled_from(["macro", "weighted", "micro"]))
def test_multiclass_averages(seed, weight, average):
    random = np.random.default_rng(seed)
    y = np.r_[0, 1, 2, random.integers(3, size=20)]
    p = random.integers(1, 5, size=(len(y), 3))
    p = p / p.sum(axis=1, keepdims=True)
    w = random.integers(1, 5, size=len(y)) / 3
    frame = pl.DataFrame(p, schema=list("abc")).with_columns(y_true=y, w=w)
    names = ["recall", "precision", "f1", "jaccard", "accuracy", "balanced_accuracy", "mcc"]
    names += ["kappa", "log_loss", "roc_auc", "average_precision", "roc_auc_ovo"]
    table = frame.clf.report(
        y_score=dict(enumerate("abc")), average=average, sample_weight=weight, metrics=names
    )
    guess, w = p.argmax(axis=1), {"sample_weight": w if weight else None}
    sklearn_options = {"average": average, "zero_division": 0, **w}
    expected = [
        *(
            f(y, guess, **sklearn_options)
            for f in (sk.recall_score, sk.precision_score, sk.f1_score)
        ),
        sk.jaccard_score(y, guess, **sklearn_options),
        *(f(y, guess, **w) for f in (sk.accuracy_score, sk.balanced_accuracy_score)),
        *(f(y, guess, **w) for f in (sk.matthews_corrcoef, sk.cohen_kappa_score)),
        sk.log_loss(y, p, **w),
        sk.roc_auc_score(np.eye(3)[y], p, average=average, **w),
        sk.average_precision_score(np.eye(3)[y], p, average=average, **w),
    ]
    repeats = np.rint(frame["w"].to_numpy() * 3).astype(int) if weight else 1
    expected.append(sk.roc_auc_score(y.repeat(repeats), p.repeat(repeats, 0), multi_class="ovo"))
    assert list(table.select(names).row(0)) == pytest.approx(expected, abs=1e-9)
