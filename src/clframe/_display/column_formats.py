"""How each column of a result is headed and spelt, in a styled table and on the page."""

from collections.abc import Callable

import polars as pl

from clframe._display import words
from clframe._display.result import ResultTable
from clframe._metrics.registry import METRICS, lookup
from clframe._spec.schema import CELLS, MODEL, WINDOW

NEEDS_ATTENTION = (
    *("missing", "fail", "worse", "changed", "infeasible"),
    *("inconclusive", "unlabelled", "no_evidence"),
)
_SCORES = ("score_low", "score_high", "threshold", "challenger_threshold", "bin_low", "bin_high")
# In these tables each row names its metric, and these columns are on that metric's scale.
_OF_THE_ROWS_METRIC = (
    *("bound", "value", "champion", "challenger", "difference", "reference_value", "expected"),
    *("observed", "lowest", "highest", "estimate", "behind", "half_width"),
)


def label(result: ResultTable, name: str) -> str:
    if name in result.keys and name != MODEL:
        return words.visible_text(name)
    if result.kind == "confusion_matrix" and name.startswith("predicted_"):
        return words.visible_text(name.replace("predicted_", "Predicted ", 1))
    return words.heading(name)


def column_text(result: ResultTable, name: str) -> pl.Series:
    if result.kind == "weak_slices":
        # There, a null key is one that is no part of the slice.
        return (
            words.visible(result[name])
            if name == "slice"
            else words.key_text(result[name]).fill_null("")
        )
    if name in result.keys or name == "actual":
        return result.key_text(name) if name in result.keys else words.key_text(result[name])
    if name in WINDOW:
        return words.key_text(result[name]).fill_null("(missing)")
    return result[name].cast(pl.String).fill_null("")


def number_formats(
    result: ResultTable, name: str
) -> list[tuple[Callable[[float], str], list[int] | None]]:
    """How to spell a column's numbers, and in which rows. Later entries win."""
    name = name.removesuffix("_sd") if result.has(name.removesuffix("_sd")) else name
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
        percentages = where(result["metric"].cast(pl.String).is_in(spelt))
        return [(words.number, None), (words.percent, percentages)]
    if name in ("p_value", "q_value"):
        return [(lambda p: "under 0.001" if p < 0.001 else words.number(p), None)]
    if result.kind == "explain_change":
        return [(lambda value: f"{round(value, 3) + 0:.3f}", None)]
    is_rate = name == "ci" or (result.kind == "weak_slices" and name in ("value", "rest"))
    return [(words.percent if is_rate or words.is_percentage(name) else words.number, None)]


def where(holds: pl.Series) -> list[int]:
    return holds.arg_true().to_list()


def apart(metric: str, value: float, other: float) -> tuple[str, str]:
    """Two values of a metric, with as many digits as it takes to see that they differ."""
    known = lookup(metric)
    spell = words.count if known and known.is_count else words.number
    spell, style = (words.percent, "%") if words.is_percentage(metric) else (spell, "f")
    texts = spell(value), spell(other)
    for digits in range(2 if style == "%" else 4, 13) if value != other else ():
        if texts[0] == texts[1]:
            texts = f"{value:.{digits}{style}}", f"{other:.{digits}{style}}"
    return texts


def urgency_rank(statuses: pl.Series, last: int | None = None) -> pl.Series:
    """A rank that puts failures first, then what is undecided, up to the `last` of those."""
    bad = NEEDS_ATTENTION[:last]
    return statuses.cast(pl.String).replace_strict(bad, range(len(bad)), default=len(bad))
