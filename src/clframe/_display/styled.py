"""A result as a Great Tables table."""

import html
from collections.abc import Callable
from typing import cast

import polars as pl
from great_tables import GT, loc
from great_tables import style as cell

# Great Tables has no public way to keep braces in a label, or to format for HTML and LaTeX apart.
from great_tables._gt_data import FormatFn, FormatFns
from great_tables._text import Text, _latex_escape

from clframe._display import spelling, words
from clframe._display.result import Result, read_result
from clframe.errors import DataError, SchemaError, listing

_MOST_ROWS = 2000
_SHADE = "#FDF3DC"
_FINE = {
    "status": ("ok", "pass", "reference", "steady", "better"),
    "verdict": ("better", "inconclusive"),
}


class _Label(Text):
    """Plain text, even with the double braces that would otherwise mark units."""

    def to_html(self) -> str:
        return html.escape(self.text)

    def to_latex(self) -> str:
        return _latex_escape(self.text)


def styled(table: object) -> GT:
    result = read_result(table)
    _require_showable(result)
    shown = [name for name in result.table.columns if name != "grouped_by"]
    # Great Tables reads names as polars patterns and writes them into attributes.
    ids = {name: name if name.isidentifier() else f"column-{i}" for i, name in enumerate(shown)}
    numbers = [n for n in shown if result[n].dtype.is_numeric() and n not in result.keys]
    frame = pl.DataFrame(
        {ids[n]: result[n] if n in numbers else spelling.text(result, n) for n in shown}
    )
    gt = GT(frame).cols_label({ids[name]: _Label(spelling.label(result, name)) for name in shown})
    with_limits = [name for name in numbers if {f"{name}_low", f"{name}_high"} <= set(numbers)]
    limits = {f"{name}_{end}" for name in with_limits for end in ("low", "high")}
    for name in (name for name in numbers if name not in limits):
        parts = [name, f"{name}_low", f"{name}_high"] if name in with_limits else [name]
        columns = [ids[part] for part in parts]
        for spell, rows in spelling.of_numbers(result, name):
            gt = gt.fmt(cast(FormatFn, _or_undefined(spell)), columns, rows)
        if name in with_limits:
            gt = gt.cols_merge(
                columns,
                rows=spelling.where(result[parts[1]].is_not_null()),
                pattern="{0} ({1} to {2})",
            )
    if marked := spelling.where(_needs_attention(result)):
        gt = gt.tab_style(cell.fill(_SHADE), loc.body(rows=marked))
        gt = gt.tab_source_note("Shaded rows have notes, or a status that needs attention.")
    if numbers and len(frame):
        gt = gt.tab_style(cell.text(whitespace="nowrap"), loc.body([ids[n] for n in numbers]))
    return gt.tab_options(table_font_size="14px", data_row_padding="5px")


def _require_showable(result: Result) -> None:
    if result.kind is None:
        raise SchemaError(
            "style shows a table that a .clf method gives, and this one has the columns "
            f"{listing(result.table.columns)}. Call `clframe.style(df.clf.report())`."
        )
    if len(result.table) > _MOST_ROWS:
        raise DataError(
            f"style shows up to {_MOST_ROWS:,} rows, and the table has {len(result.table):,}. "
            "Filter it or take its head first, or draw it with clframe.plot."
        )


def _or_undefined(spell: Callable[[float], str]) -> FormatFns:
    def as_html(value: float | None) -> str:
        return f"<em>{words.UNDEFINED}</em>" if value is None else spell(value)

    def as_latex(value: float | None) -> str:
        return words.UNDEFINED if value is None else spell(value).replace("%", r"\%")

    return FormatFns(default=as_html, html=as_html, latex=as_latex)


def _needs_attention(result: Result) -> pl.Series:
    marked = result.notes().fill_null("") != ""
    for name, fine in _FINE.items():
        if result.has(name):
            marked |= ~result[name].cast(pl.String).is_in(fine).fill_null(True)
    return marked
