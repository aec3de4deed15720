"""The rows of `check` for segments that a policy names and the frame lacks.

A policy is a table of thresholds by segment. A segment that has a threshold is expected to have
rows, and a gate must not pass without having looked at any.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from clframe._call.call import Call, Provisional
from clframe._call.requirements import Requirement
from clframe._spec.plan import Field, Model, Policy, Slicing
from clframe._spec.schema import CLASS, GROUPED_BY, MODEL
from clframe._spec.thresholds import Thresholding


@dataclass(frozen=True)
class ExpectedSegments:
    """The segments that one model's policy names."""

    keys: pl.LazyFrame
    """A row for each, with the result's names for the keys. It may have `model_column` too."""
    grouping: str | None
    """With totals, the value of `grouped_by` in the rows that pool no key."""


def expected_segments(
    call: Call, slicing: Slicing, models: Sequence[Model], thresholding: Thresholding
) -> list[ExpectedSegments]:
    """Return the segments of each model that has a policy, if `by` holds all its keys."""
    grouping = next(iter(slicing.groupings)) if slicing.totals else None
    expected = []
    for model in models:
        # The model of a saved table has the thresholds that were saved as its rule.
        rule = model.rule if call.has_rows else thresholding.rule(call.columns, slicing)
        if not isinstance(rule, Policy):
            continue
        is_sliced_by = [_is_among(key, slicing.keys) for key in rule.keys]
        # A result has a row for each class and each model, without their being in `by`.
        segment_keys = [key for key in rule.keys if key.name not in (CLASS, MODEL)]
        if not (any(is_sliced_by) and all(_is_among(key, slicing.keys) for key in segment_keys)):
            continue
        columns = [
            pl.nth(position).alias(key.name)
            for position, key in enumerate(rule.keys)
            if is_sliced_by[position] or (key.name == MODEL and not call.has_rows)
        ]
        keys = rule.table.select(columns).unique(maintain_order=True)
        if model.name is not None:
            keys = keys.with_columns(pl.lit(model.name).alias(MODEL))
        expected.append(ExpectedSegments(keys, grouping))
    return expected


def _is_among(key: Field, others: Sequence[Field]) -> bool:
    # A policy is refused if two fields have the name and the type of its key, so these suffice.
    kind = key.dtype.base_type()
    return any(other.name == key.name and other.dtype.base_type() == kind for other in others)


def with_absent_segments(
    expected: Sequence[ExpectedSegments], requirements: Sequence[Requirement], judged: Provisional
) -> pl.DataFrame:
    """Return the judged rows, and then a row for each absent segment and requirement.

    Those rows have nulls for the window, the class and any key that the policy does not have.
    """
    table = judged.table
    parts = [table]
    for segments in expected:
        absent = _absent_segments(segments, table)
        new_rows = absent.join(_rows_without_evidence(requirements), how="cross")
        # A key that an Enum does not know becomes null, and its row still stops the gate.
        columns = [column.cast(table.schema[column.name], strict=False) for column in new_rows]
        parts.append(pl.DataFrame(columns))
    return pl.concat(parts, how="diagonal")


def _absent_segments(expected: ExpectedSegments, table: pl.DataFrame) -> pl.DataFrame:
    """Return the keys of the expected segments that the table has no row for."""
    keys = expected.keys.collect()
    if MODEL in table and MODEL not in keys:
        # The models of a saved table share this policy.
        keys = table.select(MODEL).unique(maintain_order=True).join(keys, how="cross")
    if expected.grouping is not None:
        keys = keys.with_columns(pl.lit(expected.grouping).alias(GROUPED_BY))
    # Columns are matched by position, as polars would read a name such as "*" as a pattern.
    wanted = pl.DataFrame({str(position): key for position, key in enumerate(keys)})
    present = pl.DataFrame(
        {str(position): table[key.name].cast(key.dtype) for position, key in enumerate(keys)}
    )
    absent = wanted.join(present, wanted.columns, "anti", nulls_equal=True, maintain_order="left")
    absent.columns = keys.columns
    return absent


def _rows_without_evidence(requirements: Sequence[Requirement]) -> pl.DataFrame:
    """Return the rows of one absent segment, without its keys. A target by class has no bound."""
    names = [requirement.requested.column for requirement in requirements]
    targets = [requirement.target for requirement in requirements]
    bounds = [None if isinstance(target, Mapping) else target for target in targets]
    rows = pl.DataFrame({"metric": names, "bound": pl.Series(bounds, dtype=pl.Float64)})
    return rows.with_columns(status=pl.lit("no_evidence"), n=0, notes=pl.lit("no_data"))
