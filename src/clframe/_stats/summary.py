"""The summary: what the scan of the rows found, for one model and one batch of slices.

A slice is a group of rows that the result reports on, such as one country in one week. A summary
holds its slices' records, which are sums over rows that agree in label and decision, and also the
single rows if a statistic needs them. `summary.get(statistic)` computes a `Statistic` from those
records for all slices at once, and caches it.
"""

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

_RECORD_FIELDS = (
    "sums",
    "kept_rows",
    "unlabelled_sums",
    "unlabelled_rows",
    "unscored_sums",
    "unscored_rows",
)
"""The fields of a `Summary` that hold records."""


class Statistic(ScanRequirements, ABC, Generic[Result]):
    """Something that is computed from a summary, with what it needs the scan to keep for that.

    A statistic is its own key in the summary's cache. Make each subclass a frozen dataclass, so
    that equal statistics are computed once.
    """

    def shared_with(self, others: Iterable[ScanRequirements]) -> "Statistic[Result]":
        """Return the statistic to compute in place of this one, given the others of the request.

        Its result holds all that this one's would, and may serve some of the others too.
        """
        return self

    @abstractmethod
    def compute(self, summary: "Summary") -> Result:
        """Return the result for all slices. Callers use `summary.get`, which caches it."""


@dataclass(frozen=True, eq=False)
class Summary:
    """One model's records for consecutive slices of the result, and a cache of their statistics.

    Its length is the number of slices. A record's `slice` is a position in `slices`.
    """

    request: Request
    slices: pl.DataFrame
    """A row for each slice: its keys, its window and its row counts.

    `positives` and `negatives` are the weight of each class. `labelled_weight` and
    `unlabelled_weight` count rows whether they have a score or not.
    """
    sums: Records
    """The sums of the rows that have a label and a score."""
    unlabelled_sums: Records
    """The sums of the rows that have a score but no label."""
    kept_rows: Records | None = None
    """The single rows behind `sums`, or None if no statistic needs them."""
    unlabelled_rows: Records | None = None
    """The single rows behind `unlabelled_sums`, or None if no statistic needs them."""
    classes: tuple[Label, ...] = ()
    """With several classes, their labels. Each slice then sets one class against the rest."""
    thresholds: Array | None = None
    """The thresholds of an operating point (`at=`), of shape `(n_slices, n_targets)`.

    They are found after the scan, so where they are set only the rows have decisions, not the sums.
    """
    target_alerts: Array | None = None
    """The weight of alerts that each of `thresholds` aims at, among the rows that `at=` counts."""
    unscored_sums: Records | None = None
    """The sums of the rows that the model gave no answer for, with a label or without."""
    unscored_rows: Records | None = None
    """The single rows behind `unscored_sums`, only for a request that `counts_unscored`."""
    holds_one_class: bool = False
    """Whether all labels in the whole frame are the same."""
    _cache: dict[object, object] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.slices)

    @property
    def plan(self) -> Plan:
        return self.request.plan

    # Statistics

    def get(self, statistic: Statistic[Result]) -> Result:
        """Return the result of a statistic, which is computed when it is first asked for."""
        shared = statistic.shared_with(self.request.statistics)
        if shared not in self._cache:
            self._cache[shared] = self._compute(shared)
        return cast(Result, self._cache[shared])

    def set_cached(self, statistic: Statistic[object], result: object) -> Self:
        """Store a result that was computed elsewhere, and return this same summary."""
        self._cache[statistic] = result
        return self

    def _compute(self, statistic: Statistic[object]) -> object:
        """Return a statistic's result. A subclass may derive it from another summary instead."""
        return statistic.compute(self)

    @property
    def has_threshold_statistic(self) -> bool:
        """Whether any statistic of the request goes by threshold, as the confusion counts do."""
        return any(statistic.at_threshold for statistic in self.request.statistics)

    # Records

    @property
    def rows(self) -> Records:
        """The single rows behind `sums`, less those of zero weight."""
        assert self.kept_rows is not None, "no statistic of the request needs the rows"
        return self.kept_rows

    @cached_property
    def scored_rows(self) -> Records:
        """All rows that have a score: first `rows`, and then those without a label."""
        assert self.unlabelled_rows is not None
        return self.rows.concat(self.unlabelled_rows)

    @property
    def records_with_decisions(self) -> Records:
        """The fewest labelled records that have decisions: sums, or rows at an operating point."""
        return self.sums if self.thresholds is None else self.rows

    @property
    def unlabelled_with_decisions(self) -> Records:
        """The unlabelled records that have decisions: sums, or rows at an operating point."""
        records = self.unlabelled_sums if self.thresholds is None else self.unlabelled_rows
        assert records is not None
        return records

    # Facts about each slice

    @cached_property
    def keys(self) -> SliceKeys:
        """What names each slice, and which slices belong together."""
        return SliceKeys(self.slices, self.plan.slicing)

    @property
    def n_all_rows(self) -> Array:
        """How many rows each slice has, including those without a label or an answer."""
        names = ("n", "n_unlabelled", "n_unscored")
        return np.asarray(sum(self.slices[name].to_numpy() for name in names))

    @property
    def row_counts(self) -> pl.DataFrame:
        """The columns `n`, `n_positive`, `n_unlabelled` and `n_unscored` of the slices."""
        return pl.DataFrame([self.slices.get_column(name) for name in ROW_COUNTS])

    @cached_property
    def class_totals(self) -> Array:
        """The weight of the negatives, and then of the positives, of shape `(2, n_slices)`."""
        return np.array([self.slices[name].to_numpy() for name in ("negatives", "positives")])

    @property
    def has_rows(self) -> Array:
        """Whether each slice has any weight of rows with both a label and a score."""
        return np.asarray(self.class_totals.sum(axis=0) > 0)

    @cached_property
    @np.errstate(all="ignore")
    def assumed_prevalence(self) -> Array | None:
        """The base rate that each slice is reweighted to, or None without `assume_prevalence`.

        If the user named a column, it is that column's weighted mean over the slice.
        """
        prevalence = self.plan.prevalence
        if prevalence is None:
            return None
        if not isinstance(prevalence, Field):
            return np.full(len(self), prevalence)
        totals = np.bincount(self.sums.slice, self.sums.weighted_total("prevalence"), len(self))
        return np.asarray(totals / self.class_totals.sum(axis=0))

    @cached_property
    def class_scales(self) -> Array:
        """What the weights of negatives and of positives are multiplied by, as `(2, n_slices)`.

        The factors give a slice the assumed prevalence and keep its total weight. They are NaN if
        either class is absent, and 1 if no prevalence is assumed.
        """
        totals = self.class_totals
        prevalence = self.assumed_prevalence
        if prevalence is None:
            return np.ones_like(totals)
        target_totals = np.array([1 - prevalence, prevalence]) * totals.sum(axis=0)
        has_both_classes = totals.all(axis=0)
        return np.asarray(target_totals / np.where(has_both_classes, totals, np.nan))

    @property
    def design(self) -> pl.Series | None:
        """Return the result's column `design`: how each slice's rows were drawn and counted.

        It has words such as "weighted, clustered". It is None for plain rows, which get no column.
        """
        if "design" in self.slices:
            return self.slices["design"]
        plan = self.plan
        # One condition for each word of DESIGNS, in the same order.
        conditions = (
            plan.weight not in (None, UNIT_WEIGHT),
            plan.cluster,
            plan.prevalence or plan.class_rates,
            plan.model.low_scores_alert,
            plan.unit,
            plan.labelling.unscored_are_wrong,
            plan.slicing.n_fold_keys,
        )
        words = ", ".join(word for word, holds in zip(DESIGNS, conditions, strict=True) if holds)
        # If another model of the call has the column for its direction, this one needs it too.
        if not (words or plan.has_lower_direction):
            return None
        return pl.repeat(words or None, len(self), dtype=pl.String, eager=True)

    # Summaries that are derived from this one. Each starts with an empty cache.

    def map_records(
        self, change: Callable[[Records], Records], request: Request | None = None
    ) -> "Summary":
        """Return the same slices with `change` applied to every kind of record.

        `request`, if it is passed, replaces the summary's own.
        """
        changed: dict[str, Any] = {}
        for name in _RECORD_FIELDS:
            records = getattr(self, name)
            if records is not None:
                changed[name] = change(records)
        return replace(self, request=request or self.request, **changed)

    def subset(self, keep: Array) -> "Summary":
        """Return the summary of just the slices for which `keep` is True."""
        new_positions = np.where(keep, np.cumsum(keep) - 1, -1)
        return self.regroup(new_positions, self.slices.filter(keep))

    def regroup(self, target: Array, slices: pl.DataFrame) -> "Summary":
        """Return a summary of other `slices`, with the records moved into them.

        `target` has, for each present slice, the position in `slices` that its records go to, or
        -1 to drop them. Any thresholds keep their order, less those of the dropped slices.
        """

        def move(records: Records) -> Records:
            new_slice = pl.Series("slice", target[records.slice])
            kept = records.frame.with_columns(new_slice).filter(new_slice >= 0)
            return Records(kept.cast({"slice": pl.UInt32}))

        thresholds = None if self.thresholds is None else self.thresholds[target >= 0]
        target_alerts = None if self.target_alerts is None else self.target_alerts[target >= 0]
        return replace(
            self.map_records(move),
            slices=slices,
            thresholds=thresholds,
            target_alerts=target_alerts,
        )

    def merge_slices(self, target: Array) -> "Summary":
        """Return a summary of coarser slices, in which each row keeps its decision.

        `target` has, for each present slice, the number of the coarser one that it joins. The
        result is good for counts only: it has no keys, no thresholds and no variances.
        """
        slices = self.slices.group_by(at=pl.Series(target)).agg(
            pl.col(*ROW_COUNTS, "positives", "negatives", "^(un)?labelled_weight$").sum(),
            # A pattern matches nothing, and raises no error, where the column is absent.
            pl.col("^knows_alerts$").all(),
        )
        merged = self.regroup(target, slices.sort("at"))
        if self.thresholds is not None:
            # At an operating point only the rows have decisions, so they must stand in for sums.
            merged = replace(
                merged,
                sums=merged.rows.as_sums(),
                unlabelled_sums=merged.unlabelled_with_decisions.as_sums(),
            )
        request = self.request.with_plan(replace(self._plan_without_rule(), with_variance=False))
        return replace(merged, request=request, thresholds=None, target_alerts=None)

    def select_rows(self, *, in_reference: bool) -> "Summary":
        """Return the same slices, with just the rows in the reference or just those outside it."""
        selected = self.map_records(lambda records: records.where(reference=in_reference))
        # The slices have row counts for each side, under a prefix.
        prefix = REFERENCE_SIDE_PREFIXES[in_reference]
        return replace(selected, slices=without_prefix(self.slices, prefix))

    @cached_property
    def champion(self) -> "Summary":
        """The same rows, with the outputs of the model that this one is compared with."""
        return self.select_paired_model(CHAMPION)

    def select_paired_model(self, prefix: str) -> "Summary":
        """Return the same rows, with the outputs of the model whose columns have this prefix."""
        model = paired_models_by_prefix(self.plan)[prefix]
        request = self.request.with_plan(self.plan.for_model(model))
        return self.map_records(lambda records: records.unprefixed(prefix), request)

    def with_decided_records(
        self, slices: pl.DataFrame, sums: Records, rows: Records | None
    ) -> "Summary":
        """Return a summary of other records, which all have a label and a decision of 0 or 1."""
        return Summary(
            self.request.with_plan(self._plan_without_rule()),
            slices,
            sums=sums,
            unlabelled_sums=sums.cleared(),
            kept_rows=rows,
            unlabelled_rows=None if rows is None else rows.cleared(),
            classes=self.classes,
        )

    def with_class_totals(self) -> "Summary":
        """Return the summary with each slice's `positives` and `negatives` counted from its sums.

        Call it after changing the records' labels or weights.
        """
        sums = self.sums
        positives = np.bincount(sums.slice, sums.weight * sums.positive, len(self))
        negatives = np.bincount(sums.slice, sums.weight * ~sums.positive, len(self))
        slices = self.slices.with_columns(
            pl.Series("positives", positives, pl.Float64),
            pl.Series("negatives", negatives, pl.Float64),
        )
        return replace(self, slices=slices)

    def _plan_without_rule(self) -> Plan:
        """Return the plan for records whose decisions are final, so that no threshold applies."""
        return self.plan.for_model(replace(self.plan.model, rule=None))
