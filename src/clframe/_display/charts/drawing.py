"""What the charts share: colours, axes, tooltips, lines with bands, and panels.

Charts are drawn from tables of points with our own column names, so that a name from the user's
data is only ever a value or a title, and is never read as a Vega field path. The usual columns are:

- `x` and `value`: the coordinates. `value` is null where the metric is undefined.
- `low` and `high`: the confidence interval of `value`, or null.
- `segment`: the name of the point's slice, which is a combination of the keys of `by=`.
- `line` and `panel`: the names of the coloured line and of the panel that the point is in.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, cast

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts.thinning import thin_curves
from clframe._display.result import ResultTable
from clframe._spec.schema import MODEL
from clframe.errors import DataError

Interpolation: TypeAlias = Literal["linear", "step-before"]
Chart: TypeAlias = alt.LayerChart | alt.FacetChart

# Okabe and Ito's palette for colour-blind readers, with grey for its yellow, which white swallows.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
SKY_BLUE = "#56B4E9"
BLACK = "#000000"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK, "#8C8C8C")
GREY = "#666666"
"""The colour of guide lines and remarks."""

MAX_PANELS = 24
_MAX_DOTS_PER_CURVE = 60

# Sizes are in pixels, and a pair is a width and a height.
WIDE = (520, 280)
SQUARE = (320, 320)
_ROW_HEIGHT = 22
_MAX_TOTAL_WIDTH = 900
_PANEL_SCALE = 0.55


def refuse_too_many(plot: str, count: int, limit: int, noun: str = "slices") -> None:
    """Refuse to draw more slices, rows or bands than `clframe.plot.<plot>` can show legibly."""
    if count > limit:
        raise DataError(
            f"plot.{plot} can show {limit:,} {noun} legibly, and the table has {count:,}. Filter "
            "the table to those you want, or make it with fewer keys in by= or a longer every=."
        )


def assign_lines_and_panels(
    plot: str, result: ResultTable, *, is_colour_taken: bool = False, with_windows: bool = True
) -> dict[str, pl.Series]:
    """Return the columns `line`, `panel` and `segment` for the rows of a result.

    A few models are lines, with a panel for each slice. Otherwise a few slices are lines in one
    panel. If they are many, or the chart uses colour for something else, each has its own panel.
    With `with_windows=False`, the time windows of a segment count as one slice.
    """
    slice_names = result.slice_names(with_windows=with_windows)
    model_names = result.model_names
    unnamed = pl.repeat("", len(slice_names), eager=True)
    if model_names is not None and not is_colour_taken and model_names.n_unique() <= len(PALETTE):
        lines = model_names
        panels = result.without_model_key().slice_names(with_windows=with_windows)
    elif is_colour_taken or slice_names.n_unique() > len(PALETTE):
        lines = unnamed
        panels = slice_names
    else:
        lines = slice_names
        panels = unnamed
    refuse_too_many(plot, panels.n_unique(), MAX_PANELS)
    return {"line": lines, "panel": panels, "segment": slice_names}


def sort_within_curves(
    points: pl.DataFrame, column: str, *, descending: bool = False
) -> pl.DataFrame:
    """Return each curve's points together and sorted by `column`. The curves keep their order."""
    first_row_of_curve = pl.col("row").min().over("panel", "line")
    return (
        points.with_row_index("row")
        .sort(first_row_of_curve, column, descending=[False, descending], maintain_order=True)
        .drop("row")
    )


def prepare_curves(points: pl.DataFrame) -> pl.DataFrame:
    """Return sorted points thinned for a chart, with the columns that `curve_layers` needs.

    `run` numbers the unbroken pieces of a curve. `alone` marks a point with a gap on both sides,
    which a line would not show. `dot` marks the points of a curve that has few enough to show each.
    """
    curve_keys = ["panel", "line"]
    return thin_curves(points, curve_keys).with_columns(
        alone=pl.len().over(*curve_keys, "run") == 1,
        dot=pl.len().over(curve_keys) <= _MAX_DOTS_PER_CURVE,
    )


def has_intervals(points: pl.DataFrame) -> bool:
    """Return whether any point has a confidence interval."""
    return bool(points["low"].is_not_null().any())


def safe_title(title: str | None) -> str | None:
    """Return a title without backslashes, double quotes, line breaks or control characters.

    Vega-Lite pastes titles into expressions, and does not escape these characters there.
    """
    if not title:
        return title
    title = title.replace("\\", "/").replace('"', "'")
    return words.visible_text(" ".join(title.split()))


def line_colour(
    points: pl.DataFrame, title: str | None, *, legend_for_one: bool = False
) -> alt.Color:
    """Return an encoding with a colour for each `line`, and a legend if there are several."""
    lines = points["line"].unique(maintain_order=True).to_list() or [""]
    if title and title.startswith(MODEL):
        title = "Model"
    title = safe_title(title)
    has_legend = len(lines) > 1 or legend_for_one
    legend = alt.Legend(title=title, symbolOpacity=1, labelLimit=0) if has_legend else None
    scale = alt.Scale(domain=lines, range=list(PALETTE[: len(lines)]))
    return alt.Color("line:N", scale=scale, legend=legend, title=title)


def status_colour_and_shape(
    field: str, styles: Mapping[str, tuple[str, str]], statuses: pl.Series
) -> tuple[alt.Color, alt.Shape]:
    """Return a colour and a shape encoding of a status, so that neither has to carry it alone.

    `styles` maps each status to its colour and shape. The legend lists only those in `statuses`.
    """
    present = [status for status in styles if status in statuses]
    colours = alt.Scale(domain=present, range=[styles[status][0] for status in present])
    shapes = alt.Scale(domain=present, range=[styles[status][1] for status in present])
    legend = alt.Legend(title=None, orient="bottom", columns=4)
    return (
        alt.Color(f"{field}:N", scale=colours, legend=legend),
        alt.Shape(f"{field}:N", scale=shapes, legend=legend),
    )


def metric_axis(metric: str) -> alt.Axis:
    """Return an axis with ticks in percent or plain numbers, whichever suits the metric."""
    # The format "g" would write a cost of 350,000 as 3.5e+5.
    return alt.Axis(format=".3~%" if words.is_percentage(metric) else ",~r", tickCount=6)


def segment_rows(names: Sequence[str]) -> alt.Y:
    """Return a y encoding with a labelled row for each `segment`, in the order of `names`."""
    axis = alt.Axis(grid=True, ticks=False, labelPadding=6, labelLimit=0)
    return alt.Y("segment:N", title=None, scale=alt.Scale(domain=list(names)), axis=axis)


def height_of_rows(n_rows: int) -> int:
    """Return the height in pixels of a chart with this many labelled rows."""
    return _ROW_HEIGHT * max(n_rows, 2)


def number_tooltip(field: str, metric: str, title: str | None = None) -> alt.Tooltip:
    """Return a tooltip for a numeric column, formatted like `metric` and by default named so."""
    number_format = ".2%" if words.is_percentage(metric) else ",.4~f"
    title = safe_title(title or words.heading(metric))
    return alt.Tooltip(f"{field}:Q", title=title, format=number_format)


def value_tooltips(points: pl.DataFrame, metric: str) -> list[alt.Tooltip]:
    """Return the tooltip for `value`, and then those for its interval if there is one."""
    tooltips = [number_tooltip("value", metric)]
    if has_intervals(points):
        tooltips.append(number_tooltip("low", metric, "Lower bound"))
        tooltips.append(number_tooltip("high", metric, "Upper bound"))
    return tooltips


def segment_tooltips(title: str) -> list[alt.Tooltip]:
    """Return the tooltip for `segment`, or none if the title is empty because there are no keys."""
    return [alt.Tooltip("segment:N", title=safe_title(title))] if title else []


def curve_layers(
    points: pl.DataFrame,
    x: alt.X,
    y: alt.Y,
    colour: alt.Color,
    tooltips: Sequence[alt.Tooltip],
    interpolate: Interpolation = "linear",
) -> list[alt.Chart]:
    """Return layers for the points of `prepare_curves`: interval bands, lines, and dots.

    Every point has a dot that carries its tooltips, though on a long curve the dots are invisible.
    """
    base = alt.Chart().encode(x=x, color=colour)
    by_run = base.encode(detail="run:N")
    layers = []
    if has_intervals(points):
        interval = {"y": alt.Y("low:Q", title=y["title"]), "y2": alt.Y2("high:Q")}
        opacity = 0.2 if points["line"].n_unique() <= 3 else 0.09
        bands = by_run.mark_area(opacity=opacity, interpolate=interpolate, aria=False)
        # A band needs two points, so the interval of a lone point is a vertical line.
        lone_intervals = base.transform_filter("datum.alone").mark_rule(opacity=0.4)
        layers += [bands.encode(**interval), lone_intervals.encode(**interval)]

    # With `order=False` the rows' own order holds, which matters where a curve is vertical.
    lines = by_run.mark_line(strokeWidth=2, interpolate=interpolate, order=False).encode(y=y)
    dot_opacity = alt.when("datum.dot || datum.alone").then(alt.value(1)).otherwise(alt.value(0))
    dots = base.mark_circle(size=30, aria=False).encode(
        y=y, opacity=dot_opacity, tooltip=list(tooltips)
    )
    return [*layers, lines, dots]


def undefined_labels(base: alt.Chart) -> alt.Chart:
    """Return a layer that writes "undefined" in each row of `base` whose `value` is null."""
    labels: alt.Chart = (
        base.transform_filter("!isValid(datum.value)")
        .mark_text(text=words.UNDEFINED, align="left", color=GREY, fontStyle="italic")
        .encode(x=alt.value(6))
    )
    return labels


def once_per_panel() -> alt.Chart:
    """Return an empty layer whose mark is drawn once in each panel, and not for every point."""
    layer: alt.Chart = alt.Chart().transform_aggregate(rows="count()")
    return layer


def dashed_line(**position: object) -> alt.Chart:
    """Return a layer with one dashed line in each panel, placed by the encodings `position`."""
    rule = once_per_panel().mark_rule(color=GREY, strokeDash=[4, 4], aria=False)
    line: alt.Chart = rule.encode(**position)
    return line


def dashed_diagonal(top: float = 1) -> alt.Chart:
    """Return a layer with a dashed line from the origin to (top, top)."""
    return dashed_line(x=alt.datum(0), y=alt.datum(0), x2=alt.datum(top), y2=alt.datum(top))


def assemble_chart(
    layers: Sequence[alt.Chart],
    points: pl.DataFrame,
    title: str,
    remarks: Sequence[str | None],
    size: tuple[int, int],
    *,
    shrink_panels: bool = True,
) -> Chart:
    """Return the layers as one titled chart of `points`, in panels if `panel` has several values.

    Each remark that is not None is a line of the subtitle. `size` is the width and the height of
    a single panel. Several panels are each drawn smaller, unless `shrink_panels` is false.
    """
    subtitle = [remark for remark in remarks if remark]
    if points.is_empty():
        subtitle = ["The table has no rows to draw."]
    heading = alt.Title(
        words.visible_text(title),
        subtitle=subtitle or alt.Undefined,
        anchor="start",
        subtitleColor=GREY,
        offset=10,
    )
    width, height = size
    n_panels = points["panel"].n_unique() if "panel" in points.columns else 1
    if n_panels <= 1:
        return alt.LayerChart(
            data=points, layer=list(layers), width=width, height=height, title=heading
        )

    if shrink_panels:
        width = round(width * _PANEL_SCALE)
        height = round(height * _PANEL_SCALE)
    layered = alt.LayerChart(
        data=points.with_row_index("row"), layer=list(layers), width=width, height=height
    )
    header = alt.Header(labelFontSize=12, labelFontWeight="bold", labelLimit=width, labelPadding=4)
    table_order = alt.EncodingSortField("row", "min")
    facet = alt.Facet("panel:N", title=None, header=header, sort=table_order)
    n_columns = min(n_panels, max(_MAX_TOTAL_WIDTH // width, 1))
    faceted = layered.facet(facet, columns=n_columns, title=heading)
    return cast(Chart, faceted.resolve_axis(x="independent"))
