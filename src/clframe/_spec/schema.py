"""The names of the columns in results, and the `Schema` that describes a kind of result table.

A report's schema is declared here, since it is also the format in which results are saved. Other
methods declare theirs beside their code. A table's *keys* are the user's columns, from `by`, that
tell its slices apart.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

AUDIT_WEIGHT = "audit_weight"
"""The column that `audit_sample` adds, which is the default of the role `sample_weight`."""

CELLS = ("tp", "fp", "fn", "tn")
"""The four cells of a binary confusion matrix."""
POSITIVE_CELLS = ("tp", "fn")
"""The cells of the rows whose true label is positive."""
ALERT_CELLS = ("tp", "fp")
"""The cells of the rows that are predicted positive."""
ROW_COUNTS = ("n", "n_positive", "n_unlabelled", "n_unscored")
ADDITIVE_METRICS = ("total_scored", "total_alerts")
"""The metrics that add up over slices as the counts do, and have their type."""
AMOUNT_SUMS = ("amount_caught", "amount_missed", "amount_alerted")
"""The metrics that are sums of the role `amount`."""

WINDOW = ("window_start", "window_end")
GROUPED_BY = "grouped_by"
"""The column that says, in a table with totals, which keys a row is grouped by."""
ALL_KEYS_POOLED = "all"
"""The value of `grouped_by` for the grand total."""
MODEL = "model_column"
CLASS = "class_label"

DECISIONS = ("threshold", "alert", "outcome")
"""The columns that `decide` can add for two classes."""
CLASS_DECISIONS = ("predicted_class", "correct")
"""The columns that `decide` can add for several classes."""
DESIGNS = ("weighted", "clustered", "restated", "lower", "units", "unscored_wrong", "folds")
"""The words by which the column `design` records how a table's counts were made."""
VARYING_COLUMNS = "..."
"""Stands in a schema for the columns whose names vary, such as the metrics."""

_REMARKS = ("design", "notes", "status", "slice", "target")
"""A key may have one of these names, or stand after it, so none marks the end of the keys."""


@dataclass(frozen=True)
class Schema:
    """A kind of result table. It starts with `grouped_by`, the keys and the window, if any."""

    method: str
    """The name of the method that gives such a table."""
    columns: tuple[str, ...]
    """The remaining columns, in order. Some are there only when an argument asks for them."""
    identifying_columns: tuple[str, ...] = ()
    """The columns by which such a table is recognised, even after a user has dropped others."""

    def key_names(
        self, table: Mapping[str, pl.DataType], is_metric: Callable[[str], bool] = lambda _: False
    ) -> list[str]:
        """Return the keys of a table of this kind, given the type of each of its columns.

        They are the columns in front of the schema's own, other than `grouped_by`, the window and
        any metric that was moved there. In a report, a later column is a key too, unless it is a
        result, a float or nested: a user may have added it to tell shards apart. `is_metric` says
        whether a name is that of a metric.
        """

        def is_result(name: str) -> bool:
            metric_name = name.removesuffix("_low").removesuffix("_high")
            return name in self.columns or is_metric(metric_name)

        names = [name for name in table if name not in (GROUPED_BY, *WINDOW)]
        float_results = [name for name in names if is_result(name) and table[name].is_float()]
        schema_columns = [name for name in names if name in self.columns and name not in _REMARKS]
        end_markers = schema_columns or float_results
        end_of_keys = names.index(end_markers[0]) if end_markers else len(names)

        leading_keys = [name for name in names[:end_of_keys] if name not in float_results]
        if self is not REPORT:
            return leading_keys
        added_keys = [
            name
            for name in names[end_of_keys:]
            if not (is_result(name) or table[name].is_float() or table[name].is_nested())
        ]
        return leading_keys + added_keys


REPORT = Schema(
    "report",
    ("threshold", "target", *ROW_COUNTS, *CELLS, "design", "notes", VARYING_COLUMNS, "status"),
)
"""The schema of a report, and also of a sweep, a roll-up and, with `status`, a policy."""
