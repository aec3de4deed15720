"""The search behind `weak_slices`: which groups of rows err significantly more than the rest.

A *finest group* is one combination of values of all the searched columns, and is a slice of the
summary. A *group* is the rows with one value of one column (a single), or with one value of each of
two columns (a pair). Each group is tested against all other rows by Fisher's exact test, and those
that pass Benjamini and Hochberg's correction are the *findings*.

A weak group makes the groups that overlap it look weak too. So these findings are dropped, each by
a second test at the search's own cut-off:

1. a pair that is no worse than the remainder of a single that was found and holds it;
2. a pair that is not significant without the rows of more significant pairs;
3. a single that is not significant without the pairs that were found inside it.

A frame of groups has a *code column* for each searched column. A value's code is the position of
the first finest group that has that value, so even a null value has one, and a null code means that
the column is not part of the group. The frame also has the group's `SUMS`: the total weights of its
`right` and `wrong` rows, and the sums of their squared weights, `right_squares` and
`wrong_squares`. Once the group has been set against other rows, it has their sums too, as
`other_right`, `other_wrong` and so on.
"""

from itertools import combinations, compress

import numpy as np
import polars as pl

from clframe._call.assembly import assemble
from clframe._inference import notes
from clframe._inference.significance import fisher_more_errors, q_values
from clframe._methods.weak_slices.design_effects import DesignEffects
from clframe._methods.weak_slices.errors_by_group import SUMS, ErrorsByGroup
from clframe._metrics.uncertainty import proportions
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.summary import Summary

SCHEMA = Schema(
    "weak_slices",
    ("n", "value", "rest", "p_value", "q_value", "excess_errors", "slice", "notes"),
    identifying_columns=("n", "slice", "value", "rest"),
)

_OTHER_SUMS = r"^other_.*$"
_TEST_INPUTS = (_OTHER_SUMS, "design_effect", "clusters")
"""The columns that a test reads besides the group's own sums."""
_ROW_COUNTS = ("n", "n_unlabelled", "n_unscored")
_SIZE = pl.col("right") + pl.col("wrong")
_OTHER_SIZE = pl.col("other_right") + pl.col("other_wrong")
_ALL_ROWS_KEY = "everything"
_ALL_ROWS = pl.lit(0).alias(_ALL_ROWS_KEY)
"""A constant key, on which any group joins the sums of all rows."""


class SliceSearch:
    """One search, over the finest groups of a summary.

    Parameters
    ----------
    summary : Summary
        Its keys are the searched columns, and after them an upper edge for each that has ranges.
    missing_weights : DataFrame
        For each finest group, the weight of the missing rows that `could_be_right`, and of those
        that `could_be_wrong`. A row is missing if it lacks a label or the model's answer.
    range_positions : list of int
        The positions of the searched columns that may have been cut into ranges. Their keys are
        then lower edges. Where the upper edge is null, the key is a plain value after all.
    errors : ErrorsByGroup
        The statistic that gives the sums of right and wrong rows.
    higher_is_better : bool
        Whether the metric is the share of right rows, and not of wrong ones.
    """

    def __init__(
        self,
        summary: Summary,
        missing_weights: pl.DataFrame,
        range_positions: list[int],
        errors: ErrorsByGroup,
        higher_is_better: bool,
    ) -> None:
        keys = summary.plan.slicing.keys
        n_searched = len(keys) - len(range_positions)
        self._column_names = [key.name for key in keys[:n_searched]]
        self._code_columns = [f"column_{position}" for position in range(n_searched)]
        self._higher_is_better = higher_is_better
        self._worst_loss = errors.worst_loss

        # The actual values of each finest group, in which a code is a row number.
        upper_edges = [f"column_{position}_high" for position in range_positions]
        value_columns = [*self._code_columns, *upper_edges]
        self._values = pl.DataFrame(
            dict(zip(value_columns, summary.keys.group_keys(), strict=True))
        )
        # A search is of one class at a time, whose label is then the first key of the result.
        is_by_class = summary.plan.labelling.average == "per_class"
        self._class_keys = summary.keys.result_columns()[:1] if is_by_class else []

        # Replace each value by its code: the first row number at which the value occurs.
        codes = self._values.with_row_index().select(
            pl.col("index").min().over(column).alias(column) for column in self._code_columns
        )
        row_counts = summary.row_counts.drop("n_positive")
        self._finest_counts = codes.with_columns(*row_counts, *missing_weights)
        sums = summary.get(errors)
        finest = sums.hstack(codes).with_row_index("finest_position")
        # For recall, most finest groups hold no positive, and so say nothing.
        self._finest = finest.filter(_SIZE > 0).with_columns(_ALL_ROWS)

        self._design_effects = DesignEffects(summary, errors) if summary.plan.cluster else None
        self._overall_rate = sums.select((pl.col("wrong").sum() / _SIZE.sum()).fill_nan(0)).item()
        self._overall_sums = self._finest.group_by([_ALL_ROWS_KEY]).agg(pl.col(SUMS).sum())

    # Finding the weak groups

    def find_weak_groups(self, depth: int, q: float) -> pl.DataFrame:
        """Return the findings that no others explain, as groups with `p_value` and `q_value`.

        `depth` is the most columns in a group, and `q` is the false discovery rate.
        """
        groupings = [
            list(grouping)
            for n_columns in range(1, depth + 1)
            for grouping in combinations(self._code_columns, n_columns)
        ]
        groups = pl.concat([self._make_groups(grouping) for grouping in groupings], how="diagonal")
        groups = self._against_all_other_rows(groups).filter(_SIZE > 0, _OTHER_SIZE > 0)
        groups = groups.with_columns(p_value=self._p_values(groups))
        groups = groups.with_columns(q_value=q_values(pl.col("p_value")))

        findings = groups.filter(pl.col("q_value") <= q).with_row_index("finding")
        # This is the p-value up to which Benjamini and Hochberg's procedure rejected.
        cutoff = q * len(findings) / max(len(groups), 1)
        findings = findings.filter(self._survives_missing_rows(findings))

        singles = findings.filter(depth=1)
        pairs = findings.filter(depth=2)
        pairs = self._drop_pairs_explained_by_singles(pairs, singles, cutoff)
        pairs = self._drop_pairs_explained_by_pairs(pairs, cutoff)
        singles = self._drop_singles_explained_by_pairs(singles, pairs, cutoff)
        return pl.concat([singles, pairs])

    def _make_groups(self, grouping: list[str]) -> pl.DataFrame:
        """Return the groups of these code columns, with `depth`, `design_effect` and `clusters`."""
        groups = _add_up(self._finest, grouping).with_columns(depth=len(grouping))
        if self._design_effects is None:
            # Without clusters the variance is not inflated, and no degrees of freedom are lost.
            return groups.with_columns(design_effect=1.0, clusters=np.inf)
        members = self._finest.join(groups.select(grouping).with_row_index(), on=grouping)
        # Finest groups without any rows that count stay in group 0, to which they add nothing.
        group_of_finest = np.zeros(len(self._finest_counts), int)
        group_of_finest[members["finest_position"]] = members["index"]
        design_effect, n_clusters = self._design_effects.for_grouping(group_of_finest)
        return groups.with_columns(
            design_effect=design_effect[: len(groups)], clusters=n_clusters[: len(groups)]
        )

    def _against_all_other_rows(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Return the groups with the sums of all rows outside each, as `other_<sum>`."""
        return _against_remainder(groups, self._overall_sums, on=_ALL_ROWS_KEY)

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
        best_rate = pl.col("wrong") / (_SIZE + counts["could_be_right"])
        all_could_be_wrong = pl.lit(self._finest_counts["could_be_wrong"].sum())
        other_wrong = pl.col("other_wrong") + (all_could_be_wrong - counts["could_be_wrong"])
        worst_other_rate = other_wrong / (other_wrong + pl.col("other_right"))
        return findings.select(best_rate > worst_other_rate).to_series()

    def _counts_of_groups(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Return `_ROW_COUNTS`, `could_be_right` and `could_be_wrong`, in the groups' order."""
        counts = pl.exclude(self._code_columns)
        counts_by_grouping = [
            self._finest_counts.group_by(grouping).agg(counts.sum())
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

    def _drop_pairs_explained_by_singles(
        self, pairs: pl.DataFrame, singles: pl.DataFrame, cutoff: float
    ) -> pl.DataFrame:
        """Return the pairs that err more than the remainder of each single that holds them."""
        for (column,) in self._groupings_in(singles):
            within_single = _against_remainder(pairs, singles, on=column)
            no_worse = within_single.filter(self._p_values(within_single) > cutoff)
            pairs = pairs.join(no_worse, on="finding", how="anti")
        return pairs

    def _drop_pairs_explained_by_pairs(self, pairs: pl.DataFrame, cutoff: float) -> pl.DataFrame:
        """Return the pairs that stay significant without the rows of more significant pairs.

        With three columns or more, a pair can look weak just because it overlaps one that is.
        """
        members_by_grouping = [
            self._finest.join(pairs.select(*grouping, "finding", "p_value"), on=grouping)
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

    def _drop_singles_explained_by_pairs(
        self, singles: pl.DataFrame, pairs: pl.DataFrame, cutoff: float
    ) -> pl.DataFrame:
        """Return the singles that stay significant without the rows of the pairs inside them."""
        pair_groupings = self._groupings_in(pairs)
        for (column,) in self._groupings_in(singles):
            outside_pairs = self._finest
            for grouping in pair_groupings:
                if column in grouping:
                    outside_pairs = outside_pairs.join(pairs, on=grouping, how="anti")
            column_singles = singles.filter(pl.col(column).is_not_null())
            test_inputs = column_singles.select(column, "finding", *_TEST_INPUTS)
            remainders = _add_up(outside_pairs, [column]).join(test_inputs, on=column)
            still_weak = remainders.filter(self._p_values(remainders) <= cutoff)
            is_still_weak = pl.col("finding").is_in(still_weak["finding"].implode())
            singles = singles.filter(pl.col(column).is_null() | is_still_weak)
        return singles

    # The result

    def result_table(self, findings: pl.DataFrame) -> pl.DataFrame:
        """Return the table of `weak_slices` for these findings, the most excess errors first."""
        counts = self._counts_of_groups(findings)
        findings = findings.with_columns(counts[name] for name in _ROW_COUNTS)
        findings = self._merge_neighbouring_ranges(findings)

        n_rows, n_unlabelled, n_unscored = (findings[name].to_numpy() for name in _ROW_COUNTS)
        note_bits = notes.bits_where(
            unlabelled=notes.are_labels_scarce(n_unlabelled, n_rows), unscored=n_unscored > 0
        )
        # For a mean loss, `wrong` is in units of the worst loss, so multiplying by that restores
        # the metric's scale. For a proportion the factor is 1.
        numerator = "right" if self._higher_is_better else "wrong"
        wrong_at_other_rate = _SIZE * pl.col("other_wrong") / _OTHER_SIZE
        figures = findings.select(
            n=n_rows,
            notes=notes.bits_to_text(note_bits),
            value=pl.col(numerator) / _SIZE * self._worst_loss,
            rest=pl.col(f"other_{numerator}") / _OTHER_SIZE * self._worst_loss,
            p_value="p_value",
            q_value="q_value",
            excess_errors=(pl.col("wrong") - wrong_at_other_rate) * self._worst_loss,
            slice=self._describe(findings),
        )

        keys = [key.gather(np.zeros(len(findings), int)) for key in self._class_keys]
        for name, column in zip(self._column_names, self._code_columns, strict=True):
            keys.append(self._values[column].gather(findings[column]).alias(name))
        table = assemble(SCHEMA, keys, np.arange(len(findings)), more=(), **figures.to_dict())
        table = table.insert_column(0, table.drop_in_place("slice"))
        return table.sort("excess_errors", "slice", descending=[True, False])

    def _merge_neighbouring_ranges(self, findings: pl.DataFrame) -> pl.DataFrame:
        """Return the findings with each run of neighbouring ranges as one.

        A code column then has the run's first range, and a new column `<column>_last` its last.
        """
        findings = findings.with_columns(pl.col(self._code_columns).name.suffix("_last"))
        for column in self._code_columns:
            if f"{column}_high" in self._values:
                findings = self._against_all_other_rows(self._merge_runs(findings, column))
        return findings

    def _merge_runs(self, findings: pl.DataFrame, column: str) -> pl.DataFrame:
        """Return the findings, merged where they differ only by adjacent ranges of this column.

        A merged finding has the sums of its parts, and the smallest of their p- and q-values.
        """
        # The ranges are ranked by their lower edges, so neighbours differ in rank by 1.
        is_range = pl.col(f"{column}_high").is_not_null()
        range_ranks = self._values.select(pl.when(is_range).then(pl.col(column).rank("dense")))
        findings = findings.with_columns(
            range_rank=range_ranks.to_series().gather(findings[column]).cast(pl.Int64)
        )
        other_columns = []
        for name in self._code_columns:
            if name != column:
                other_columns += [name, f"{name}_last"]
        continues_run = pl.all_horizontal(
            pl.col("range_rank").diff() == 1,
            *(pl.col(name).eq_missing(pl.col(name).shift()) for name in other_columns),
        )
        starts_run = ~continues_run.fill_null(False)
        return (
            findings.sort(*other_columns, "range_rank")
            .group_by(run=starts_run.cum_sum(), maintain_order=True)
            .agg(
                pl.col(*other_columns, column).first(),
                pl.col(f"{column}_last").last(),
                pl.col(*SUMS, *_ROW_COUNTS).sum(),
                pl.col("p_value", "q_value").min(),
                _ALL_ROWS,
            )
        )

    def _describe(self, findings: pl.DataFrame) -> pl.Expr:
        """Return each finding as text, such as "country=FR, amount=[10.0, 25.0)"."""
        conditions = []
        for name, column in zip(self._column_names, self._code_columns, strict=True):
            condition = pl.lit(f"{name}=") + self._describe_value(findings, column)
            conditions.append(pl.when(findings[column].is_not_null()).then(condition))
        return pl.concat_str(conditions, separator=", ", ignore_nulls=True)

    def _describe_value(self, findings: pl.DataFrame, column: str) -> pl.Expr:
        """Return each finding's value or range in one code column, as text."""
        value = _as_text(self._values[column].gather(findings[column]))
        if f"{column}_high" not in self._values:
            return value
        upper_edge = self._values[f"{column}_high"].gather(findings[f"{column}_last"])
        # A range of floats ends before its upper edge, and any other range ends at it.
        bracket = ")" if upper_edge.dtype.is_float() else "]"
        interval = "[" + value + ", " + _as_text(upper_edge) + bracket
        return pl.when(upper_edge.is_null()).then(value).otherwise(interval)


def _add_up(finest: pl.DataFrame, by: list[str]) -> pl.DataFrame:
    """Return `SUMS` for each combination of these columns, with the key that joins all rows."""
    return finest.group_by(by).agg(pl.col(SUMS).sum()).with_columns(_ALL_ROWS)


def _against_remainder(groups: pl.DataFrame, parents: pl.DataFrame, on: str) -> pl.DataFrame:
    """Return each group with the sums of the rest of its parent, as `other_<sum>`.

    A group's parent is the larger group that holds it, and agrees with it in the column `on`.
    Groups that have no parent are left out.
    """
    parent_sums = parents.select(on, pl.col(SUMS).name.prefix("other_"))
    joined = groups.drop(_OTHER_SUMS).join(parent_sums, on=on)

    def remainder(name: str) -> pl.Expr:
        """Return the parent's sum less the group's, or zero if only rounding error is left."""
        difference = pl.col(f"other_{name}") - pl.col(name)
        # Where the group is all of its parent, the weights cancel only up to rounding error.
        exceeds_rounding = difference > pl.col(name) * 1e-10
        return (difference * exceeds_rounding).alias(f"other_{name}")

    return joined.with_columns(remainder(name) for name in SUMS)


def _as_text(values: pl.Series) -> pl.Expr:
    """Return the values as a literal column of text, with "null" for a missing one."""
    if values.dtype == pl.Duration:
        values = values.dt.to_string("polars")
    elif values.dtype == pl.Binary:
        values = values.bin.encode("hex")
    return pl.lit(values.cast(pl.String).fill_null("null"))
