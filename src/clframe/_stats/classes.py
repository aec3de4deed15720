"""All classes of a slice at once, from the summary in which each is a slice of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from clframe._spec.labels import unknown_class_message
from clframe._spec.plan import Model
from clframe._spec.schema import CELLS, CLASS, GROUPED_BY, WINDOW
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.populations import Population
from clframe._stats.records import Records, key_columns
from clframe._stats.request import Request
from clframe._stats.summary import Statistic, Summary
from clframe.errors import DataError


def select_or_average_classes(summary: Summary) -> Summary:
    """The summary whose slices are those that `average` and `classes` ask for."""
    labelling = summary.plan.labelling
    if labelling.averaged:
        return AveragedSummary.of_all(summary)
    shows_all = labelling.chosen_classes is None and not labelling.unscored_are_wrong
    return summary if shows_all or not labelling.multiclass else summary.subset(_is_chosen(summary))


def _is_chosen(summary: Summary) -> Array:
    labels, chosen = summary.slices[CLASS], summary.plan.labelling.chosen_classes
    if chosen is None:
        # Beside others, a null class is that of no answer.
        return (labels.is_not_null() | labels.is_null().all()).to_numpy()
    if (distinct := labels.drop_nulls().unique()).is_empty():
        return np.zeros(len(labels), bool)
    for label in chosen:
        if label not in distinct.to_list():
            raise DataError(unknown_class_message(label, distinct.sort().to_list()))
    return (
        labels.is_in(distinct.filter([label in chosen for label in distinct]).implode())
        .fill_null(False)
        .to_numpy()
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragedSummary(Summary):
    """No class is the positive one, so it has no counts."""

    per_class: Summary
    parent_slice: Array
    """For each slice of `per_class`, the one here that it is a class of."""

    @classmethod
    def of_all(cls, per_class: Summary) -> "AveragedSummary":
        slices = per_class.slices
        keys = key_columns(per_class.plan.slicing)
        first = pl.Series(per_class.keys.first_alike(GROUPED_BY, *keys, WINDOW[0], "threshold"))
        firsts, owner = np.unique(first, return_inverse=True)
        # Where each class has labels of its own, the row counts are those of the class with most.
        counts = slices.select(pl.col("^(.*__)?n(_unlabelled|_unscored)?$").max().over(first))
        own = slices.with_columns(*counts)[firsts].drop(CLASS)
        own = own.with_columns(
            n_positive=pl.lit(None, pl.Int64), positives=np.nan, negatives=np.nan
        )
        nothing = Records(pl.DataFrame())
        return cls(
            per_class.request,
            own,
            nothing,
            nothing,
            classes=per_class.classes,
            per_class=per_class,
            parent_slice=owner,
        )

    def _compute(self, statistic: Statistic[object]) -> object:
        if isinstance(statistic, Population):
            return AveragedSummary.of_all(self.per_class.get(statistic))
        table, entry = self.per_class.get(CONFUSION).table, pl.Series("entry", self.parent_entry)
        same = pl.when(pl.col("^threshold$").n_unique() == 1).then(pl.col("^threshold$").first())
        found = table.group_by(entry).agg(pl.first("slice"), same).sort("entry")
        no_counts = table.select(CELLS).clear(len(found))
        return Counts(
            found.with_columns(
                *no_counts, slice=pl.Series(self.parent_slice[found["slice"]], dtype=pl.UInt32)
            )
        )

    @cached_property
    def is_chosen(self) -> Array:
        return _is_chosen(self.per_class)

    @cached_property
    def parent_entry(self) -> Array:
        """For each slice and threshold of `per_class`, the one here."""
        count = self.plan.model.n_thresholds
        return np.asarray(self.parent_slice[:, None] * count + np.arange(count)).ravel()

    @property
    def has_rows(self) -> Array:
        return (
            np.bincount(self.parent_slice, self.per_class.has_rows & self.is_chosen, len(self)) > 0
        )

    def select_rows(self, *, in_reference: bool) -> Summary:
        return AveragedSummary.of_all(self.per_class.select_rows(in_reference=in_reference))

    def pool_classes(
        self, change: Callable[[Records], Records] | None = None, *, all_classes: bool = False
    ) -> Summary:
        """One binary problem for each slice, made of its classes' records."""
        summary = self.per_class if change is None else self.per_class.map_records(change)
        found = summary.regroup(
            np.where(self.is_chosen | all_classes, self.parent_slice, -1), self.slices
        )
        request = self._as_binary(replace(self.plan.model, rule=None))
        return replace(
            found, request=request, thresholds=None, target_alerts=None
        ).with_class_totals()

    def first_class(self) -> Summary:
        """For what is the same in every class."""
        target = np.full(len(self.parent_slice), -1)
        target[np.unique(self.parent_slice, return_index=True)[1]] = np.arange(len(self))
        found = self.per_class.regroup(target, self.slices)
        return replace(found, request=self._as_binary(self.plan.model))

    def _as_binary(self, model: Model) -> Request:
        labelling = replace(self.plan.labelling, average="binary", chosen_classes=None)
        return self.request.with_plan(replace(self.plan.for_model(model), labelling=labelling))

    @cached_property
    def right_or_wrong(self) -> Summary:
        """Given one label on each row: every row a positive, caught if its class is right."""
        return self.pool_classes(lambda records: records.where(actual=True), all_classes=True)

    def right_within_top(self, ranks: int) -> Summary:
        """The same, caught if its class is among so many highest scores."""
        within = (pl.col("rank") < ranks).cast(pl.Int8)
        return self.right_or_wrong.map_records(
            lambda records: records.with_columns(decision=within)
        )

    def top_labels(self) -> Summary:
        """Each row with the score of its predicted class, as a positive if that is right."""
        return self.pool_classes(lambda records: records.where(decision=1), all_classes=True)

    def each_row_once(self, value: Array | None = None) -> tuple[Summary, Array]:
        """Each row once, caught if its chosen classes are all right; and a value's sum on it."""
        entries, is_right = self.per_class.rows, pl.col("actual") == (pl.col("decision") > 0)
        rows = (
            entries.frame.with_columns(value=0.0 if value is None else value)
            .lazy()
            .filter(pl.lit(pl.Series(self.is_chosen)).gather("slice"))
            .with_columns(
                slice=pl.lit(pl.Series(self.parent_slice, dtype=pl.UInt32)).gather("slice")
            )
            .group_by("slice", "row", maintain_order=True)
            .agg(
                pl.col("^(weight|cluster)$").first(),
                pl.sum("value"),
                decision=is_right.all().cast(pl.Int8),
                classes=pl.len(),
                actual=True,
            )
            .collect(engine="in-memory")
        )
        if value is None:
            rows = rows.filter(
                pl.col("classes") == len(self.plan.labelling.chosen_classes or self.classes)
            )
        records, none = Records(rows), Records(rows.clear())
        found = Summary(
            self._as_binary(Model()), self.slices, records.as_sums(), none.as_sums(), records, none
        )
        return found.with_class_totals(), records["value"]

    def confusion_matrix(self) -> Array:
        """The weight of each actual and predicted class: a row per slice and actual class."""
        sums, size = self.per_class.sums.where(actual=True), len(self.classes)
        cells = np.bincount(
            sums.slice * size + sums["predicted_class"], sums.weight, len(self) * size**2
        )
        return cells.astype(sums.weight.dtype).reshape(-1, size)
