"""What one scan of the rows is asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

from clframe._spec.plan import Plan
from clframe._spec.types import AnyExpr

BatchScope: TypeAlias = Literal["slice", "series", "all"]
"""Which slices a table must see at once: none, the windows of each segment, or all."""


@dataclass(frozen=True)
class ReferenceBins:
    """So many score bins, which hold about equal shares of a slice's reference."""

    count: int
    by_label: bool = False
    """Whether those are shares of the labelled rows with each label counting alike."""
    separates_ties: bool = False
    """Whether the scores that equal an edge are summed apart."""


class ScanRequirements:
    """What a `Statistic` asks of the scan.

    Terms are summed over rows that agree in slice, label and decision, and such sums merge by
    adding. A statistic that `needs_rows` merges by putting the rows of its slices together.
    """

    at_threshold: ClassVar[bool] = False
    """Whether it has an entry for each slice and threshold, and not one for each slice."""
    needs_rows: ClassVar[bool] = False
    needs_score: ClassVar[bool] = False
    needs_probabilities: ClassVar[bool] = False
    needs_score_range: ClassVar[bool] = False
    needs_row_for_each_class: ClassVar[bool] = False
    """Whether, even under an average, each kept row must be repeated for every class."""
    memory_per_slice: ClassVar[int] = 1
    """The memory that it takes for each slice, in rows of a result."""
    counts_unlabelled: ClassVar[bool] = False
    counts_unscored: ClassVar[bool] = False

    def check_plan(self, plan: Plan, metric: str) -> None:
        """Refuse a plan that lacks an ingredient, in the name of the metric that needs it."""

    def dependencies(self, plan: Plan) -> Iterable["ScanRequirements"]:
        return ()

    def row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        """Values of each row whose weighted sums it needs."""
        return {}

    def squared_row_terms(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        """The same, to be summed by squared weight."""
        return {}

    def row_extremes(self, plan: Plan, col: Callable[[str], AnyExpr]) -> dict[str, AnyExpr]:
        """Multiples of each row's weight, of which it needs the least and greatest above zero."""
        return {}

    def score_terms(self, score: AnyExpr) -> dict[str, AnyExpr]:
        """The same, for values that follow from a model's score."""
        return {}

    @property
    def bin_edges(self) -> tuple[float, ...]:
        """If its sums are kept apart by score bin: the edges, both outer ones included."""
        return ()

    @property
    def top_ranks(self) -> int:
        """If its sums are kept apart by where a row's own class ranks: up to which place."""
        return 0

    @property
    def reference_bins(self) -> ReferenceBins | None:
        """If its sums are kept apart by bins that each slice takes from its reference rows."""
        return None

    @property
    def needs_sum_of_one(self) -> bool:
        """Whether, for all classes at once, a row's class probabilities must add up to 1."""
        return False


@dataclass(frozen=True, eq=False)
class Request:
    """Everything that one pass over the rows must find out."""

    plan: Plan
    statistics: tuple[ScanRequirements, ...]
    needs_labels: bool = True
    batch_scope: BatchScope = "slice"

    @classmethod
    def for_statistics(cls, plan: Plan, wanted: Iterable[ScanRequirements]) -> "Request":
        def with_parts(statistic: ScanRequirements) -> list[ScanRequirements]:
            return [
                statistic,
                *(s for part in statistic.dependencies(plan) for s in with_parts(part)),
            ]

        statistics = tuple(dict.fromkeys(s for each in wanted for s in with_parts(each)))
        slicing = plan.slicing
        if slicing.n_group_keys or slicing.n_fold_keys:
            return cls(plan, statistics, batch_scope="all")
        return cls(plan, statistics, batch_scope="series" if slicing.reference else "slice")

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
        return max((statistic.bin_edges for statistic in self.statistics), default=())

    @property
    def reference_bins(self) -> ReferenceBins | None:
        return next((s.reference_bins for s in self.statistics if s.reference_bins), None)

    @property
    def top_ranks(self) -> int:
        return max((statistic.top_ranks for statistic in self.statistics), default=0)

    @property
    def sums_to_one(self) -> bool:
        labelling = self.plan.labelling
        return (
            labelling.averaged
            and not labelling.indicators
            and any(s.needs_sum_of_one for s in self.statistics)
        )

    def with_plan(self, plan: Plan) -> "Request":
        return replace(self, plan=plan)
