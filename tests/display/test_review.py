"""`review` names each planted fault, whatever else is wrong, and shows it in every form."""

import html
import re
import subprocess
import sys
from datetime import datetime
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest

from benchmarks.simulation.page import false_faults, healthy
from clframe._cli.main import main

SCORE, IS_POSITIVE = pl.col("y_score"), pl.col("y_true") == 1
WEEK = (pl.col("time").dt.ordinal_day() - 6) // 7
WEEKLY = {"by": "country", "every": "1w", "time": "time"}


def in_country(number):
    return pl.col("country") == f"country {number}"


def rescored(where, score):
    return lambda rows: rows.with_columns(y_score=pl.when(where).then(score).otherwise(SCORE))


# Each fault with the kind and the slice of the finding that must name it.
PLANTED = {
    "outage": (lambda rows: rows.filter(~(in_country(0) & (WEEK == 10))), "country=country 0"),
    "dead_segment": (
        rescored(in_country(1), SCORE.shuffle(seed=1).over("country")),
        "country=country 1",
    ),
    "flood": (rescored(in_country(2) & (WEEK >= 11), 0.99), "country=country 2"),
    "weak_segment": (rescored(in_country(3) & IS_POSITIVE, SCORE * 0.75), "country=country 3"),
    "unanswered": (rescored(in_country(4) & (pl.col("draw") < 0.6), None), "country=country 4"),
    "fall": (rescored((WEEK >= 8) & IS_POSITIVE & (pl.col("draw") > 0.7), 0.001), "all"),
}
DESIGNS = [*combinations(PLANTED, 1), *combinations(PLANTED, 2)]


def sound_rows(seed):
    rows = healthy(8, 80_000, seed)
    return rows.with_columns(draw=np.random.default_rng(seed + 1000).random(len(rows)))


def faults(review):
    return set(review.findings.filter(severity="fault").select("kind", "slice").rows())


@pytest.mark.parametrize(("seed", "kinds"), list(enumerate(DESIGNS)), ids=str)
def test_each_fault_is_named_alone_and_beside_another(seed, kinds):
    rows = sound_rows(seed)
    for kind in kinds:
        rows = PLANTED[kind][0](rows)
    found = faults(rows.clf.review(**WEEKLY))
    planted = {(kind, PLANTED[kind][1]) for kind in kinds}
    assert planted <= found
    if "fall" not in kinds:
        assert {where for _, where in found} <= {"all", *(where for _, where in planted)}
    if not {"flood", "unanswered"} & set(kinds):
        assert "flood" not in {kind for kind, _ in found}


def test_sound_weeks_seldom_have_a_fault():
    assert false_faults(6, 3000, runs=20, every="1w", time="time") <= 0.05


def test_every_figure_stands_in_a_table():
    rows = sound_rows(0)
    for plant, _ in PLANTED.values():
        rows = plant(rows)
    review = rows.clf.review(**WEEKLY, at_least={"recall": 0.7}, challenger=SCORE / 2)
    numbers = pl.concat(
        table.select(pl.selectors.numeric().cast(pl.Float64)).unpivot(value_name="figure")["figure"]
        for table in review.tables.values()
    )
    cited = pl.concat([review.findings["value"], review.findings["expected"]]).drop_nulls()
    assert len(cited) > 40
    assert cited.is_in(numbers.implode()).all()
    assert review.findings["severity"].is_sorted()


def test_a_fall_in_every_country_is_one_of_the_whole():
    review = PLANTED["fall"][0](sound_rows(0)).clf.review(**WEEKLY)
    first = review.findings.row(0, named=True)
    assert (first["kind"], first["slice"], first["metric"]) == ("fall", "all", "recall")
    assert first["window_start"] == datetime(2025, 3, 3)
    assert first["message"].endswith("Most segments share in it.")


@pytest.mark.parametrize(
    ("plant", "options", "kind", "words"),
    [
        (rescored(WEEK == 2, 1 - SCORE), WEEKLY, "reversed", "chance from 20 January to 26 Jan"),
        (rescored(WEEK < 3, pl.col("draw")), WEEKLY, "fall", "guess from 6 January to 26 Jan"),
        (rescored(True, SCORE**0.2), {}, "calibration", "are not probabilities"),
        (rescored(True, SCORE * 0.4), {}, "chance", "so try another threshold"),
        (rescored(True, pl.col("y_true")), {}, "perfect", "no error on 80,000 rows"),
        (
            lambda rows: rows.with_columns(pl.when(SCORE >= 0.5).then("y_true")),
            {},
            "unlabelled",
            "Only rows that the model calls positive",
        ),
        (
            lambda rows: rows.with_columns(pl.when(~in_country(1)).then("y_true")),
            {"by": "country"},
            "unjudged",
            "in country 1,",
        ),
    ],
)
def test_other_kinds(plant, options, kind, words):
    findings = plant(sound_rows(0)).clf.review(**options).findings
    assert words in " ".join(findings.filter(kind=kind)["message"])


def test_tags_that_are_mostly_missed_are_the_accuracy_trap():
    random = np.random.default_rng(0)
    truth = random.random((3000, 40)) < 0.03
    found = truth & (random.random(truth.shape) < 0.1)
    rows = pl.DataFrame(
        {
            name: [[f"tag {tag}" for tag in np.flatnonzero(row)] for row in tags]
            for name, tags in (("y_true", truth), ("y_pred", found))
        }
    )
    review = rows.clf.review(average="macro")
    assert ("accuracy_trap", "all") in faults(review)
    assert "accuracy hides what the model misses" in review.headline


def test_a_refusal_is_not_a_false_alarm():
    rows = pl.DataFrame(
        {
            "language": ["en"] * 300 + ["sw"] * 300,
            "y_true": ([1] * 100 + [0] * 200) * 2,
            "y_pred": [1] * 107 + [0] * 193 + [1] * 100 + [None] * 200,
        }
    )
    text = " ".join(repr(rows.clf.review(by="language", unscored="wrong")).split())
    assert "raises 7 false alarms. It gave no answer on 200 rows" in text
    assert "In sw the model gave no answer on 200 labelled rows, which count as errors" in text


def test_a_worse_challenger_is_in_the_headline(alerts):
    review = alerts.clf.review(y_score="challenger", challenger="y_score", threshold=0.2)
    assert "the challenger is worse" in review.headline


def test_pandas_rows_give_pandas_tables(alerts):
    review = alerts.to_pandas().clf.review("country", threshold=0.2)
    assert all(
        isinstance(each, pd.DataFrame) for each in (review.findings, *review.tables.values())
    )
    expected = alerts.clf.review("country", threshold=0.2).findings["message"]
    assert review.findings["message"].tolist() == expected.to_list()


HOSTILE = '"></iframe><b>\x1b[31m=1+1\n{{ 2 }}'


def test_text_stays_text_and_fits_the_terminal(monkeypatch):
    rows = PLANTED["dead_segment"][0](sound_rows(0))
    rows = rows.with_columns(pl.col("country").replace("country 1", HOSTILE + "x" * 200))
    review = rows.clf.review(by="country", title=HOSTILE)
    monkeypatch.setenv("COLUMNS", "80")
    printed = repr(review)
    assert "\x1b" not in printed
    assert max(map(len, printed.splitlines())) <= 80
    assert "x" * 200 in "".join(printed.split())

    frame = review._repr_html_()
    assert frame.count("<") == 2
    assert "<b>" not in html.unescape(re.search('srcdoc="(.*)"', frame, re.DOTALL)[1])


def test_the_text_needs_no_extra():
    program = (
        "import sys; sys.modules.update(altair=None, jinja2=None, vl_convert=None); import clframe;"
        "review = clframe.datasets.make_alerts(5000).clf.review('country');"
        "assert review._repr_html_() is None; print(review)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, encoding="utf-8")
    assert "The model finds" in done.stdout, done.stderr


def test_the_command_prints_and_saves(alerts, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = alerts.head(20_000).select("country", "y_true", "y_score")
    rows.write_csv("rows.csv")
    rows.write_parquet("rows.parquet")
    options = ["--by", "country", "--threshold", "0.2"]
    expected = rows.clf.review(by="country", threshold=0.2)

    assert main(["review", "rows.csv", *options]) == 0
    assert expected.headline in " ".join(capsys.readouterr().out.split())
    assert main(["review", "rows.csv", *options, "--out", "findings.parquet"]) == 0
    assert pl.read_parquet("findings.parquet")["message"].equals(expected.findings["message"])

    fingerprints = set()
    for name in ("rows.csv", "rows.parquet"):
        assert main(["review", name, *options, "--out", "page.html"]) == 0
        page = (tmp_path / "page.html").read_text("utf-8")
        assert name in page
        fingerprints.add(re.search(r"rows</dt><dd>([0-9a-f]{16})<", page)[1])
    assert len(fingerprints) == 1


def page_text(path):
    return " ".join(
        html.unescape(re.sub("(?s)<svg.*?</svg>|<[^>]*>", " ", path.read_text("utf-8"))).split()
    )


def test_the_record_has_the_labels_file_and_long_expressions(alerts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = alerts.head(5000).with_row_index("id")
    rows.select("id", "y_score").write_csv("scores.csv")
    rows.filter(y_true=1).select("id", "y_true").write_csv("frauds.csv")
    options = "--labels-from frauds.csv --on id --otherwise 0 --labelled-until all --out page.html"
    assert main(["review", "scores.csv", *options.split()]) == 0
    record = page_text(tmp_path / "page.html").split("For the record")[-1]
    assert all(word in record for word in ("scores.csv", "frauds.csv", "otherwise"))

    key = pl.sum_horizontal(pl.col("amount") > 1000 + step for step in range(40)).alias("size")
    rows.clf.review(key).save("page.html")
    assert "1039" in page_text(tmp_path / "page.html").split("For the record")[-1]


def test_the_page_has_what_its_findings_cite(tmp_path):
    rows = rescored(in_country(1) & ~IS_POSITIVE, SCORE + 0.2)(sound_rows(0))
    policy = pl.DataFrame({"country": ["country 0", "country 1"], "threshold": [0.45, None]})
    review = rows.clf.review("country", threshold=policy, default_threshold=0.55, metrics="ks")
    assert ("false_alarms", "country=country 1") in faults(review)
    review.save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "False positive rate" in page.split('id="segment-table"')[1].split("</thead>")[0]
    thresholds = page.split('id="policy-table"')[1].split("</table>")[0]
    assert ("0.55" in thresholds, "undefined" in thresholds) == (True, False)
    assert "kolmogorov" not in page
