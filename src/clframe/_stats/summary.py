"""What one pass over the rows found, for some slices: it computes each statistic once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
import polars as pl

from clframe._spec.plan import UNIT_WEIGHT, Field, Plan
from clframe._spec.schema import DESIGNS, ROW_COUNTS
from clframe._spec.types import Array, Label
from clframe._stats.records import (
    CHAMPION,
    REFERENCE_SIDE_PREFIXES,
    Records,
    paired_models_by_prefix,
    without_prefix,
)
from clframe._stats.request import Request, ScanRequirements
from clframe._stats.slice_keys import SliceKeys

Result = TypeVar("Result", covariant=True)


class Statistic(ScanRequirements, ABC, Generic[Result]):
    """Equal statistics are computed once, so make each a frozen dataclass."""

    def shared_with(self, others: Iterable[ScanRequirements]) -> "Statistic[Result]":
        """A statistic that offers what this one does, and can serve some of the others too."""
        return self

    @abstractmethod
    def compute(self, summary: "Summary") -> Result: ...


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
    target_alerts: Array | None = None
    """The weight of alerts among the constrained rows that each of those was found for."""
    unscored_sums: Records | None = None
    """Of the rows that the model gave no answer for, `labelled` or not."""
    unscored_rows: Records | None = None
    """Only for a request that `counts_unscored`."""
    holds_one_class: bool = False
    """Whether all labels in the whole frame are the same."""
    _computed: dict[object, object] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.slices)

    def get(self, statistic: Statistic[Result]) -> Result:
        shared = statistic.shared_with(self.request.statistics)
        if shared not in self._computed:
            self._computed[shared] = self._compute(shared)
        return cast(Result, self._computed[shared])

    def set_cached(self, statistic: Statistic[object], offered: object) -> Self:
        """Take a statistic as found elsewhere."""
        self._computed[statistic] = offered
        return self

    def _compute(self, statistic: Statistic[object]) -> object:
        return statistic.compute(self)

    def subset(self, keep: Array) -> "Summary":
        """Just some of the slices."""
        return self.regroup(np.where(keep, np.cumsum(keep) - 1, -1), self.slices.filter(keep))

    def regroup(self, target: Array, slices: pl.DataFrame) -> "Summary":
        """With the records of each slice moved to one of other slices, or dropped for -1."""

        def moved(records: Records) -> Records:
            places = pl.Series("slice", target[records.slice])
            return Records(
                records.frame.with_columns(places).filter(places >= 0).cast({"slice": pl.UInt32})
            )

        thresholds, sought = (
            None if each is None else each[target >= 0]
            for each in (self.thresholds, self.target_alerts)
        )
        return replace(
            self.map_records(moved), slices=slices, thresholds=thresholds, target_alerts=sought
        )

    @property
    def plan(self) -> Plan:
        return self.request.plan

    @cached_property
    def keys(self) -> SliceKeys:
        return SliceKeys(self.slices, self.plan.slicing)

    @property
    def rows(self) -> Records:
        """The rows behind `sums`, less those of zero weight."""
        assert self.kept_rows is not None, "no statistic of the request needs the rows"
        return self.kept_rows

    @property
    def records_with_decisions(self) -> Records:
        """The fewest records that have the model's decisions."""
        return self.sums if self.thresholds is None else self.rows

    @property
    def unlabelled_with_decisions(self) -> Records:
        """The same of those without a label: sums, or at an operating point rows."""
        found = self.unlabelled_sums if self.thresholds is None else self.unlabelled_rows
        assert found is not None
        return found

    def select_rows(self, *, in_reference: bool) -> "Summary":
        """The same slices, with just the rows in the reference or just those outside it."""
        found = self.map_records(lambda records: records.where(reference=in_reference))
        return replace(
            found, slices=without_prefix(self.slices, REFERENCE_SIDE_PREFIXES[in_reference])
        )

    @property
    def n_all_rows(self) -> Array:
        """How many rows each slice has, whether they count or not."""
        return np.asarray(
            sum(self.slices[name].to_numpy() for name in ("n", "n_unlabelled", "n_unscored"))
        )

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

    @cached_property
    def scored_rows(self) -> Records:
        """`rows`, and after them those without a label."""
        assert self.unlabelled_rows is not None
        return self.rows.concat(self.unlabelled_rows)

    @cached_property
    @np.errstate(all="ignore")
    def assumed_prevalence(self) -> Array | None:
        if not isinstance(given := self.plan.prevalence, Field):
            return None if given is None else np.full(len(self), given)
        totals = np.bincount(self.sums.slice, self.sums.weighted_total("prevalence"), len(self))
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
            plan.model.low_scores_alert,
            plan.unit,
            plan.labelling.unscored_are_wrong,
            plan.slicing.n_fold_keys,
        )
        words = ", ".join(word for word, role in zip(DESIGNS, in_force, strict=True) if role)
        if not (words or plan.has_lower_direction):
            return None
        return pl.repeat(words or None, len(self), dtype=pl.String, eager=True)

    @cached_property
    def champion(self) -> "Summary":
        """The same rows, as the model that this one is compared with decides on them."""
        return self.select_paired_model(CHAMPION)

    def select_paired_model(self, prefix: str) -> "Summary":
        request = self.request.with_plan(
            self.plan.for_model(paired_models_by_prefix(self.plan)[prefix])
        )
        return self.map_records(lambda records: records.unprefixed(prefix), request)

    def map_records(
        self, change: Callable[[Records], Records], request: Request | None = None
    ) -> "Summary":
        """The same slices, with every kind of record changed alike."""
        kinds = ("unlabelled_sums", "unlabelled_rows", "unscored_sums", "unscored_rows")
        found = {name: getattr(self, name) for name in ("sums", "kept_rows", *kinds)}
        changes: dict[str, Any] = {n: change(each) for n, each in found.items() if each is not None}
        return replace(self, request=request or self.request, **changes)

    def merge_slices(self, target: Array) -> "Summary":
        """The counts of coarser slices, in which each row keeps its decision."""
        sums = pl.col(*ROW_COUNTS, "positives", "negatives", "^(un)?labelled_weight$").sum()
        slices = self.slices.group_by(at=pl.Series(target)).agg(
            sums, pl.col("^knows_alerts$").all()
        )
        found = self.regroup(target, slices.sort("at"))
        if self.thresholds is not None:
            rows, unlabelled = found.rows.as_sums(), found.unlabelled_with_decisions.as_sums()
            found = replace(found, sums=rows, unlabelled_sums=unlabelled)
        plan = replace(
            self.plan.for_model(replace(self.plan.model, rule=None)), with_variance=False
        )
        request = self.request.with_plan(plan)
        return replace(found, request=request, thresholds=None, target_alerts=None)

    def with_decided_records(
        self, slices: pl.DataFrame, sums: Records, rows: Records | None
    ) -> "Summary":
        """Of other records, which all have a label and one decision."""
        request = self.request.with_plan(self.plan.for_model(replace(self.plan.model, rule=None)))
        no_sums = Records(sums.frame.clear())
        no_rows = None if rows is None else Records(rows.frame.clear())
        return Summary(request, slices, sums, no_sums, rows, no_rows, self.classes)

    def with_class_totals(self) -> "Summary":
        """After the classes have changed, with `positives` and `negatives` counted again."""
        sums = self.sums
        totals = (
            pl.Series(name, np.bincount(sums.slice, sums.weight * where, len(self)), pl.Float64)
            for name, where in (("positives", sums.positive), ("negatives", ~sums.positive))
        )
        return replace(self, slices=self.slices.with_columns(totals))
