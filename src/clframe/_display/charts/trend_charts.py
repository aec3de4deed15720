"""The chart of a report's metrics over its time windows, or along one of its ordered keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing, several_metrics
from clframe._display.charts.drawing import Chart
from clframe._display.charts.report_charts import CHANCE_REMARK, chance_level_of, read_report
from clframe._display.result import POOLED, ResultTable, wrong_table_error
from clframe._spec.plan import is_text
from clframe._spec.schema import WINDOW
from clframe.errors import SchemaError, listing

_EXAMPLE_CALL = "report(time='...', every='1w')"
_PERIOD_START = (
    r"^(?<year>\d{4})(?:-?Q(?<quarter>[1-4])|-(?<month>\d\d)(?:-(?<day>\d\d))?)(?:/.*)?$"
)
_LONGEST_STEP = 1.5
"""Months differ in length, so a step up to this many times the shortest is not a gap."""
_MAX_LABELS = 30
_MAX_TIME_TICKS = 5
# A first or last window is partial if it has under this share of the rows of every other window.
_PARTIAL_SHARE = 0.9


@dataclass(frozen=True)
class _Axis:
    """What the rows of a table are drawn along."""

    result: ResultTable
    """The rows to draw, whose keys are only those that tell the curves apart."""
    positions: pl.DataFrame
    """For each row: `x`, its text in `window`, the `start` to sort by, and `partial`."""
    encoding: alt.X
    after_gap: pl.Expr
    """Whether a position is absent before a point, among the sorted points of one curve."""
    name: str


def trend(table: object, metric: str | Sequence[str] | None, x: str | None) -> Chart:
    """Return metrics over time or along a key, with a line or a panel for each segment."""
    result = read_report(table, "trend", _EXAMPLE_CALL)
    metrics = several_metrics.choose("trend", metric, [result.default_metric()])
    has_windows = x in (None, *WINDOW) and result.has("window_start")
    axis = _window_axis(result) if has_windows else _key_axis(result, x)
    lines = several_metrics.MetricLines("trend", axis.result, metrics, with_windows=not has_windows)

    notes = axis.result.notes().fill_null("none")
    # Late labels make recent windows look better or worse than they are.
    lacks_labels = notes.str.contains("unlabelled")
    points = lines.points(*axis.positions, notes=notes, lacks_labels=lacks_labels).drop_nulls("x")
    points = drawing.sort_within_curves(points, "start")
    points = points.with_columns(after_gap=axis.after_gap.over("panel", "line"))
    points = drawing.prepare_curves(points.drop("start", "end", strict=False))

    colour = lines.colour(points)
    position = alt.Tooltip(
        "window:N", title=drawing.safe_title("Window" if has_windows else axis.name)
    )
    tooltips = [*lines.tooltips(points, position), alt.Tooltip("notes:N", title="Notes")]
    hollow_points = (
        alt.Chart()
        .transform_filter("datum.partial || datum.lacks_labels")
        .mark_point(size=70, fill="white", opacity=1, aria=False)
        .encode(x=axis.encoding, y=lines.y, color=colour, tooltip=tooltips)
    )
    layers = [
        *drawing.curve_layers(points, axis.encoding, lines.y, colour, tooltips),
        hollow_points,
    ]
    chance_level = chance_level_of(result, metrics[0]) if len(metrics) == 1 else None
    if chance_level is not None:
        layers.insert(0, drawing.dashed_line(y=alt.datum(chance_level)))

    remarks = [
        CHANCE_REMARK if chance_level is not None else None,
        "A gap is a window where it is undefined." if points["value"].has_nulls() else None,
        _hollow_points_remark(points),
        f"Rows without a {axis.name} are left out." if axis.positions["x"].has_nulls() else None,
    ]
    title = f"{lines.title} over time" if has_windows else f"{lines.title} by {axis.name}"
    return drawing.assemble_chart(layers, points, title, remarks, drawing.WIDE)


def _hollow_points_remark(points: pl.DataFrame) -> str | None:
    """Return the sentence that says what the hollow points are, or None if there are none."""
    meanings = {"partial": "is a partial window", "lacks_labels": "lacks many of its labels"}
    present = [meaning for flag, meaning in meanings.items() if points[flag].any()]
    return f"A hollow point {', or '.join(present)}." if present else None


def _window_axis(result: ResultTable) -> _Axis:
    """Return the axis of a table's time windows."""
    times, encoding = window_times_and_axis(result, "trend")
    positions = {
        "x": times,
        "start": result["window_start"],
        "end": result["window_end" if result.has("window_end") else "window_start"],
        "window": result.window_text(),
        "partial": _is_partial_window(result),
    }
    return _Axis(result, pl.DataFrame(positions), encoding, _follows_absent_window(result), "time")


def _key_axis(result: ResultTable, x: str | None) -> _Axis:
    """Return the axis of the key `x`, or of the table's one ordered key."""
    key = _choose_key(result, x)
    # A total over the key has no place along it.
    rows = result.table.filter(result.key_text(key) != POOLED)
    values = rows.get_column(key).alias("key")
    text = replace(result, table=rows).key_text(key)
    title = drawing.safe_title(key) or ""
    if is_text(values.dtype) and values.cast(pl.String).str.contains(_PERIOD_START).all():
        values = _period_starts(values.cast(pl.String))
    if values.dtype in (pl.Date, pl.Datetime):
        positions, encoding = _times_and_axis(values, title)
    elif values.dtype.is_numeric():
        positions = values.cast(pl.Float64)
        ticks = alt.Axis(format="d", tickMinStep=1) if values.dtype.is_integer() else alt.Axis()
        encoding = alt.X("x:Q", title=title, scale=alt.Scale(zero=False, nice=False), axis=ticks)
    else:
        texts = values.cast(pl.String)
        in_order = result.values_in_order(key)
        positions = texts.cast(pl.Enum(in_order)).to_physical().cast(pl.Int64)
        labels = words.key_text(in_order).to_list()
        slanted = alt.Axis(labelAngle=-40, labelOverlap=len(labels) > _MAX_LABELS)
        encoding = alt.X("window:O", title=title, scale=alt.Scale(domain=labels), axis=slanted)

    ranks = positions.rank("dense").cast(pl.Int64)
    after_gap = pl.col("start").diff() > 1
    if values.dtype.is_temporal():
        # A month without rows has no place in the table, and must still break the line.
        steps = positions.drop_nulls().unique().sort().diff().to_physical().drop_nulls().to_numpy()
        after_gap |= pl.col("x").diff().to_physical() > _LONGEST_STEP * steps.min(initial=2**62)

    columns = {"x": positions, "start": ranks, "window": text, "partial": False}
    curves = replace(
        result, table=rows.drop(key), keys=[name for name in result.keys if name != key]
    )
    return _Axis(curves, pl.DataFrame(columns), encoding, after_gap.fill_null(False), key)


def _period_starts(periods: pl.Series) -> pl.Series:
    """Return the first day of periods that are written as "2026-03", "2026Q1" or "2026-03-02"."""
    parts = periods.str.extract_groups(_PERIOD_START).struct.unnest().cast(pl.Int32)
    month = pl.coalesce("month", pl.col("quarter") * 3 - 2)
    day = pl.col("day").fill_null(1)
    text = pl.format("{}-{}-{}", "year", month, day)
    return parts.select(text.str.to_date("%Y-%m-%d", strict=False)).to_series()


def _choose_key(result: ResultTable, x: str | None) -> str:
    """Return the key to draw along, or refuse a table that has none or several."""
    ordered_keys = result.ordered_keys
    if x in ordered_keys:
        return str(x)
    if x is None and len(ordered_keys) == 1:
        return ordered_keys[0]
    if ordered_keys:
        raise SchemaError(
            f"The table's ordered keys are {listing(ordered_keys)}. Name the one to draw along, as "
            f"in x={ordered_keys[-1]!r}."
        )
    error = wrong_table_error("trend", _EXAMPLE_CALL, "has no windows")
    raise SchemaError(
        f"{error} It also draws along a key of numbers, times, bins or ordered categories. For "
        "other keys, call plot.slices."
    )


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
    return _times_and_axis(result[edge], words.heading(edge))


def _times_and_axis(local_times: pl.Series, title: str) -> tuple[pl.Series, alt.X]:
    """Return the times to draw at, and an encoding of `x` with ticks at some of them."""
    times = _local_time_as_utc(local_times)
    distinct_times = times.drop_nulls().unique().sort()
    windows_per_tick = max(math.ceil(len(distinct_times) / _MAX_TIME_TICKS), 1)
    ticks = distinct_times.gather_every(windows_per_tick)
    axis = alt.Axis(
        format=_tick_format(distinct_times),
        values=ticks.dt.epoch("ms").to_list(),
        labelOverlap=True,
    )
    zone = getattr(local_times.dtype, "time_zone", None)
    if zone:
        title += f" ({zone})"
    return times, alt.X("x:T", title=title, scale=alt.Scale(type="utc"), axis=axis)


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
        longest_single_step = _LONGEST_STEP * float(steps.min())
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
