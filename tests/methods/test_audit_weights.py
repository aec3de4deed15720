"""A sample from `audit_sample` keeps its weights. All rows are synthetic."""

import duckdb
import polars as pl
import pytest
from sklearn.metrics import recall_score

import clframe
from clframe import SchemaError
from clframe._cli.main import main

# Weighted, 2 of 10 positives are caught. Unweighted, 2 of 3 are.
SAMPLE = pl.DataFrame(
    {"y_true": [1, 1, 1, 0], "y_score": [0.9, 0.8, 0.1, 0.1], "audit_weight": [1.0, 1, 8, 90]}
)
UNDRAWN = pl.DataFrame({"y_score": [0.1, 0.2]})


@pytest.fixture(params=["polars", "lazy", "pandas", "duckdb", "arrays", "csv", "parquet"])
def source(request, tmp_path):
    def convert(frame):
        if request.param in ("csv", "parquet"):
            path = tmp_path / f"rows.{request.param}"
            getattr(frame, f"write_{request.param}")(path)
            return path
        return {
            "polars": lambda: frame,
            "lazy": frame.lazy,
            "pandas": frame.to_pandas,
            "duckdb": lambda: duckdb.connect().from_arrow(frame.to_arrow()),
            "arrays": lambda: {column.name: column.to_numpy() for column in frame},
        }[request.param]()

    return convert


def recall(evaluation, **roles):
    table = evaluation.report(metrics="recall", **roles)
    return (table.collect() if isinstance(table, pl.LazyFrame) else table)["recall"].item()


def test_the_weights_apply_unless_they_are_turned_off(source):
    rows = source(SAMPLE)
    assert recall(clframe.evaluate(rows)) == pytest.approx(0.2)
    assert recall(clframe.evaluate(rows), sample_weight=None) == pytest.approx(2 / 3)
    unweighted = clframe.evaluate(rows, sample_weight=None)
    assert recall(unweighted) == pytest.approx(2 / 3)
    assert recall(unweighted(pos_label=1)) == pytest.approx(2 / 3)
    assert recall(unweighted, sample_weight="audit_weight") == pytest.approx(0.2)
    assert recall(clframe.evaluate(rows), sample_weight="y_score") == pytest.approx(1.7 / 1.8)


def test_weights_on_the_labelled_rows_alone_are_asked_about(source):
    evaluation = clframe.evaluate(source(pl.concat([SAMPLE, UNDRAWN], how="diagonal")))
    with pytest.raises(SchemaError, match="sample_weight='audit_weight'"):
        evaluation.report()
    assert recall(evaluation, sample_weight="audit_weight") == pytest.approx(0.2)
    assert recall(evaluation, sample_weight=None) == pytest.approx(2 / 3)


def test_an_empty_text_is_no_label():
    rows = pl.concat([SAMPLE, UNDRAWN], how="diagonal")
    with pytest.raises(SchemaError, match="labelled rows have an audit_weight"):
        rows.with_columns(pl.col("y_true").cast(pl.String).fill_null("")).clf.report()


def test_one_row_without_a_weight_does_not_turn_the_weights_off(source):
    rows = pl.concat([SAMPLE, UNDRAWN[0].with_columns(y_true=0)], how="diagonal_relaxed")
    with pytest.raises(SchemaError, match="1 of them have none"):
        clframe.evaluate(source(rows)).report()
    assert recall(clframe.evaluate(source(rows)), sample_weight=None) == pytest.approx(2 / 3)


def test_weights_on_few_of_the_labelled_rows_are_ignored(source):
    others = pl.DataFrame({"y_true": [1, 0, 0, 0, 0], "y_score": 0.1})
    assert recall(clframe.evaluate(source(pl.concat([SAMPLE, others], how="diagonal")))) == 0.5


def test_a_gate_on_a_sample_stops_a_model_that_misses_its_floor():
    sample = clframe.datasets.make_alerts(100_000, seed=0).clf.audit_sample(1000, threshold=0.2)
    table = sample.clf.check(at_least={"recall": 0.8}, confidence=0.95, threshold=0.2)
    expected = recall_score(
        sample["y_true"], sample["y_score"] >= 0.2, sample_weight=sample["audit_weight"]
    )
    assert table["value"].item() == pytest.approx(expected)
    with pytest.raises(clframe.CheckFailed):
        clframe.assert_passed(table)


@pytest.mark.parametrize(("words", "code"), [([], 1), (["--sample-weight", "none"], 0)])
def test_the_command(tmp_path, words, code):
    SAMPLE.write_csv(tmp_path / "rows.csv")
    assert main(["check", str(tmp_path / "rows.csv"), "--at-least", "recall=0.6", *words]) == code


@pytest.mark.parametrize("roles", [{}, {"sample_weight": None}])
def test_the_page_of_a_lazy_frame(tmp_path, roles):
    SAMPLE.lazy().clf.to_html(tmp_path / "page.html", at_least={"recall": 0.6}, **roles)
    assert ("66.7%" in (tmp_path / "page.html").read_text("utf-8")) == bool(roles)


def test_a_reference_frame_and_its_rows_are_weighted_alike():
    plain = SAMPLE.drop("audit_weight")
    for rows, reference in ((SAMPLE, plain), (plain, SAMPLE)):
        with pytest.raises(SchemaError, match="that column too"):
            rows.clf.explain_change(reference, metric="recall")
        table = rows.clf.explain_change(reference, metric="recall", sample_weight=None)
        assert table["before"][0] == pytest.approx(2 / 3)
    assert SAMPLE.clf.explain_change(SAMPLE, metric="recall")["before"][0] == pytest.approx(0.2)


def test_a_saved_table_takes_no_weights():
    assert recall(SAMPLE.clf.report().clf, sample_weight=None) == pytest.approx(0.2)
