"""What a roll-up refuses, because adding the rows would give a wrong table without a sign."""

from collections.abc import Sequence

import polars as pl

from clframe._saved.columns import SavedColumns
from clframe._scan import calendar
from clframe._spec import unstable
from clframe._spec.plan import Slicing
from clframe._spec.schema import ALL_KEYS_POOLED, CELLS, ROW_COUNTS, WINDOW
from clframe._spec.slices import describe_slices, with_times_as_text
from clframe.errors import DataError, listing


def finest_rows(rows: pl.DataFrame, saved: SavedColumns, kept_keys: set[str]) -> pl.DataFrame:
    """Drop the totals, which count the same cases again."""
    if "grouped_by" not in saved.fields:
        return rows
    groupings = rows["grouped_by"].drop_nulls().unique().sort().to_list()
    if not groupings:
        return rows

    def keys_in(grouping: str) -> set[str]:
        named = {key.name for key in saved.keys if f", {key.name}, " in f", {grouping}, "}
        return set() if grouping == ALL_KEYS_POOLED else named

    finest = max(groupings, key=lambda g: (len(keys_in(g)), len(keys_in(g) & kept_keys)))
    # Files may list the same keys in another order.
    alike = [
        each for each in groupings if each == finest or keys_in(each) == keys_in(finest) != set()
    ]
    is_finest = pl.col("grouped_by").fill_null(finest).is_in(alike)
    in_any = set().union(*map(keys_in, groupings))
    pooled = [
        key.name
        for key, column in zip(saved.keys, saved.key_columns, strict=True)
        if key.name in kept_keys - keys_in(finest)
        and (key.name in in_any or rows[column].null_count() == len(rows))
    ]

    def has_cases_of_its_own(grouping: str) -> bool:
        """As the totals of a file with fewer keys have, which would drop out whole."""
        named = zip(saved.keys, saved.key_columns, strict=True)
        same = [c for key, c in named if key.name in keys_in(grouping) or key.name not in in_any]
        is_total, n = pl.col("grouped_by") == grouping, pl.col("n")
        # One total may exceed its parts because the user has filtered them.
        exceeds = (is_total.sum() > 1) & ((n * is_total).sum() > (n * is_finest).sum())
        cases = rows.filter(is_total | is_finest).group_by(
            *same, *saved.within_slice, whole=pl.lit(0)
        )
        return bool(cases.agg(own=~is_finest.any() | exceeds)["own"].any())

    if pooled or any(has_cases_of_its_own(each) for each in groupings if each not in alike):
        fault = f"those rows are pooled over {listing(pooled)}" if pooled else "some slices lack it"
        raise DataError(
            f"rollup uses only the finest grouped_by, here {finest!r}, and {fault}. Keep the "
            "finest rows of every file under their saved key names, or filter to one grouping "
            "that all share."
        )
    return rows.filter(is_finest)


def check_no_unmarked_totals(rows: pl.DataFrame, saved: SavedColumns) -> None:
    if "grouped_by" in saved.fields:
        return
    for key, column in zip(saved.keys, saved.key_columns, strict=True):
        if not rows[column].has_nulls():
            continue
        lacks, counts = pl.col(column).is_null(), pl.col("n", *CELLS)
        gaps = (counts * lacks).sum() - (counts * ~lacks).sum()
        others = [other for other in saved.key_columns if other != column]
        found = rows.group_by(*others, *saved.within_slice, whole=pl.lit(0)).agg(
            size=(pl.col("n") * lacks).sum(),
            is_sum=pl.all_horizontal(gaps.abs() <= 1e-9 * counts.sum()),
        )
        found = found.filter(pl.col("size") > 0)
        # A few rows with a missing key can equal the others by chance.
        if len(found) and (
            found["is_sum"].all() or (found["is_sum"] & (found["size"] >= 100)).any()
        ):
            grouping = ", ".join(each.name for each in saved.keys)
            raise DataError(
                f"A row without a {key.name!r} equals the sum of the others, so it looks like a "
                "total that lost its grouped_by, and its cases would count twice. Drop it: "
                f"`df = df.drop_nulls({key.name!r})`. If it is a segment of its own, say so: "
                f"`df = df.with_columns(grouped_by=pl.lit({grouping!r}))`."
            )


def one_design(rows: pl.DataFrame) -> set[str]:
    """The words of `design` that change what is counted, on which all rows must agree."""
    found = set()
    if "design" in rows and rows["design"].str.contains("folds").any():
        raise DataError(
            "This table is of cross-validation, and its metrics do not follow from its counts. "
            "Call the method on the rows, with fold=."
        )
    for word in ("lower", "units", "unscored_wrong") if "design" in rows else ():
        has_it = rows["design"].str.contains(word).fill_null(False)
        if has_it.any() and not has_it.all():
            raise DataError(
                f"Some rows of this table have {word!r} in their design and some do not, so they "
                "count different things. Evaluate each kind apart."
            )
        found |= {word} if has_it.any() else set()
    return found


def check_units_not_added(pooled: pl.DataFrame, saved: SavedColumns) -> None:
    apart = pl.struct("slice", "^reference$", *saved.never_summed)
    if "units" in one_design(pooled) and pooled.select(apart.is_duplicated().any()).item():
        raise DataError(
            "This table counts units, and one unit may be in several of its slices, so they do "
            "not add up. Keep all its keys and windows, or report on the rows."
        )


def check_counts(rows: pl.DataFrame, also: Sequence[str], *, for_intervals: bool) -> None:
    designs = rows["design"].drop_nulls().unique().to_list() if "design" in rows else []
    if any("restated" in design for design in designs):
        raise DataError(
            "Restated rows do not add up, as each was reweighted on its own. Save the table "
            "without assume_prevalence=, and pass that to rollup."
        )
    for name in (*CELLS, *ROW_COUNTS, *also):
        column = rows[name]
        if column.has_nulls():
            raise DataError(
                f"{name!r} is missing or too large on {column.null_count():,} rows. Averaged rows "
                "have no counts to add: save average='per_class'. Otherwise save it in every "
                "file, or drop those rows."
            )
        faults = column.filter(~column.is_finite() | ((column < 0) & (name != "cost")))
        if len(faults):
            raise DataError(
                f"{name!r} must be finite and a count not negative, but has {listing(faults)}. "
                "Correct those rows."
            )
    rates = rows["prevalence"] if "prevalence" in rows else pl.Series([0.5])
    if len(faults := rates.filter(~rates.is_between(0, 1, "none").fill_null(False))):
        raise DataError(
            f"The column for assume_prevalence= must be strictly between 0 and 1, but has "
            f"{listing(faults)}. Correct those rows."
        )
    designs = [design for design in designs if "weighted" in design or "clustered" in design]
    if for_intervals and (designs or any((rows[cell] % 1 != 0).any() for cell in CELLS)):
        raise DataError(
            f"ci= needs plain counts of independent rows, and these are "
            f"{', '.join(sorted(designs)) or 'fractional'}. Pass `ci=None`, or for a method that "
            f"always has limits use the raw rows."
        )


def check_each_case_once(rows: pl.DataFrame, saved: SavedColumns) -> None:
    names = saved.within_slice
    identity = [*saved.key_columns, *names]
    cases = rows.select(identity or pl.repeat(0, pl.len()))
    # Distinct hashes prove distinct rows, in a fraction of the time and memory.
    may_repeat = cases.hash_rows().n_unique() < len(cases)
    if may_repeat and len(twice := cases.filter(cases.is_duplicated())):
        fields = [*saved.keys, *(saved.fields[name] for name in names)]
        which = describe_slices(twice.head(1), fields) if identity else "its one slice"
        raise DataError(
            f"The table has {which} twice, which would count its cases twice. Drop the copy or, "
            "if they are different rows (shards), add a text or integer column that says so."
        )
    if "window_end" not in saved.fields:
        return
    start, end = pl.col("window_start"), pl.col("window_end")
    windows = _distinct(rows.select(*saved.key_columns, start, end)).sort(start)
    overlapping = windows.filter((start < end.shift(1)).over(saved.key_columns or pl.lit(0)))
    if len(overlapping):
        raise DataError(
            f"Saved windows overlap at {with_times_as_text(overlapping)['window_start'][0]}, so "
            "cases would "
            "count twice. Save one every= without period=, and pass period= to rollup."
        )


def check_windows_fit(rows: pl.DataFrame, slicing: Slicing) -> None:
    if slicing.windows is None or "window_end" not in rows.columns:
        return
    end = pl.col("window_end").cast(slicing.windows.time.dtype)
    last_instant = (end.to_physical() - 1).cast(slicing.windows.time.dtype)
    astride = rows.filter(calendar.step_start(last_instant, slicing.windows) != pl.col("step"))
    if len(astride):
        start, end = with_times_as_text(astride.sort("window_start").select(WINDOW)).row(0)
        raise DataError(
            f"The saved window from {start} to {end} straddles two of every="
            f"{slicing.windows.every!r}. Use an every= made of whole saved windows, in their zone; "
            "days fit weeks and months."
        )


def check_same_grid(pooled: pl.DataFrame, saved: SavedColumns) -> None:
    """Every saved slice that goes into a new one must bring the same thresholds and classes."""
    if not saved.never_summed:
        return
    identity = [*saved.key_columns, *(["window_start"] if "window_start" in saved.fields else [])]
    sources = _distinct(pooled.select("slice", *identity)).group_by("slice").len("sources")
    sizes = pooled.lazy().group_by("slice", *saved.never_summed).len()
    found = unstable.collect_by_size(sizes, len(pooled)).join(sources, on="slice")
    uneven = found.filter(pl.col("len") != pl.col("sources")).select(saved.never_summed)
    if len(uneven):
        fields = [saved.fields[name] for name in saved.never_summed]
        raise DataError(
            f"The slices to be added do not share one grid: only some have "
            f"{describe_slices(uneven.unique().sort(saved.never_summed), fields, most=3)}. Save "
            "them "
            "with the same thresholds (not 'all') and labels=, or keep only what all of them have. "
            "If each slice has one threshold of its own, as after at=, drop that column. "
            f"The keys that tell slices apart: {listing(key.name for key in saved.keys) or 'none'}."
        )


def check_one_grid_for_all(rows: pl.DataFrame, saved: SavedColumns) -> None:
    """psi sets windows against each other, so rounding to two grids would look like a shift."""
    if "threshold" in rows and len(rows):
        sizes = rows.group_by(saved.slice.alias("own")).len()["len"]
        if (sizes != (count := rows["threshold"].n_unique())).any():
            raise DataError(
                f"psi needs one grid in all saved slices, and some have only {sizes.min()!r} of "
                f"the {count:,} thresholds. Keep only the thresholds that all of them have."
            )


def check_one_sweep(added: pl.DataFrame, apart: Sequence[str]) -> None:
    """A slice's thresholds are compared with each other, so they must divide the same rows."""
    sizes = (pl.col("tp") + pl.col("fn"), pl.col("fp") + pl.col("tn"))
    differs = pl.any_horizontal(size.max() - size.min() > 1e-6 * size.max() for size in sizes)
    if added.group_by("slice", *apart).agg(differs=differs)["differs"].any():
        raise DataError(
            "A slice has other numbers of positives or negatives at one threshold than at another, "
            "so its thresholds cannot be compared. Save them from the same rows, as sweep does."
        )


def check_reference_fits(rows: pl.DataFrame) -> None:
    if "ends_in_reference" not in rows:
        return
    if len(astride := rows.filter(pl.col("reference").ne_missing(pl.col("ends_in_reference")))):
        start, end = with_times_as_text(astride.sort("window_start").select(WINDOW)).row(0)
        raise DataError(
            f"The saved window from {start} to {end} lies partly in the reference. Start and end "
            "the reference where saved windows do."
        )


def check_all_labelled(rows: pl.DataFrame) -> None:
    if rows["n_unlabelled"].sum():
        raise DataError(
            "A budget, psi and bands count rows with a label or without, and this table has "
            "unlabelled rows but not their alerts. Save it with total_alerts and total_scored "
            "among its metrics."
        )


def _distinct(rows: pl.DataFrame) -> pl.DataFrame:
    return unstable.collect_by_size(rows.lazy().unique(), len(rows))
