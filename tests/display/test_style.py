import html
import re

import polars as pl
import pytest

import clframe
from tests.helpers import from_counts


def shown(table):
    """Each row as a dict from heading to text, with whether it is shaded."""
    page = clframe.style(table).as_raw_html()
    head, *body = (
        re.findall(r"<t[hd] ([^>]*)>(.*?)</t[hd]>", row, re.DOTALL)
        for row in re.findall(r"<tr.*?</tr>", page.split("<tfoot")[0], re.DOTALL)
    )

    def text(cells):
        return [html.unescape(re.sub(r"<[^>]*>", "", content)) for _, content in cells]

    return [
        dict(zip(text(head), text(row), strict=True), shaded="background-color" in row[0][0])
        for row in body
    ]


@pytest.mark.parametrize("kind", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def test_percentages_intervals_undefined_and_notes(kind):
    frame = pl.concat(
        pl.DataFrame({"model": name} | from_counts(*counts))
        for name, counts in {"candidate": (6, 20, 4, 970), "silent": (0, 0, 10, 990)}.items()
    )
    candidate, never_alerting = shown(kind(frame).clf.report(by="model", ci=0.95))
    assert candidate["Rows"] == "1,000"
    assert candidate["Recall"] == "60.0% (31.3% to 83.2%)"
    assert re.fullmatch(r"0\.363 \(0\.\d{3} to 0\.\d{3}\)", candidate["MCC"])
    assert not [heading for heading in candidate if heading.endswith(("low", "high"))]
    assert (candidate["Notes"], candidate["shaded"]) == ("", False)
    assert never_alerting["Precision"] == "undefined"
    assert (never_alerting["Notes"], never_alerting["shaded"]) == (
        "never_alerts, accuracy_trap",
        True,
    )


def test_a_column_that_is_all_null_is_named_below_the_table():
    table = pl.DataFrame(from_counts(0, 0, 0, 5)).clf.report(ci=0.95)
    assert "Recall" not in shown(table)[0]
    assert re.search(
        "Undefined in every row: .*Recall, Precision", clframe.style(table).as_raw_html()
    )


def test_a_near_miss_does_not_read_as_perfect():
    (row,) = shown(pl.DataFrame({"tp": 1, "fp": 0, "fn": 1, "tn": 9_998}).clf.rollup())
    assert (row["Accuracy"], row["Prevalence"]) == ("99.990%", "0.020%")
    assert row["Precision"] == "100.0%"


@pytest.mark.parametrize("key", ["<i>k</i>", '"><b>', "^k.*$", "*", "a.b"])
def test_names_stay_text(key):
    names = ["</script><b>", "a.b", "it's", "東京", None]
    table = pl.DataFrame({key: names, "y_true": 1, "y_pred": 1}).clf.report(by=key, totals=True)
    assert [row[key] for row in shown(table)] == [*names[:-1], "(missing)", "(all)"]
    assert "<b>" not in clframe.style(table).as_raw_html()


def test_the_other_tables(alerts):
    ev = alerts.clf(time="time")
    recall, mcc = shown(ev.check(threshold=0.2, at_least={"recall": 0.9, "mcc": 0.1}))
    assert (recall["Bound"], recall["Status"], recall["shaded"]) == ("90.0%", "fail", True)
    assert (mcc["Bound"], mcc["Status"], mcc["shaded"]) == ("0.100", "pass", False)
    assert re.fullmatch(r".+% \(.+% to .+%\)", shown(ev.compare("challenger"))[0]["Difference"])
    assert shown(ev.weak_slices(["country", "channel"], threshold=0.2))[0]["country"] == "BR"
    assert shown(ev.calibration(bins=2))[1]["Bin low"] == "0.5"
    assert [row["Actual"] for row in shown(ev.confusion_matrix())] == ["negative", "positive"]
    assert shown(ev.report(every="1mo"))[1]["Window start"] == "2025-02-01"
    assert shown(ev.sweep([float("inf")]))[0]["Threshold"] == "inf"
    (policy,) = shown(ev.pick_threshold(at_least={"recall": 1, "precision": 1}))
    assert (policy["Status"], policy["shaded"]) == ("infeasible", True)
    assert shown(ev.report(by="country", ci=0.95).clear()) == []


EARLY = (None, "2025-03-03")


@pytest.mark.parametrize(
    ("method", "arguments", "leading"),
    [
        ("report", {"metrics": "recall", "ci": 0.9, "fold": pl.col("customer") % 3}, "Recall"),
        ("compare", {"challenger": "challenger"}, "Difference"),
        ("leaderboard", {"y_score": ["y_score", "challenger"]}, "Behind"),
        ("bands", {"ci": 0.9}, "Prevalence"),
        ("monitor", {"reference": EARLY, "every": "1w"}, "Expected"),
        ("estimate", {"reference": EARLY, "every": "1mo"}, "Estimate"),
        ("explain_change", {"reference": EARLY}, "Contribution"),
        ("disparity", {"groups": "channel"}, "Ratio"),
        ("check", {"at_least": {"recall": 0.5}, "confidence": 0.9}, "Value"),
    ],
)
def test_every_table_has_one_form(alerts, method, arguments, leading):
    rows = shown(getattr(alerts.clf(time="time"), method)(by="country", **arguments))
    headings = list(rows[0])[:-1]
    assert "country" in headings[:2]
    assert any(re.fullmatch(r".+ \(.+ to .+\)", row[leading]) for row in rows)
    assert all({row[name] for row in rows} - {"", "undefined"} for name in headings)
    order = [name for name in (leading, "Status", "Verdict", "Notes", "Rows") if name in headings]
    assert order == [name for name in headings if name in order]


def test_raw_rows_and_long_tables_are_refused(alerts):
    with pytest.raises(clframe.SchemaError, match=r"df\.clf\.report"):
        clframe.style(alerts)
    with pytest.raises(clframe.DataError, match="Filter it"):
        clframe.style(alerts.clf.sweep("all"))


@pytest.mark.filterwarnings("ignore:Styles are not yet supported in LaTeX")
def test_names_and_percentages_are_not_markup():
    rows = pl.DataFrame({"{{a_b}}": "x", "y_true": [1] * 3 + [0] * 397, "y_pred": 1})
    table = clframe.style(rows.clf.report(by="{{a_b}}", metrics="prevalence"))
    assert ">{{a_b}}<" in table.as_raw_html()
    assert ">0.75%<" in table.as_raw_html()
    assert r"0.75\%" in table.as_latex()
    assert r"\{\{a\_b\}\} &" in table.as_latex()


@pytest.mark.filterwarnings("ignore:Styles are not yet supported in LaTeX")
def test_signs_intervals_and_undefined_in_html_and_latex():
    rows = pl.DataFrame({"y_true": 1, "y_pred": [1] * 8 + [0] * 2, "new": [1] * 5 + [0] * 5})
    table = rows.clf.compare("new", metrics=["recall", "specificity"])
    assert re.fullmatch(r"-30\.0% \(-\d+\.\d% to -?\d+\.\d+%\)", shown(table)[0]["Difference"])
    assert re.search(r"font-style: italic[^>]*>undefined<", clframe.style(table).as_raw_html())
    latex = clframe.style(table).as_latex()
    assert r"-30.0\% (-" in latex
    assert "undefined" in latex
    assert "<" not in latex
