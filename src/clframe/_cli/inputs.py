"""Reading the rows of a command, and joining labels from another file to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import polars as pl

from clframe._cli.output import warn
from clframe._cli.progress import progress
from clframe._files.alignment import loosely
from clframe._files.cell_types import typed_column
from clframe._files.paths import InputFile, find_files
from clframe._files.reading import Rows, read_files
from clframe._files.wanted_columns import Kind, WantedColumns
from clframe.errors import DataError, SchemaError, listing

_HAS_LABEL = "(has a label)"


@dataclass(frozen=True)
class Inputs:
    """The rows that a command's steps evaluate."""

    rows: Rows
    paths: Sequence[Path]
    """The files and folders that they came from, which no step may write to."""
    column_names: Sequence[str] | None
    """The names of the columns, if the files have no header."""
    renamed: Mapping[str, str]
    """The name under which the label was joined, if the predictions need its own name."""


def read_inputs(
    settings: Mapping[str, Any],
    wanted: WantedColumns,
    model_columns: Sequence[object],
    folder: Path,
) -> Inputs:
    """Return the wanted columns of the files in `settings`, with any labels joined.

    `settings` has `data`, and may have `y_true` and the options for files. `model_columns` are the
    columns that hold a model's output.
    """
    has_label_file = bool({"labels_from", "on", "otherwise"} & settings.keys())
    if has_label_file and not {"labels_from", "on"} <= settings.keys():
        raise SchemaError("Labels in another file need both labels_from, and on to name the key.")
    keys = _as_list(settings.get("on", []))
    wanted |= WantedColumns(dict.fromkeys(keys, Kind.KEY))
    column_names = _as_list(settings["column_names"]) if "column_names" in settings else None
    files = find_files(_as_list(settings["data"]), folder)
    with progress(f"Reading {files[0].name}"):
        rows = read_files(files, wanted, column_names)
    paths = _paths(files, settings["data"], folder)
    if not has_label_file:
        return Inputs(rows, paths, column_names, {})

    label = settings.get("y_true", "y_true")
    if not isinstance(label, str):
        raise SchemaError(f"With labels_from, y_true must be one column, and not {label!r}.")
    label_files = find_files(_as_list(settings["labels_from"]), folder)
    with progress(f"Reading {label_files[0].name}"):
        labels = read_files(label_files, WantedColumns({**wanted.named, label: Kind.LABEL}))
    _refuse_absent(keys, rows.names, files[0].name)
    _refuse_absent([*keys, label], labels.names, label_files[0].name)
    # A submission and its solution have the same columns.
    joined_name = f"{label} (label)" if label in model_columns and label in rows.names else label
    # A file of labels may cover more than these predictions, but a solution asks for every answer.
    keeps_all_labels = joined_name != label or settings.get("unscored") == "wrong"
    joined = _join_labels(
        rows, labels, keys, label, joined_name, settings.get("otherwise"), keeps_all_labels
    )
    label_origin = f"{labels.origin['Files']}, joined on {listing(keys)}"
    if settings.get("otherwise") is not None:
        label_origin += f", and otherwise {settings['otherwise']!r}"
    return Inputs(
        replace(joined, origin={**rows.origin, "Labels from": label_origin}),
        paths + _paths(label_files, settings["labels_from"], folder),
        column_names,
        {label: joined_name},
    )


def _paths(files: Sequence[InputFile], patterns: object, folder: Path) -> list[Path]:
    """Return where these files lie, and the folders among the patterns that named them."""
    named = [(folder / Path(pattern).expanduser()).resolve() for pattern in _as_list(patterns)]
    on_disk = [file.source for file in files if isinstance(file.source, Path)]
    return on_disk + [path for path in named if path.is_dir()]


def _as_list(value: object) -> list[str]:
    return [str(entry) for entry in (value if isinstance(value, list) else [value])]


def _refuse_absent(needed: Sequence[str], names: Sequence[str], file_name: str) -> None:
    absent = [name for name in needed if name not in names]
    if absent:
        raise SchemaError(
            f"{file_name} lacks the column {listing(absent)}. It has: {listing(names, 20)}."
        )


def _join_labels(
    rows: Rows,
    labels: Rows,
    keys: list[str],
    label: str,
    joined_name: str,
    otherwise: object,
    keeps_all_labels: bool,
) -> Rows:
    """Return the rows with the label as `joined_name`, and the columns that only its file has.

    With `keeps_all_labels`, a label that matches no row becomes a row without an answer.
    """
    row_schema, label_schema = rows.frame.collect_schema(), labels.frame.collect_schema()
    key_values = {
        f"(key {i})": _comparable(key, row_schema[key] == label_schema[key])
        for i, key in enumerate(keys)
    }
    brought = [name for name in label_schema if name not in rows.names and name != label]
    known = labels.frame.select(
        pl.selectors.by_name(label).alias(joined_name),
        pl.selectors.by_name(brought),
        pl.lit(True).alias(_HAS_LABEL),
        **key_values,
    ).collect()
    keyed_rows = rows.frame.drop(pl.selectors.by_name(joined_name, require_all=False)).with_columns(
        **key_values
    )
    _check_keys(keyed_rows.select(*key_values), known.select(*key_values), keys, keeps_all_labels)

    how: Literal["full", "left"] = "full" if keeps_all_labels else "left"
    joined = keyed_rows.join(
        known.lazy(), list(key_values), how, coalesce=True, maintain_order="left_right"
    )
    if otherwise is not None:
        filler = _label_like(otherwise, known.get_column(joined_name))
        labelled = pl.selectors.by_name(joined_name).cast(filler.dtype)
        joined = joined.with_columns(
            pl.when(_HAS_LABEL).then(labelled).otherwise(pl.lit(filler).first())
        )
    names = list(dict.fromkeys([*rows.names, joined_name, *labels.names]))
    return replace(rows, frame=joined.drop(_HAS_LABEL, *key_values), names=names)


def _comparable(key: str, has_one_type: bool) -> pl.Expr:
    """Return a key as it is joined on: as text, if the two files give it different types."""
    column = pl.selectors.by_name(key).as_expr()
    return column if has_one_type else column.cast(pl.String).str.strip_suffix(".0")


def _check_keys(
    row_keys: pl.LazyFrame, label_keys: pl.DataFrame, keys: list[str], keeps_all_labels: bool
) -> None:
    """Refuse keys that would give a row no label or two, and warn of those that go unused."""
    n_blank = len(label_keys) - len(label_keys.drop_nulls())
    if n_blank:
        raise DataError(
            f"{n_blank:,} of the labels have no {listing(keys)}. Fill it in, or drop them."
        )
    repeated = label_keys.filter(label_keys.is_duplicated())
    if len(repeated):
        raise DataError(
            f"The labels have {listing(keys)} = {listing(repeated.row(0))} more than once, which "
            "would count its row twice. Keep one label for each key."
        )

    names = label_keys.columns
    matched = row_keys.join(label_keys.lazy(), names, "semi").group_by(names).len().collect()
    if matched.is_empty():
        raise DataError(
            f"No row has a label by {listing(keys)}. Are the keys written alike in both files?"
        )
    if len(matched) < len(label_keys):
        unmatched = label_keys.join(matched, names, "anti").lazy()
        loose_keys = [loosely(pl.col(name)) for name in names]
        alike = unmatched.join(row_keys, on=loose_keys, how="semi").head(1).collect()
        if len(alike):
            raise DataError(
                f"The label's key {listing(alike.row(0))} differs from a row's only in case, "
                "spaces or leading zeros. Write them alike."
            )
        fate = "count as rows without an answer" if keeps_all_labels else "are left out"
        warn(
            f"{len(label_keys) - len(matched):,} of {len(label_keys):,} labels match no row, and "
            f"{fate}."
        )
    shared = matched.filter(pl.col("len") > 1).sort("len", *names, descending=True)
    if len(shared):
        *example, n_rows = shared.row(0)
        warn(
            f"{shared['len'].sum():,} rows share their {listing(keys)} with another, and each is "
            f"counted: {listing(example)} stands {n_rows:,} times."
        )


def _label_like(otherwise: object, labels: pl.Series) -> pl.Series:
    """Return the label of unmatched rows as one value, in a type that also holds the others."""
    filler = pl.Series([otherwise])
    if labels.dtype.is_numeric() or labels.dtype == pl.Boolean:
        if filler.dtype == pl.String:
            filler = typed_column(filler, Kind.LABEL)
        fitted = filler.cast(labels.dtype, strict=False) if filler.dtype != pl.String else None
        if fitted is None or fitted.item() != filler.item():
            raise SchemaError(
                f"otherwise={otherwise!r} does not fit the labels, which are {labels.dtype}."
            )
        return fitted
    return filler.cast(pl.String)
