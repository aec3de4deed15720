"""Charts of a report: a metric over time, and a metric by slice.

A report has a row for each slice, which is a combination of the keys of `by=` and, if it was made
with `every=`, a time window.
"""

import math
import textwrap

import altair as alt
import polars as pl

from clframe._display import glossary, words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.result import ResultTable, read_result_for_plot, wrong_table_error
from clframe._metrics.registry import lookup
from clframe._spec.schema import WINDOW
from clframe.errors import SchemaError

_MAX_SLICES = 200
_MAX_TIME_TICKS = 5
# A first or last window is partial if it has under this share of the rows of every other window.
_PARTIAL_SHARE = 0.9
_CHANCE_REMARK = "The dashed line is chance."


def trend(table: object, metric: str | None) -> Chart:
    """Return a metric over time, with a line or a panel for each segment."""
    example_call = "report(time='...', every='1w')"
    result = _read_report(table, "trend", example_call)
    if not result.has("window_start"):
        raise wrong_table_error("trend", example_call, "has no windows")
    if metric is None:
        metric = result.default_metric()
    times, x = window_times_and_axis(result, "trend")
    points = _trend_points(result, metric, times)

    y_title = drawing.safe_title(words.heading(metric))
    y = alt.Y("value:Q", title=y_title, axis=drawing.metric_axis(metric))
    slice_title = result.slice_title(with_windows=False)
    colour = drawing.line_colour(points, slice_title)
    tooltips = [
        *drawing.segment_tooltips(slice_title),
        alt.Tooltip("window:N", title="Window"),
        *drawing.value_tooltips(points, metric),
        alt.Tooltip("notes:N", title="Notes"),
    ]
    hollow_points = (
        alt.Chart()
        .transform_filter("datum.partial")
        .mark_point(size=70, fill="white", opacity=1, aria=False)
        .encode(x=x, y=y, color=colour, tooltip=tooltips)
    )
    layers = [*drawing.curve_layers(points, x, y, colour, tooltips), hollow_points]
    chance_level = _chance_level(result, metric)
    if chance_level is not None:
        layers.insert(0, drawing.dashed_line(y=alt.datum(chance_level)))

    remarks = [
        _CHANCE_REMARK if chance_level is not None else None,
        "A gap is a window where it is undefined." if points["value"].has_nulls() else None,
        "A hollow point is a partial window." if points["partial"].any() else None,
        "Rows without a time are left out." if times.has_nulls() else None,
    ]
    title = f"{words.heading(metric)} over time"
    return drawing.assemble_chart(layers, points, title, remarks, drawing.WIDE)


def _trend_points(result: ResultTable, metric: str, times: pl.Series) -> pl.DataFrame:
    """Return the points of each segment's curve at `times`, sorted, thinned and ready to draw."""
    points = result.values_with_interval(metric).with_columns(
        **drawing.assign_lines_and_panels("trend", result, with_windows=False),
        x=times,
        start=result["window_start"],
        end=result["window_end" if result.has("window_end") else "window_start"],
        window=result.window_text(),
        notes=result.notes().fill_null("none"),
        partial=_is_partial_window(result),
    )
    points = drawing.sort_within_curves(points.drop_nulls("x"), "start")
    points = points.with_columns(after_gap=_follows_absent_window(result).over("segment"))
    return drawing.prepare_curves(points.drop("start", "end"))


def slices(table: object, metric: str | None, names: pl.Series | None = None) -> Chart:
    """Return a metric and its interval for each slice, with the lowest value first.

    `names` replaces the names of the slices, for several charts that must agree on them.
    """
    result = _read_report(table, "slices", "report(by='...')")
    drawing.refuse_too_many("slices", len(result.table), _MAX_SLICES)
    if metric is None:
        metric = result.default_metric()
    points = result.values_with_interval(metric).with_columns(
        segment=result.slice_names() if names is None else names,
        notes=result.notes().fill_null("none"),
        line=pl.lit("") if result.model_names is None else result.model_names,
    )
    slice_title = result.slice_title()
    layers = _slice_layers(points, metric, slice_title)

    remarks = []
    chance_level = _chance_level(result, metric)
    if chance_level is not None:
        layers.insert(0, drawing.dashed_line(x=alt.datum(chance_level)))
        remarks.append(_CHANCE_REMARK)
    notes = ", or ".join(glossary.distinct_notes(result.notes())).replace("_", " ")
    if notes:
        remarks += textwrap.wrap(f"Read a hollow point with care: {notes}.", width=60)

    title = words.heading(metric)
    if slice_title:
        title += f" by {slice_title}"
    size = (400, drawing.height_of_rows(len(points)))
    return drawing.assemble_chart(layers, points, title, remarks, size)


def _slice_layers(points: pl.DataFrame, metric: str, slice_title: str) -> list[alt.Chart]:
    """Return layers with an interval and a point for each slice, which is hollow given notes."""
    lowest_first = points.sort("value", nulls_last=True, maintain_order=True)
    base = alt.Chart().encode(
        y=drawing.segment_rows(lowest_first["segment"].to_list()),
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


def window_times_and_axis(result: ResultTable, plot: str) -> tuple[pl.Series, alt.X]:
    """Return the time at which to draw each row, and an encoding of `x` with ticks at such times.

    A window is drawn at its start, or at its end if it is a trailing one that overlaps the next.
    """
    edge_dtypes = [result[edge].dtype for edge in WINDOW if result.has(edge)]
    if not all(dtype in (pl.Date, pl.Datetime) for dtype in edge_dtypes):
        raise SchemaError(
            f"plot.{plot} needs window_start and window_end as dates or times. If the table was "
            "saved as CSV, read it with try_parse_dates=True (in pandas, parse_dates=)."
        )
    edge = "window_end" if result.has_trailing_windows else "window_start"
    times = _local_time_as_utc(result[edge])

    distinct_times = times.drop_nulls().unique().sort()
    windows_per_tick = max(math.ceil(len(distinct_times) / _MAX_TIME_TICKS), 1)
    ticks = distinct_times.gather_every(windows_per_tick)
    axis = alt.Axis(
        format=_tick_format(distinct_times),
        values=ticks.dt.epoch("ms").to_list(),
        labelOverlap=True,
    )
    title = words.heading(edge)
    zone = getattr(result[edge].dtype, "time_zone", None)
    if zone:
        title += f" ({zone})"
    return times, alt.X("x:T", title=title, scale=alt.Scale(type="utc"), axis=axis)


def _read_report(table: object, plot: str, example_call: str) -> ResultTable:
    """Return the table if it is a report with one row for each slice, and refuse it otherwise."""
    result = read_result_for_plot(table, plot, kind="report", example_call=example_call)
    if result.slice_names().is_duplicated().any():
        raise SchemaError(
            f"plot.{plot} draws one row per slice, as df.clf.{example_call} gives, and this table "
            "has several. Filter a sweep to one threshold, or draw it with plot.sweep. Keep the "
            "columns that tell slices apart."
        )
    return result


def _local_time_as_utc(times: pl.Series) -> pl.Series:
    """Return local times relabelled as UTC, so that they read the same in any viewer's zone."""
    if times.dtype == pl.Datetime:
        times = times.dt.replace_time_zone(None)
    return times.cast(pl.Datetime("us")).dt.replace_time_zone("UTC")


def _is_partial_window(result: ResultTable) -> pl.Series:
    """Return for each row whether the data covers only part of its window.

    Either its notes say so, or it is the first or the last window and has clearly fewer rows than
    any window between them.
    """
    is_noted = result.notes().str.contains("partial_window").fill_null(False)
    count_columns = [name for name in ("n", "n_unlabelled", "n_unscored") if result.has(name)]
    if not count_columns:
        return is_noted
    start = pl.col("window_start")
    rows_in_window = pl.sum_horizontal(count_columns).sum().over("window_start")
    is_first_or_last = (start == start.min()) | (start == start.max())
    fewest_rows_between = rows_in_window.filter(~is_first_or_last).min()
    looks_partial = is_first_or_last & (rows_in_window < _PARTIAL_SHARE * fewest_rows_between)
    return is_noted | result.table.select(looks_partial.fill_null(False)).to_series()


def _follows_absent_window(result: ResultTable) -> pl.Expr:
    """Return whether a window is absent before each point, given sorted `start` and `end` columns.

    A window without data has no row in the table, and must still break the line.
    """
    if result.has_trailing_windows:
        steps = result["window_end"].unique().sort().diff().to_physical().drop_nulls().to_numpy()
        # Calendar steps such as months differ a little in length.
        longest_single_step = 1.5 * float(steps.min())
        return (pl.col("end").diff().to_physical() > longest_single_step).fill_null(False)
    if not result.has("window_end"):
        # Gaps cannot be seen without the ends. No point has a null start, so this is all false.
        return pl.col("start").is_null()
    return (pl.col("start") > pl.col("end").shift()).fill_null(False)


def _tick_format(times: pl.Series) -> str:
    """Return a date format for an axis, with as much detail as the range of the times calls for."""
    if (times == times.dt.truncate("1mo")).all():
        return "%b %Y"
    time_range = pl.first().max() - pl.first().min()
    n_days = times.to_frame().select(time_range.dt.total_days()).item() or 0
    if n_days > 300:
        return "%-d %b %Y"
    if n_days > 3:
        return "%-d %b"
    return "%-d %b %H:%M"


def _chance_level(result: ResultTable, metric_name: str) -> float | None:
    """Return what a model that ignores its input would score, or None if that is not known."""
    metric = lookup(metric_name)
    if metric is None:
        return None
    # A table of averages over the classes does not say how many classes there are.
    if metric.chance_depends_on_classes and result.is_averaged:
        return None
    return metric.chance_level
