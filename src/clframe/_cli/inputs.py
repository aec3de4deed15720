"""The rows of a command, with any labels from another file."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from clframe import _files
from clframe._cli import output
from clframe._spec.label_variants import normalise_text
from clframe.errors import DataError, SchemaError, listing

_MATCHED = "(has a label)"


def load(
    data: object, given: Mapping[str, Any], names: Iterable[object], folder: Path
) -> tuple[_files.Rows, list[Path]]:
    """The rows with any labels joined, and the files that they came from."""

    def found(patterns: object) -> list[Path]:
        listed = patterns if isinstance(patterns, list) else [patterns]
        return _files.find(folder / Path(str(each)).expanduser() for each in listed)

    names, paths = list(names), found(data)
    rows = _files.read(paths, names)
    if not {"labels_from", "on", "otherwise"} & given.keys():
        return rows, paths
    if "labels_from" not in given or "on" not in given:
        raise SchemaError("Labels in another file need both labels_from, and on to name the key.")
    more = found(given["labels_from"])
    on = given["on"] if isinstance(given["on"], list) else [given["on"]]
    joined = _with_labels(
        rows.lazy(),
        _files.read(more, names).lazy(),
        on,
        given.get("y_true", "y_true"),
        given.get("otherwise"),
    )
    return joined if isinstance(rows, pl.LazyFrame) else joined.collect(), paths + more


def _with_labels(
    rows: pl.LazyFrame, labels: pl.LazyFrame, on: list[str], label: object, otherwise: object
) -> pl.LazyFrame:
    ours, theirs = rows.collect_schema(), labels.collect_schema()
    if not isinstance(label, str) or label in ours:
        raise SchemaError(
            f"The label {label!r} must be one column that only the file of labels has."
        )
    for what, schema, needed in (("rows", ours, on), ("labels", theirs, [*on, label])):
        if absent := [name for name in needed if name not in schema]:
            raise SchemaError(
                f"The {what} lack the column {listing(absent)}. They have: {listing(schema, 20)}."
            )
    known = labels.select(pl.selectors.by_name(*on, label)).collect()
    if blank := len(known) - len(known.drop_nulls(on)):
        raise DataError(f"{blank:,} of the labels have no {listing(on)}. Fill it in, or drop them.")
    if len(twice := known.filter(known[on].is_duplicated())):
        raise DataError(
            f"The labels have {listing(on)} = {listing(twice[on].row(0))} more than once, which "
            "would count its row twice. Keep one label for each key."
        )
    # Two files may type one key differently.
    keys = [
        pl.col(k) if ours[k] == theirs[k] else pl.col(k).cast(pl.String).str.strip_suffix(".0")
        for k in on
    ]
    keyed = known.lazy().select(
        *(key.alias(f"(key {i})") for i, key in enumerate(keys)),
        label,
        pl.lit(True).alias(_MATCHED),
    )
    theirs_on = [f"(key {i})" for i in range(len(on))]
    joined = rows.join(
        keyed, left_on=keys, right_on=theirs_on, how="left", coalesce=False, maintain_order="left"
    )
    matched = (
        joined.filter(pl.col(_MATCHED)).select(theirs_on).unique().select(pl.len()).collect().item()
    )
    if not matched:
        raise DataError(
            f"No row has a label by {listing(on)}. Are the keys spelt alike in both files?"
        )
    if matched < len(known):
        plain = [normalise_text(pl.col(k).cast(pl.String)).str.strip_chars_start("0") for k in on]
        alike = known.lazy().join(rows, on=plain, how="semi")
        if alike.select(pl.len()).collect().item() > matched:
            raise DataError(
                "Some keys differ only in case, spaces or leading zeros. Write them alike."
            )
        output.say(f"{len(known) - matched:,} of {len(known):,} labels match no row.", sys.stderr)
    if otherwise is not None:
        filler = pl.Series([otherwise]).cast(theirs[label], strict=False).item()
        if filler is None:
            raise SchemaError(
                f"otherwise={otherwise!r} does not fit the labels, which are {theirs[label]}."
            )
        joined = joined.with_columns(
            pl.when(_MATCHED).then(label).otherwise(pl.lit(filler, theirs[label]))
        )
    return joined.drop(_MATCHED, *theirs_on)
