"""The columns of results. A report's are declared here, as they are also the storage format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

CELLS = ("tp", "fp", "fn", "tn")
POSITIVE_CELLS = ("tp", "fn")
ALERT_CELLS = ("tp", "fp")
ROW_COUNTS = ("n", "n_positive", "n_unlabelled", "n_unscored")
ADDITIVE_METRICS = ("total_scored", "total_alerts")
"""The metrics that add up as the counts do, and have their type."""
AMOUNT_SUMS = ("amount_caught", "amount_missed", "amount_alerted")
WINDOW = ("window_start", "window_end")
GROUPED_BY, MODEL, CLASS = "grouped_by", "model_column", "class_label"
DECISIONS = ("threshold", "alert", "outcome")
CLASS_DECISIONS = ("predicted_class", "correct")
ALL_KEYS_POOLED = "all"
DESIGNS = ("weighted", "clustered", "restated", "lower", "units", "unscored_wrong", "folds")
VARYING_COLUMNS = "..."
"""Stands in a schema for the columns whose names vary, such as the metrics."""


@dataclass(frozen=True)
class Schema:
    """A kind of table. Its rows start with `grouped_by`, the keys and the window, if any."""

    method: str
    columns: tuple[str, ...]
    """The rest, in order. Some are there only when an argument asks for them."""
    identifying_columns: tuple[str, ...] = ()
    """Those that give the table away, even after a user has dropped others."""

    def key_names(
        self, table: Mapping[str, pl.DataType], is_metric: Callable[[str], bool] = lambda _: False
    ) -> list[str]:
        """What tells the slices of a table apart, the window aside.

        That is each column in front of ours, and any that was added to tell shards apart.
        """

        def is_figure(name: str) -> bool:
            return name in self.columns or is_metric(
                name.removesuffix("_low").removesuffix("_high")
            )

        names = [name for name in table if name not in (GROUPED_BY, *WINDOW)]
        measured = [name for name in names if is_figure(name) and table[name].is_float()]
        own = [name for name in names if name in self.columns and name not in _REMARKS] or measured
        start = names.index(own[0]) if own else len(names)
        added = [name for name in names[start:] if not is_figure(name)]
        added = [n for n in added if not (table[n].is_float() or table[n].is_nested())]
        leading = [name for name in names[:start] if name not in measured]
        return leading + (added if self is REPORT else [])


# A key may have one of these names, or stand after it, so none marks the end of the keys.
_REMARKS = ("design", "notes", "status", "slice", "target")
REPORT = Schema(
    "report",
    ("threshold", "target", *ROW_COUNTS, *CELLS, "design", "notes", VARYING_COLUMNS, "status"),
)
"""Also a sweep, a roll-up and, with `status`, a policy."""
