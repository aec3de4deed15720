"""A result as a Great Tables table, which is what `clframe.style` returns.

A key is a column that the rows were grouped by, such as the country. The confidence interval of a
column `x` is in the columns `x_low` and `x_high`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import polars as pl
from great_tables import GT, loc
from great_tables import style as cell_style

from clframe._display import column_formats, glossary, words
from clframe._display.column_formats import true_positions
from clframe._display.result import ResultTable, read_result
from clframe._spec.schema import CELLS
from clframe.errors import DataError, SchemaError, listing

_MAX_ROWS = 2000
_ATTENTION_COLOUR = "#FDF3DC"
_LEFT_OUT_COUNTS = ("n_unlabelled", "n_unscored", "n_unpaired")
# These follow the keys and the metrics, in this order.
_TRAILING_COLUMNS = (
    "status",
    "verdict",
    "notes",
    "n",
    "n_positive",
    *_LEFT_OUT_COUNTS,
    *CELLS,
    "p_value",
    "q_value",
    "ci",
    "design",
)
# A row with any other value in one of these columns is shaded.
_UNREMARKABLE_VALUES = {
    "status": ("ok", "pass", "reference", "steady", "better", "best", "tied"),
    "verdict": ("better", "no_worse", "inconclusive"),
}


def styled_table(table: object) -> GT:
    """Return a result with headings, formatted numbers, shaded rows and explanatory footnotes."""
    result = read_result(table)
    _refuse_unsuitable_table(result)
    names, undefined_names = _choose_columns(result)
    numeric_names = [
        name for name in names if result[name].dtype.is_numeric() and name not in result.keys
    ]

    # Great Tables reads column names as polars patterns and writes them into HTML attributes, so
    # an unusual name is replaced by a safe one.
    ids = {name: name if name.isidentifier() else f"column-{i}" for i, name in enumerate(names)}
    columns = {
        ids[name]: result[name]
        if name in numeric_names
        else column_formats.column_text(result, name)
        for name in names
    }
    frame = pl.DataFrame(columns)
    headings = {ids[name]: column_formats.column_heading(result, name) for name in names}
    # `cols_label` will not do, because it reads double braces as units.
    gt = GT(frame).cols_label_with(fn=lambda column_id: headings[column_id])

    for group in _group_with_intervals(numeric_names):
        gt = _format_figure(gt, result, group, ids)
    gt = _shade_rows_needing_attention(gt, result)
    gt = _add_footnotes(gt, result, undefined_names)
    if numeric_names and len(frame):
        numeric_cells = loc.body([ids[name] for name in numeric_names])
        gt = gt.tab_style(cell_style.text(whitespace="nowrap"), numeric_cells)
    return gt.tab_options(table_font_size="14px", data_row_padding="5px")


def _refuse_unsuitable_table(result: ResultTable) -> None:
    """Refuse a table that is not one of clframe's, or is too long to read."""
    if result.kind is None:
        raise SchemaError(
            "style shows a table that a .clf method gives, and this one has the columns "
            f"{listing(result.table.columns)}. Call `clframe.style(df.clf.report())`."
        )
    if len(result.table) > _MAX_ROWS:
        raise DataError(
            f"style shows up to {_MAX_ROWS:,} rows, and the table has {len(result.table):,}. "
            "Filter it or take its head first, or draw it with clframe.plot."
        )


def _choose_columns(result: ResultTable) -> tuple[list[str], list[str]]:
    """Return the columns to show, and the figures that are left out because they are all null.

    The order is: keys and figures, the verdict and the notes, and then the counts.
    """
    names = [name for name in result.table.columns if name != "grouped_by"]
    uninformative = [name for name in names if _is_uninformative(result, name)]
    informative = [name for name in names if name not in uninformative]

    trailing = [name for name in _TRAILING_COLUMNS if name in informative and result.has(name)]
    leading = [name for name in informative if name not in trailing]
    undefined = [
        name
        for name in uninformative
        if result[name].dtype.is_float()
        and name not in _TRAILING_COLUMNS
        and not name.endswith(("_low", "_high"))
    ]
    return leading + trailing, undefined


def _is_uninformative(result: ResultTable, name: str) -> bool:
    """Return whether a column is all null, or is a count of left-out rows that is all zero."""
    if result.table.is_empty() or name in result.keys:
        return False
    column = result[name]
    return not column.count() or (name in _LEFT_OUT_COUNTS and not column.sum())


def _group_with_intervals(names: Sequence[str]) -> list[list[str]]:
    """Return the columns of each figure: `[x, x_low, x_high]` if it has an interval, else `[x]`."""
    with_interval = [name for name in names if f"{name}_low" in names and f"{name}_high" in names]
    bounds = {f"{name}_{end}" for name in with_interval for end in ("low", "high")}
    return [
        [name, f"{name}_low", f"{name}_high"] if name in with_interval else [name]
        for name in names
        if name not in bounds
    ]


def _format_figure(gt: GT, result: ResultTable, group: Sequence[str], ids: Mapping[str, str]) -> GT:
    """Return the table with one figure formatted, and merged with its interval if it has one.

    `group` names the figure's column and then those of its interval. `ids` maps the names of the
    result's columns to their names in `gt`.
    """
    name, *interval_names = group
    column_ids = [ids[member] for member in group]
    for formatter, rows in column_formats.number_formats(result, name):
        for member in group:
            gt = _apply_formatter(gt, result[member].alias(ids[member]), formatter, rows)

    gt = gt.sub_missing(column_ids, missing_text=words.UNDEFINED)
    undefined_rows = true_positions(result[name].is_null())
    if undefined_rows:
        gt = gt.tab_style(cell_style.text(style="italic"), loc.body(ids[name], undefined_rows))
    if interval_names:
        rows_with_interval = true_positions(result[interval_names[0]].is_not_null())
        gt = gt.cols_merge(column_ids, rows=rows_with_interval, pattern="{0} ({1} to {2})")
    return gt


def _apply_formatter(
    gt: GT, column: pl.Series, formatter: Callable[[float], str], rows: Sequence[int] | None
) -> GT:
    """Return the table with these rows of a column formatted, or all of its rows for None."""
    if rows is None:
        rows = range(len(column))
    defined_rows = [row for row in rows if column[row] is not None]
    if formatter is words.format_percent:
        return _format_as_percentages(gt, column, defined_rows)
    return gt.fmt(formatter, column.name, defined_rows)


def _format_as_percentages(gt: GT, column: pl.Series, rows: Sequence[int]) -> GT:
    """Return the table with these rows of a column shown as `words.format_percent` would.

    Great Tables does not escape what a custom formatter returns, and % starts a comment in LaTeX.
    It does escape a pattern, so the rows are grouped by the pattern and the decimals they need.
    """
    rows_by_format = defaultdict(list)
    for row in rows:
        text = words.format_percent(column[row])
        _, _, fraction = text.removesuffix("%").partition(".")
        rows_by_format[text.startswith("-"), len(fraction)].append(row)

    for (is_negative, decimals), format_rows in rows_by_format.items():
        # The sign is in the pattern too, so that it is the same hyphen as in the other columns.
        gt = gt.fmt_number(
            column.name,
            format_rows,
            decimals=decimals,
            use_seps=False,
            scale_by=-100 if is_negative else 100,
            pattern="-{x}%" if is_negative else "{x}%",
        )
    return gt


def _shade_rows_needing_attention(gt: GT, result: ResultTable) -> GT:
    """Return the table with shade on the rows that have notes, or a bad status or verdict."""
    needs_attention = result.notes().fill_null("") != ""
    for name, unremarkable in _UNREMARKABLE_VALUES.items():
        if result.has(name):
            needs_attention |= ~result[name].cast(pl.String).is_in(unremarkable).fill_null(True)
    rows = true_positions(needs_attention)
    if not rows:
        return gt
    gt = gt.tab_style(cell_style.fill(_ATTENTION_COLOUR), loc.body(rows=rows))
    return gt.tab_source_note("Shaded rows have notes, or a status that needs attention.")


def _add_footnotes(gt: GT, result: ResultTable, undefined_names: Sequence[str]) -> GT:
    """Return the table with its notes explained, and the figures named that are null throughout."""
    legend = glossary.legend(metrics=(), notes=result.notes())
    if legend:
        gt = gt.tab_source_note(" ".join(legend))
    if undefined_names:
        headings = [column_formats.column_heading(result, name) for name in undefined_names]
        gt = gt.tab_source_note(f"Undefined in every row: {words.join_with_and(headings)}.")
    return gt
