"""Public data sets with published results. CONTRIBUTING.md says where they come from."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import clframe
from tests.helpers import close, counts, from_counts, one

HPC_ROLES = {"y_true": "obs", "y_score": {name: name for name in ("VF", "F", "M", "L")}}


def test_nfl_forecasts_from_csv_to_parquet(public_data, tmp_path):
    games = pl.scan_csv(public_data / "nfl_elo.csv", try_parse_dates=True)
    roles = {"y_true": "result1", "y_score": "elo_prob1", "time": "date"}
    with pytest.raises(clframe.DataError, match=r"'result1' are 0.0, 0.5, 1.0.*filter"):
        games.clf(**roles).report().collect()

    decided = games.filter(pl.col("result1") != 0.5)
    decided.clf(**roles).sweep(5, by="playoff", every="1y").sink_parquet(tmp_path / "s.parquet")
    sweep = pl.read_parquet(tmp_path / "s.parquet")
    parts = decided.with_columns(year=pl.col("date").dt.year()).collect()
    parts = parts.partition_by("playoff", "year", as_dict=True)
    assert len(sweep) == 5 * len(parts)
    for row in sweep.iter_rows(named=True):
        part = parts[row["playoff"], row["window_start"].year]
        y, p = part["result1"].to_numpy() == 1, part["elo_prob1"].to_numpy() >= row["threshold"]
        cells = confusion_matrix(y, p, labels=[False, True]).ravel().tolist()
        assert [row[cell] for cell in ("tn", "fp", "fn", "tp")] == cells
        expected = precision_recall_fscore_support(y, p, average="binary", zero_division=np.nan)
        assert [row["precision"], row["recall"], row["f1"]] == [close(v) for v in expected[:3]]


def test_pathology_from_pandas(public_data):
    scans = pd.read_csv(public_data / "pathology.csv")
    model = scans.clf(y_true="pathology", y_pred="scan", pos_label="abnorm")
    assert counts(pl.from_pandas(model.report())) == [(231, 32, 27, 54)]
    assert model.report(assume_prevalence=0.5)["precision"].item() == close(0.70642, 1e-5)


def test_two_class_example(clf, public_data):
    model = clf(
        pl.read_csv(public_data / "two_class_example.csv"), y_true="truth", y_score="Class1"
    )
    names = ["roc_auc", "brier", "specificity", "npv", "youden_j"]
    assert model.report(pos_label="Class1", metrics=names).select(names).row(0) == (
        close(0.939313857389967, 1e-14),
        close(0.10561859, 1e-8),
        *(close(value, 5e-4) for value in (0.793, 0.861, 0.673)),
    )


def test_hpc_folds(clf, public_data):
    expected = {
        "mcc": [0.542, 0.521, 0.602, 0.519, 0.520, 0.494, 0.461, 0.538, 0.459, 0.498],
        "roc_auc_ovo": [0.813, 0.817, 0.869, 0.849, 0.811, 0.836, 0.825, 0.846, 0.828, 0.812],
        "recall": [0.548, 0.541, 0.634, 0.570, 0.550, 0.540, 0.531, 0.584, 0.568, 0.537],
        "log_loss": [0.734, 0.808, 0.705, 0.747, 0.799, 0.766, 0.927, 0.855, 0.861, 0.821],
    }
    model = clf(pl.read_csv(public_data / "hpc_cv.csv"), **HPC_ROLES)
    table = model.report(by="Resample", average="macro", metrics=list(expected))
    assert table.select(pl.col(*expected).round(3)).to_dict(as_series=False) == expected


def test_segment_calibration(clf, public_data):
    model = clf(pl.read_csv(public_data / "segment_logistic.csv"), y_true="Class", pos_label="good")
    table = model.calibration(y_score=".pred_good")
    assert table["n_positive"].to_list() == [12, 9, 24, 26, 28, 26, 27, 38, 70, 86]
    assert table["n"].to_list() == [343, 107, 74, 71, 52, 55, 55, 55, 97, 101]


def test_yardstick_values(public_data):
    binary = pl.read_csv(public_data / "two_class_example.csv").clf(
        y_true="truth", y_pred="predicted", y_score="Class1", pos_label="Class1"
    )
    several = pl.read_csv(public_data / "hpc_cv.csv").clf(**HPC_ROLES, y_pred="pred")
    ours = {"bal-accuracy": "balanced_accuracy", "f_meas": "f1", "f_meas_beta_.5": "f0.5"}
    ours |= {"kap": "kappa", "mn_log_loss": "log_loss"}
    averages = {"multiclass": "macro", "macro_weighted": "weighted", "hand_till": "macro"}
    published = pl.read_csv(public_data / "expected_yardstick_sklearn.csv")
    published = published.filter(~pl.col("key").str.contains("_sum"))
    assert len(published) == 72
    for name, key, value in published.rows():
        weighted, _, kind = key.rpartition(".")
        metric = "roc_auc_ovo" if kind == "hand_till" else ours.get(name, name.replace("-", "_"))
        if kind.startswith(("linear", "quadratic")):
            power, kind = kind.split("_")
            metric = "kappa" if kind == "binary" else f"kappa_{power}"
        table = (binary if kind == "binary" else several).report(
            metrics=metric,
            average=averages.get(kind, kind),
            sample_weight="weight" if weighted else None,
        )
        assert one(table)[metric] == close(value, 1e-12), (name, key)


@pytest.mark.parametrize(
    ("variable", "score"),
    [
        ("famhistory", "famhistory"),
        ("marker", "marker_risk"),
        ("all", pl.lit(1.0)),
    ],
)
def test_decision_curves(public_data, variable, score):
    published = pl.read_csv(public_data / "expected_dca.csv", infer_schema_length=None)
    published = published.filter(pl.col("net_benefit").is_finite(), variable=variable)
    if variable == "famhistory":
        # dcurves alerts above a threshold of zero, where clframe alerts at it as well.
        published = published.filter(pl.col("threshold") > 0)
    sweep = pl.read_csv(public_data / "dca_binary_simulated.csv").clf.sweep(
        published["threshold"], y_true="cancer", y_score=score, metrics="net_benefit"
    )
    both = published.join(sweep, on="threshold", suffix="_ours")
    assert len(both) == len(published) > 10
    assert (both["net_benefit_ours"] - both["harm"]).to_list() == pytest.approx(
        both["net_benefit"].to_list(), abs=1e-9
    )


def test_newcombe_intervals(clf, public_data):
    for k, n, *published_bounds in pl.read_csv(public_data / "expected_newcombe1998.csv").rows():
        model = clf(from_counts(k, 0, n - k, 1))
        tables = [model.report(ci=0.95, ci_method=method) for method in ("auto", "exact")]
        actual = [round(one(t)[end], 4) for t in tables for end in ("recall_low", "recall_high")]
        assert actual == published_bounds
