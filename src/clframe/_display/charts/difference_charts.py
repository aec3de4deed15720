"""Forest plots of comparisons, which show a point and its confidence interval for each row.

They compare groups with a reference group, a challenger with the champion, and models with the
best of them.
"""

from dataclasses import replace

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.result import ResultTable, read_result_for_plot
from clframe._spec import options
from clframe._spec.schema import MODEL

_MAX_ROWS = 200
# The colour and the shape for each status or verdict.
_OUTCOME_STYLES = {
    **dict.fromkeys(("pass", "better", "best"), (drawing.BLUE, "circle")),
    "tied": (drawing.BLUE, "square"),
    **dict.fromkeys(("fail", "worse"), (drawing.VERMILION, "triangle-down")),
    "inconclusive": (drawing.GREY, "diamond"),
    "unlabelled": (drawing.ORANGE, "cross"),
    "reference": (drawing.BLACK, "square"),
}


def disparity(table: object, metric: str | None, tolerance: float) -> Chart:
    """Return each group's ratio to the reference group, over a band of the tolerated ratios."""
    result = read_result_for_plot(
        table, "disparity", kind="disparity", example_call="disparity('...')"
    )
    result = result.filter_metric(metric)
    tolerance = options.fraction(tolerance, "tolerance", 0.8)
    remark = f"Shaded: {tolerance:g} to {1 / tolerance:.3g} times the reference."
    if result.has("other_group") and result["other_group"].count():
        remark += " A group also fails if it is too far from another."
    tolerated_band = (
        drawing.once_per_panel()
        .mark_rect(color=drawing.BLUE, opacity=0.08, aria=False)
        .encode(x=alt.datum(tolerance), x2=alt.datum(1 / tolerance))
    )
    return _forest_plot(
        result,
        plot="disparity",
        value_column="ratio",
        outcome_column="status",
        compared_with="reference group",
        background=[tolerated_band, drawing.dashed_line(x=alt.datum(1))],
        remark=remark,
    )


def compare(table: object, metric: str | None) -> Chart:
    """Return the challenger's difference from the champion in each slice."""
    result = read_result_for_plot(table, "compare", kind="compare", example_call="compare('...')")
    return _forest_plot(
        result.filter_metric(metric),
        plot="compare",
        value_column="difference",
        outcome_column="verdict",
        compared_with="champion",
        background=[drawing.dashed_line(x=alt.datum(0))],
        remark="The challenger's value minus the champion's.",
    )


def leaderboard(table: object) -> Chart:
    """Return how far each model is behind the best."""
    result = read_result_for_plot(
        table, "leaderboard", kind="leaderboard", example_call="leaderboard()"
    )
    # The models name the rows, so they need no colours. Renaming their key makes it a plain one.
    if MODEL in result.keys and "model" not in result.keys:
        keys = ["model" if key == MODEL else key for key in result.keys]
        result = replace(result, keys=keys, table=result.table.rename({MODEL: "model"}))
    return _forest_plot(
        result,
        plot="leaderboard",
        value_column="behind",
        outcome_column="status",
        compared_with="best model",
        background=[drawing.dashed_line(x=alt.datum(0))],
        remark="A model is tied with the best if its interval reaches 0.",
    )


def _forest_plot(
    result: ResultTable,
    *,
    plot: str,
    value_column: str,
    outcome_column: str,
    compared_with: str,
    background: list[alt.Chart],
    remark: str,
) -> Chart:
    """Return a chart with a point and its interval for each row, and a panel for each metric.

    `outcome_column` holds the status or verdict that sets a point's colour and shape. `plot` names
    the public function in errors, and `compared_with` ends the title.
    """
    drawing.refuse_too_many(plot, len(result.table), _MAX_ROWS, "rows")
    metrics = result["metric"].cast(pl.String)
    points = result.values_with_interval(value_column).with_columns(
        segment=result.slice_names(),
        panel=metrics.replace({name: words.heading(name) for name in metrics.unique()}),
        outcome=result[outcome_column].cast(pl.String),
    )
    colour, shape = drawing.status_colour_and_shape("outcome", _OUTCOME_STYLES, points["outcome"])
    if result.model_names is not None:
        # The colour then tells the model, and the shape still tells the outcome.
        points = points.with_columns(line=result.model_names)
        colour = drawing.line_colour(points, "Model")
    # An interval without an upper bound runs to the edge of the chart.
    right_edge = pl.max_horizontal("value", "low", "high").max() * 1.1
    points = points.with_columns(end=pl.col("high").fill_null(right_edge))

    slice_names = points["segment"].unique(maintain_order=True).to_list()
    base = alt.Chart().encode(
        y=drawing.segment_rows(slice_names),
        tooltip=[
            *drawing.segment_tooltips(result.slice_title()),
            *drawing.value_tooltips(points, value_column),
            alt.Tooltip("outcome:N", title=words.heading(outcome_column)),
        ],
    )
    x_title = words.heading(value_column)
    coloured = base.encode(color=colour)
    intervals = coloured.mark_rule(strokeWidth=2, opacity=0.6).encode(
        x=alt.X("low:Q", title=x_title), x2="end:Q"
    )
    estimates = coloured.mark_point(size=70, filled=True, opacity=1).encode(
        x=alt.X("value:Q", title=x_title, axis=alt.Axis(tickCount=5)), shape=shape
    )
    subject = points["panel"][0] if points["panel"].n_unique() == 1 else "Each metric"
    return drawing.assemble_chart(
        [*background, intervals, estimates, drawing.undefined_labels(base)],
        points,
        title=f"{subject} against the {compared_with}",
        remarks=[remark],
        size=(300, drawing.height_of_rows(len(slice_names))),
        shrink_panels=False,
    )
