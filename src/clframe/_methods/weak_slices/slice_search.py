"""The search behind `weak_slices`: which groups of rows err significantly more than the rest.

A *finest group* is one combination of values of all the searched columns, and is a slice of the
summary. A *group* is the rows with one value of one column (a single), or with one value of each of
two columns (a pair). Each group is tested against all other rows by Fisher's exact test, and those
that pass Benjamini and Hochberg's correction are the *findings*.

A column of numbers may be searched both by value and by range. A group of one value then lies
inside the group of its range, as a pair lies inside a single.

A weak group makes the groups that overlap it look weak too. So these findings are dropped, each by
a second test at the search's own cut-off:

1. a range in which only some values are weak, and worse than the others;
2. one that is no worse than the remainder of a finding that holds it;
3. a pair that is not significant without the rows of more significant pairs;
4. one that is not significant without the findings inside it, or the weak values in its range.

A frame of groups has the *code columns* that `searched_columns.py` describes, with null in those
that are not part of a group. It also has the group's `SUMS`: the total weights of its
`right` and `wrong` rows, and the sums of their squared weights, `right_squares` and
`wrong_squares`. Once the group has been set against other rows, it has their sums too, as
`other_right`, `other_wrong` and so on.
"""

from itertools import chain, combinations, compress, product

import numpy as np
import polars as pl

from clframe._inference.significance import q_values
from clframe._methods.weak_slices.design_effects import DesignEffects
from clframe._methods.weak_slices.errors_by_group import SUMS, ErrorsByGroup
from clframe._methods.weak_slices.fisher import fisher_more_errors
from clframe._methods.weak_slices.searched_columns import SearchedColumn
from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array
from clframe._stats.summary import Summary

_OTHER_SUMS = r"^other_.*$"
_TEST_INPUTS = (_OTHER_SUMS, "design_effect", "clusters")
"""The columns that a test reads besides the group's own sums."""
ROW_COUNTS = ("n", "n_unlabelled", "n_unscored")
SIZE = pl.col("right") + pl.col("wrong")
OTHER_SIZE = pl.col("other_right") + pl.col("other_wrong")
_ALL_ROWS_KEY = "everything"
_ALL_ROWS = pl.lit(0).alias(_ALL_ROWS_KEY)
"""A constant key, on which any group joins the sums of all rows."""


class SliceSearch:
    """One search, over the finest groups of a summary.

    Parameters
    ----------
    summary : Summary
        It has a slice for each finest group.
    columns : list of SearchedColumn
        The searched columns, with the codes of each finest group.
    missing_weights : DataFrame
        For each finest group, the weight of the missing rows that `could_be_right`, and of those
        that `could_be_wrong`. A row is missing if it lacks a label or the model's answer.
    errors : ErrorsByGroup
        The statistic that gives the sums of right and wrong rows.
    """

    def __init__(
        self,
        summary: Summary,
        columns: list[SearchedColumn],
        missing_weights: pl.DataFrame,
        errors: ErrorsByGroup,
    ) -> None:
        self._columns = columns
        codes = pl.DataFrame([code for column in columns for code in column.codes])
        self._code_columns = codes.columns
        row_counts = summary.row_counts.drop("n_positive")
        self._finest_counts = codes.with_columns(*row_counts, *missing_weights)
        sums = summary.get(errors)
        finest = sums.hstack(codes).with_row_index("finest_position")
        # For recall, most finest groups hold no positive, and so say nothing.
        self._finest = finest.filter(SIZE > 0).with_columns(_ALL_ROWS)

        self._design_effects = DesignEffects(summary, errors) if summary.plan.cluster else None
        self._overall_rate = sums.select((pl.col("wrong").sum() / SIZE.sum()).fill_nan(0)).item()
        self._overall_sums = self._finest.group_by([_ALL_ROWS_KEY]).agg(pl.col(SUMS).sum())

    # Finding the weak groups

    def find_weak_groups(self, depth: int, q: float) -> pl.DataFrame:
        """Return the findings that no others explain, with their row counts, p- and q-values.

        `depth` is the most columns in a group, and `q` is the false discovery rate.
        """
        groups = pl.concat(
            [
                self._make_groups([*chain(*levels)], depth=n_columns)
                for n_columns in range(1, depth + 1)
                for columns in combinations(self._columns, n_columns)
                for levels in product(*(column.levels for column in columns))
            ],
            how="diagonal",
        )
        groups = self.against_all_other_rows(groups).filter(SIZE > 0, OTHER_SIZE > 0)
        groups = groups.with_columns(p_value=self._p_values(groups))
        groups = groups.with_columns(q_value=q_values(pl.col("p_value")))

        findings = groups.filter(pl.col("q_value") <= q).with_row_index("finding")
        # This is the p-value up to which Benjamini and Hochberg's procedure rejected.
        cutoff = q * len(findings) / max(len(groups), 1)
        findings = findings.filter(self._survives_missing_rows(findings))

        findings = self._drop_ranges_that_are_weak_in_part(findings, cutoff)
        findings = self._drop_those_explained_by_parents(findings, cutoff)
        pairs = self._drop_pairs_explained_by_pairs(findings.filter(depth=2), cutoff)
        findings = pl.concat([findings.filter(depth=1), pairs])
        findings = self._drop_those_explained_by_parts(findings, cutoff)
        counts = self._counts_of_groups(findings)
        return findings.with_columns(counts[name] for name in ROW_COUNTS)

    def _make_groups(self, grouping: list[str], depth: int) -> pl.DataFrame:
        """Return the groups of these code columns, with `depth`, `design_effect` and `clusters`."""
        groups = _add_up(self._finest, grouping).with_columns(depth=depth)
        if self._design_effects is None:
            # Without clusters the variance is not inflated, and no degrees of freedom are lost.
            return groups.with_columns(design_effect=1.0, clusters=np.inf).drop_nulls(grouping)
        numbered = groups.select(grouping).with_row_index()
        members = self._finest.join(numbered, on=grouping, nulls_equal=True)
        # Finest groups without any rows that count stay in group 0, to which they add nothing.
        group_of_finest = np.zeros(len(self._finest_counts), int)
        group_of_finest[members["finest_position"]] = members["index"]
        design_effect, n_clusters = self._design_effects.for_grouping(group_of_finest)
        return groups.with_columns(
            design_effect=design_effect[: len(groups)], clusters=n_clusters[: len(groups)]
        ).drop_nulls(grouping)

    def against_all_other_rows(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Return the groups with the sums of all rows outside each, as `other_<sum>`."""
        return _against_remainder(
            groups.with_columns(_ALL_ROWS), self._overall_sums, on=[_ALL_ROWS_KEY]
        )

    @np.errstate(all="ignore")
    def _p_values(self, groups: pl.DataFrame) -> pl.Series:
        """Return the one-sided p-value that each group errs more than the rows set against it."""
        rate, size = self._rate_and_effective_size(groups, prefix="")
        other_rate, other_size = self._rate_and_effective_size(groups, prefix="other_")
        p_values = fisher_more_errors(rate, size, other_rate, other_size)
        if self._design_effects:
            # The variance was estimated from the clusters, so the normal deviate of each p-value
            # is referred to Student's t. Each of the two error rates costs a degree of freedom:
            # one is taken off here, and `tail_probability` takes off the other.
            deviates = proportions.critical_value(p_values)
            n_clusters = groups["clusters"].to_numpy()
            student_p_values = proportions.tail_probability(deviates, n_clusters - 1)
            p_values = np.maximum(p_values, student_p_values)
            p_values = np.nan_to_num(p_values, nan=1)
        return pl.Series(p_values)

    def _rate_and_effective_size(self, groups: pl.DataFrame, prefix: str) -> tuple[Array, Array]:
        """Return the error rate, and the number of plain rows that would be as informative.

        `prefix` is "" for the groups themselves, and "other_" for the rows set against them.
        """

        def typical_weight(side: str) -> Array:
            """Return the sum of squared weights over the sum of weights, for "right" or "wrong".

            This is the divisor in Kish's effective sample size. A group without such rows takes
            the figure of the whole frame.
            """
            total = groups[f"{prefix}{side}"].to_numpy()
            squares = groups[f"{prefix}{side}_squares"].to_numpy()
            overall = self._overall_sums[f"{side}_squares"] / self._overall_sums[side]
            return np.where(total > 0, squares / total, overall)

        wrong = groups[f"{prefix}wrong"].to_numpy()
        size = groups[f"{prefix}right"].to_numpy() + wrong
        rate = wrong / size
        right_weight = typical_weight("right")
        wrong_weight = typical_weight("wrong")
        # In the variance of a rate, the weight of the rarer kind of row counts most. The mix is
        # taken at the group's own rate or at the overall one, whichever gives the smaller size.
        row_weight = np.maximum(
            rate * right_weight + (1 - rate) * wrong_weight,
            self._overall_rate * right_weight + (1 - self._overall_rate) * wrong_weight,
        )
        return rate, size / (row_weight * groups["design_effect"].to_numpy())

    def _survives_missing_rows(self, findings: pl.DataFrame) -> pl.Series:
        """Return whether each finding still has the higher error rate in its most favourable case.

        In that case the missing rows inside the group are right, and the missing rows outside it
        are wrong. Only the rates are compared, and the test is not repeated.
        """
        counts = self._counts_of_groups(findings)
        best_rate = pl.col("wrong") / (SIZE + counts["could_be_right"])
        all_could_be_wrong = pl.lit(self._finest_counts["could_be_wrong"].sum())
        other_wrong = pl.col("other_wrong") + (all_could_be_wrong - counts["could_be_wrong"])
        worst_other_rate = other_wrong / (other_wrong + pl.col("other_right"))
        return findings.select(best_rate > worst_other_rate).to_series()

    def _counts_of_groups(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Return `ROW_COUNTS`, `could_be_right` and `could_be_wrong`, in the groups' order."""
        counts = pl.exclude(self._code_columns)
        counts_by_grouping = [
            self._finest_counts.group_by(grouping).agg(counts.sum()).drop_nulls(grouping)
            for grouping in self._groupings_in(groups)
        ]
        # The empty frame supplies every code column, also those that no group uses.
        all_counts = pl.concat([self._finest_counts.clear(), *counts_by_grouping], how="diagonal")
        joined = groups.select(self._code_columns).join(
            all_counts, on=self._code_columns, how="left", nulls_equal=True, maintain_order="left"
        )
        return joined.select(counts)

    def _groupings_in(self, groups: pl.DataFrame) -> list[list[str]]:
        """Return each set of code columns that defines at least one of these groups."""
        is_used = groups.select(pl.col(self._code_columns).is_not_null())
        patterns = is_used.unique().sort(self._code_columns).to_numpy()
        return [list(compress(self._code_columns, pattern)) for pattern in patterns]

    # Dropping the findings that others explain

    def _with_grouping(self, groups: pl.DataFrame, grouping: list[str]) -> pl.DataFrame:
        """Return the groups that are defined by exactly these code columns."""
        return groups.filter(
            pl.col(name).is_not_null() == (name in grouping) for name in self._code_columns
        )

    def _drop_ranges_that_are_weak_in_part(
        self, findings: pl.DataFrame, cutoff: float
    ) -> pl.DataFrame:
        """Return the findings, without a range whose values that were not found are sound.

        They are sound if together they are not significant, and the found values are worse. Those
        values then give the weak stretch its true ends.
        """
        kept = findings
        for grouping, column in product(self._groupings_in(findings), self._columns):
            if not column.is_range(grouping):
                continue
            by_value = [*grouping, column.value_codes.name]
            ranges = self._with_grouping(findings, grouping)
            weak_values = _add_up(self._with_grouping(findings, by_value), grouping)
            weak_values = weak_values.join(ranges.drop(*SUMS, _ALL_ROWS_KEY), on=grouping)
            within_range = _against_remainder(weak_values, ranges, on=grouping)
            remainders = within_range.with_columns(
                pl.col(f"other_{name}").alias(name) for name in SUMS
            )
            remainders = remainders.drop(_OTHER_SUMS).join(
                ranges.select("finding", _OTHER_SUMS), on="finding", maintain_order="left"
            )
            is_worse = self._p_values(within_range).fill_nan(1) <= cutoff
            is_sound = self._p_values(remainders).fill_nan(0) > cutoff
            kept = kept.join(within_range.filter(is_worse & is_sound), on="finding", how="anti")
        return kept

    def _drop_those_explained_by_parents(
        self, findings: pl.DataFrame, cutoff: float
    ) -> pl.DataFrame:
        """Return the findings that err more than the remainder of each finding that holds them."""
        kept = findings
        groupings = self._groupings_in(findings)
        for grouping in groupings:
            if not any(set(other) > set(grouping) for other in groupings):
                continue
            parents = self._with_grouping(findings, grouping)
            others = findings.join(parents, on="finding", how="anti")
            within_parent = _against_remainder(others, parents, on=grouping)
            no_worse = within_parent.filter(self._p_values(within_parent) > cutoff)
            kept = kept.join(no_worse, on="finding", how="anti")
        return kept

    def _drop_pairs_explained_by_pairs(self, pairs: pl.DataFrame, cutoff: float) -> pl.DataFrame:
        """Return the pairs that stay significant without the rows of more significant pairs.

        With three columns or more, a pair can look weak just because it overlaps one that is.
        """
        members_by_grouping = [
            self._finest.join(
                self._with_grouping(pairs, grouping).select(*grouping, "finding", "p_value"),
                on=grouping,
            )
            for grouping in self._groupings_in(pairs)
        ]
        if not members_by_grouping:
            return pairs
        # Each finest group is given to the most significant pair that holds it.
        is_most_significant = pl.col("p_value") == pl.col("p_value").min().over("finest_position")
        members = pl.concat(members_by_grouping).filter(is_most_significant)
        remainders = _add_up(members, ["finding"])
        remainders = remainders.join(pairs.select("finding", *_TEST_INPUTS), on="finding")
        still_weak = remainders.filter(self._p_values(remainders) <= cutoff)
        return pairs.join(still_weak, on="finding", how="semi")

    def _drop_those_explained_by_parts(self, findings: pl.DataFrame, cutoff: float) -> pl.DataFrame:
        """Return the findings that stay significant without the rows of finer findings."""
        groupings = self._groupings_in(findings)
        # The finest come first, so that a finding that is dropped explains no other.
        for grouping in sorted(groupings, key=len, reverse=True):
            finer = [other for other in groupings if self._is_finer(other, grouping)]
            if not finer:
                continue
            outside = self._finest
            for other in finer:
                outside = outside.join(self._with_grouping(findings, other), on=other, how="anti")
            tested = self._with_grouping(findings, grouping).select(
                *grouping, "finding", *_TEST_INPUTS
            )
            remainders = _add_up(outside, grouping).join(tested, on=grouping)
            still_weak = remainders.filter(self._p_values(remainders) <= cutoff)
            explained = tested.join(still_weak, on="finding", how="anti")
            findings = findings.join(explained, on="finding", how="anti")
        return findings

    def _is_finer(self, other: list[str], grouping: list[str]) -> bool:
        """Return whether the groups of `other` can be what makes one of `grouping` look weak."""

        def searched(codes: list[str]) -> set[str]:
            return {column.name for column in self._columns if column.levels[0][0] in codes}

        is_value_in_range = any(
            column.is_range(grouping) and other == column.levels[-1] for column in self._columns
        )
        return (
            set(other) > set(grouping) or searched(other) > searched(grouping) or is_value_in_range
        )


def _add_up(finest: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """Return `SUMS` for each combination of these columns, with the key that joins all rows."""
    return finest.group_by(by).agg(pl.col(SUMS).sum()).with_columns(_ALL_ROWS)


def _against_remainder(groups: pl.DataFrame, parents: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    """Return each group with the sums of the rest of its parent, as `other_<sum>`.

    A group's parent is the larger group that holds it, and agrees with it in the columns `on`.
    Groups that have no parent are left out.
    """
    parent_sums = parents.select(*on, pl.col(SUMS).name.prefix("other_"))
    joined = groups.drop(_OTHER_SUMS).join(parent_sums, on=on)

    def remainder(name: str) -> pl.Expr:
        """Return the parent's sum less the group's, or zero if only rounding error is left."""
        difference = pl.col(f"other_{name}") - pl.col(name)
        # Where the group is all of its parent, the weights cancel only up to rounding error.
        exceeds_rounding = difference > pl.col(name) * 1e-10
        return (difference * exceeds_rounding).alias(f"other_{name}")

    return joined.with_columns(remainder(name) for name in SUMS)
