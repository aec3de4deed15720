"""The chart of a report's metric by slice, and what it shares with that of a trend.

A report has a row for each slice, which is a combination of the keys of `by=` and, if it was made
with `every=`, a time window.
"""

import textwrap

import altair as alt
import polars as pl

from clframe._display import glossary, words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.result import ResultTable, read_result_for_plot
from clframe._metrics.registry import lookup
from clframe.errors import SchemaError

_MAX_SLICES = 200
CHANCE_REMARK = "The dashed line is chance."


def slices(table: object, metric: str | None, names: pl.Series | None = None) -> Chart:
    """Return a metric and its interval for each slice, lowest first unless the slices are ordered.

    `names` replaces the names of the slices, for several charts that must agree on them.
    """
    result = read_report(table, "slices", "report(by='...')")
    drawing.refuse_too_many("slices", len(result.table), _MAX_SLICES)
    if metric is None:
        metric = result.default_metric()
    points = result.values_with_interval(metric).with_columns(
        segment=result.slice_names() if names is None else names,
        notes=result.notes().fill_null("none"),
        line=pl.lit("") if result.model_names is None else result.model_names,
    )
    is_ordered = result.ordered_keys or result.has("window_start")
    in_order = points if is_ordered else points.sort("value", nulls_last=True, maintain_order=True)
    slice_title = result.slice_title()
    layers = _slice_layers(points, in_order["segment"].to_list(), metric, slice_title)

    remarks = []
    chance_level = chance_level_of(result, metric)
    if chance_level is not None:
        layers.insert(0, drawing.dashed_line(x=alt.datum(chance_level)))
        remarks.append(CHANCE_REMARK)
    notes = ", or ".join(glossary.distinct_notes(result.notes())).replace("_", " ")
    if notes:
        remarks += textwrap.wrap(f"Read a hollow point with care: {notes}.", width=60)

    title = words.heading(metric)
    if slice_title:
        title += f" by {slice_title}"
    size = (400, drawing.height_of_rows(len(points)))
    return drawing.assemble_chart(layers, points, title, remarks, size)


def _slice_layers(
    points: pl.DataFrame, names: list[str], metric: str, slice_title: str
) -> list[alt.Chart]:
    """Return layers with an interval and a point for each slice, in the order of `names`."""
    base = alt.Chart().encode(
        y=drawing.segment_rows(names),
        tooltip=[
            *drawing.segment_tooltips(slice_title),
            *drawing.value_tooltips(points, metric),
            alt.Tooltip("notes:N", title="Notes"),
        ],
    )
    x_title = drawing.safe_title(words.heading(metric))
    colour = drawing.line_colour(points, "Model")
    intervals = base.mark_rule(strokeWidth=2, opacity=0.5).encode(
        color=colour, x=alt.X("low:Q", title=x_title), x2="high:Q"
    )
    solid_fill = alt.Fill("line:N", scale=colour["scale"], legend=None)
    estimates = base.mark_point(size=60, opacity=1).encode(
        color=colour,
        x=alt.X("value:Q", title=x_title, axis=drawing.metric_axis(metric)),
        fill=alt.when("datum.notes != 'none'").then(alt.value("white")).otherwise(solid_fill),
    )
    return [intervals, estimates, drawing.undefined_labels(base)]


def read_report(table: object, plot: str, example_call: str) -> ResultTable:
    """Return the table if it is a report with one row for each slice, and refuse it otherwise."""
    result = read_result_for_plot(table, plot, kind="report", example_call=example_call)
    if result.slice_names().is_duplicated().any():
        raise SchemaError(
            f"plot.{plot} draws one row per slice, as df.clf.{example_call} gives, and this table "
            "has several. Filter a sweep to one threshold, or draw it with plot.sweep. Keep the "
            "columns that tell slices apart."
        )
    return result


def chance_level_of(result: ResultTable, metric_name: str) -> float | None:
    """Return what a model that ignores its input would score, or None if that is not known."""
    metric = lookup(metric_name)
    if metric is None:
        return None
    # A table of averages over the classes does not say how many classes there are.
    if metric.chance_depends_on_classes and result.is_averaged:
        return None
    return metric.chance_level
