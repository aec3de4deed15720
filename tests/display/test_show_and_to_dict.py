import math

import pandas as pd
import polars as pl
import pytest

import clframe
from clframe._cli.main import main
from clframe._display.glossary import DESIGN_MEANINGS
from clframe._spec.schema import DESIGNS
from tests.released.calls_of_fb651f2 import KINDS
from tests.released.test_fb651f2 import ROWS as RELEASED_ROWS

ROWS = clframe.datasets.make_alerts(3000, seed=2)
ODD_KEYS = ["a/b", "a_b", "a?b", "..", ".", "", " ", "<18", ">18", "65+", "日本", "x" * 400, None]
ODD = pl.DataFrame({"y_true": 1, "y_pred": 1, "key (raw)": [*ODD_KEYS, "missing", "x" * 401]})


def test_show_prints_what_the_command_does(tmp_path, capsys):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    main(["report", str(tmp_path / "rows.parquet"), "--by", "country"])
    printed = capsys.readouterr().out
    for frame in (ROWS, ROWS.lazy(), ROWS.to_pandas()):
        clframe.show(frame.clf.report("country"))
        assert capsys.readouterr().out == printed
    assert "few_positives: fewer than ten" in printed


def test_show_has_the_metrics_that_were_asked_for_and_a_users_rows(capsys):
    clframe.show(ROWS.clf.report(metrics=["f1", "roc_auc"]))
    clframe.show(ROWS.clf.decide())
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("f1", "roc_auc", "outcome", "2,940 more rows"))
    assert "--out" not in printed


def test_names_follow_the_slices():
    report = ROWS.clf.report(["country", "channel"], totals=True)
    flat = clframe.to_dict(report)
    assert flat["recall"] == ROWS.clf.report()["recall"].item()
    assert flat["n/country/DE"] == len(ROWS.filter(country="DE"))
    assert flat["n/country/DE/channel/web"] == len(ROWS.filter(country="DE", channel="web"))
    assert {type(value) for value in flat.values()} == {float}


def test_names_of_thresholds_windows_bins_and_long_tables():
    assert "tp/threshold/0.2" in clframe.to_dict(ROWS.clf.sweep([0.2, 0.4]))
    assert "n/window_start/2025-02-01" in clframe.to_dict(
        ROWS.clf.report(time="time", every="month")
    )
    frame = ROWS.to_pandas()
    assert "n/amount/0 to 20" in clframe.to_dict(
        frame.clf.report(pd.cut(frame["amount"], [0, 20, 10**6]))
    )
    assert "recall/difference" in clframe.to_dict(ROWS.clf.compare("challenger"))
    checked = clframe.to_dict(ROWS.clf.check(at_least={"recall": 0.5}))
    assert (checked["recall"], checked["recall/bound"]) == (ROWS.clf.report()["recall"].item(), 0.5)
    assert math.isnan(clframe.to_dict(ODD.clf.report())["specificity"])


@pytest.mark.parametrize("kind", KINDS)
def test_no_number_of_any_kind_of_table_is_lost(kind, capsys):
    table = KINDS[kind](RELEASED_ROWS)
    clframe.show(table)
    assert capsys.readouterr().out
    if "y_true" not in table:
        flat = clframe.to_dict(table)
        assert len(flat) % len(table) == 0
        assert len(flat) >= len(table)


def test_rows_that_cannot_be_told_apart_are_refused():
    with pytest.raises(clframe.DataError, match="same name"):
        clframe.to_dict(ROWS.clf.report("country").drop("country"))


@pytest.mark.filterwarnings("ignore")
def test_mlflow_logs_every_name_and_gives_it_back(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    mlflow = pytest.importorskip("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path / 'store.db'}")
    odd = clframe.to_dict(ODD.clf.report("key (raw)", metrics="recall"))
    assert sum(name.startswith("recall/") for name in odd) == len(ODD)
    flat = odd | clframe.to_dict(ROWS.clf.report("country", ci=True, totals=True))
    with mlflow.start_run() as run:
        mlflow.log_metrics(flat)
    assert mlflow.get_run(run.info.run_id).data.metrics == pytest.approx(flat, nan_ok=True)


def test_show_says_in_words_how_the_counts_were_made(capsys):
    clframe.show(ROWS.clf.report(sample_weight="amount", direction="lower", threshold=0.01))
    last_lines = capsys.readouterr().out.splitlines()[-2:]
    assert last_lines == ["The rows are weighted.", "Low scores alert."]
    assert sorted(DESIGN_MEANINGS) == sorted(DESIGNS)
