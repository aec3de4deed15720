"""The columns of a result as text, with one number of digits down each column."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isclose

import polars as pl

from clframe._display import column_formats, words
from clframe._display.result import ResultTable, read_result
from clframe._spec.schema import GROUPED_BY

UNDEFINED = "-"
_MOST_DECIMALS = 8


@dataclass(frozen=True)
class TextColumn:
    """One column as a reader sees it."""

    name: str
    cells: pl.Series
    is_number: bool
    bounds: tuple[pl.Series, pl.Series] | None = None
    """The lower and upper bound of each cell's confidence interval, or null where it has none."""

    def intervals(self, *, is_short: bool = False) -> pl.Series:
        """Return each interval in brackets, as (18.5% to 61.4%) or for short (18.5-61.4)."""
        assert self.bounds is not None
        lower, upper = self.bounds
        if is_short and not lower.str.starts_with("-").any():
            return "(" + lower.str.strip_suffix("%") + "-" + upper.str.strip_suffix("%") + ")"
        return "(" + lower + " to " + upper + ")"

    def with_intervals(self) -> pl.Series:
        """Return the cells, each followed by its interval if it has one."""
        if self.bounds is None:
            return self.cells
        return (self.cells + " " + self.intervals()).fill_null(self.cells)


def printable(text: str) -> str:
    """Return the text with its control characters written out, so that no terminal obeys them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def text_columns(table: pl.DataFrame) -> list[TextColumn]:
    """Return the columns of a result as text, with the bounds of an interval beside their value."""
    result = read_result(table)
    with_bounds = [
        name for name in table.columns if result.has(name, f"{name}_low", f"{name}_high")
    ]
    hidden = {GROUPED_BY, *(f"{name}_{end}" for name in with_bounds for end in ("low", "high"))}
    columns = []
    for name in table.columns:
        if name in hidden:
            continue
        if not result[name].dtype.is_numeric() or name in result.keys:
            is_duration = result[name].dtype == pl.Duration
            text = (
                words.key_text(result[name])
                if is_duration
                else column_formats.column_text(result, name)
            )
            columns.append(TextColumn(name, _printable_cells(text), is_number=False))
        elif name in with_bounds:
            columns.append(_with_intervals(result, name))
        else:
            columns.append(TextColumn(name, _number_cells(result, name, [name])[0], is_number=True))
    return columns


def plain_column(column: pl.Series) -> TextColumn:
    """Return a column of the user's own rows, with fractions cut to seven digits."""
    values = column.alias("values")
    text = (
        values.map_elements(words.format_score, pl.String)
        if values.dtype.is_float()
        else words.key_text(values)
    )
    return TextColumn(
        column.name, _printable_cells(text.fill_null(UNDEFINED)), values.dtype.is_numeric()
    )


def _printable_cells(text: pl.Series) -> pl.Series:
    distinct = text.drop_nulls().unique()
    cells = text.replace_strict(distinct, list(map(printable, distinct)), return_dtype=pl.String)
    return cells.fill_null("")


def _with_intervals(result: ResultTable, name: str) -> TextColumn:
    """Return a column of numbers with its confidence intervals, all with the same digits."""
    values, lower, upper = _number_cells(result, name, [name, f"{name}_low", f"{name}_high"])
    has_none = result[f"{name}_low"].is_null()
    return TextColumn(name, values, is_number=True, bounds=(lower.set(has_none, None), upper))


def _number_cells(result: ResultTable, name: str, columns: list[str]) -> list[pl.Series]:
    """Return these columns as text, in the format that suits the column `name`.

    Where each row names its metric, the rows of each metric have a format of their own.
    """
    numbers = pl.DataFrame(
        {str(i): result[column].cast(pl.Float64) for i, column in enumerate(columns)}
    )
    formats = column_formats.number_formats(result, name)
    groups = [pl.int_range(len(numbers), eager=True)]
    if len(formats) > 1:
        metrics = result["metric"].cast(pl.String)
        groups = [metrics.eq_missing(metric).arg_true() for metric in metrics.unique()]
    cells = [pl.repeat(UNDEFINED, len(numbers), eager=True) for _ in columns]
    for rows in filter(len, groups):
        style = [style for style, where in formats if where is None or rows[0] in where][-1]
        write = _with_fixed_digits(style, numbers[rows].to_series())
        if name in ("value", "bound") and result.has("value", "bound"):
            write = _telling_apart(write, style, result["value"][rows], result["bound"][rows])
        for i, column in enumerate(numbers[rows]):
            cells[i].scatter(rows, column.map_elements(write, pl.String).fill_null(UNDEFINED))
    return cells


def _with_fixed_digits(style: Callable[[float], str], values: pl.Series) -> Callable[[float], str]:
    """Return a function that writes numbers in the manner of `style`, all with as many decimals."""
    sizes = values.filter(values.is_finite()).abs().sort()
    if sizes.is_empty():
        return style
    if style is words.format_percent:
        decimals = _decimals_of_percentages(sizes)
        return lambda value: f"{value:z.{decimals}%}"
    if style is words.format_score:
        # A threshold keeps its digits, since a reader may copy it.
        examples = [style(size) for size in sizes.unique()]
    elif style is words.format_number:
        examples = [style(sizes[-1])]
    elif style is words.format_count:
        examples = [style(size) for size in sizes.filter(sizes % 1 != 0).tail(1)] or ["0"]
    else:
        return style
    decimals = max(len(example.partition(".")[2]) for example in examples)
    if decimals > _MOST_DECIMALS or any("e" in example for example in examples):
        return style
    return lambda value: f"{value:z,.{decimals}f}"


def _telling_apart(
    write: Callable[[float], str],
    style: Callable[[float], str],
    values: pl.Series,
    targets: pl.Series,
) -> Callable[[float], str]:
    """Return `write`, or a function with more digits if a value would look like its target."""
    pairs = pl.DataFrame({"value": values, "target": targets}).drop_nulls().rows()
    pairs = [pair for pair in pairs if not isclose(*pair)]
    kind = "%" if style is words.format_percent else "f"
    for decimals in range(2, _MOST_DECIMALS):
        if all(write(value) != write(target) for value, target in pairs):
            break
        write = f"{{:.{decimals}{kind}}}".format
    return write


def _decimals_of_percentages(shares: pl.Series) -> int:
    """Return one, or as many more as it takes that no share is rounded to 0% or to 100%."""
    distances = pl.concat([shares, (1 - shares).abs()]).round(12)
    nearest = distances.filter(distances > 0).sort()[0]
    for decimals in range(1, _MOST_DECIMALS):
        if round(100 * nearest, decimals) > 0:
            return decimals
    return _MOST_DECIMALS
