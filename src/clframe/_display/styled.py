"""A result as a Great Tables table."""

from collections import defaultdict
from collections.abc import Callable

import polars as pl
from great_tables import GT, loc
from great_tables import style as cell

from clframe._display import column_formats, glossary, words
from clframe._display.result import ResultTable, read_result
from clframe._spec.schema import CELLS
from clframe.errors import DataError, SchemaError, listing

_MOST_ROWS = 2000
_SHADE = "#FDF3DC"
_LEFT_OUT_ROWS = ("n_unlabelled", "n_unscored", "n_unpaired")
_LAST = (
    *("status", "verdict", "notes", "n", "n_positive", *_LEFT_OUT_ROWS, *CELLS),
    *("p_value", "q_value", "ci", "design"),
)
_ENDS = ("_low", "_high")
_FINE = {
    "status": ("ok", "pass", "reference", "steady", "better", "best", "tied"),
    "verdict": ("better", "no_worse", "inconclusive"),
}


def styled(table: object) -> GT:
    result = read_result(table)
    _require_showable(result)
    shown, undefined_throughout = _columns(result)
    # Great Tables reads names as polars patterns and writes them into attributes.
    ids = {name: name if name.isidentifier() else f"column-{i}" for i, name in enumerate(shown)}
    numbers = [n for n in shown if result[n].dtype.is_numeric() and n not in result.keys]
    frame = pl.DataFrame(
        {
            ids[n]: result[n] if n in numbers else column_formats.column_text(result, n)
            for n in shown
        }
    )
    labels = {ids[name]: column_formats.label(result, name) for name in shown}
    # Not `cols_label`, which reads double braces as units.
    gt = GT(frame).cols_label_with(fn=labels.__getitem__)
    with_limits = [name for name in numbers if {f"{name}_low", f"{name}_high"} <= set(numbers)]
    limits = {f"{name}_{end}" for name in with_limits for end in ("low", "high")}
    for name in (name for name in numbers if name not in limits):
        parts = [name, f"{name}_low", f"{name}_high"] if name in with_limits else [name]
        columns = [ids[part] for part in parts]
        for spell, rows in column_formats.number_formats(result, name):
            for column in columns:
                gt = _spelt(gt, frame[column], spell, rows)
        gt = gt.sub_missing(columns, missing_text=words.UNDEFINED)
        if undefined := column_formats.where(result[name].is_null()):
            gt = gt.tab_style(cell.text(style="italic"), loc.body(ids[name], undefined))
        if name in with_limits:
            gt = gt.cols_merge(
                columns,
                rows=column_formats.where(result[parts[1]].is_not_null()),
                pattern="{0} ({1} to {2})",
            )
    if marked := column_formats.where(_needs_attention(result)):
        gt = gt.tab_style(cell.fill(_SHADE), loc.body(rows=marked))
        gt = gt.tab_source_note("Shaded rows have notes, or a status that needs attention.")
    if legend := glossary.legend((), result.notes()):
        gt = gt.tab_source_note(" ".join(legend))
    if undefined_throughout:
        names = words.listed([column_formats.label(result, name) for name in undefined_throughout])
        gt = gt.tab_source_note(f"Undefined in every row: {names}.")
    if numbers and len(frame):
        gt = gt.tab_style(cell.text(whitespace="nowrap"), loc.body([ids[n] for n in numbers]))
    return gt.tab_options(table_font_size="14px", data_row_padding="5px")


def _columns(result: ResultTable) -> tuple[list[str], list[str]]:
    """Keys, figures, verdict and notes, and then the counts. Also the figures that are all null."""

    def says_nothing(name: str) -> bool:
        column = result[name]
        return not column.count() or (name in _LEFT_OUT_ROWS and not column.sum())

    names = [name for name in result.table.columns if name != "grouped_by"]
    empty = [n for n in names if len(result.table) and n not in result.keys and says_nothing(n)]
    ends = {name: _LAST.index(name) + 1 for name in _LAST if result.has(name)}
    shown = sorted((name for name in names if name not in empty), key=lambda n: ends.get(n, 0))
    figures = [name for name in empty if result[name].dtype.is_float()]
    return shown, [name for name in figures if name not in _LAST and not name.endswith(_ENDS)]


def _require_showable(result: ResultTable) -> None:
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


def _spelt(gt: GT, column: pl.Series, spell: Callable[[float], str], rows: list[int] | None) -> GT:
    chosen = range(len(column)) if rows is None else rows
    present = [row for row in chosen if column[row] is not None]
    if spell is not words.percent:
        return gt.fmt(spell, column.name, present)
    # What `fmt` gives is not escaped, and % starts a comment in LaTeX. A pattern is escaped.
    alike = defaultdict(list)
    for row in present:
        text = spell(column[row])
        alike[text.startswith("-"), len(text.removesuffix("%").partition(".")[2])].append(row)
    for (is_negative, decimals), those in alike.items():
        # The sign is in the pattern too, to be the same hyphen as in the other columns.
        scale, pattern = (-100, "-{x}%") if is_negative else (100, "{x}%")
        gt = gt.fmt_number(
            column.name, those, decimals=decimals, use_seps=False, scale_by=scale, pattern=pattern
        )
    return gt


def _needs_attention(result: ResultTable) -> pl.Series:
    marked = result.notes().fill_null("") != ""
    for name, fine in _FINE.items():
        if result.has(name):
            marked |= ~result[name].cast(pl.String).is_in(fine).fill_null(True)
    return marked
