"""All classes of a slice at once, for averages and other multiclass metrics.

A slice is a group of rows that the result reports on. With several classes, the scan gives a
per-class summary, in which each class of each slice is a slice of its own: a binary problem of that
class against the rest. Its records are single rows, or sums of like rows.

`AveragedSummary` stands for the slices with their classes together again. It also recasts the
per-class records as one binary problem for each slice, so that a multiclass metric can use a binary
one's formula and interval. Accuracy, for example, is the recall of `right_or_wrong`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from clframe._spec.labels import unknown_class_message
from clframe._spec.plan import Model
from clframe._spec.schema import CELLS, CLASS, GROUPED_BY
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.populations import Population
from clframe._stats.records import Records, key_columns
from clframe._stats.request import Request, ScanRequirements
from clframe._stats.summary import Statistic, Summary
from clframe.errors import DataError

_ROW_COUNT_PATTERN = "^(.*__)?n(_unlabelled|_unscored)?$"
"""Matches `n`, `n_unlabelled` and `n_unscored`, also with a prefix such as `reference__`."""

CLASS_POSITION = "__class_position"
"""Where absent classes are left out, this column of the slices says which class each one is."""


@dataclass(frozen=True)
class WithoutAbsentClasses(ScanRequirements):
    """Lets the scan leave out a class of a slice in which no row has it or predicts it.

    With many slices and many classes, nearly all pairs are such. It is for a request that reads
    only means over the classes that occur, and binary problems such as `right_or_wrong`.
    """


def select_or_average_classes(summary: Summary) -> Summary:
    """Return the summary whose slices are those that `average=` and `classes=` ask for."""
    labelling = summary.plan.labelling
    if labelling.averaged:
        return AveragedSummary.from_per_class(summary)
    shows_every_class = labelling.chosen_classes is None and not labelling.unscored_are_wrong
    if shows_every_class or not labelling.multiclass:
        return summary
    return summary.subset(_is_chosen_class(summary))


def _is_chosen_class(per_class: Summary) -> Array:
    """Return whether each slice's class is to be shown or averaged, and refuse an unknown class."""
    labels = per_class.slices[CLASS]
    chosen = per_class.plan.labelling.chosen_classes
    if chosen is None:
        # Beside other classes, a null class is that of no answer, and is left out.
        return (labels.is_not_null() | labels.is_null().all()).to_numpy()

    distinct = labels.drop_nulls().unique()
    if distinct.is_empty():
        return np.zeros(len(labels), bool)
    for label in chosen:
        if label not in distinct.to_list():
            raise DataError(unknown_class_message(label, distinct.sort().to_list()))
    # Filtering the column's own values gives the chosen labels in the column's type.
    chosen_labels = distinct.filter([label in chosen for label in distinct])
    return labels.is_in(chosen_labels.implode()).fill_null(False).to_numpy()


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragedSummary(Summary):
    """A summary whose slices each stand for all their classes.

    No class is the positive one, so it has no records and no confusion counts of its own.
    """

    per_class: Summary
    parent_slice: Array
    """For each slice of `per_class`, the slice of this summary that it is a class of."""

    @classmethod
    def from_per_class(cls, per_class: Summary) -> "AveragedSummary":
        """Return the summary that joins the slices of `per_class` that differ only in class."""
        keys = key_columns(per_class.plan.slicing)
        first_class_slice = pl.Series(
            per_class.keys.first_alike(GROUPED_BY, *keys, "window_start", "threshold")
        )
        first_slices, parent_slice = np.unique(first_class_slice, return_inverse=True)

        # Where each class has labels of its own, the row counts are those of the class with most.
        row_counts = per_class.slices.select(
            pl.col(_ROW_COUNT_PATTERN).max().over(first_class_slice)
        )
        slices = per_class.slices.with_columns(*row_counts)[first_slices].drop(CLASS)
        slices = slices.with_columns(
            n_positive=pl.lit(None, pl.Int64), positives=np.nan, negatives=np.nan
        )
        no_records = Records(pl.DataFrame())
        return cls(
            per_class.request,
            slices,
            sums=no_records,
            unlabelled_sums=no_records,
            classes=per_class.classes,
            per_class=per_class,
            parent_slice=parent_slice,
        )

    def _compute(self, statistic: Statistic[object]) -> object:
        """Return a population with its classes joined, and for any other statistic null counts.

        A population is a summary of other things to count, such as amounts. Metrics get all other
        statistics from `per_class`, and need only the slices and thresholds from this summary.
        """
        if isinstance(statistic, Population):
            return AveragedSummary.from_per_class(self.per_class.get(statistic))
        return self._null_counts()

    def _null_counts(self) -> Counts:
        """Return a row for each slice and threshold, with nulls as its four counts.

        The threshold is null too, unless all classes have the same one.
        """
        table = self.per_class.get(CONFUSION).table
        # The pattern matches nothing, and raises no error, if there is no such column.
        threshold = pl.col("^threshold$")
        common_threshold = pl.when(threshold.n_unique() == 1).then(threshold.first())
        entries = table.group_by(pl.Series("entry", self.parent_entry))
        joined = entries.agg(pl.first("slice"), common_threshold).sort("entry")
        null_cells = table.select(CELLS).clear(len(joined))
        slice_ids = pl.Series(self.parent_slice[joined["slice"]], dtype=pl.UInt32)
        return Counts(joined.with_columns(*null_cells, slice=slice_ids))

    @cached_property
    def is_chosen(self) -> Array:
        """For each slice of `per_class`, whether its class is among those to average over."""
        return _is_chosen_class(self.per_class)

    @cached_property
    def parent_entry(self) -> Array:
        """For each slice and threshold of `per_class`, the position of that pair in this one."""
        n_thresholds = self.plan.model.n_thresholds
        entries = self.parent_slice[:, None] * n_thresholds + np.arange(n_thresholds)
        return np.asarray(entries).ravel()

    def slices_of_classes(self, class_slices: Array, classes: Array) -> Array:
        """Return the slices of `per_class` that have these classes and the same parents as those.

        `classes` are positions among all classes, and each must occur in its parent slice.
        """
        n_classes = len(self.classes)
        every_class = pl.Series(np.arange(len(self.per_class)) % n_classes)
        positions = self.per_class.slices.get_column(CLASS_POSITION, default=every_class)
        # The classes of a slice are consecutive and in order, so these numbers are sorted.
        pairs = self.parent_slice * n_classes + positions.to_numpy()
        return np.asarray(pairs.searchsorted(self.parent_slice[class_slices] * n_classes + classes))

    @property
    def has_rows(self) -> Array:
        """Whether each slice has rows in the binary problem of any chosen class."""
        class_has_rows = self.per_class.has_rows & self.is_chosen
        return np.bincount(self.parent_slice, class_has_rows, len(self)) > 0

    def select_rows(self, *, in_reference: bool) -> Summary:
        """Return the same slices, with just the rows in the reference or just those outside it."""
        return AveragedSummary.from_per_class(self.per_class.select_rows(in_reference=in_reference))

    def confusion_matrix(self) -> Array:
        """Return the weight of each pair of actual and predicted class.

        The shape is `(n_slices * n_classes, n_classes)`: a row for each slice and actual class.
        """
        n_classes = len(self.classes)
        # Each row is a positive in just one slice of `per_class`, that of its actual class.
        sums = self.per_class.sums.where(actual=True)
        cell_ids = sums.slice * n_classes + sums["predicted_class"]
        weights = np.bincount(cell_ids, sums.weight, len(self) * n_classes**2)
        return weights.astype(sums.weight.dtype).reshape(-1, n_classes)

    # Binary problems. Each of these returns a plain summary of this one's slices.

    def pool_classes(
        self, change: Callable[[Records], Records] | None = None, *, all_classes: bool = False
    ) -> Summary:
        """Return the records of each slice's classes as one binary problem, as in a micro average.

        `change` is applied to the records first. Only the chosen classes are pooled, unless
        `all_classes` is set.
        """
        per_class = self.per_class if change is None else self.per_class.map_records(change)
        # The target -1 drops a class.
        target = np.where(self.is_chosen | all_classes, self.parent_slice, -1)
        pooled = per_class.regroup(target, self.slices)
        # Each record keeps the decision that it has, so no threshold applies any more.
        request = self._binary_request(replace(self.plan.model, rule=None))
        pooled = replace(pooled, request=request, thresholds=None, target_alerts=None)
        return pooled.with_class_totals()

    def first_class(self) -> Summary:
        """Return the binary problem of the first class, for what is the same in every class."""
        _, first_slices = np.unique(self.parent_slice, return_index=True)
        target = np.full(len(self.parent_slice), -1)
        target[first_slices] = np.arange(len(self))
        first = self.per_class.regroup(target, self.slices)
        return replace(first, request=self._binary_request(self.plan.model))

    @cached_property
    def right_or_wrong(self) -> Summary:
        """Every row as a positive, which alerts if its true class is predicted.

        This needs each row to have just one label.
        """
        return self.pool_classes(lambda records: records.where(actual=True), all_classes=True)

    def right_within_top(self, ranks: int) -> Summary:
        """Return every row as a positive, which alerts if its true class is in the top `ranks`."""
        decision = (pl.col("rank") < ranks).cast(pl.Int8)
        return self.right_or_wrong.map_records(
            lambda records: records.with_columns(decision=decision)
        )

    def top_labels(self) -> Summary:
        """Return each row with the score of its predicted class, as a positive if that is right."""
        return self.pool_classes(lambda records: records.where(decision=1), all_classes=True)

    def sum_over_classes_per_row(self, value: Array | None = None) -> tuple[Summary, Array]:
        """Return each of the user's rows once, and the sum of `value` over its chosen classes.

        In the summary every row is a positive, which alerts if it is decided rightly in all chosen
        classes. `value` has a number for each row of `per_class`. Without it the sums are zero,
        and a row is kept only if it has a label and an answer in every chosen class.
        """
        class_is_chosen = pl.lit(pl.Series(self.is_chosen)).gather("slice")
        parent_slice = pl.lit(pl.Series(self.parent_slice, dtype=pl.UInt32)).gather("slice")
        is_right = pl.col("actual") == (pl.col("decision") > 0)
        frame = (
            self.per_class.rows.frame.with_columns(value=0.0 if value is None else value)
            .lazy()
            .filter(class_is_chosen)
            .with_columns(slice=parent_slice)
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
            n_chosen = len(self.plan.labelling.chosen_classes or self.classes)
            frame = frame.filter(pl.col("classes") == n_chosen)

        rows = Records(frame)
        no_rows = rows.cleared()
        summary = Summary(
            self._binary_request(Model()),
            self.slices,
            sums=rows.as_sums(),
            unlabelled_sums=no_rows.as_sums(),
            kept_rows=rows,
            unlabelled_rows=no_rows,
        )
        return summary.with_class_totals(), rows["value"]

    def _binary_request(self, model: Model) -> Request:
        """Return this summary's request, as one for this model and only two classes."""
        labelling = replace(self.plan.labelling, average="binary", chosen_classes=None)
        plan = replace(self.plan.for_model(model), labelling=labelling)
        return self.request.with_plan(plan)
