"""The heading and the format of each column of a result.

Styled tables, the review page and the command's output share these rules. A key is a column that
the rows were grouped by, such as the country.
"""

from collections.abc import Callable

import polars as pl

from clframe._display import words
from clframe._display.result import ResultTable
from clframe._metrics.registry import METRICS, lookup
from clframe._spec.schema import CELLS, MODEL, WINDOW

NEEDS_ATTENTION = (
    "missing",
    "fail",
    "worse",
    "changed",
    "infeasible",
    "inconclusive",
    "unlabelled",
    "no_evidence",
)
"""Statuses and verdicts in order of urgency: first the failures, and then the undecided ones."""

_SCORE_COLUMNS = (
    "score_low",
    "score_high",
    "threshold",
    "challenger_threshold",
    "bin_low",
    "bin_high",
)
# In a table with a `metric` column, each row's values in these are on the scale of that metric.
_COLUMNS_ON_METRIC_SCALE = (
    "bound",
    "value",
    "champion",
    "challenger",
    "difference",
    "reference_value",
    "other_value",
    "expected",
    "margin_low",
    "margin_high",
    "observed",
    "lowest",
    "highest",
    "estimate",
    "behind",
    "half_width",
)
_MAX_DECIMALS = 12


def column_heading(result: ResultTable, name: str) -> str:
    """Return the heading of a column. Names that come from the user's data are not reworded."""
    if name in result.keys and name != MODEL:
        return words.visible_text(name)
    if result.kind == "confusion_matrix" and name.startswith("predicted_"):
        return words.visible_text(name.replace("predicted_", "Predicted ", 1))
    return words.heading(name)


def column_text(result: ResultTable, name: str) -> pl.Series:
    """Return a key, a window edge or another column that holds no figures, as strings."""
    if result.kind == "weak_slices":
        if name == "slice":
            return words.visible_series(result[name])
        # In this table, a null key is one that is no part of the slice's definition.
        return words.key_text(result[name]).fill_null("")
    if name in result.keys:
        return result.key_text(name)
    if name == "actual":
        return words.key_text(result[name])
    if name in ("other_group", "since", "until"):
        return words.key_text(result[name]).fill_null("")
    if name in WINDOW:
        return words.key_text(result[name]).fill_null("(missing)")
    return result[name].cast(pl.String).fill_null("")


def number_formats(
    result: ResultTable, name: str
) -> list[tuple[Callable[[float], str], list[int] | None]]:
    """Return how to format a numeric column, as pairs of a formatter and the rows that it is for.

    None stands for all rows, and a later pair overrides an earlier one. There are two pairs only
    where the rows are about different metrics, some of which are percentages.
    """
    # A standard deviation is formatted like the column that it belongs to.
    if result.has(name.removesuffix("_sd")):
        name = name.removesuffix("_sd")
    if name in _SCORE_COLUMNS:
        return [(words.format_score, None)]
    if _is_count(result, name):
        return [(words.format_count, None)]
    if result.has("metric") and name in _COLUMNS_ON_METRIC_SCALE:
        return [(words.format_number, None), (words.format_percent, _percentage_rows(result))]
    if name in ("p_value", "q_value"):
        return [(_format_p_value, None)]
    if result.kind == "explain_change":
        return [(_format_three_decimals, None)]
    is_rate = name == "ci" or (result.kind == "weak_slices" and name in ("value", "rest"))
    if is_rate or words.is_percentage(name):
        return [(words.format_percent, None)]
    return [(words.format_number, None)]


def _is_count(result: ResultTable, name: str) -> bool:
    """Return whether a column holds counts, which are floats if the rows are weighted."""
    if name in (*CELLS, "excess_errors") or name.startswith("predicted_"):
        return True
    metric = lookup(name)
    return bool(metric and metric.is_count) or result[name].dtype.is_integer()


def _percentage_rows(result: ResultTable) -> list[int]:
    """Return the positions of the rows whose `metric` is shown as a percentage."""
    all_names = [name for metric in METRICS for name in (metric.name, *metric.aliases)]
    percentage_names = [name for name in all_names if words.is_percentage(name)]
    return true_positions(result["metric"].cast(pl.String).is_in(percentage_names))


def _format_p_value(p_value: float) -> str:
    return "under 0.001" if p_value < 0.001 else words.format_number(p_value)


def _format_three_decimals(value: float) -> str:
    # Adding zero turns -0.0 into 0.0.
    return f"{round(value, 3) + 0:.3f}"


def true_positions(mask: pl.Series) -> list[int]:
    """Return the positions at which a Boolean series is true."""
    return mask.arg_true().to_list()


def format_pair(metric_name: str, first: float, second: float) -> tuple[str, str]:
    """Return two values of a metric as text, with as many decimals as show that they differ."""
    formatter: Callable[[float], str]
    if words.is_percentage(metric_name):
        formatter = words.format_percent
        format_type = "%"
        next_decimals = 2
    else:
        metric = lookup(metric_name)
        formatter = words.format_count if metric and metric.is_count else words.format_number
        format_type = "f"
        next_decimals = 4

    first_text = formatter(first)
    second_text = formatter(second)
    for decimals in range(next_decimals, _MAX_DECIMALS + 1):
        if first == second or first_text != second_text:
            break
        first_text = f"{first:.{decimals}{format_type}}"
        second_text = f"{second:.{decimals}{format_type}}"
    return first_text, second_text


def urgency_rank(statuses: pl.Series, n_urgent: int | None = None) -> pl.Series:
    """Return a rank for each status that sorts failures first, and then what is undecided.

    Only `NEEDS_ATTENTION[:last]` count as urgent. All other statuses share the last rank.
    """
    urgent = NEEDS_ATTENTION[:n_urgent]
    return statuses.cast(pl.String).replace_strict(urgent, range(len(urgent)), default=len(urgent))
