"""A policy frame passed as `threshold=`."""

from collections.abc import Hashable, Sequence

import polars as pl

from clframe._spec import unstable
from clframe._spec.columns import Columns
from clframe._spec.plan import OWN_CLASS, Field, Policy, Slicing, is_text
from clframe._spec.schema import ADDITIVE_METRICS, CELLS, CLASS, GROUPED_BY, MODEL, REPORT, WINDOW
from clframe._spec.slices import describe_slices
from clframe._spec.source import Source
from clframe.errors import DataError, SchemaError, listing


def read_policy(
    source: Source, columns: Columns, slicing: Slicing, default: float | None
) -> Policy:
    if "threshold" not in source.names:
        raise SchemaError(
            "A policy needs a column 'threshold' with its keys before it, as pick_threshold gives. "
            f"This frame has: {listing(source.names)}."
        )
    names = source.names[: source.names.index("threshold")]
    if pooled := [name for name in names if name in (GROUPED_BY, *WINDOW)]:
        raise SchemaError(
            f"A policy has one threshold per segment, and this one has {listing(pooled)}. Pick it "
            "without totals= and every=, or keep one grouping and window and drop those columns."
        )
    of_one_model = MODEL in names and MODEL not in columns.source.names
    names = [name for name in names if name != MODEL or not of_one_model]
    theirs = [source.field(name, "policy key") for name in names]
    threshold = Columns(source, {}).numeric_field("threshold", "policy")
    _refuse_misplaced_keys(source, columns.source)
    sides = [
        _our_side(name, key, columns, slicing) for name, key in zip(names, theirs, strict=True)
    ]
    ours, dtypes = [side[0] for side in sides], [side[1] for side in sides]
    is_own = pl.lit(True)
    if of_one_model:
        name = (
            columns.model_name or columns.source.field(columns.roles.get("y_score"), "y_score").name
        )
        is_own = source.field(MODEL, "policy key").expr.cast(pl.String) == name
    direction = _is_lower(source, columns)
    table = (
        source.lazy()
        .filter(is_own)
        .select(
            *(key.values.cast(dtypes[i]).alias(str(i)) for i, key in enumerate(theirs)),
            threshold=threshold.expr.cast(pl.Float64).fill_nan(None),
            is_lower=direction,
        )
    )
    is_lower = columns.low_scores_alert

    def check(rows: pl.DataFrame) -> pl.DataFrame:
        if (rows["is_lower"] != is_lower).any():
            raise direction_mismatch_error("policy", is_lower=not is_lower)
        return _one_row_per_slice(rows.drop("is_lower"), theirs)

    checked = unstable.map_whole_frame(table, check, table.drop("is_lower").collect_schema())
    return Policy(checked, tuple(ours), tuple(dtypes), default, of_one_model)


def direction_mismatch_error(what: str, *, is_lower: bool) -> DataError:
    made, asked = ("lower", "higher") if is_lower else ("higher", "lower")
    return DataError(
        f"The {what} was made with direction={made!r}, and this call has direction={asked!r}, so "
        "its thresholds would alert on the other side. Use one direction for both."
    )


def _is_lower(policy: Source, columns: Columns) -> pl.Expr:
    """A policy that was written by hand does not say, and has the call's direction."""
    if "design" in policy.names[policy.names.index("threshold") :]:
        design = policy.field("design", "policy").expr.cast(pl.String)
        return design.str.contains("lower").fill_null(False)
    return pl.lit(columns.low_scores_alert and not set(CELLS) <= set(policy.names))


def _refuse_misplaced_keys(policy: Source, frame: Source) -> None:
    """Without its key, one segment's threshold would be applied to all."""
    dtypes = policy.dtypes()
    later = dict(list(dtypes.items())[list(dtypes).index("threshold") :])
    # These are the metrics that are not floats.
    added = REPORT.key_names(later, lambda name: name in ("alerts", *ADDITIVE_METRICS))
    for name in (*added, *policy.index_names):
        if str(name) in map(str, frame.names) and name != "threshold":
            raise SchemaError(
                f"A policy's keys are its columns before 'threshold', and {name!r} is not there. "
                "Move it in front (from a pandas index, with .reset_index()), or drop it."
            )


def _our_side(
    name: Hashable, theirs: Field, columns: Columns, slicing: Slicing
) -> tuple[Field, pl.DataType]:
    """What the key is in the evaluated frame, a column or an expression in `by`, and its type."""
    if name == CLASS and columns.average != "binary":
        return OWN_CLASS, pl.String()
    if name == CLASS and name not in columns.source.names and not columns.takes_classes:
        raise SchemaError(
            "These thresholds are by class, and this method is for one class against the rest. "
            "Pass that class's score as y_score=, the class as pos_label=, and its threshold."
        )
    if name == CLASS and name not in columns.source.names:
        raise SchemaError(
            "These thresholds are by class, as those of a dict are, and so need an average=. For "
            "one in each segment, pass "
            "a frame with the segment's column and then threshold, such as "
            "pl.DataFrame({'country': ['US'], 'threshold': [0.2]})."
        )
    options = [k for k in slicing.keys if k.name == name and not k.expr.meta.is_column_selection()]
    if name in columns.source.names or not options:
        options.append(columns.scalar_field(name, "policy key"))
    fitting = [(ours, dtype) for ours in options if (dtype := _shared_dtype(ours, theirs))]
    if len(fitting) > 1:
        raise SchemaError(
            f"The policy's key {name!r} could be the column or the expression of that name in by=. "
            "Give the expression a name of its own with .alias('...'), and if it is the key, pick "
            "the policy under that name too."
        )
    if not fitting:
        raise SchemaError(
            f"Key {name!r} is {theirs.dtype} in the policy and {options[0].dtype} in the frame, so "
            "no row would match. Load the policy with the frame's type for it: parquet keeps "
            "types, and CSV loses them along with leading zeros."
        )
    return fitting[0]


def _shared_dtype(ours: Field, theirs: Field) -> pl.DataType | None:
    """Saving and loading may change a key's type, but not what kind of thing it holds."""
    mine, other = ours.dtype, theirs.dtype
    if is_text(mine) and is_text(other):
        return pl.String()
    if mine == other or pl.Null in (mine, other):
        return other if mine == pl.Null else mine
    if mine.is_integer() and other.is_integer():
        return unstable.WIDEST_INTEGER
    if mine.is_numeric() and other.is_numeric():
        return pl.Float32() if pl.Float32 in (mine, other) else pl.Float64()
    if mine == pl.Date and other == pl.Datetime:
        return other
    if mine == pl.Datetime and other in (pl.Date, pl.Datetime):
        return mine
    return None


def _one_row_per_slice(policy: pl.DataFrame, keys: Sequence[Field]) -> pl.DataFrame:
    if not keys and len(policy) > 1:
        raise DataError(
            f"The policy has {len(policy)} rows and no key before 'threshold'. Keep one row, or "
            "move its keys in front of 'threshold'."
        )
    slices = policy.drop("threshold")
    if keys and len(repeated := slices.filter(slices.is_duplicated()).unique(maintain_order=True)):
        raise DataError(
            f"The policy repeats {describe_slices(repeated, keys)}. Keep one threshold per slice, "
            "as pick_threshold gives."
        )
    return policy
