"""What one pass over the rows found, for some slices: it computes each statistic once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import polars as pl

from clframe._spec.plan import UNIT_WEIGHT, Field, Plan
from clframe._spec.schema import CLASS, DESIGNS, GROUPED_BY, ROW_COUNTS, WINDOW
from clframe._spec.types import Array, Label
from clframe._stats.records import CHAMPION, SIDES, Records, key_columns, without_prefix
from clframe._stats.statistic import Offered, Request, Statistic


@dataclass(frozen=True, eq=False)
class Summary:
    """One model's statistics for consecutive slices of the result."""

    request: Request
    slices: pl.DataFrame
    """Each one's keys, window and row counts, and the weight of its `positives` and `negatives`.

    Also `labelled_weight` and `unlabelled_weight`, of rows with a score or without.
    """
    sums: Records
    """Of the rows that have a label and a score."""
    unlabelled_sums: Records
    """Of the rows that have only a score."""
    kept_rows: Records | None = None
    unlabelled_rows: Records | None = None
    classes: tuple[Label, ...] = ()
    thresholds: Array | None = None
    """At an operating point, a row of them for each slice. Then only the rows have decisions."""
    alerts_sought: Array | None = None
    """The weight of alerts among the constrained rows that each of those was found for."""
    _computed: dict[object, object] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.slices)

    def of(self, statistic: Statistic[Offered]) -> Offered:
        shared = statistic.shared_with(self.request.statistics)
        if shared not in self._computed:
            self._computed[shared] = self._compute(shared)
        return cast(Offered, self._computed[shared])

    def knowing(self, statistic: Statistic[object], offered: object) -> Self:
        """Take a statistic as found elsewhere."""
        self._computed[statistic] = offered
        return self

    def _compute(self, statistic: Statistic[object]) -> object:
        return statistic.compute(self)

    def in_any_class(self, holds: Callable[["Summary"], Array]) -> Array:
        """Apply a test that takes one binary problem in each slice."""
        return holds(self)

    def subset(self, keep: Array) -> "Summary":
        """Just some of the slices."""
        return self.regrouped(np.where(keep, np.cumsum(keep) - 1, -1), self.slices.filter(keep))

    def regrouped(self, target: Array, slices: pl.DataFrame) -> "Summary":
        """With the records of each slice moved to one of other slices, or dropped for -1."""

        def moved(records: Records) -> Records:
            places = pl.Series("slice", target[records.slice])
            return Records(
                records.frame.with_columns(places).filter(places >= 0).cast({"slice": pl.UInt32})
            )

        thresholds, sought = (
            None if each is None else each[target >= 0]
            for each in (self.thresholds, self.alerts_sought)
        )
        return replace(
            self.changed(moved), slices=slices, thresholds=thresholds, alerts_sought=sought
        )

    @property
    def plan(self) -> Plan:
        return self.request.plan

    @property
    def rows(self) -> Records:
        """The rows behind `sums`, less those of zero weight."""
        assert self.kept_rows is not None, "no statistic of the request needs the rows"
        return self.kept_rows

    @property
    def decided(self) -> Records:
        """The fewest records that have the model's decisions."""
        return self.sums if self.thresholds is None else self.rows

    def sharing_a_threshold(self) -> Array | None:
        """If slices are linked: for each, the first of those that it is linked to."""
        slicing = self.plan.slicing
        if not slicing.are_linked:
            return None
        return self.first_of_each_series(by_window=slicing.reference is None)

    def first_of_each_series(self, *, by_window: bool = False) -> Array:
        """For each slice, the first that differs from it only in its group or in its window."""
        slicing = self.plan.slicing
        outer = [n for n in (GROUPED_BY, CLASS, *WINDOW[:by_window]) if n in self.slices]
        outer += key_columns(slicing)[: len(slicing.keys) - slicing.groups]
        first = pl.col("index").min().over(outer or pl.lit(0))
        return self.slices.with_row_index().select(first).to_series().to_numpy()

    def class_of_each_slice(self) -> tuple[Array, Array]:
        """A number for each slice's class, or 0 without classes; and each number's first slice."""
        first = pl.col("index").min().over(CLASS if CLASS in self.slices else pl.lit(0))
        firsts, numbers = np.unique(
            self.slices.with_row_index().select(first).to_series(), return_inverse=True
        )
        return numbers, firsts.astype(np.int64)

    def only(self, *, reference: bool) -> "Summary":
        """The same slices, with just the rows in the reference or just those outside it."""
        found = self.changed(lambda records: records.where(reference=reference))
        return replace(found, slices=without_prefix(self.slices, SIDES[reference]))

    @property
    def all_rows(self) -> Array:
        """How many rows each slice has, whether they count or not."""
        return np.asarray(
            sum(self.slices[name].to_numpy() for name in ("n", "n_unlabelled", "n_unscored"))
        )

    def group_keys(self) -> pl.DataFrame:
        """The keys that divide slices into groups."""
        slicing = self.plan.slicing
        return self.slices.select(key_columns(slicing)[len(slicing.keys) - slicing.groups :])

    def order_by_slice(self) -> Array:
        """Numbers that sort the groups by their slice, its window included."""
        slicing = self.plan.slicing
        outer = [n for n in (GROUPED_BY,) if n in self.slices] + key_columns(slicing)[
            : -slicing.groups
        ]
        first = pl.col("index").min().over(outer or pl.lit(0))
        order = pl.arg_sort_by(
            first,
            *(["window_start"] if slicing.windows else []),
            pl.Series(self.class_of_each_slice()[0]),
            "index",
            nulls_last=True,
        )
        return self.slices.with_row_index().select(order.arg_sort()).to_series().to_numpy()

    @property
    def has_counts(self) -> bool:
        return any(statistic.at_threshold for statistic in self.request.statistics)

    @property
    def row_counts(self) -> pl.DataFrame:
        return pl.DataFrame([self.slices.get_column(name) for name in ROW_COUNTS])

    @cached_property
    def class_totals(self) -> Array:
        """The weight of each slice's negatives, and then that of its positives."""
        return np.array([self.slices[name].to_numpy() for name in ("negatives", "positives")])

    @property
    def has_rows(self) -> Array:
        return np.asarray(self.class_totals.sum(axis=0) > 0)

    @property
    def is_partial(self) -> Array:
        """Whether the slice is a trailing window that reaches before the frame's first step."""
        return self._flag("partial")

    @property
    def has_time(self) -> Array:
        """False for the window of the rows without a time."""
        return self.slices["window_start"].is_not_null().to_numpy()

    @property
    def has_similar_key(self) -> Array:
        return self._flag("similar")

    def _flag(self, name: str) -> Array:
        if name not in self.slices:
            return np.zeros(len(self), bool)
        return self.slices[name].fill_null(False).to_numpy()

    @property
    def knows_alerts(self) -> Array:
        """Whether it is known which unlabelled rows alert. A saved table may not say."""
        return self._flag("knows_alerts") | ("knows_alerts" not in self.slices)

    @cached_property
    def scored_rows(self) -> Records:
        """`rows`, and after them those without a label."""
        assert self.unlabelled_rows is not None
        return self.rows.followed_by(self.unlabelled_rows)

    @cached_property
    @np.errstate(all="ignore")
    def assumed_prevalence(self) -> Array | None:
        if not isinstance(given := self.plan.prevalence, Field):
            return None if given is None else np.full(len(self), given)
        totals = np.bincount(self.sums.slice, self.sums.total("prevalence"), len(self))
        return np.asarray(totals / self.class_totals.sum(axis=0))

    @cached_property
    def class_scales(self) -> Array:
        """What reweighting multiplies each of `class_totals` by. NaN if a class is absent."""
        totals, prevalence = self.class_totals, self.assumed_prevalence
        if prevalence is None:
            return np.ones_like(totals)
        wanted = np.array([1 - prevalence, prevalence]) * totals.sum(axis=0)
        return np.asarray(wanted / np.where(totals.all(axis=0), totals, np.nan))

    @property
    def design(self) -> pl.Series | None:
        """For each slice, how its rows were drawn, unless they are plain."""
        if "design" in self.slices:
            return self.slices["design"]
        plan = self.plan
        in_force = (
            plan.weight not in (None, UNIT_WEIGHT),
            plan.cluster,
            plan.prevalence or plan.class_rates,
        )
        words = ", ".join(word for word, role in zip(DESIGNS, in_force, strict=True) if role)
        return pl.repeat(words, len(self), eager=True) if words else None

    def shown_keys(self) -> list[pl.Series]:
        """What names each slice in a result: the grouping, keys, window, class and group."""
        slicing = self.plan.slicing
        names = {GROUPED_BY: GROUPED_BY} if slicing.totals else {}
        keys = list(zip(key_columns(slicing), (key.name for key in slicing.keys), strict=True))
        outer = len(keys) - slicing.groups
        names |= dict(keys[:outer]) | {
            name: name for name in (*WINDOW, CLASS) if name in self.slices
        }
        names |= dict(keys[outer:])
        return [self.slices.get_column(column).alias(name) for column, name in names.items()]

    @cached_property
    def champion(self) -> "Summary":
        """The same rows, as the model that this one is compared with decides on them."""
        assert self.plan.champion is not None
        request = self.request.with_plan(self.plan.alone(self.plan.champion))
        return self.changed(lambda records: records.of(CHAMPION), request)

    def changed(
        self, change: Callable[[Records], Records], request: Request | None = None
    ) -> "Summary":
        """The same slices, with every kind of record changed alike."""
        rows, unlabelled = self.kept_rows, self.unlabelled_rows
        return replace(
            self,
            request=request or self.request,
            sums=change(self.sums),
            unlabelled_sums=change(self.unlabelled_sums),
            kept_rows=None if rows is None else change(rows),
            unlabelled_rows=None if unlabelled is None else change(unlabelled),
        )

    def with_class_totals(self) -> "Summary":
        """After the classes have changed, with `positives` and `negatives` counted again."""
        sums = self.sums
        totals = (
            pl.Series(name, np.bincount(sums.slice, sums.weight * where, len(self)), pl.Float64)
            for name, where in (("positives", sums.positive), ("negatives", ~sums.positive))
        )
        return replace(self, slices=self.slices.with_columns(totals))
