"""Reading a saved report or sweep, or any table of the four counts, by its columns alone."""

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
from clframe._spec.times import time_field
from clframe.errors import SchemaError, listing

_NUMBERS = ("threshold", *ROW_COUNTS, *CELLS, *ADDITIVE_METRICS, *AMOUNT_SUMS, "mean_score", "cost")


@dataclass(frozen=True)
class SavedColumns:
    keys: list[Field]
    """Everything that tells one saved slice from another, its window aside."""
    fields: dict[str, Field]
    """Those of our own columns that the table has."""

    @property
    def key_columns(self) -> list[str]:
        return [f"saved_{i}" for i in range(len(self.keys))]

    @property
    def never_summed(self) -> list[str]:
        return [name for name in ("class_label", "threshold") if name in self.fields]

    @property
    def within_slice(self) -> list[str]:
        """What tells apart the saved rows that agree in all keys."""
        return [name for name in ("window_start", *self.never_summed) if name in self.fields]

    @property
    def slice(self) -> pl.Expr:
        """What the rows of one saved slice share, at all its thresholds."""
        own = [name for name in self.within_slice if name != "threshold"]
        return pl.struct(*self.key_columns, *own, same=pl.col("n") * 0)

    def selection(self) -> dict[str, pl.Expr]:
        """Keys as `saved_<i>`, and our own columns in their own types."""
        columns = dict(zip(self.key_columns, (key.values for key in self.keys), strict=True))
        columns |= {name: column.values for name, column in self.fields.items()}
        for name in {GROUPED_BY, MODEL, "design"} & self.fields.keys():
            columns[name] = columns[name].cast(pl.String)
        for name in {"threshold", "cost", *AMOUNT_SUMS} & self.fields.keys():
            columns[name] = columns[name].cast(pl.Float64)
        if "window_end" in self.fields:
            columns["window_end"] = columns["window_end"].cast(self.fields["window_start"].dtype)
        counts = [name for name in (*CELLS, *ADDITIVE_METRICS) if name in self.fields]
        whole = all(_is_whole(self.fields[name].dtype) for name in counts[:4])
        count_type = pl.Int64 if whole else pl.Float64
        columns |= {name: columns[name].cast(count_type, strict=False) for name in counts}
        if "tp" not in self.fields:
            # Saved without a threshold, so that only the classes are known.
            n, positives = columns["n"], columns["n_positive"]
            each = (columns["total_scored"] / (n + columns.get("n_unlabelled", 0))).fill_nan(0)
            cells = (0 * n, 0 * n, positives, n - positives)
            columns |= {
                name: (cell if whole else cell * each).cast(count_type)
                for name, cell in zip(CELLS, cells, strict=True)
            }
        if {"mean_score", "total_scored"} <= self.fields.keys():
            mean, scored = columns.pop("mean_score"), columns["total_scored"]
            columns["total_score"] = pl.when(scored > 0).then(mean * scored).otherwise(0.0)
        notes = columns.pop("notes", pl.lit("unlabelled")).cast(pl.String)
        columns["noted"] = notes.str.contains("unlabelled").fill_null(False)
        columns |= {
            name: columns[name].cast(pl.Int64, strict=False)
            for name in ROW_COUNTS
            if name in self.fields
        }
        positives, nothing = columns["tp"] + columns["fn"], pl.lit(0, pl.Int64)
        implied = (positives + columns["fp"] + columns["tn"], positives, nothing, nothing)
        return dict(zip(ROW_COUNTS, implied, strict=True)) | columns


def find_saved_columns(columns: Columns, is_metric: Callable[[str], bool]) -> SavedColumns:
    source, names = columns.source, columns.source.names
    absent = [cell for cell in CELLS if cell not in names]
    if absent and not (len(absent) == 4 and {"n", "n_positive", "total_scored"} <= set(names)):
        raise SchemaError(
            f"rollup adds up tp, fp, fn and tn, and this frame lacks {listing(absent)}. Call it on "
            "a saved report or sweep; for rows of labels and scores, call `df.clf.report()`."
        )
    if row_numbers := [name for name in names if name in ("", "Unnamed: 0")]:
        raise SchemaError(
            f"Column {row_numbers[0]!r} is a saved pandas index, and would pass as a key. Drop it, "
            "or save with to_csv(index=False)."
        )
    keys = [
        name for name in REPORT.key_names(source.dtypes(), is_metric) if name not in (CLASS, MODEL)
    ]
    zoned = "time_zone" in columns.roles
    later = [name for name in names if name not in keys]
    numbers = [name for name in _NUMBERS if name in later]
    found = {name: columns.numeric_field(name, "rollup") for name in numbers}
    found |= {
        name: time_field(source, name, "rollup", columns.roles.get("time_format"), zoned=zoned)
        for name in WINDOW
        if name in names
    }
    if "window_start" not in found:
        found.pop("window_end", None)
    found |= {name: source.field(name, "rollup") for name in ("design", "notes") if name in later}
    found |= {name: source.field(name, "rollup") for name in (GROUPED_BY, MODEL) if name in names}
    if "class_label" in names:
        found["class_label"] = source.key_field("class_label", "rollup")
    return SavedColumns(
        [columns.scalar_field(name, "rollup") for name in names if str(name) in keys], found
    )


def _is_whole(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or (isinstance(dtype, pl.Decimal) and dtype.scale == 0)
