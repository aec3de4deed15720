"""Charts of what has changed since a reference period.

`monitor` draws each time window against the range that the reference predicts for it, and `change`
draws the causes that `explain_change` found.
"""

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.charts.thinning import MAX_CHART_ROWS
from clframe._display.charts.trend_charts import window_times_and_axis
from clframe._display.result import ResultTable, read_result_for_plot, wrong_table_error
from clframe._spec.schema import ALL_KEYS_POOLED

_LIGHT_GREY = "#B0B0B0"
# The colour and the shape for each status of a window.
_STATUS_STYLES = {
    "reference": (drawing.SKY_BLUE, "circle"),
    "steady": (drawing.BLUE, "circle"),
    "worse": (drawing.VERMILION, "triangle-down"),
    "better": (drawing.GREEN, "triangle-up"),
    "changed": (drawing.VERMILION, "diamond"),
    "missing": (drawing.VERMILION, "cross"),
    "inconclusive": (drawing.VERMILION, "square"),
    "outlier": (drawing.SKY_BLUE, "diamond"),
    "unlabelled": (_LIGHT_GREY, "cross"),
    "no_evidence": (_LIGHT_GREY, "square"),
}
_CAUSE_LABELS = {
    "from_mix": "Mix of segments",
    "from_prevalence": "Prevalence",
    "from_recall": "Recall",
    "from_fpr": "False positive rate",
}
_MAX_NAMED_STEPS = 8
_MARGINS = ("margin_low", "margin_high")


def monitor(table: object, metric: str | None) -> Chart:
    """Return a metric over time with its prediction interval, in a panel for each segment."""
    example_call = "monitor(reference, every='1w')"
    result = read_result_for_plot(table, "monitor", kind="monitor", example_call=example_call)
    if "window_start" not in result.table:
        raise wrong_table_error("monitor", example_call, "has no windows")
    table_metrics = result["metric"].unique(maintain_order=True).to_list()
    if metric is None:
        metric = "recall" if "recall" in table_metrics or not table_metrics else table_metrics[0]
    if table_metrics:
        result = result.filter_metric(metric)

    times, x = window_times_and_axis(result, "monitor")
    points = _monitor_points(result, times)
    remarks = ["An unchanged model would stay within the band."]
    if points["margin_low"].count():
        remarks.append("A change within the dashed lines is too small to be an alarm.")
    if "missing" in points["status"]:
        remarks.append("A red bar is an outage.")
    if "outlier" in points["status"]:
        remarks.append("An outlier is left out of the reference.")
    return drawing.assemble_chart(
        _monitor_layers(points, x, metric, result.slice_title(with_windows=False)),
        points,
        title=f"{words.heading(metric)} against the reference",
        remarks=remarks,
        size=drawing.WIDE,
    )


def _monitor_points(result: ResultTable, times: pl.Series) -> pl.DataFrame:
    """Return a point for each row of one metric that has a window, placed at `times`.

    `value` is what was observed, and `low` and `high` are the prediction interval around
    `expected`. `judged` is the value for the line. It and the interval are null in a window with
    too few labels. A window that was left out of the reference has the `status` "outlier".
    """
    is_outlier = result.notes().str.contains("outlier")
    status = pl.when(is_outlier).then(pl.lit("outlier")).otherwise(result["status"].cast(pl.String))
    points = result.values_with_interval("expected").with_columns(
        **drawing.assign_lines_and_panels(
            "monitor", result, is_colour_taken=True, with_windows=False
        ),
        expected=pl.col("value"),
        value=result["value"],
        x=times,
        window=result.window_text(),
        status=status,
        # A table that an earlier release saved has no margins.
        **{
            name: result[name] if result.has(name) else pl.lit(None, pl.Float64)
            for name in _MARGINS
        },
    )
    points = points.drop_nulls("x")
    drawing.refuse_too_many("monitor", len(points), MAX_CHART_ROWS, "rows")
    has_labels = pl.col("status") != "unlabelled"
    return points.with_columns(
        judged=pl.when(has_labels).then("value"),
        low=pl.when(has_labels).then("low"),
        high=pl.when(has_labels).then("high"),
    )


def _monitor_layers(
    points: pl.DataFrame, x: alt.X, metric: str, slice_title: str
) -> list[alt.Chart]:
    """Return, from back to front: bars on windows that lack data, the band, lines and marks."""
    base = alt.Chart().encode(x=x)
    y_title = drawing.safe_title(words.heading(metric))
    unlabelled_bars = base.transform_filter("datum.status == 'unlabelled'").mark_rule(
        color=_LIGHT_GREY, opacity=0.25, strokeWidth=8, aria=False
    )
    outage_bars = (
        base.transform_filter("datum.status == 'missing'")
        .mark_rule(color=drawing.VERMILION, opacity=0.35, strokeWidth=8)
        .encode(tooltip=[alt.Tooltip("window:N", title="Outage")])
    )
    expected_band = base.mark_area(color=drawing.BLUE, opacity=0.15, aria=False).encode(
        y=alt.Y("low:Q", title=y_title), y2="high:Q"
    )
    line = base.mark_line(color=drawing.BLUE, strokeWidth=1.5, aria=False).encode(
        y=alt.Y("judged:Q", title=y_title)
    )

    dashed = base.mark_line(color=drawing.BLUE, strokeWidth=1, strokeDash=[4, 3], aria=False)
    margin_lines = [dashed.encode(y=alt.Y(f"{name}:Q", title=y_title)) for name in _MARGINS]

    y_axis = drawing.metric_axis(metric)
    colour, shape = drawing.status_colour_and_shape("status", _STATUS_STYLES, points["status"])
    is_alarm = "indexof(['worse', 'better', 'changed'], datum.status) >= 0"
    status_marks = base.mark_point(filled=True, opacity=1).encode(
        y=alt.Y("value:Q", title=y_title, axis=y_axis, scale=alt.Scale(zero=False)),
        color=colour,
        shape=shape,
        size=alt.when(is_alarm).then(alt.value(110)).otherwise(alt.value(35)),
        tooltip=[
            *drawing.segment_tooltips(slice_title),
            alt.Tooltip("window:N", title="Window"),
            drawing.number_tooltip("value", metric),
            drawing.number_tooltip("expected", metric, "Expected"),
            alt.Tooltip("status:N", title="Status"),
        ],
    )
    return [unlabelled_bars, outage_bars, expected_band, *margin_lines, line, status_marks]


def change(table: object) -> Chart:
    """Return a waterfall from the metric's value before, through its causes, to its value after."""
    example_call = "explain_change(reference)"
    result = read_result_for_plot(table, "change", kind="explain_change", example_call=example_call)
    is_total = result["grouped_by"].cast(pl.String) == ALL_KEYS_POOLED
    if is_total.sum() != 1:
        raise wrong_table_error("change", example_call, "does not have exactly one row 'all'")
    total = result.table.filter(is_total).row(0, named=True)

    running_value = pl.lit(total["before"], pl.Float64) + pl.col("step").cum_sum()
    steps = _largest_steps(result, is_total).with_columns(
        start=running_value - pl.col("step"), value=running_value
    )
    before = _waterfall_end("Before", total["before"])
    after = _waterfall_end("After", total["after"])
    points = pl.concat([before, steps, after], how="diagonal")
    points = points.with_columns(right=pl.max_horizontal("start", "value"))
    return drawing.assemble_chart(
        _waterfall_layers(points),
        points,
        title="Why it changed",
        remarks=["The steps add up to the change, largest first."],
        size=(400, 26 * len(points)),
    )


def _largest_steps(result: ResultTable, is_total: pl.Series) -> pl.DataFrame:
    """Return the causes of the change, largest first, as a label `segment` and an amount `step`.

    If the table has segments, each cause in each segment is a step. Those that are zero are left
    out, and the smallest of many are added up as "All else".
    """
    amounts = {label: result[column] for column, label in _CAUSE_LABELS.items()}
    causes = pl.DataFrame({"name": result.slice_names(), **amounts})
    if is_total.all():
        step_label = pl.col("cause")
    else:
        causes = causes.filter(~is_total)
        step_label = pl.format("{}: {}", "name", pl.col("cause").str.to_lowercase())
    steps = (
        causes.unpivot(index="name", variable_name="cause")
        .select(segment=step_label, step="value")
        .filter(pl.col("step") != 0)
        .sort(pl.col("step").abs(), descending=True, maintain_order=True)
    )
    if len(steps) <= _MAX_NAMED_STEPS + 1:
        return steps
    rest = steps[_MAX_NAMED_STEPS:].select(segment=pl.lit("All else"), step=pl.sum("step"))
    return pl.concat([steps[:_MAX_NAMED_STEPS], rest])


def _waterfall_end(label: str, value: float | None) -> pl.DataFrame:
    """Return the first or the last row of a waterfall, which has a value and no step."""
    return pl.DataFrame({"segment": label, "value": pl.Series([value], dtype=pl.Float64)})


def _waterfall_layers(points: pl.DataFrame) -> list[alt.Chart]:
    """Return a labelled bar from `start` to `value` for each step, and a tick for both ends."""
    base = alt.Chart().encode(
        y=drawing.segment_rows(points["segment"].to_list()),
        tooltip=[alt.Tooltip("segment:N", title="Cause"), drawing.number_tooltip("step", "change")],
    )
    x = alt.X(
        "value:Q",
        title="Value of the metric",
        scale=alt.Scale(zero=False, padding=30),
        axis=alt.Axis(tickCount=5),
    )
    colour = (
        alt.when("datum.step < 0")
        .then(alt.value(drawing.VERMILION))
        .otherwise(alt.value(drawing.BLUE))
    )
    steps = base.transform_filter("isValid(datum.step)")
    ends = base.transform_filter("!isValid(datum.step)")
    return [
        steps.mark_bar().encode(x=x, x2="start:Q", color=colour),
        steps.mark_text(align="left", dx=4).encode(
            x="right:Q", text=alt.Text("step:Q", format="+.3f")
        ),
        ends.mark_tick(color="black", thickness=3, opacity=1).encode(x=x),
        ends.mark_text(align="left", dx=6, fontWeight="bold").encode(
            x=x, text=alt.Text("value:Q", format=".3f")
        ),
    ]
