"""A result as a Great Tables table."""

from collections.abc import Callable

import polars as pl
from great_tables import GT, loc
from great_tables import style as cell

from clframe._display import words
from clframe._display.result import Result, read_result
from clframe._metrics.registry import METRICS, lookup
from clframe._spec.schema import CELLS, WINDOW
from clframe.errors import DataError, SchemaError, listing

_MOST_ROWS = 2000
_SHADE = "#FDF3DC"
_SCORES = ("threshold", "challenger_threshold", "bin_low", "bin_high")
_FINE = {
    "status": ("ok", "pass", "reference", "steady", "better"),
    "verdict": ("better", "inconclusive"),
}
# In these tables each row names its metric, and these columns are on that metric's scale.
_OF_THE_ROWS_METRIC = (
    "bound",
    "value",
    "champion",
    "challenger",
    "difference",
    "reference_value",
    "expected",
    "observed",
    "lowest",
    "highest",
    "estimate",
)


def styled(table: object) -> GT:
    result = read_result(table)
    _require_showable(result)
    shown = [name for name in result.table.columns if name != "grouped_by"]
    # Great Tables reads names as polars patterns and writes them into attributes.
    ids = {name: name if name.isidentifier() else f"column-{i}" for i, name in enumerate(shown)}
    numbers = [n for n in shown if result[n].dtype.is_numeric() and n not in result.keys]
    frame = pl.DataFrame({ids[n]: result[n] if n in numbers else _text(result, n) for n in shown})
    gt = GT(frame).cols_label({ids[name]: _label(result, name) for name in shown})
    with_limits = [name for name in numbers if {f"{name}_low", f"{name}_high"} <= set(numbers)]
    limits = {f"{name}_{end}" for name in with_limits for end in ("low", "high")}
    for name in (name for name in numbers if name not in limits):
        parts = [name, f"{name}_low", f"{name}_high"] if name in with_limits else [name]
        columns = [ids[part] for part in parts]
        for spell, rows in _spellings(result, name):
            gt = gt.fmt(_or_undefined(spell), columns, rows)
        if name in with_limits:
            gt = gt.cols_merge(
                columns, rows=_where(result[parts[1]].is_not_null()), pattern="{0} ({1} to {2})"
            )
    if marked := _where(_needs_attention(result)):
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


def _label(result: Result, name: str) -> str:
    if name in result.keys:
        return name
    if result.kind == "confusion_matrix" and name.startswith("predicted_"):
        return name.replace("predicted_", "Predicted ", 1)
    return words.heading(name)


def _text(result: Result, name: str) -> pl.Series:
    if result.kind == "weak_slices":
        # There, a null key is one that is no part of the slice.
        return result[name] if name == "slice" else words.key_text(result[name]).fill_null("")
    if name in result.keys or name == "actual":
        return result.key_text(name) if name in result.keys else words.key_text(result[name])
    if name in WINDOW:
        return words.key_text(result[name]).fill_null("(missing)")
    return result[name].cast(pl.String).fill_null("")


def _spellings(result: Result, name: str) -> list[tuple[Callable[[float], str], list[int] | None]]:
    """How to spell a column's numbers, and in which rows. Later entries win."""
    if name in _SCORES:
        return [(words.score, None)]
    metric = lookup(name)
    if (
        name in (*CELLS, "excess_errors")
        or name.startswith("predicted_")
        or (metric and metric.is_count)
    ):
        return [(words.count, None)]
    if result[name].dtype.is_integer():
        return [(words.count, None)]
    if result.has("metric") and name in _OF_THE_ROWS_METRIC:
        spelt = [n for m in METRICS for n in (m.name, *m.aliases) if words.is_percentage(n)]
        percentages = _where(result["metric"].cast(pl.String).is_in(spelt))
        return [(words.number, None), (words.percent, percentages)]
    is_rate = result.kind == "weak_slices" and name in ("value", "rest")
    return [(words.percent if is_rate or words.is_percentage(name) else words.number, None)]


def _or_undefined(spell: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: f"<em>{words.UNDEFINED}</em>" if value is None else spell(value)


def _needs_attention(result: Result) -> pl.Series:
    marked = result.notes().fill_null("") != ""
    for name, fine in _FINE.items():
        if result.has(name):
            marked |= ~result[name].cast(pl.String).is_in(fine).fill_null(True)
    return marked


def _where(holds: pl.Series) -> list[int]:
    return holds.arg_true().to_list()
