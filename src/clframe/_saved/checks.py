"""Checks that the rows of a saved table can be added up, where adding would silently be wrong.

The main dangers are counting a case twice, and adding rows that count different things. The checks
run on the collected table, as one of these frames:

- `rows` are one model's saved rows, as `SavedColumns.selection` reads them.
- `pooled` has each saved row once for every slice of the result that it goes into, with that
  slice's position as `slice`.

A saved slice is one combination of the table's keys, window and class. The column `design` says in
words how a row was counted, such as "weighted" or "units".
"""

from collections.abc import Sequence

import polars as pl

from clframe._saved.columns import SavedColumns
from clframe._saved.runs import distinct_rows, first_rows_of_runs
from clframe._scan import calendar
from clframe._spec.plan import Slicing
from clframe._spec.schema import ALL_KEYS_POOLED, CELLS, ROW_COUNTS, WINDOW
from clframe._spec.slices import describe_slices, with_times_as_text
from clframe.errors import DataError, code, listing

_MIN_CASES_OF_A_TOTAL = 100
"""A row with fewer cases than this may equal the sum of other rows by chance."""
_TOTAL_TOLERANCE = 1e-9
"""The relative rounding error that is allowed between a total and the sum of its parts."""
_CLASS_SIZE_TOLERANCE = 1e-6
"""The relative rounding error that is allowed between a class's sizes at two thresholds."""


# Totals, which count the same cases again


def drop_totals(rows: pl.DataFrame, saved: SavedColumns, kept_keys: set[str]) -> pl.DataFrame:
    """Return only the rows of the finest grouping, or refuse a table that would lose by that.

    A table that was saved with `totals=True` counts each case once in every grouping, and the
    column `grouped_by` names each row's grouping by its keys. `kept_keys` are the keys that the
    result is to have. Among groupings with equally many keys, the one with most of those is used.
    """
    if "grouped_by" not in saved.fields:
        return rows
    groupings = rows["grouped_by"].drop_nulls().unique().sort().to_list()
    if not groupings:
        return rows

    keys_by_grouping = {grouping: _keys_of_grouping(grouping, saved) for grouping in groupings}
    finest = max(groupings, key=lambda name: _fineness(keys_by_grouping[name], kept_keys))
    finest_keys = keys_by_grouping[finest]
    # Files may list the same keys in another order.
    finest_names = [finest]
    if finest_keys:
        finest_names = [name for name in groupings if keys_by_grouping[name] == finest_keys]
    is_finest = pl.col("grouped_by").fill_null(finest).is_in(finest_names)

    # Any other key, such as a shard's number, was added after saving, and divides totals too.
    grouping_keys: set[str] = set().union(*keys_by_grouping.values())
    key_columns = list(zip((key.name for key in saved.keys), saved.key_columns, strict=True))
    pooled_keys = [
        name
        for name, column in key_columns
        if name in kept_keys - finest_keys
        and (name in grouping_keys or rows[column].null_count() == len(rows))
    ]
    if pooled_keys:
        raise _grouping_error(finest, f"those rows are pooled over {listing(pooled_keys)}")

    for grouping, keys in keys_by_grouping.items():
        if grouping in finest_names:
            continue
        total_columns = [
            column for name, column in key_columns if name in keys or name not in grouping_keys
        ]
        identity = [*total_columns, *saved.window_class_and_threshold]
        if _totals_have_other_cases(rows, grouping, identity, is_finest):
            raise _grouping_error(finest, "some slices lack it")
    return rows.filter(is_finest)


def _keys_of_grouping(grouping: str, saved: SavedColumns) -> set[str]:
    """Return the names of the keys that a value of `grouped_by` lists."""
    if grouping == ALL_KEYS_POOLED:
        return set()
    # The text is searched and not split, since a key's name may itself hold a comma.
    return {key.name for key in saved.keys if f", {key.name}, " in f", {grouping}, "}


def _fineness(keys: set[str], kept_keys: set[str]) -> tuple[int, int]:
    """Return what groupings are ranked by: their number of keys, and then of kept keys."""
    return len(keys), len(keys & kept_keys)


def _totals_have_other_cases(
    rows: pl.DataFrame, grouping: str, identity: list[str], is_finest: pl.Expr
) -> bool:
    """Return whether the totals of this grouping count cases that the finest rows do not.

    That happens when files with different keys are put together: a file with fewer keys would drop
    out whole. A total and the finest rows under it agree in the columns `identity`.
    """
    is_total = pl.col("grouped_by") == grouping
    n = pl.col("n")
    has_no_parts = ~is_finest.any()
    # A single total may exceed its parts merely because the user has filtered those.
    exceeds_parts = (is_total.sum() > 1) & ((n * is_total).sum() > (n * is_finest).sum())
    # The constant key gives one group if there is no other.
    totals_with_parts = rows.filter(is_total | is_finest).group_by(*identity, constant=pl.lit(0))
    by_total = totals_with_parts.agg(has_other_cases=has_no_parts | exceeds_parts)
    return bool(by_total["has_other_cases"].any())


def _grouping_error(finest: str, problem: str) -> DataError:
    """Return the error for a table whose finest grouping cannot give the result."""
    return DataError(
        f"rollup uses only the finest grouped_by, here {finest!r}, and {problem}. Keep the "
        "finest rows of every file under their saved key names, or filter to one grouping "
        "that all share."
    )


def check_no_unmarked_totals(rows: pl.DataFrame, saved: SavedColumns) -> None:
    """Refuse a table that seems to have totals, but has lost the column `grouped_by`."""
    if "grouped_by" in saved.fields:
        return
    for key, column in zip(saved.keys, saved.key_columns, strict=True):
        if rows[column].has_nulls() and _null_key_looks_like_total(rows, saved, column):
            grouping = ", ".join(field.name for field in saved.keys)
            dropped = code(
                polars=f"drop_nulls({key.name!r})", pandas=f"dropna(subset={key.name!r})"
            )
            marked = code(
                polars=f"with_columns(grouped_by=pl.lit({grouping!r}))",
                pandas=f"assign(grouped_by={grouping!r})",
            )
            raise DataError(
                f"A row without a {key.name!r} equals the sum of the others, so it looks like a "
                "total that lost its grouped_by, and its cases would count twice. Drop it: "
                f"`df = df.{dropped}`. If it is a segment of its own, say so: "
                f"`df = df.{marked}`."
            )


def _null_key_looks_like_total(rows: pl.DataFrame, saved: SavedColumns, key_column: str) -> bool:
    """Return whether rows with a null in this key have the summed counts of the rows beside them.

    A few cases with a missing key can equal the others by chance. So the counts must match for
    every such row, or for one that has many cases.
    """
    is_null = pl.col(key_column).is_null()
    counts = pl.col("n", *CELLS)
    differences = (counts * is_null).sum() - (counts * ~is_null).sum()
    other_keys = [column for column in saved.key_columns if column != key_column]
    # The constant key gives one group if there is no other.
    groups = rows.group_by(*other_keys, *saved.window_class_and_threshold, constant=pl.lit(0))
    suspects = groups.agg(
        n_cases=(pl.col("n") * is_null).sum(),
        equals_sum=pl.all_horizontal(differences.abs() <= _TOTAL_TOLERANCE * counts.sum()),
    ).filter(pl.col("n_cases") > 0)
    if suspects.is_empty():
        return False
    is_large = suspects["n_cases"] >= _MIN_CASES_OF_A_TOTAL
    return suspects["equals_sum"].all() or (suspects["equals_sum"] & is_large).any()


# What the rows count


def shared_design(rows: pl.DataFrame) -> set[str]:
    """Return which of "lower", "units" and "unscored_wrong" are in the `design` of the rows.

    These words change what is counted, so a table in which only some rows have one is refused. So
    is a table of cross-validation folds.
    """
    if "design" not in rows:
        return set()
    if rows["design"].str.contains("folds").any():
        raise DataError(
            "This table is of cross-validation, and its metrics do not follow from its counts. "
            "Call the method on the rows, with fold=."
        )
    shared_words = set()
    for word in ("lower", "units", "unscored_wrong"):
        has_word = rows["design"].str.contains(word).fill_null(False)
        if not has_word.any():
            continue
        if not has_word.all():
            raise DataError(
                f"Some rows of this table have {word!r} in their design and some do not, so they "
                "count different things. Evaluate each kind apart."
            )
        shared_words.add(word)
    return shared_words


def check_units_not_added(pooled: pl.DataFrame, saved: SavedColumns) -> None:
    """Refuse to add rows that count units, such as customers, since one may be in several."""
    if "units" not in shared_design(pooled):
        return
    # As a pattern, "^reference$" selects nothing if there is no such column.
    result_row = pl.struct("slice", "^reference$", *saved.class_and_threshold)
    if pooled.select(result_row.is_duplicated().any()).item():
        raise DataError(
            "This table counts units, and one unit may be in several of its slices, so they do "
            "not add up. Keep all its keys and windows, or report on the rows."
        )


def check_counts(rows: pl.DataFrame, other_sums: Sequence[str], *, for_intervals: bool) -> None:
    """Refuse counts that cannot be added, or with `for_intervals` that cannot give an interval.

    `other_sums` names the columns to check beside the four counts and the numbers of rows.
    """
    designs = rows["design"].drop_nulls().unique().to_list() if "design" in rows else []
    if any("restated" in design for design in designs):
        raise DataError(
            "Reweighted rows do not add up, as each has weights of its own. Save the table "
            "without assume_prevalence=, and pass that to rollup."
        )
    for name in (*CELLS, *ROW_COUNTS, *other_sums):
        _check_summable(rows[name])
    if "prevalence" in rows:
        _check_prevalence(rows["prevalence"])
    if for_intervals:
        _check_plain_counts(rows, designs)


def _check_summable(column: pl.Series) -> None:
    """Refuse a value that is missing or not finite, or negative unless it is a cost."""
    name = column.name
    if column.has_nulls():
        raise DataError(
            f"{name!r} is missing or too large on {column.null_count():,} rows. Averaged rows "
            "have no counts to add: save average='per_class'. Otherwise save it in every "
            "file, or drop those rows."
        )
    is_invalid = ~column.is_finite()
    if name != "cost":
        is_invalid |= column < 0
    invalid_values = column.filter(is_invalid)
    if len(invalid_values):
        raise DataError(
            f"{name!r} must be finite and a count not negative, but has {listing(invalid_values)}. "
            "Correct those rows."
        )


def _check_prevalence(rates: pl.Series) -> None:
    """Refuse a base rate that is missing, or not strictly between 0 and 1."""
    invalid_rates = rates.filter(~rates.is_between(0, 1, closed="none").fill_null(False))
    if len(invalid_rates):
        raise DataError(
            "The column for assume_prevalence= must be strictly between 0 and 1, but has "
            f"{listing(invalid_rates)}. Correct those rows."
        )


def _check_plain_counts(rows: pl.DataFrame, designs: list[str]) -> None:
    """Refuse weighted, clustered or fractional counts, whose variance the table does not tell."""
    unfit_designs = [design for design in designs if "weighted" in design or "clustered" in design]
    if unfit_designs or any((rows[cell] % 1 != 0).any() for cell in CELLS):
        description = ", ".join(sorted(unfit_designs)) or "fractional"
        raise DataError(
            f"ci= needs plain counts of independent rows, and these are {description}. Pass "
            "`ci=None`, or for a method that always has intervals use the raw rows."
        )


def check_all_labelled(rows: pl.DataFrame) -> None:
    """Refuse unlabelled rows, for a request that counts all alerts where they were not saved."""
    if rows["n_unlabelled"].sum():
        raise DataError(
            "A budget, psi and bands count rows with a label or without, and this table has "
            "unlabelled rows but not their alerts. Save it with total_alerts and total_scored "
            "among its metrics."
        )


def check_no_repeated_rows(rows: pl.DataFrame, saved: SavedColumns) -> None:
    """Refuse two rows with the same keys, window, class and threshold."""
    # No row is repeated if each slice is one run of rising thresholds, as it is when it is saved.
    if "threshold" in saved.fields:
        runs = first_rows_of_runs(rows, saved.slice_columns, rising="threshold")
        if _have_distinct_hashes(runs):
            return
    identity = [*saved.key_columns, *saved.window_class_and_threshold]
    # Without any such column, all rows are the same one.
    identities = rows.select(identity or pl.repeat(0, pl.len()))
    if _have_distinct_hashes(identities):
        return
    repeated = identities.filter(identities.is_duplicated())
    if len(repeated):
        fields = [*saved.keys, *(saved.fields[name] for name in saved.window_class_and_threshold)]
        description = describe_slices(repeated.head(1), fields) if identity else "its one slice"
        raise DataError(
            f"The table has {description} twice, which would count its cases twice. Drop the copy "
            "or, if they are different rows (shards), add a text or integer column that says so."
        )


def _have_distinct_hashes(rows: pl.DataFrame) -> bool:
    """Return whether hashes prove the rows distinct, in a fraction of the usual time and memory."""
    return rows.hash_rows().n_unique() == len(rows)


# Windows


def check_no_overlapping_windows(rows: pl.DataFrame, saved: SavedColumns) -> None:
    """Refuse windows of one segment that overlap, as the trailing windows of `period=` do."""
    if "window_end" not in saved.fields:
        return
    start = pl.col("window_start")
    end = pl.col("window_end")
    windows = distinct_rows(rows, [*saved.key_columns, *WINDOW]).sort(start)
    starts_before_previous_ends = (start < end.shift(1)).over(saved.key_columns or pl.lit(0))
    overlapping = windows.filter(starts_before_previous_ends)
    if len(overlapping):
        first_start = with_times_as_text(overlapping)["window_start"][0]
        raise DataError(
            f"Saved windows overlap at {first_start}, so cases would count twice. Save one every= "
            "without period=, and pass period= to rollup."
        )


def check_windows_fit(rows: pl.DataFrame, slicing: Slicing) -> None:
    """Refuse a saved window that ends in another period of `every=` than its start, `step`."""
    windows = slicing.windows
    if windows is None or "window_end" not in rows.columns:
        return
    # A window's end is the next one's start, so its own last instant is one tick earlier.
    window_end = pl.col("window_end").cast(windows.time.dtype)
    last_instant = (window_end.to_physical() - 1).cast(windows.time.dtype)
    straddling = rows.filter(calendar.step_start(last_instant, windows) != pl.col("step"))
    if len(straddling):
        start, end = _first_window_as_text(straddling)
        raise DataError(
            f"The saved window from {start} to {end} straddles two of every="
            f"{windows.every!r}. Use an every= made of whole saved windows, in their zone; "
            "days fit weeks and months."
        )


def check_reference_fits(rows: pl.DataFrame) -> None:
    """Refuse a saved window that starts in the reference period and ends outside, or vice versa."""
    if "ends_in_reference" not in rows:
        return
    straddling = rows.filter(pl.col("reference").ne_missing(pl.col("ends_in_reference")))
    if len(straddling):
        start, end = _first_window_as_text(straddling)
        raise DataError(
            f"The saved window from {start} to {end} lies partly in the reference. Start and end "
            "the reference where saved windows do."
        )


def _first_window_as_text(rows: pl.DataFrame) -> tuple[object, ...]:
    """Return the start and the end of the earliest window, for a message."""
    return with_times_as_text(rows.sort("window_start").select(WINDOW)).row(0)


# Thresholds and classes


def check_same_grid(pooled: pl.DataFrame, counts: pl.DataFrame, saved: SavedColumns) -> None:
    """Refuse to add saved slices unless all of them have the same thresholds and classes.

    `counts` has the sums of `pooled`, with the number of rows in each sum as `n_added`.
    """
    grid_columns = saved.class_and_threshold
    if not grid_columns:
        return
    # A source is one segment and window of the saved table. Each must bring one row for every
    # class and threshold of the slice that it goes into.
    source_columns = saved.key_columns
    if "window_start" in saved.fields:
        source_columns = [*source_columns, "window_start"]
    sources = distinct_rows(pooled, ["slice", *source_columns])
    sources_per_slice = sources.group_by("slice").len("n_sources")
    if "reference" in counts:
        # The two sides of the reference were added up apart.
        counts = counts.group_by("slice", *grid_columns).agg(pl.sum("n_added"))
    sizes = counts.select("slice", *grid_columns, "n_added").join(sources_per_slice, on="slice")
    incomplete = sizes.filter(pl.col("n_added") != pl.col("n_sources")).select(grid_columns)
    if len(incomplete):
        fields = [saved.fields[name] for name in grid_columns]
        examples = describe_slices(incomplete.unique().sort(grid_columns), fields, limit=3)
        raise DataError(
            f"The slices to be added do not share one grid: only some have {examples}. Save them "
            "with the same thresholds (not 'all') and labels=, or keep only what all of them have. "
            "If each slice has one threshold of its own, as after at=, drop that column. "
            f"The keys that tell slices apart: {listing(key.name for key in saved.keys) or 'none'}."
        )


def check_one_grid_for_all(rows: pl.DataFrame, saved: SavedColumns) -> None:
    """Refuse a table whose slices have different thresholds, even slices that are not added.

    psi sets windows against each other, so scores rounded to two grids would look like a shift.
    """
    if "threshold" not in rows or rows.is_empty():
        return
    thresholds_per_slice = rows.group_by(saved.slice_identity.alias("saved_slice")).len()["len"]
    n_thresholds = rows["threshold"].n_unique()
    if (thresholds_per_slice != n_thresholds).any():
        raise DataError(
            "psi needs one grid in all saved slices, and some have only "
            f"{thresholds_per_slice.min()!r} of the {n_thresholds:,} thresholds. Keep only the "
            "thresholds that all of them have."
        )


def check_same_cases_at_each_threshold(counts: pl.DataFrame, class_columns: Sequence[str]) -> None:
    """Refuse a slice whose thresholds divide different cases, so that they cannot be compared.

    `counts` has the added-up counts of each `slice` of the result at each threshold.
    `class_columns` is `class_label` if the table has that, and otherwise empty.
    """
    positives = pl.col("tp") + pl.col("fn")
    negatives = pl.col("fp") + pl.col("tn")
    size_varies = pl.any_horizontal(
        size.max() - size.min() > _CLASS_SIZE_TOLERANCE * size.max()
        for size in (positives, negatives)
    )
    by_slice = counts.group_by("slice", *class_columns).agg(size_varies=size_varies)
    if by_slice["size_varies"].any():
        raise DataError(
            "A slice has other numbers of positives or negatives at one threshold than at another, "
            "so its thresholds cannot be compared. Save them from the same rows, as sweep does."
        )
