"""The search behind `weak_slices`: its tests, and which findings others explain."""

from itertools import combinations, compress

import numpy as np
import polars as pl

from clframe._call.assembly import assemble
from clframe._inference import notes
from clframe._inference.notes import are_labels_scarce
from clframe._inference.significance import fisher_more_errors, q_values
from clframe._methods.weak_slices import errors_by_group
from clframe._methods.weak_slices.errors_by_group import SUMS, DesignEffects, ErrorsByGroup
from clframe._metrics.uncertainty import proportions
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.summary import Summary

_OF_THE_TEST = (r"^other_.*$", "design_effect", "clusters")
_ROWS = ("n", "n_unlabelled", "n_unscored")
_SIZE = pl.col("right") + pl.col("wrong")


SCHEMA = Schema(
    "weak_slices",
    ("n", "value", "rest", "p_value", "q_value", "excess_errors", "slice", "notes"),
    identifying_columns=("n", "slice", "value", "rest"),
)


class Search:
    """A group is a code for each searched column, null for a column that is not part of it.

    A value's code is the position of the first finest slice that has it. The keys at the positions
    in `ranged` may be lower edges, and their upper edges come after all searched columns.
    """

    def __init__(
        self,
        summary: Summary,
        gaps: pl.DataFrame,
        ranged: list[int],
        errors: ErrorsByGroup,
        higher_is_better: bool,
    ) -> None:
        self._slicing, self._higher_is_better = summary.plan.slicing, higher_is_better
        self._keys = [f"column_{i}" for i in range(len(self._slicing.keys) - len(ranged))]
        names = [*self._keys, *(f"column_{i}_high" for i in ranged)]
        self._slices = pl.DataFrame(dict(zip(names, summary.keys.group_keys(), strict=True)))
        self._class = [
            key
            for key in summary.keys.result_columns()[:1]
            if summary.plan.labelling.average == "per_class"
        ]
        finest, self._worst = summary.get(errors), errors.worst
        codes = self._slices.with_row_index().select(
            pl.col("index").min().over(key).alias(key) for key in self._keys
        )
        self._sizes = codes.with_columns(*summary.row_counts.drop("n_positive"), *gaps)
        # For recall, most finest groups hold no positive, and say nothing.
        self._finest = finest.hstack(codes).with_row_index("member").filter(_SIZE > 0)
        self._finest = self._finest.with_columns(everything=0)
        self._effects = DesignEffects(summary, errors) if summary.plan.cluster else None
        self._rate = finest.select((pl.col("wrong").sum() / _SIZE.sum()).fill_nan(0)).item()
        self._whole = errors_by_group.add_up(self._finest, ["everything"])

    def findings(self, depth: int, q: float) -> pl.DataFrame:
        groupings = [list(g) for size in range(depth) for g in combinations(self._keys, size + 1)]
        groups = pl.concat(map(self._groups, groupings), how="diagonal")
        groups = self._beside(groups, self._whole, "everything").filter(
            _SIZE > 0, pl.col("other_right") + pl.col("other_wrong") > 0
        )
        groups = groups.with_columns(p_value=self._test(groups))
        tested = groups.with_columns(q_value=q_values(pl.col("p_value")))
        found = tested.filter(pl.col("q_value") <= q).with_row_index("finding")
        cutoff = q * len(found) / max(len(tested), 1)
        found = found.filter(self._survives(found))
        singles, pairs = found.filter(depth=1), found.filter(depth=2)
        pairs = self._not_explained_by_parents(pairs, singles, cutoff)
        pairs = self._not_explained_by_surer_pairs(pairs, cutoff)
        return pl.concat([self._not_explained_by_pairs(singles, pairs, cutoff), pairs])

    def table(self, findings: pl.DataFrame) -> pl.DataFrame:
        side = "right" if self._higher_is_better else "wrong"
        other_size = pl.col("other_right") + pl.col("other_wrong")
        findings = self._joined(findings.with_columns(*self._sums_in(findings)[:, :3]))
        values = pl.DataFrame(self._slices[key].gather(findings[key]) for key in self._keys)
        parts = [
            pl.when(findings[column].is_not_null()).then(
                pl.lit(f"{key.name}=") + self._named(column, findings)
            )
            for key, column in zip(self._slicing.keys, self._keys, strict=False)
        ]
        n, unlabelled, unscored = (findings[name].to_numpy() for name in _ROWS)
        figures = findings.select(
            n=n,
            notes=notes.bits_to_text(
                notes.bits_where(unlabelled=are_labels_scarce(unlabelled, n), unscored=unscored > 0)
            ),
            value=pl.col(side) / _SIZE * self._worst,
            rest=pl.col(f"other_{side}") / other_size * self._worst,
            p_value="p_value",
            q_value="q_value",
            excess_errors=(pl.col("wrong") - _SIZE * pl.col("other_wrong") / other_size)
            * self._worst,
            slice=pl.concat_str(parts, separator=", ", ignore_nulls=True),
        )
        keys = [
            column.alias(key.name) for column, key in zip(values, self._slicing.keys, strict=False)
        ]
        keys = [*(key.gather(np.zeros(len(values), int)) for key in self._class), *keys]
        table = assemble(SCHEMA, keys, np.arange(len(values)), (), **figures.to_dict())
        table = table.insert_column(0, table.drop_in_place("slice"))
        return table.sort("excess_errors", "slice", descending=[True, False])

    def _joined(self, findings: pl.DataFrame) -> pl.DataFrame:
        """With neighbouring ranges as one finding, whose last range is `<column>_last`."""
        findings = findings.with_columns(pl.col(self._keys).name.suffix("_last"))
        for key in (key for key in self._keys if f"{key}_high" in self._slices):
            is_range = pl.col(f"{key}_high").is_not_null()
            order = self._slices.select(
                pl.when(is_range).then(pl.col(key).rank("dense"))
            ).to_series()
            others = [f"{k}{end}" for k in self._keys if k != key for end in ("", "_last")]
            ordered = findings.with_columns(place=order.gather(findings[key]).cast(pl.Int64))
            follows = pl.all_horizontal(
                pl.col("place").diff() == 1,
                *(pl.col(k).eq_missing(pl.col(k).shift()) for k in others),
            )
            findings = (
                ordered.sort(*others, "place")
                .group_by(run=(~follows.fill_null(False)).cum_sum(), maintain_order=True)
                .agg(
                    pl.col(*others, key).first(),
                    pl.col(f"{key}_last").last(),
                    pl.col(*SUMS, *_ROWS).sum(),
                    pl.col("p_value", "q_value").min(),
                    everything=0,
                )
            )
            findings = self._beside(findings, self._whole, "everything")
        return findings

    def _groupings_in(self, findings: pl.DataFrame) -> list[list[str]]:
        used = findings.select(pl.col(self._keys).is_not_null()).unique().sort(self._keys)
        return [list(compress(self._keys, flags)) for flags in used.to_numpy()]

    def _sums_in(self, findings: pl.DataFrame) -> pl.DataFrame:
        """Of the row counts, and of what the missing rows could be."""
        sums = pl.exclude(self._keys)
        sizes = [self._sizes.group_by(by).agg(sums.sum()) for by in self._groupings_in(findings)]
        every = pl.concat([self._sizes.clear(), *sizes], how="diagonal")
        keys = findings.select(self._keys)
        found = keys.join(every, self._keys, "left", nulls_equal=True, maintain_order="left")
        return found.select(sums)

    def _survives(self, findings: pl.DataFrame) -> pl.Series:
        """Whether a group still errs more with its missing rows right, and all others wrong."""
        own, wrong, other = self._sums_in(findings), pl.col("wrong"), pl.col("other_wrong")
        more = pl.lit(self._sizes["could_be_wrong"].sum()) - own["could_be_wrong"]
        worst_of_rest = (other + more) / (other + more + pl.col("other_right"))
        survives = wrong / (_SIZE + own["could_be_right"]) > worst_of_rest
        return findings.select(survives).to_series()

    def _named(self, column: str, findings: pl.DataFrame) -> pl.Expr:
        value = _spelt(self._slices[column].gather(findings[column]))
        if f"{column}_high" not in self._slices:
            return value
        high = self._slices[f"{column}_high"].gather(findings[f"{column}_last"])
        named = "[" + value + ", " + _spelt(high) + (")" if high.dtype.is_float() else "]")
        return pl.when(high.is_null()).then(value).otherwise(named)

    def _add_up(self, finest: pl.DataFrame, by: list[str]) -> pl.DataFrame:
        return errors_by_group.add_up(finest, by).with_columns(everything=0)

    def _groups(self, by: list[str]) -> pl.DataFrame:
        groups = self._add_up(self._finest, by).with_columns(depth=len(by))
        if self._effects is None:
            return groups.with_columns(design_effect=1.0, clusters=np.inf)
        numbered = groups.select(by).with_row_index()
        members, group = self._finest.join(numbered, on=by), np.zeros(len(self._sizes), int)
        group[members["member"]] = members["index"]
        effect, clusters = (each[: len(groups)] for each in self._effects.with_clusters(group))
        return groups.with_columns(design_effect=effect, clusters=clusters)

    def _beside(self, groups: pl.DataFrame, wholes: pl.DataFrame, on: str) -> pl.DataFrame:
        """Each group with what remains of the whole that it is part of, as `other_<sum>`."""
        joined = groups.drop(r"^other_.*$").join(
            wholes.select(on, pl.col(SUMS).name.prefix("other_")), on=on
        )

        def remainder(name: str) -> pl.Expr:
            left = pl.col(f"other_{name}") - pl.col(name)
            # Weights that cancel leave rounding dust.
            return (left * (left > pl.col(name) * 1e-10)).alias(f"other_{name}")

        return joined.with_columns(map(remainder, SUMS))

    @np.errstate(all="ignore")
    def _test(self, groups: pl.DataFrame) -> pl.Series:
        """The p-value that each group errs more than the one beside it."""

        def rate_and_size(prefix: str) -> tuple[Array, Array]:
            def read(name: str) -> Array:
                return groups[prefix + name].to_numpy()

            def row_weight(side: str) -> Array:
                overall = self._whole[f"{side}_squares"] / self._whole[side]
                return np.where(read(side) > 0, read(f"{side}_squares") / read(side), overall)

            size = read("right") + read("wrong")
            rate, right, wrong = read("wrong") / size, row_weight("right"), row_weight("wrong")
            # Taken at the group's own rate or the overall one, whichever claims less.
            weight = np.maximum(*(r * right + (1 - r) * wrong for r in (rate, self._rate)))
            return rate, size / (weight * groups["design_effect"].to_numpy())

        p_values = fisher_more_errors(*rate_and_size(""), *rate_and_size("other_"))
        if self._effects:
            # The variance was estimated, with two rates, from so many clusters.
            statistic = proportions.critical_value(p_values)
            units = groups["clusters"].to_numpy() - 1
            p_values = np.nan_to_num(
                np.maximum(p_values, proportions.tail_probability(statistic, units)), nan=1
            )
        return pl.Series(p_values)

    def _not_explained_by_parents(
        self, pairs: pl.DataFrame, singles: pl.DataFrame, cutoff: float
    ) -> pl.DataFrame:
        for (key,) in self._groupings_in(singles):
            in_parent = self._beside(pairs, singles, key)
            no_worse = in_parent.filter(self._test(in_parent) > cutoff)
            pairs = pairs.join(no_worse, on="finding", how="anti")
        return pairs

    def _not_explained_by_surer_pairs(self, pairs: pl.DataFrame, cutoff: float) -> pl.DataFrame:
        """With three columns, a pair can look weak just for overlapping the one that is."""
        memberships = [
            self._finest.join(pairs.select(*both, "finding", "p_value"), on=both)
            for both in self._groupings_in(pairs)
        ]
        if not memberships:
            return pairs
        is_surest = pl.col("p_value") == pl.col("p_value").min().over("member")
        remains = self._add_up(pl.concat(memberships).filter(is_surest), ["finding"])
        remains = remains.join(pairs.select("finding", *_OF_THE_TEST), on="finding")
        return pairs.join(remains.filter(self._test(remains) <= cutoff), on="finding", how="semi")

    def _not_explained_by_pairs(
        self, singles: pl.DataFrame, pairs: pl.DataFrame, cutoff: float
    ) -> pl.DataFrame:
        paired = self._groupings_in(pairs)
        for (key,) in self._groupings_in(singles):
            outside = self._finest
            for both in (each for each in paired if key in each):
                outside = outside.join(pairs, on=both, how="anti")
            own = singles.filter(pl.col(key).is_not_null()).select(key, "finding", *_OF_THE_TEST)
            remains = self._add_up(outside, [key]).join(own, on=key)
            still_weak = remains.filter(self._test(remains) <= cutoff)["finding"].implode()
            singles = singles.filter(pl.col(key).is_null() | pl.col("finding").is_in(still_weak))
        return singles


def _spelt(values: pl.Series) -> pl.Expr:
    if values.dtype == pl.Duration:
        values = values.dt.to_string("polars")
    elif values.dtype == pl.Binary:
        values = values.bin.encode("hex")
    return pl.lit(values.cast(pl.String).fill_null("null"))
