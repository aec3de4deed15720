"""What the charts share: colours, axes, lines with bands, and panels.

Charts are drawn from tables with our own column names, so that a user's name is only ever a value
or a title, and is never read as a Vega field path.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, cast

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts.thinning import thin
from clframe._display.result import ResultTable
from clframe._spec.schema import MODEL
from clframe.errors import DataError

Interpolation: TypeAlias = Literal["linear", "step-before"]
Chart: TypeAlias = alt.LayerChart | alt.FacetChart

# Okabe and Ito's palette for colour-blind readers, with grey for the yellow that white swallows.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
BLUE, VERMILION, GREY = COLOURS[0], COLOURS[1], "#666666"
MOST_PANELS = 24
WIDE, SQUARE = (520, 280), (320, 320)
_MOST_DOTS = 60


def refuse_crowd(plot: str, found: int, most: int, what: str = "slices") -> None:
    if found > most:
        raise DataError(
            f"plot.{plot} can show {most:,} {what} legibly, and the table has {found:,}. Filter "
            "the table to those you want, as in table.filter(pl.col('country').is_in(['BR', "
            "'US'])), or make it with fewer keys in by= or a longer every=."
        )


def lay_out(
    plot: str, result: ResultTable, *, colour_taken: bool = False, with_windows: bool = True
) -> dict[str, pl.Series]:
    """Each row's `line` and `panel`. Models share a panel, or else a few segments do."""
    segments, models = result.segments(with_windows=with_windows), result.models
    same = pl.repeat("", len(segments), eager=True)
    if models is not None and not colour_taken and models.n_unique() <= len(COLOURS):
        lines, panels = models, result.without_models().segments(with_windows=with_windows)
    elif colour_taken or segments.n_unique() > len(COLOURS):
        lines, panels = same, segments
    else:
        lines, panels = segments, same
    refuse_crowd(plot, panels.n_unique(), MOST_PANELS)
    return {"line": lines, "panel": panels, "segment": segments}


def in_order(rows: pl.DataFrame, along: str, *, descending: bool = False) -> pl.DataFrame:
    """Each curve's rows together and sorted, and the curves in the order that they came."""
    first_row = pl.col("row").min().over("panel", "line")
    numbered = rows.with_row_index("row")
    return numbered.sort(
        first_row, along, descending=[False, descending], maintain_order=True
    ).drop("row")


def colour(points: pl.DataFrame, title: str | None) -> alt.Color:
    lines = points["line"].unique(maintain_order=True).to_list() or [""]
    named, title = len(lines) > 1, "Model" if title and title.startswith(MODEL) else title
    legend = alt.Legend(title=plain(title), symbolOpacity=1, labelLimit=0) if named else None
    scale = alt.Scale(domain=lines, range=list(COLOURS[: len(lines)]))
    return alt.Color("line:N", scale=scale, legend=legend, title=plain(title))


def axis(metric: str) -> alt.Axis:
    return alt.Axis(format=".3~%" if words.is_percentage(metric) else ",~g", tickCount=6)


def names_axis(names: Sequence[str]) -> alt.Y:
    """A row for each segment, in this order."""
    along = alt.Axis(grid=True, ticks=False, labelPadding=6, labelLimit=0)
    return alt.Y("segment:N", title=None, scale=alt.Scale(domain=list(names)), axis=along)


def looks(
    field: str, known: Mapping[str, tuple[str, str]], values: pl.Series
) -> tuple[alt.Color, alt.Shape]:
    """A colour and a shape for each status, so that neither has to carry it alone."""
    seen = [each for each in known if each in values]
    legend = alt.Legend(title=None, orient="bottom", columns=4)
    colours, shapes = (
        alt.Scale(domain=seen, range=[known[each][i] for each in seen]) for i in (0, 1)
    )
    return alt.Color(f"{field}:N", scale=colours, legend=legend), alt.Shape(
        f"{field}:N", scale=shapes, legend=legend
    )


def undefined_marks(base: alt.Chart) -> alt.Chart:
    marks: alt.Chart = (
        base.transform_filter("!isValid(datum.value)")
        .mark_text(text=words.UNDEFINED, align="left", color=GREY, fontStyle="italic")
        .encode(x=alt.value(6))
    )
    return marks


def tip(field: str, metric: str, title: str | None = None) -> alt.Tooltip:
    spelling = ".2%" if words.is_percentage(metric) else ",.4~f"
    return alt.Tooltip(f"{field}:Q", title=plain(title or words.heading(metric)), format=spelling)


def value_tips(points: pl.DataFrame, metric: str) -> list[alt.Tooltip]:
    limits = [tip("low", metric, "Lower limit"), tip("high", metric, "Upper limit")]
    return [tip("value", metric), *(limits if has_limits(points) else [])]


def segment_tips(title: str) -> list[alt.Tooltip]:
    return [alt.Tooltip("segment:N", title=plain(title))] if title else []


def has_limits(points: pl.DataFrame) -> bool:
    return bool(points["low"].is_not_null().any())


def plain(title: str | None) -> str | None:
    """Vega-Lite pastes titles into expressions, and does not escape these characters there."""
    return title and words.visible_text(
        " ".join(title.replace("\\", "/").replace('"', "'").split())
    )


def drawable(points: pl.DataFrame) -> pl.DataFrame:
    """Thinned curves, with `dot` marking the points that a line alone would not show."""
    curve = ["panel", "line"]
    alone = pl.len().over(*curve, "run") == 1
    return thin(points, curve).with_columns(alone=alone, dot=pl.len().over(curve) <= _MOST_DOTS)


def curves(
    points: pl.DataFrame,
    x: alt.X,
    y: alt.Y,
    color: alt.Color,
    tips: Sequence[alt.Tooltip],
    interpolate: Interpolation = "linear",
) -> list[alt.Chart]:
    """Layers for the rows of `drawable`: bands, lines, and dots that carry the tooltips."""
    base = alt.Chart().encode(x=x, color=color)
    path = base.encode(detail="run:N")
    layers = []
    if has_limits(points):
        limits = {"y": alt.Y("low:Q", title=y["title"]), "y2": alt.Y2("high:Q")}
        faint = 0.2 if points["line"].n_unique() <= 3 else 0.09
        layers += [
            path.mark_area(opacity=faint, interpolate=interpolate, aria=False).encode(**limits),
            base.transform_filter("datum.alone").mark_rule(opacity=0.4).encode(**limits),
        ]
    shown = alt.when("datum.dot || datum.alone").then(alt.value(1)).otherwise(alt.value(0))
    return [
        *layers,
        # Unordered, so that the rows' own order holds where a curve is vertical.
        path.mark_line(strokeWidth=2, interpolate=interpolate, order=False).encode(y=y),
        base.mark_circle(size=30, aria=False).encode(y=y, opacity=shown, tooltip=list(tips)),
    ]


def guide(**position: object) -> alt.Chart:
    """One dashed line in each panel."""
    once = alt.Chart().transform_aggregate(rows="count()")
    line: alt.Chart = once.mark_rule(color=GREY, strokeDash=[4, 4], aria=False).encode(**position)
    return line


def diagonal(top: float = 1) -> alt.Chart:
    return guide(x=alt.datum(0), y=alt.datum(0), x2=alt.datum(top), y2=alt.datum(top))


def finish(
    layers: Sequence[alt.Chart],
    points: pl.DataFrame,
    title: str,
    remarks: Sequence[str | None],
    size: tuple[int, int],
    *,
    shrink: bool = True,
) -> Chart:
    """The layers as one titled chart, in panels if the column `panel` holds several."""
    said = ["The table has no rows to draw."] if points.is_empty() else [r for r in remarks if r]
    heading = alt.Title(
        words.visible_text(title),
        subtitle=said or alt.Undefined,
        anchor="start",
        subtitleColor=GREY,
        offset=10,
    )
    panels = points["panel"].n_unique() if "panel" in points.columns else 1
    if panels <= 1:
        return alt.LayerChart(
            data=points, layer=list(layers), width=size[0], height=size[1], title=heading
        )
    width, height = (round(side * 0.55) if shrink else side for side in size)
    header = alt.Header(labelFontSize=12, labelFontWeight="bold", labelLimit=width, labelPadding=4)
    panel = alt.Facet(
        "panel:N", title=None, header=header, sort=alt.EncodingSortField("row", "min")
    )
    layered = alt.LayerChart(
        data=points.with_row_index("row"), layer=list(layers), width=width, height=height
    )
    columns = min(panels, max(900 // width, 1))
    faceted = layered.facet(panel, columns=columns, title=heading)
    return cast(Chart, faceted.resolve_axis(x="independent"))
