"""Recognising the columns of a saved report or sweep, or of any table of tp, fp, fn and tn.

A saved table carries no metadata, so it is read by the names, order and types of its columns. A
saved slice is one combination of its keys (the columns of `by=`), its window and its class. It has
one row in a report, and one for each threshold in a sweep.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from clframe._spec.columns import Columns
from clframe._spec.plan import Field
from clframe._spec.schema import (
    ADDITIVE_METRICS,
    AMOUNT_SUMS,
    CELLS,
    CLASS,
    GROUPED_BY,
    MODEL,
    REPORT,
    ROW_COUNTS,
    WINDOW,
)
from clframe._spec.source import Source
from clframe._spec.times import time_field
from clframe.errors import SchemaError, listing

_NUMERIC_COLUMNS = (
    "threshold",
    *ROW_COUNTS,
    *CELLS,
    *ADDITIVE_METRICS,
    *AMOUNT_SUMS,
    "mean_score",
    "cost",
)
"""The numbers that are read from a saved table. Every other metric is computed afresh."""
_PANDAS_INDEX_NAMES = ("", "Unnamed: 0")
"""What the index that pandas writes to a CSV file is called when the file is read again."""


@dataclass(frozen=True)
class SavedColumns:
    """The columns of a saved table that matter when its rows are added up."""

    keys: list[Field]
    """Everything that tells one saved slice from another, but its window, class and model."""
    fields: dict[str, Field]
    """Those of clframe's own columns that the table has, such as `tp` and `threshold`, by name."""

    @property
    def key_columns(self) -> list[str]:
        """The names that the keys have in our queries: `saved_0`, `saved_1` and so on."""
        return [f"saved_{position}" for position in range(len(self.keys))]

    @property
    def class_and_threshold(self) -> list[str]:
        """Those of `class_label` and `threshold` that the table has.

        Rows that differ in these count the same cases, so they are never added together.
        """
        return [name for name in (CLASS, "threshold") if name in self.fields]

    @property
    def window_class_and_threshold(self) -> list[str]:
        """The columns that tell apart the saved rows that agree in all keys."""
        return [name for name in ("window_start", CLASS, "threshold") if name in self.fields]

    @property
    def slice_columns(self) -> list[str]:
        """The columns that tell one saved slice from another: its keys, window and class."""
        window_and_class = [name for name in ("window_start", CLASS) if name in self.fields]
        return [*self.key_columns, *window_and_class]

    @property
    def slice_identity(self) -> pl.Expr:
        """A struct that the rows of one saved slice share, at all of its thresholds."""
        # The column of zeros keeps the struct from being empty in a table of one slice.
        return pl.struct(*self.slice_columns, zero=pl.col("n") * 0)

    def selection(self) -> dict[str, pl.Expr]:
        """Return expressions, by name, that read the table into a standard form.

        The keys are named as in `key_columns`, and clframe's own columns have their usual types.
        The four counts and the four row counts (`n`, `n_positive`, `n_unlabelled`, `n_unscored`)
        are always there, derived if they were not saved. `mean_score` becomes `total_score`, which
        adds up, and `notes` becomes the Boolean `has_unlabelled_note`.
        """
        columns = {name: key.values for name, key in zip(self.key_columns, self.keys, strict=True)}
        for name, field in self.fields.items():
            columns[name] = self._in_standard_type(name, field.values)

        if "tp" not in self.fields:
            columns |= self._cells_without_threshold(columns)
        if "mean_score" in self.fields and "total_scored" in self.fields:
            mean_score = columns.pop("mean_score")
            total_scored = columns["total_scored"]
            total_score = pl.when(total_scored > 0).then(mean_score * total_scored).otherwise(0.0)
            columns["total_score"] = total_score
        # A table that has lost its notes may have had this one on any row.
        notes = columns.pop("notes", pl.lit("unlabelled")).cast(pl.String)
        columns["has_unlabelled_note"] = notes.str.contains("unlabelled").fill_null(False)

        for name in ROW_COUNTS:
            if name in self.fields:
                columns[name] = columns[name].cast(pl.Int64, strict=False)
        positives = columns["tp"] + columns["fn"]
        default_row_counts = {
            "n": positives + columns["fp"] + columns["tn"],
            "n_positive": positives,
            "n_unlabelled": pl.lit(0, pl.Int64),
            "n_unscored": pl.lit(0, pl.Int64),
        }
        return default_row_counts | columns

    @property
    def _has_whole_counts(self) -> bool:
        """Whether the four counts are integers. Without them, `total_scored` and its kin decide."""
        names = CELLS if "tp" in self.fields else ADDITIVE_METRICS
        return all(_is_whole(self.fields[name].dtype) for name in names if name in self.fields)

    @property
    def _count_dtype(self) -> pl.DataType:
        return pl.Int64() if self._has_whole_counts else pl.Float64()

    def _in_standard_type(self, name: str, column: pl.Expr) -> pl.Expr:
        """Return one of clframe's own columns in its usual type, which a file may have lost."""
        if name in (GROUPED_BY, MODEL, "design"):
            return column.cast(pl.String)
        if name in ("threshold", "cost", *AMOUNT_SUMS):
            return column.cast(pl.Float64)
        if name == "window_end":
            return column.cast(self.fields["window_start"].dtype)
        if name in (*CELLS, *ADDITIVE_METRICS):
            # A count that is too large becomes null, and is refused by name later.
            return column.cast(self._count_dtype, strict=False)
        return column

    def _cells_without_threshold(self, columns: dict[str, pl.Expr]) -> dict[str, pl.Expr]:
        """Return the four counts for a table that was saved without a threshold.

        Only the size of each class is known, so the counts are those of never alerting. In a
        weighted table, each row is given the mean weight.
        """
        n = columns["n"]
        n_positive = columns["n_positive"]
        cells = {"tp": 0 * n, "fp": 0 * n, "fn": n_positive, "tn": n - n_positive}
        if not self._has_whole_counts:
            n_scored = n + columns.get("n_unlabelled", 0)
            mean_weight = (columns["total_scored"] / n_scored).fill_nan(0)
            cells = {name: cell * mean_weight for name, cell in cells.items()}
        return {name: cell.cast(self._count_dtype) for name, cell in cells.items()}


def find_saved_columns(columns: Columns, is_metric: Callable[[str], bool]) -> SavedColumns:
    """Return the keys of a saved table and clframe's own columns in it, or refuse the table.

    `columns` has the table and the call's roles. `is_metric` tells whether a name is that of a
    metric, and so not of a key.
    """
    source = columns.source
    _refuse_unless_counts(source)
    key_names = [
        name for name in REPORT.key_names(source.dtypes(), is_metric) if name not in (CLASS, MODEL)
    ]
    # A key may have a name such as "cost" or "design", and is then not our column of that name.
    other_names = [name for name in source.names if name not in key_names]

    fields = {
        name: columns.numeric_field(name, "rollup")
        for name in _NUMERIC_COLUMNS
        if name in other_names
    }
    fields |= _window_fields(columns)
    for name in ("design", "notes"):
        if name in other_names:
            fields[name] = source.field(name, "rollup")
    for name in (GROUPED_BY, MODEL):
        if name in source.names:
            fields[name] = source.field(name, "rollup")
    if CLASS in source.names:
        fields[CLASS] = source.key_field(CLASS, "rollup")

    keys = [columns.scalar_field(name, "rollup") for name in source.names if str(name) in key_names]
    return SavedColumns(keys, fields)


def _refuse_unless_counts(source: Source) -> None:
    """Refuse a frame without counts to add up, or with a pandas index that would act as a key."""
    missing_cells = [cell for cell in CELLS if cell not in source.names]
    was_saved_without_threshold = len(missing_cells) == len(CELLS) and all(
        name in source.names for name in ("n", "n_positive", "total_scored")
    )
    if missing_cells and not was_saved_without_threshold:
        raise SchemaError(
            f"rollup adds up tp, fp, fn and tn, and this frame lacks {listing(missing_cells)}. "
            "Call it on a saved report or sweep; for rows of labels and scores, call "
            "`df.clf.report()`."
        )
    index_names = [name for name in source.names if name in _PANDAS_INDEX_NAMES]
    if index_names:
        raise SchemaError(
            f"Column {index_names[0]!r} is a saved pandas index, and would pass as a key. Drop it, "
            "or save with to_csv(index=False)."
        )


def _window_fields(columns: Columns) -> dict[str, Field]:
    """Return `window_start` and `window_end` as times. An end without a start is left out."""
    time_format = columns.roles.get("time_format")
    has_zone = "time_zone" in columns.roles
    fields = {
        name: time_field(columns.source, name, "rollup", time_format, zoned=has_zone)
        for name in WINDOW
        if name in columns.source.names
    }
    return fields if "window_start" in fields else {}


def _is_whole(dtype: pl.DataType) -> bool:
    """Return whether the type holds only whole numbers, as a database's sum of integers does."""
    return dtype.is_integer() or (isinstance(dtype, pl.Decimal) and dtype.scale == 0)
