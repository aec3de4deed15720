"""Charts of a report: a metric over time, and a metric by slice."""

import textwrap

import altair as alt
import polars as pl

from clframe._display import glossary, words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.result import ResultTable, read_kind, wrong_table
from clframe._metrics.registry import lookup
from clframe._spec.schema import WINDOW
from clframe.errors import SchemaError

_MOST_SLICES = 200
_ROW_HEIGHT = 22


def trend(table: object, metric: str | None) -> Chart:
    call = "report(time='...', every='1w')"
    result = _read_report(table, "trend", call)
    if not result.has("window_start"):
        raise wrong_table("trend", call, "has no windows")
    metric = result.default_metric() if metric is None else metric
    times, x = time_axis(result, "trend")
    dated = result.measure(metric).with_columns(
        **drawing.lay_out("trend", result, with_windows=False),
        x=times,
        start=result["window_start"],
        end=result["window_end" if result.has("window_end") else "window_start"],
        window=result.window_text(),
        notes=result.notes().fill_null("none"),
        partial=_is_partial(result),
    )
    in_order = drawing.in_order(dated.drop_nulls("x"), "start")
    gaps = in_order.with_columns(after_gap=_follows_absent_window(result).over("segment"))
    points = drawing.drawable(gaps.drop("start", "end"))
    y = alt.Y("value:Q", title=drawing.plain(words.heading(metric)), axis=drawing.axis(metric))
    keys = result.segment_title(with_windows=False)
    tips = [
        *drawing.segment_tips(keys),
        alt.Tooltip("window:N", title="Window"),
        *drawing.value_tips(points, metric),
        alt.Tooltip("notes:N", title="Notes"),
    ]
    layers = [
        *_chance_line(result, metric, "y"),
        *drawing.curves(points, x, y, colour := drawing.colour(points, keys), tips),
        alt.Chart()
        .transform_filter("datum.partial")
        .mark_point(size=70, fill="white", opacity=1, aria=False)
        .encode(x=x, y=y, color=colour, tooltip=tips),
    ]
    remarks = [
        _chance_remark(result, metric),
        "A gap is a window where it is undefined." if points["value"].has_nulls() else None,
        "A hollow point is a partial window." if points["partial"].any() else None,
        "Rows without a time are left out." if dated["x"].has_nulls() else None,
    ]
    title = f"{words.heading(metric)} over time"
    return drawing.finish(layers, points, title, remarks, drawing.WIDE)


def slices(table: object, metric: str | None, names: pl.Series | None = None) -> Chart:
    """`names` are for charts that must call each slice the same."""
    result = _read_report(table, "slices", "report(by='...')")
    drawing.refuse_crowd("slices", len(result.table), _MOST_SLICES)
    metric = result.default_metric() if metric is None else metric
    points = result.measure(metric).with_columns(
        segment=result.segments() if names is None else names,
        notes=result.notes().fill_null("none"),
        line=pl.lit("") if result.models is None else result.models,
    )
    colour = drawing.colour(points, "Model")
    fill = alt.Fill("line:N", scale=colour["scale"], legend=None)
    worst_first = points.sort("value", nulls_last=True, maintain_order=True)
    keys, name = result.segment_title(), drawing.plain(words.heading(metric))
    base = alt.Chart().encode(
        y=drawing.names_axis(worst_first["segment"].to_list()),
        tooltip=[
            *drawing.segment_tips(keys),
            *drawing.value_tips(points, metric),
            alt.Tooltip("notes:N", title="Notes"),
        ],
    )
    noted = alt.when("datum.notes != 'none'").then(alt.value("white"))
    layers = [
        *_chance_line(result, metric, "x"),
        base.mark_rule(strokeWidth=2, opacity=0.5).encode(
            color=colour, x=alt.X("low:Q", title=name), x2="high:Q"
        ),
        base.mark_point(size=60, opacity=1).encode(
            color=colour,
            x=alt.X("value:Q", title=name, axis=drawing.axis(metric)),
            fill=noted.otherwise(fill),
        ),
        drawing.undefined_marks(base),
    ]
    noted_as = ", or ".join(glossary.notes_in(result.notes())).replace("_", " ")
    remarks = [
        _chance_remark(result, metric),
        *textwrap.wrap(f"Read a hollow point with care: {noted_as}." if noted_as else "", 60),
    ]
    title = words.heading(metric) + (f" by {keys}" if keys else "")
    return drawing.finish(layers, points, title, remarks, (400, _ROW_HEIGHT * max(len(points), 2)))


def time_axis(result: ResultTable, plot: str) -> tuple[pl.Series, alt.X]:
    """Where each row's window lies, and an axis whose ticks are windows."""
    if not all(result[edge].dtype in (pl.Date, pl.Datetime) for edge in WINDOW if result.has(edge)):
        raise SchemaError(
            f"plot.{plot} needs window_start and window_end as dates or times. If the table was "
            "saved as CSV, read it with try_parse_dates=True (in pandas, parse_dates=)."
        )
    edge = "window_end" if result.has_trailing_windows else "window_start"
    times, zone = _on_the_wall_clock(result[edge]), getattr(result[edge].dtype, "time_zone", None)
    distinct = times.drop_nulls().unique().sort()
    ticks = distinct.gather_every(max(-(-len(distinct) // 5), 1))
    axis = alt.Axis(
        format=_tick_format(distinct), values=ticks.dt.epoch("ms").to_list(), labelOverlap=True
    )
    title = words.heading(edge) + (f" ({zone})" if zone else "")
    return times, alt.X("x:T", title=title, scale=alt.Scale(type="utc"), axis=axis)


def _read_report(table: object, plot: str, call: str) -> ResultTable:
    result = read_kind(table, plot, "report", call)
    if result.segments().is_duplicated().any():
        raise SchemaError(
            f"plot.{plot} draws one row per slice, as df.clf.{call} gives, and this table has "
            "several. Filter a sweep to one threshold, or draw it with plot.sweep. Keep the "
            "columns that tell slices apart."
        )
    return result


def _on_the_wall_clock(times: pl.Series) -> pl.Series:
    """Local times passed off as UTC, so that they read the same in any viewer's zone."""
    naive = times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times
    return naive.cast(pl.Datetime("us")).dt.replace_time_zone("UTC")


def _is_partial(result: ResultTable) -> pl.Series:
    """By its note, or as a first or last window with clearly fewer rows than any between them."""
    noted = result.notes().str.contains("partial_window").fill_null(False)
    counts = [name for name in ("n", "n_unlabelled", "n_unscored") if result.has(name)]
    if not counts:
        return noted
    start, rows = pl.col("window_start"), pl.sum_horizontal(counts).sum().over("window_start")
    is_end = (start == start.min()) | (start == start.max())
    return (
        noted
        | result.table.select(
            (is_end & (rows < 0.9 * rows.filter(~is_end).min())).fill_null(False)
        ).to_series()
    )


def _follows_absent_window(result: ResultTable) -> pl.Expr:
    """A window without rows has no row in the table, and must still break the line."""
    if result.has_trailing_windows:
        step = result["window_end"].unique().sort().diff().to_physical().drop_nulls().to_numpy()
        # Calendar steps differ a little in length.
        return (pl.col("end").diff().to_physical() > 1.5 * float(step.min())).fill_null(False)
    if not result.has("window_end"):
        return pl.col("start").is_null()
    return (pl.col("start") > pl.col("end").shift()).fill_null(False)


def _tick_format(times: pl.Series) -> str:
    days = (
        times.to_frame().select((pl.first().max() - pl.first().min()).dt.total_days()).item() or 0
    )
    if (times == times.dt.truncate("1mo")).all():
        return "%b %Y"
    return "%-d %b %Y" if days > 300 else "%-d %b" if days > 3 else "%-d %b %H:%M"


def _chance_line(result: ResultTable, metric: str, channel: str) -> list[alt.Chart]:
    chance = _chance(result, metric)
    return [] if chance is None else [drawing.guide(**{channel: alt.datum(chance)})]


def _chance_remark(result: ResultTable, metric: str) -> str | None:
    return None if _chance(result, metric) is None else "The dashed line is chance."


def _chance(result: ResultTable, name: str) -> float | None:
    metric = lookup(name)
    # An averaged table does not say how many classes there are.
    unknown = metric is None or (metric.chance_depends_on_classes and result.is_averaged)
    return None if metric is None or unknown else metric.chance_level
