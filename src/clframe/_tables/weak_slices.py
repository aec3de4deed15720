"""`weak_slices`: the values, and pairs of values, where the model really does worse."""

from itertools import combinations, compress

import numpy as np
import polars as pl

from clframe._metrics import averages, registry
from clframe._metrics.uncertainty import proportions
from clframe._metrics.uncertainty.significance import fisher_more_errors, q_values
from clframe._spec import options
from clframe._spec.models import deciding
from clframe._spec.plan import Slicing
from clframe._spec.schema import CELLS, Schema
from clframe._spec.slices import find_keys
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Array, Table
from clframe._stats import errors_by_group
from clframe._stats.classes import Averaged
from clframe._stats.errors_by_group import SUMS, DesignEffects, ErrorsByGroup
from clframe._stats.missing_rows import GAPS, Doubted, has_gaps
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe._tables import evidence, notes
from clframe._tables.assembly import assemble
from clframe._tables.call import Call
from clframe._tables.metric_spec import MetricSpec
from clframe.errors import SchemaError

_OF_THE_TEST = (r"^other_.*$", "design_effect", "clusters")
_SIZE = pl.col("right") + pl.col("wrong")


SCHEMA = Schema(
    "weak_slices",
    ("n", "value", "rest", "p_value", "q_value", "excess_errors", "slice", "notes"),
    known_by=("n", "slice", "value", "rest"),
)


def weak_slices(
    call: Call,
    searched: object,
    threshold: ThresholdArguments,
    metric_name: object,
    depth: object,
    q: object,
) -> Table:
    call = call.suited_to(metric_name)
    keys = find_keys(call.source, searched, "columns")
    ranges = {i: call.source.ranges(key) for i, key in enumerate(keys) if key.dtype.is_float()}
    lower_edges = [ranges[i][0] if i in ranges else key for i, key in enumerate(keys)]
    slicing = Slicing(
        (*lower_edges, *(upper for _, upper in ranges.values())), groups=len(keys) + len(ranges)
    )
    asked, rate = registry.find(metric_name), options.fraction(q, "q", 0.05)
    metric = asked.metric
    if not slicing.keys:
        raise SchemaError("weak_slices needs columns to search, as in ['country', 'channel'].")
    if not options.is_count(depth) or depth not in (1, 2):
        raise SchemaError(
            f"depth={depth!r} must be 1 for single values, or `depth=2` for pairs too."
        )
    models = call.models(lambda own: deciding(own, slicing, threshold))
    request = call.request(slicing, models, MetricSpec([asked]), with_variance=True)
    assert metric.proportion is not None
    part, whole = metric.proportion.part, metric.proportion.whole
    sides = (part, tuple(cell for cell in whole if cell not in part))
    errors = ErrorsByGroup(*sides[:: metric.direction])
    request = Request.for_statistics(request.plan, [errors, *request.statistics])

    allowed = call.allowed

    def searched_table(summary: Summary, gaps: pl.DataFrame) -> pl.DataFrame:
        search = _Search(summary, gaps, list(ranges), errors, metric.better == "higher")
        return search.table(search.findings(depth, rate))

    def build(summary: Summary) -> pl.DataFrame:
        sample = metric.sample(summary)
        whole = evidence.require_rows(summary, metric, allowed, "In this frame")
        gaps = _gaps(sample, errors, whole.doubted)
        if isinstance(sample, Averaged):
            return searched_table(averages.as_one_proportion(sample, metric), gaps)
        if not sample.plan.labelling.multiclass:
            return searched_table(sample, gaps)
        # Each class is a search of its own, and one that no row has still gives the columns.
        numbers, firsts = sample.keys.class_of_each_slice()
        classes = (numbers == k for k in range(max(len(firsts), 1)))
        tables = [searched_table(sample.subset(own), gaps.filter(own)) for own in classes]
        return pl.concat(tables).sort("excess_errors", descending=True, maintain_order=True)

    return call.run(request, build)


def _gaps(sample: Summary, errors: ErrorsByGroup, of_frame: Doubted) -> pl.DataFrame:
    """For each finest group, the weight of the missing rows that could be right, or wrong."""
    per_class = sample.per_class if isinstance(sample, Averaged) else sample
    found = {f"could_be_{side}": np.zeros(len(sample)) for side in ("right", "wrong")}
    if not has_gaps(per_class):
        return pl.DataFrame(found)
    numbers = per_class.keys.class_of_each_slice()[0]
    missing = per_class.of(GAPS).missing(Doubted(*(each[numbers] for each in of_frame)))
    for name, cells in zip(found, (errors.right, errors.wrong), strict=True):
        places = set(map(CELLS.index, cells))
        found[name] = np.sum([w for w, own in missing.pools if places & set(own)], axis=0)
        if isinstance(sample, Averaged):
            # A row with one label and one prediction is right or wrong once.
            merge, own = (
                np.maximum if sample.plan.predicts_one_class else np.add,
                np.zeros(len(sample)),
            )
            merge.at(own, sample.owner, found[name] * sample.is_chosen)
            found[name] = own
    return pl.DataFrame(found)


class _Search:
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
        self._slices = pl.DataFrame(dict(zip(names, summary.keys.of_groups(), strict=True)))
        self._class = [
            key for key in summary.keys.shown()[:1] if summary.plan.labelling.average == "per_class"
        ]
        finest = summary.of(errors)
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
        groups = pl.concat(
            map(self._groups, groupings),
            how="diagonal",
        )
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
        values = pl.DataFrame(self._slices[key].gather(findings[key]) for key in self._keys)
        parts = [
            pl.when(findings[column].is_not_null()).then(
                pl.lit(f"{key.name}=") + self._named(column, findings[column])
            )
            for key, column in zip(self._slicing.keys, self._keys, strict=False)
        ]
        n, unlabelled, unscored = (each.to_numpy() for each in self._sums_in(findings)[:, :3])
        figures = findings.select(
            n=n,
            notes=notes.spelt(notes.as_bits(unlabelled=9 * unlabelled > n, unscored=unscored > 0)),
            value=pl.col(side) / _SIZE,
            rest=pl.col(f"other_{side}") / other_size,
            p_value="p_value",
            q_value="q_value",
            excess_errors=pl.col("wrong") - _SIZE * pl.col("other_wrong") / other_size,
            slice=pl.concat_str(parts, separator=", ", ignore_nulls=True),
        )
        keys = [
            column.alias(key.name) for column, key in zip(values, self._slicing.keys, strict=False)
        ]
        keys = [*(key.gather(np.zeros(len(values), int)) for key in self._class), *keys]
        table = assemble(SCHEMA, keys, np.arange(len(values)), (), **figures.to_dict())
        table = table.insert_column(0, table.drop_in_place("slice"))
        return table.sort("excess_errors", "slice", descending=[True, False])

    def _groupings_in(self, findings: pl.DataFrame) -> list[list[str]]:
        used = findings.select(pl.col(self._keys).is_not_null()).unique().sort(self._keys)
        return [list(compress(self._keys, flags)) for flags in used.to_numpy()]

    def _sums_in(self, findings: pl.DataFrame) -> pl.DataFrame:
        """Of the row counts, and of what the missing rows could be."""
        sums = pl.exclude(self._keys)
        sizes = [self._sizes.group_by(by).agg(sums.sum()) for by in self._groupings_in(findings)]
        every = pl.concat([self._sizes.clear(), *sizes], how="diagonal")
        keys = findings.select(self._keys)
        return keys.join(every, self._keys, "left", nulls_equal=True, maintain_order="left").select(
            sums
        )

    def _survives(self, findings: pl.DataFrame) -> pl.Series:
        """Whether a group still errs more with its missing rows right, and all others wrong."""
        own, wrong, other = self._sums_in(findings), pl.col("wrong"), pl.col("other_wrong")
        more = pl.lit(self._sizes["could_be_wrong"].sum()) - own["could_be_wrong"]
        worst_of_rest = (other + more) / (other + more + pl.col("other_right"))
        survives = wrong / (_SIZE + own["could_be_right"]) > worst_of_rest
        return findings.select(survives).to_series()

    def _named(self, column: str, codes: pl.Series) -> pl.Expr:
        value = _spelt(self._slices[column].gather(codes))
        if f"{column}_high" not in self._slices:
            return value
        high = self._slices[f"{column}_high"].gather(codes)
        return (
            pl.when(high.is_null()).then(value).otherwise("[" + value + ", " + _spelt(high) + ")")
        )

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
            statistic, units = (
                proportions.critical_value(p_values),
                groups["clusters"].to_numpy() - 1,
            )
            p_values = np.nan_to_num(
                np.maximum(p_values, proportions.tail_beyond(statistic, units)), nan=1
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
