"""What one scan of the rows is asked for.

The scan is the single pass over the user's frame. It groups the rows that agree in slice (a group
of rows that the result reports on), label and decision, and keeps sums for each group. A
*statistic* is what metrics are computed from, such as the four counts tp, fp, fn and tn. Each one
declares its `ScanRequirements`, and a `Request` gathers those of a whole call.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

from clframe._spec.plan import Plan
from clframe._spec.types import AnyExpr

BatchScope: TypeAlias = Literal["slice", "series", "all"]
"""Which slices must be computed in the same batch.

With "slice" each can stand alone. With "series" the slices that differ only in their time window
stay together. With "all" there is only one batch.
"""


@dataclass(frozen=True)
class ReferenceBins:
    """Score bins that each hold about an equal share of a slice's reference rows.

    Those are the rows that the others are compared with, such as the rows of an earlier period.
    """

    count: int
    """The number of bins."""
    by_label: bool = False
    """Whether the shares are of the labelled rows, weighted so that each label counts equally."""
    separates_ties: bool = False
    """Whether the scores that equal an edge are summed apart from the rest of their bin."""


class ScanRequirements:
    """What a statistic asks of the scan. A subclass overrides only what it needs.

    A term is a value for each row. Terms are summed over rows that agree in slice, label and
    decision, and such sums merge by adding. A statistic that `needs_rows` merges by putting the
    rows of its slices together.
    """

    at_threshold: ClassVar[bool] = False
    """Whether it has a value for each slice and threshold, and not just one for each slice."""
    needs_rows: ClassVar[bool] = False
    """Whether sums are not enough, so that the single rows must be kept."""
    needs_score: ClassVar[bool] = False
    needs_probabilities: ClassVar[bool] = False
    """Whether the scores must lie in 0..1."""
    needs_score_range: ClassVar[bool] = False
    """Whether the sums must have the lowest and the highest score."""
    needs_row_for_each_class: ClassVar[bool] = False
    """Whether, even under an average, each kept row must be repeated for every class."""
    memory_per_slice: ClassVar[int] = 1
    """How many result rows' worth of memory it takes for each slice. More makes batches smaller."""
    counts_unlabelled: ClassVar[bool] = False
    """Whether it also counts the rows that have no label."""
    counts_unscored: ClassVar[bool] = False
    """Whether it also counts the rows that the model gave no answer for."""

    def check_plan(self, plan: Plan, metric: str) -> None:
        """Refuse a plan that this statistic cannot work with. The error names `metric`."""

    def dependencies(self, plan: Plan) -> Iterable["ScanRequirements"]:
        """Return the statistics that this one is computed from, which the scan must serve too."""
        return ()

    def row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        """Return the terms to sum by weight. Each gives the sums a column `total_<name>`.

        `col` is the column function of the backend's library, polars or narwhals.
        """
        return {}

    def squared_row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        """Return the terms to sum by squared weight. Each gives a column `total_<name>`."""
        return {}

    def row_extremes(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        """Return the terms whose least and greatest values above zero are needed.

        The scan does not weight these terms, so each must have the row's weight as a factor. Each
        gives the sums the columns `lowest_<name>` and `highest_<name>`.
        """
        return {}

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        """Return the functions of a model's score to sum by weight, each as `total_<name>`."""
        return {}

    @property
    def bin_edges(self) -> tuple[float, ...]:
        """The edges, both outer ones included, if its sums are kept apart by score bin."""
        return ()

    @property
    def top_ranks(self) -> int:
        """The k of top-k accuracy, if its sums are kept apart by the rank of a row's true class."""
        return 0

    @property
    def reference_bins(self) -> ReferenceBins | None:
        """The bins, if its sums are kept apart by bins that a slice takes from its reference."""
        return None

    @property
    def needs_sum_of_one(self) -> bool:
        """Whether a row's class probabilities must add up to 1 when the classes are averaged."""
        return False


@dataclass(frozen=True, eq=False)
class Request:
    """Everything that one scan of the rows must find out.

    Its properties combine the requirements of all its statistics.
    """

    plan: Plan
    statistics: tuple[ScanRequirements, ...]
    needs_labels: bool = True
    batch_scope: BatchScope = "slice"

    @classmethod
    def for_statistics(cls, plan: Plan, statistics: Iterable[ScanRequirements]) -> "Request":
        """Return the request for these statistics and all that they depend on, each once."""
        needed: list[ScanRequirements] = []
        for statistic in statistics:
            needed += _with_dependencies(statistic, plan)
        distinct = tuple(dict.fromkeys(needed))
        return cls(plan, distinct, batch_scope=_batch_scope(plan))

    @property
    def needs_rows(self) -> bool:
        return any(statistic.needs_rows for statistic in self.statistics)

    @property
    def counts_unlabelled(self) -> bool:
        return any(statistic.counts_unlabelled for statistic in self.statistics)

    @property
    def counts_unscored(self) -> bool:
        return any(statistic.counts_unscored for statistic in self.statistics)

    @property
    def bin_edges(self) -> tuple[float, ...]:
        """The edges of the one set of score bins that the scan keeps, or () for none.

        Statistics that ask for bins must agree on the edges. `max` only passes over the empty ones.
        """
        return max((statistic.bin_edges for statistic in self.statistics), default=())

    @property
    def reference_bins(self) -> ReferenceBins | None:
        """The bins of the first statistic that asks for any."""
        for statistic in self.statistics:
            if statistic.reference_bins:
                return statistic.reference_bins
        return None

    @property
    def top_ranks(self) -> int:
        return max((statistic.top_ranks for statistic in self.statistics), default=0)

    @property
    def needs_sum_of_one(self) -> bool:
        """Whether the scan must check that each row's class probabilities add up to 1."""
        labelling = self.plan.labelling
        has_several_labels_per_row = bool(labelling.indicators)
        if not labelling.averaged or has_several_labels_per_row:
            return False
        return any(statistic.needs_sum_of_one for statistic in self.statistics)

    def with_plan(self, plan: Plan) -> "Request":
        return replace(self, plan=plan)


def _with_dependencies(statistic: ScanRequirements, plan: Plan) -> list[ScanRequirements]:
    """Return the statistic, followed by all that it depends on, directly or not."""
    statistics = [statistic]
    for dependency in statistic.dependencies(plan):
        statistics += _with_dependencies(dependency, plan)
    return statistics


def _batch_scope(plan: Plan) -> BatchScope:
    """Return which slices draw on each other's rows, and so must share a batch."""
    slicing = plan.slicing
    # Groups are compared with each other, as in `disparity`, and cross-validation folds are merged.
    if slicing.n_group_keys or slicing.n_fold_keys:
        return "all"
    if slicing.reference:
        return "series"
    return "slice"
