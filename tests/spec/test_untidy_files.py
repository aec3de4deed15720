"""A CSV file as people save it gives the clean file's report, or an error that says what to fix."""

import io
import re

import pandas as pd
import polars as pl
import pytest

import clframe
from tests.helpers import assert_same

CLEAN = """day,label,guess,score
2025-01-13,fraud,fraud,0.91
2025-01-14,ok,fraud,0.62
2025-02-15,fraud,ok,0.35
2025-02-16,ok,ok,0.08
"""


def with_polars(text, separator):
    return pl.read_csv(io.StringIO(text), separator=separator, try_parse_dates=True)


def with_pandas(text, separator):
    return pd.read_csv(io.StringIO(text), sep=separator, parse_dates=[0], date_format="ISO8601")


def report(read, text, output):
    frame = read(text, ";" if ";" in text else ",")
    table = frame.clf.report(y_true="label", pos_label="fraud", time="day", every="1mo", **output)
    return pl.DataFrame(table).with_columns(pl.col("^window.*$").cast(pl.Date))


readers = pytest.mark.parametrize("read", [with_polars, with_pandas])
SCORE, GUESS = {"y_score": "score"}, {"y_pred": "guess"}


@readers
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace("0.91", "9.1E-01"),
        CLEAN.replace("fraud", "FRAUD"),
        CLEAN.replace("13,fraud", "13,fraud "),
        CLEAN.replace("16,ok", "16,OK"),
        CLEAN.replace("fraud,0.91", "Fraud,0.91"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("0.91", "91%"),
        re.sub(r"(-\d\d),", r"\1 08:30:00,", CLEAN),
    ],
)
@pytest.mark.parametrize("output", [SCORE, GUESS])
def test_harmless_changes(read, text, output):
    assert_same(report(read, text, output), report(read, CLEAN, output))


@readers
def test_empty_rows_are_counted_apart(read):
    table = report(read, CLEAN + ",,,\n,,,\n", SCORE)
    assert_same(table.head(2), report(read, CLEAN, SCORE))
    assert table.select("window_start", "n", "n_unlabelled").row(2) == (None, 0, 2)


@readers
@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        (CLEAN.replace("label", "Label "), SCORE, "Did you mean 'Label '"),
        (CLEAN.replace("0.91", "91"), SCORE, "'score' runs from 0.08 to 91.0.*threshold="),
        (CLEAN.replace("2025-01-13", "13 Jan 2025"), SCORE, "'day'.*'13 Jan 2025'"),
        (re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\1\2\3x", CLEAN), SCORE, "'day'.*'2025....x'.*format"),
    ],
)
def test_changes_that_must_be_named(read, text, output, message):
    with pytest.raises(clframe.ClframeError, match=message):
        report(read, text, output)


@pytest.mark.parametrize("blank", ["", " ", "NA", "n/a", "NULL", "nan"])
def test_a_word_for_missing_never_passes_as_the_negative_class(clf, blank):
    model = clf({"y_true": ["fraud", blank, blank], "y_score": 0.9}, pos_label="fraud")
    assert model.report().select("n", "n_unlabelled").row(0) == (1, 2)
    assert model.report(labels=["fraud", blank])["fp"].item() == 2
