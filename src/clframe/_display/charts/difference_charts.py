"""Charts of groups against a reference group, and of a challenger against the champion."""

from dataclasses import replace

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.result import ResultTable, read_kind
from clframe._spec import options
from clframe._spec.schema import MODEL

_MOST_ROWS = 200
_ROW_HEIGHT = 22
_LOOKS = {
    **dict.fromkeys(("pass", "better", "best", "tied"), (drawing.BLUE, "circle")),
    **dict.fromkeys(("fail", "worse"), (drawing.VERMILION, "triangle-down")),
    "inconclusive": (drawing.GREY, "diamond"),
    "unlabelled": (drawing.COLOURS[4], "cross"),
    "reference": ("#000000", "square"),
}


def disparity(table: object, metric: str | None, tolerance: float) -> Chart:
    result = read_kind(table, "disparity", "disparity", "disparity('...')").of_metric(metric)
    tolerance = options.fraction(tolerance, "tolerance", 0.8)
    band = (
        alt.Chart()
        .transform_aggregate(rows="count()")
        .mark_rect(color=drawing.BLUE, opacity=0.08, aria=False)
        .encode(x=alt.datum(tolerance), x2=alt.datum(1 / tolerance))
    )
    remark = f"Shaded: {tolerance:g} to {1 / tolerance:.3g} times the reference."
    return _forest(
        result, "disparity", "ratio", "status", [band, drawing.guide(x=alt.datum(1))], remark
    )


def compare(table: object, metric: str | None) -> Chart:
    result = read_kind(table, "compare", "compare", "compare('...')").of_metric(metric)
    return _forest(
        result,
        "compare",
        "difference",
        "verdict",
        [drawing.guide(x=alt.datum(0))],
        "Challenger less champion.",
    )


def leaderboard(table: object) -> Chart:
    result = read_kind(table, "leaderboard", "leaderboard", "leaderboard()")
    # The models name the rows, so they need no colours.
    named = replace(
        result,
        keys=[
            "model" if key == MODEL and "model" not in result.keys else key for key in result.keys
        ],
    )
    named = (
        named
        if named.keys == result.keys
        else replace(named, table=result.table.rename({MODEL: "model"}))
    )
    remark = "A model is tied with the best if its interval reaches 0."
    return _forest(
        named, "leaderboard", "behind", "status", [drawing.guide(x=alt.datum(0))], remark
    )


def _forest(
    result: ResultTable, plot: str, measure: str, outcome: str, behind: list[alt.Chart], remark: str
) -> Chart:
    """A point and its interval for each row, in a panel for each metric."""
    drawing.refuse_crowd(plot, len(result.table), _MOST_ROWS, "rows")
    metrics = result["metric"].cast(pl.String)
    points = result.measure(measure).with_columns(
        segment=result.segments(),
        panel=metrics.replace({name: words.heading(name) for name in metrics.unique()}),
        outcome=result[outcome].cast(pl.String),
    )
    names = points["segment"].unique(maintain_order=True).to_list()
    colour, shape = drawing.looks("outcome", _LOOKS, points["outcome"])
    if result.models is not None:
        # The shape still tells the outcome.
        points = points.with_columns(line=result.models)
        colour = drawing.colour(points, "Model")
    title = words.heading(measure)
    base = alt.Chart().encode(
        y=drawing.names_axis(names),
        tooltip=[
            *drawing.segment_tips(result.segment_title()),
            *drawing.value_tips(points, measure),
            alt.Tooltip("outcome:N", title=words.heading(outcome)),
        ],
    )
    coloured = base.encode(color=colour)
    # An interval without an upper limit runs to the edge.
    edge = pl.max_horizontal("value", "low", "high").max() * 1.1
    points = points.with_columns(end=pl.col("high").fill_null(edge))
    layers = [
        *behind,
        coloured.mark_rule(strokeWidth=2, opacity=0.6).encode(
            x=alt.X("low:Q", title=title), x2="end:Q"
        ),
        coloured.mark_point(size=70, filled=True, opacity=1).encode(
            x=alt.X("value:Q", title=title, axis=alt.Axis(tickCount=5)), shape=shape
        ),
        drawing.undefined_marks(base),
    ]
    subject = points["panel"][0] if points["panel"].n_unique() == 1 else "Each metric"
    others = {"disparity": "reference group", "compare": "champion", "leaderboard": "best model"}
    heading = f"{subject} against the {others[plot]}"
    return drawing.finish(
        layers, points, heading, [remark], (300, _ROW_HEIGHT * max(len(names), 2)), shrink=False
    )
