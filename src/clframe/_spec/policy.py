"""Reads a policy: a table of thresholds that is passed as `threshold`.

`pick_threshold` gives such a table, and a user may write one. Its *keys* are the columns in front
of `threshold`. Each row of the evaluated frame takes the threshold of the policy's row that has the
same values for the keys. Such a combination of values is a *segment*.
"""

from collections.abc import Hashable, Sequence

import polars as pl

from clframe._spec import unstable
from clframe._spec.bins import overlap_in_part
from clframe._spec.columns import Columns
from clframe._spec.plan import OWN_CLASS, Field, Policy, Slicing, is_text
from clframe._spec.schema import ADDITIVE_METRICS, CELLS, CLASS, GROUPED_BY, MODEL, REPORT, WINDOW
from clframe._spec.slices import describe_slices
from clframe._spec.source import Source
from clframe.errors import DataError, SchemaError, code, listing

COMPUTED_KEY = "computed_key"
"""The note of a policy whose key was computed, as decades are, and has the name of a column."""
_PASS_THE_SAME_KEY = (
    "If it was picked by bins or another computed key, pass the same key in by=, or put it in the "
    "frame in place of that column."
)
_INTEGER_METRICS = ("alerts", *ADDITIVE_METRICS)
"""The metrics that need not be floats, and so could be mistaken for keys."""


def read_policy(
    source: Source,
    columns: Columns,
    slicing: Slicing,
    default: float | None,
    key_of_dict: Field | None = None,
) -> Policy:
    """Return the policy in the table `source`, for the model and the frame of `columns`.

    Each key is matched with a column of that frame, or with an expression among the keys of
    `slicing`. The one key of a dict has no name, and is matched with `key_of_dict` if that is
    passed. `default` is the threshold for rows that the policy does not cover. The policy's
    columns are checked now, and its rows when it is collected.
    """
    key_names = _key_names(source)
    # `model_column` picks this model's rows, unless the frame has such a column to match it with.
    is_for_one_model = MODEL in key_names and MODEL not in columns.source.names
    if is_for_one_model:
        key_names = [name for name in key_names if name != MODEL]
    policy_keys = [source.field(name, "policy key") for name in key_names]
    threshold = Columns(source, {}).numeric_field("threshold", "policy")
    _refuse_misplaced_keys(source, columns.source)

    frame_keys = []
    key_dtypes = []
    ambiguous_names = []
    for name, policy_key in zip(key_names, policy_keys, strict=True):
        candidates = [key_of_dict] if key_of_dict else _candidate_keys(name, columns, slicing)
        (frame_key, dtype), *other_matches = _matching_keys(policy_key, candidates)
        _refuse_other_bins(policy_key, frame_key)
        if other_matches:
            ambiguous_names.append(frame_key.name)
        frame_keys.append(frame_key)
        key_dtypes.append(dtype)

    applies = _is_row_of_model(source, columns) if is_for_one_model else pl.lit(True)
    # This must come first, as `source.lazy()` has only the columns that were already looked up.
    is_lower = _was_made_for_low_scores(source, columns)
    has_computed_key = _has_computed_key(source)
    if ambiguous_names and "notes" not in source.names:
        raise _ambiguous_key_error(ambiguous_names[0])
    # The keys are named by position, so that none can clash with the columns after them.
    cast_keys = [
        _as_in_frame(key, frame_keys[position], key_dtypes[position]).alias(str(position))
        for position, key in enumerate(policy_keys)
    ]
    table = (
        source.lazy()
        .filter(applies)
        .select(
            *cast_keys,
            threshold=threshold.expr.cast(pl.Float64).fill_nan(None),
            is_lower=is_lower,
            has_computed_key=has_computed_key,
        )
    )
    table = _with_row_checks(table, frame_keys, ambiguous_names, columns.low_scores_alert)
    return Policy(table, tuple(frame_keys), tuple(key_dtypes), default, is_for_one_model)


def direction_mismatch_error(what: str, *, table_is_lower: bool) -> DataError:
    """Return the error for thresholds that were made with the other direction than the call's.

    `what` names the table that holds them. `table_is_lower` says that it was made with "lower".
    """
    table_direction = "lower" if table_is_lower else "higher"
    call_direction = "higher" if table_is_lower else "lower"
    return DataError(
        f"The {what} was made with direction={table_direction!r}, and this call has "
        f"direction={call_direction!r}, so its thresholds would alert on the other side. Use one "
        "direction for both."
    )


def _key_names(policy: Source) -> list[Hashable]:
    """Return the columns before `threshold`, and refuse a table that has totals or windows."""
    if "threshold" not in policy.names:
        raise SchemaError(
            "A policy needs a column 'threshold' with its keys before it, as pick_threshold gives. "
            f"This frame has: {listing(policy.names)}."
        )
    names = policy.names[: policy.names.index("threshold")]
    unsupported = [name for name in names if name in (GROUPED_BY, *WINDOW)]
    if unsupported:
        raise SchemaError(
            f"A policy has one threshold per segment, and this one has {listing(unsupported)}. "
            "Pick it without totals= and every=, or keep one grouping and window and drop those "
            "columns."
        )
    return names


def _refuse_misplaced_keys(policy: Source, frame: Source) -> None:
    """Refuse a column of the frame that the policy has after `threshold`, or in its index.

    It was likely meant as a key. Without it, one segment's threshold would be applied to all.
    After `threshold`, a column is let through if it is one of a report's results, a float or
    nested, since those are unlikely to be keys.
    """
    dtypes = policy.dtypes()
    names = list(dtypes)
    later_dtypes = {name: dtypes[name] for name in names[names.index("threshold") :]}
    possible_keys = REPORT.key_names(later_dtypes, is_metric=lambda name: name in _INTEGER_METRICS)
    for name in (*possible_keys, *policy.index_names):
        if str(name) in map(str, frame.names) and name != "threshold":
            raise SchemaError(
                f"A policy's keys are its columns before 'threshold', and {name!r} is not there. "
                "Move it in front (from a pandas index, with .reset_index()), or drop it."
            )


def _candidate_keys(name: Hashable, columns: Columns, slicing: Slicing) -> list[Field]:
    """Return the evaluated frame's fields that a key of the policy may mean.

    They are the column and the computed key in `by` of the same name. With several classes, the
    key `class_label` is the class that is being evaluated.
    """
    if name == CLASS and columns.average != "binary":
        return [OWN_CLASS]
    if name == CLASS and name not in columns.source.names:
        raise _thresholds_by_class_error(columns.takes_classes)
    candidates = [key for key in slicing.keys if key.name == str(name) and not key.is_plain_column]
    if name in columns.source.names or not candidates:
        candidates.append(columns.scalar_field(name, "policy key"))
    return candidates


def _matching_keys(
    policy_key: Field, candidates: Sequence[Field]
) -> list[tuple[Field, pl.DataType]]:
    """Return the candidates whose type fits a key of the policy, each with the type to match in."""
    if candidates[0] == OWN_CLASS:
        return [(OWN_CLASS, pl.String())]
    matches = []
    for candidate in candidates:
        dtype = _common_dtype(candidate.dtype, policy_key.dtype)
        if dtype is not None:
            matches.append((candidate, dtype))
    if not matches:
        in_policy = (
            "bins or categories" if policy_key.dtype == pl.Enum else policy_key.dtype.base_type()
        )
        raise SchemaError(
            f"Key {candidates[0].name!r} is {in_policy} in the policy and "
            f"{candidates[0].dtype.base_type()} in the frame, so no row would match. "
            f"{_PASS_THE_SAME_KEY} Otherwise give the policy the frame's type: parquet keeps "
            "types, and CSV loses them along with leading zeros."
        )
    return matches


def could_be_taken_for_column(key: Field, source: Source) -> bool:
    """Return whether a computed key has the name of a column, and a type that would match it."""
    if key.is_plain_column or key.name not in source.names:
        return False
    return _common_dtype(source.field(key.name, "by").dtype, key.dtype) is not None


def _has_computed_key(policy: Source) -> pl.Expr:
    """Return an expression for whether a row of the policy has the note `COMPUTED_KEY`."""
    if "notes" not in policy.names[policy.names.index("threshold") :]:
        return pl.lit(False)
    notes = policy.field("notes", "policy").expr.cast(pl.String)
    return notes.str.contains(COMPUTED_KEY).fill_null(False)


def _ambiguous_key_error(name: str) -> SchemaError:
    rename = code(polars=".alias('...')", pandas=".rename('...')")
    return SchemaError(
        f"The policy's key {name!r} could be the column or the expression of that name in by=. "
        f"Give the expression a name of its own with {rename}, and if it is the key, pick the "
        "policy under that name too."
    )


def _refuse_other_bins(policy_key: Field, frame_key: Field) -> None:
    """Refuse bins that overlap the frame's without being the same, as other quantiles do."""
    if not (isinstance(policy_key.dtype, pl.Enum) and isinstance(frame_key.dtype, pl.Enum)):
        return
    if overlap_in_part(policy_key.dtype.categories, frame_key.dtype.categories):
        name = frame_key.name
        same_bins = code(
            polars="the edges that it was picked with",
            pandas=f"by=pd.cut(df[{name!r}], pd.IntervalIndex(policy[{name!r}].dropna()))",
        )
        raise SchemaError(
            f"The bins of {name!r} have other edges in the policy than here, so rows would miss "
            f"their thresholds. Cut these rows into the policy's bins, with {same_bins}."
        )


def _as_in_frame(policy_key: Field, frame_key: Field, dtype: pl.DataType) -> pl.Expr:
    """Return a key of the policy in the type for matching, with bins written as in the frame.

    pandas widens the bin "(0, 10]" to "(0.0, 10.0]" in a column that also has a missing key.
    """
    values = policy_key.values.cast(dtype)
    if not isinstance(frame_key.dtype, pl.Enum):
        return values
    bins = frame_key.dtype.categories
    widened = bins.str.replace(r"^([(\[]-?\d+), (-?\d+)([)\]])$", "${1}.0, ${2}.0${3}")
    return values.replace(widened, bins) if widened.is_unique().all() else values


def _thresholds_by_class_error(method_takes_classes: bool) -> SchemaError:
    """Return the error for a policy with a threshold for each class, in a binary evaluation."""
    if not method_takes_classes:
        return SchemaError(
            "These thresholds are by class, and this method is for one class against the rest. "
            "Pass that class's score as y_score=, the class as pos_label=, and its threshold."
        )
    return SchemaError("These thresholds are by class, and so need an average=.")


def _common_dtype(in_frame: pl.DataType, in_policy: pl.DataType) -> pl.DataType | None:
    """Return the type in which a key's two sides can be matched, or None if there is none.

    Saving and loading may change a key's type, but not whether it holds text, numbers or times.
    """
    if is_text(in_frame) and is_text(in_policy):
        return pl.String()
    if in_frame == pl.Null:
        return in_policy
    if in_frame == in_policy or in_policy == pl.Null:
        return in_frame
    if in_frame.is_integer() and in_policy.is_integer():
        return unstable.WIDEST_INTEGER
    if in_frame.is_numeric() and in_policy.is_numeric():
        return pl.Float32() if pl.Float32 in (in_frame, in_policy) else pl.Float64()
    if in_frame == pl.Date and in_policy == pl.Datetime:
        return in_policy
    if in_frame == pl.Datetime and in_policy in (pl.Date, pl.Datetime):
        return in_frame
    return None


def _is_row_of_model(policy: Source, columns: Columns) -> pl.Expr:
    """Return an expression that is true where the policy's `model_column` names this model."""
    name = columns.model_name or columns.source.field(columns.roles.get("y_score"), "y_score").name
    return policy.field(MODEL, "policy key").expr.cast(pl.String) == name


def _was_made_for_low_scores(policy: Source, columns: Columns) -> pl.Expr:
    """Return an expression for whether a row of the policy was made with direction "lower".

    With that direction, low scores alert. A table that clframe made in that way has the word
    "lower" in its column `design`. One without `design` is known to be clframe's by its columns
    tp, fp, fn and tn, and was then made with "higher". Any other policy was written by hand, and is
    taken to have the call's direction.
    """
    later_names = policy.names[policy.names.index("threshold") :]
    if "design" in later_names:
        design = policy.field("design", "policy").expr.cast(pl.String)
        return design.str.contains("lower").fill_null(False)
    is_handwritten = not set(CELLS) <= set(policy.names)
    return pl.lit(columns.low_scores_alert and is_handwritten)


def _with_row_checks(
    table: pl.LazyFrame, keys: Sequence[Field], ambiguous_names: list[str], low_scores_alert: bool
) -> pl.LazyFrame:
    """Return the table without its two flags, and with checks that run at collection.

    They refuse a row of the other direction than the call's, a computed key that is matched with a
    plain column or the reverse, and several thresholds for a segment. `ambiguous_names` are the
    keys that were matched with an expression, though a column would fit too.
    """
    flags = ("is_lower", "has_computed_key")
    are_all_columns = all(key == OWN_CLASS or key.is_plain_column for key in keys)

    def check(rows: pl.DataFrame) -> pl.DataFrame:
        if (rows["is_lower"] != low_scores_alert).any():
            raise direction_mismatch_error("policy", table_is_lower=not low_scores_alert)
        if ambiguous_names and not rows["has_computed_key"].all():
            raise _ambiguous_key_error(ambiguous_names[0])
        if keys and are_all_columns and rows["has_computed_key"].any():
            raise DataError(
                f"The policy was picked by a key that was computed from a column of the same name "
                f"({listing(key.name for key in keys)}), so the column itself would match the "
                "wrong "
                "rows. Pass the same key in by=. If the column now holds that key, drop the "
                "policy's notes."
            )
        rows = rows.drop(flags)
        _refuse_repeated_keys(rows, keys)
        return rows

    return unstable.map_whole_frame(table, check, table.drop(flags).collect_schema())


def _refuse_repeated_keys(policy: pl.DataFrame, keys: Sequence[Field]) -> None:
    """Refuse two rows with the same keys. A policy without keys may have only one row."""
    if not keys:
        if len(policy) > 1:
            raise DataError(
                f"The policy has {len(policy)} rows and no key before 'threshold'. Keep one row, "
                "or move its keys in front of 'threshold'."
            )
        return
    segments = policy.drop("threshold")
    repeated = segments.filter(segments.is_duplicated()).unique(maintain_order=True)
    if len(repeated):
        raise DataError(
            f"The policy repeats {describe_slices(repeated, keys)}. Keep one threshold per slice, "
            "as pick_threshold gives."
        )
