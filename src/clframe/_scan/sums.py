"""The one pass: rows that agree in slice, label and decision collapse into one row of sums.

Labels are group keys as the user spelt them, so the same pass also finds out which occur.
"""

from collections.abc import Mapping
from functools import reduce
from math import inf, prod
from operator import mul
from types import ModuleType

import polars as pl

from clframe._scan import long_form
from clframe._scan.dialect import Dialect
from clframe._scan.rows import lacking_keys, models_by_prefix, quantities
from clframe._scan.units import seen_columns
from clframe._spec import unstable
from clframe._spec.plan import Field, Model, Policy, ThresholdColumn
from clframe._spec.types import AnyExpr, AnyFrame
from clframe._stats.records import (
    COUNT_COLUMNS,
    SumColumn,
    SumColumns,
    finest_group_columns,
    indicator,
    model_prefix,
    paired_models_by_prefix,
    without_prefix,
)
from clframe._stats.request import Request

# Up to here, grouping by all models' decisions at once is faster than grouping by each in turn.
_MOST_JOINT_DECISIONS = 64


def aggregate(rows: AnyFrame, request: Request, dialect: Dialect) -> AnyFrame:
    """The sums of prepared rows, for all models. `of_model` takes them apart."""
    plan = request.plan
    shared, *models = everything = [_Sums(request, dialect.ns) for _ in (None, *plan.models)]
    shared.add_rows()
    shared.add_outputs(paired_models_by_prefix(plan))
    for position, (own, model) in enumerate(zip(models, plan.models, strict=True)):
        own.add_outputs({model_prefix(position): model})
    rows = rows.with_columns(**{name: t for each in everything for name, t in each.terms.items()})
    if len(models) == 1 or _joint_decisions(request) <= _MOST_JOINT_DECISIONS:
        sums = {name: column for each in everything for name, column in each.sums.items()}
        return rows.group_by(*(key for each in everything for key in each.keys)).agg(**sums)
    sets = [(own.keys, shared.sums | own.sums) for own in models]
    return dialect.aggregate_grouping_sets(rows, shared.keys, sets)


def declared(request: Request) -> SumColumns:
    """The sums that `of_model` gives, for a request of one model."""
    sums = _Sums(request, pl)
    sums.add_rows()
    sums.add_outputs(paired_models_by_prefix(request.plan) | {"": request.plan.model})
    return COUNT_COLUMNS | sums.declared


def of_model(frame: pl.DataFrame, position: int) -> pl.DataFrame:
    """One model's sums or rows, with its columns under their plain names."""
    if "model" in frame:
        frame = frame.filter(model=position).drop("model")
    own = without_prefix(frame, model_prefix(position))
    others = [name for name in own.columns if name.startswith("model_")]
    return own.drop(others) if others else own


def may_lose_digits(model: Model) -> bool:
    """Whether the score is an integer type that Float64 cannot always hold."""
    return model.score is not None and model.score.dtype in unstable.WIDE_INTEGERS


def _joint_decisions(request: Request) -> float:
    if request.plan.labelling.multiclass or request.reference_bins:
        return inf
    bins = max(len(request.bin_edges) - 1, 1)
    return prod(
        (model.n_thresholds + 1) * bins for model in models_by_prefix(request.plan).values()
    )


class _Sums:
    """Collects group keys, the terms to add to each row, and the aggregations."""

    def __init__(self, request: Request, ns: ModuleType) -> None:
        self._request, self._plan, self._ns = request, request.plan, ns
        self.declared: dict[str, SumColumn] = {}
        self.keys: list[str] = []
        self.terms: dict[str, AnyExpr] = {}
        self.sums: dict[str, AnyExpr] = {}

    def add_rows(self) -> None:
        plan, ns = self._plan, self._ns
        self.keys += [*finest_group_columns(plan.slicing), "label"]
        if self._request.plan.is_long_form:
            self.keys += long_form.group_keys(self._request)
        self.keys += ["reference"] if plan.slicing.reference else []
        self.keys += ["pending"] if plan.labelling.labelled_until else []
        # A sum of ones, because polars counts rows in 32 bits.
        self._sum("n", ns.lit(1, ns.Int64))
        if plan.weight:
            self._declare("weight", "weight", SumColumn(weight_power=1))
        if plan.weight and plan.with_variance:
            self._sum("squared_weight", ns.col("weight") * ns.col("weight"), power=2)
            self._extremes_above_zero("row_weight", ns.col("weight"))
        for statistic in self._request.statistics:
            self._weighted_totals("", statistic.row_terms(plan, ns.col))
            self._weighted_totals("", statistic.squared_row_terms(plan, ns.col), power=2)
            for name, term in statistic.row_extremes(plan, ns.col).items():
                self._extremes_above_zero(name, term)
        if isinstance(plan.prevalence, Field):
            self._weighted_totals("", {"prevalence": ns.col("prevalence")})
        is_timed = plan.slicing.tracks_traffic and plan.slicing.windows is not None
        for name in [*quantities(plan), *["time"] * is_timed]:
            self._extremes("", name)
        if plan.unit:
            self.keys += seen_columns("label", plan.labelling.actual)
        for name in [
            *quantities(plan),
            *["cluster"] * bool(plan.cluster),
            *["unit"] * bool(plan.unit),
        ]:
            self._count(f"missing_{name}", ns.col(name).is_null())

    def add_outputs(self, models: Mapping[str, Model]) -> None:
        for prefix, model in models.items():
            if model.prediction:
                self.keys.append(f"{prefix}prediction")
            if self._plan.unit:
                self.keys += seen_columns(f"{prefix}prediction", model.prediction)
            if model.score or not model.prediction:
                self.keys.append(f"{prefix}decision")
            self.keys += lacking_keys(model, prefix)
            if self._request.plan.is_long_form:
                self.keys += long_form.group_keys(self._request, prefix, model)
            if model.score:
                self._add_score(prefix, model)
            if model.class_scores and self._request.sums_to_one:
                self._count(f"{prefix}off_one", self._ns.col(f"{prefix}is_off_one"))

    def _add_score(self, prefix: str, model: Model) -> None:
        assert model.score is not None
        is_paired = self._plan.champion is not None
        if self._request.bin_edges:
            self.keys.append(f"{prefix}score_bin")
        if self._request.reference_bins:
            self.keys.append(f"{prefix}reference_bin")
        for statistic in self._request.statistics:
            self._weighted_totals(prefix, statistic.score_terms(self._ns.col(f"{prefix}score")))
        could_be_labels = is_paired and model.score.dtype.is_integer()
        in_doubt = may_lose_digits(model) or could_be_labels or model.threshold_may_be_percent
        is_wanted = any(each.needs_score_range for each in self._request.statistics)
        if model.non_probability_message or in_doubt or is_wanted:
            self._extremes(prefix, "score")
        if self._plan.shares_threshold and not model.non_probability_message:
            score = model.negate_if_low_alerts(self._ns.col(f"{prefix}score"))
            self._count(f"{prefix}outside_0_to_1", (score < 0) | (score > 1))
        if isinstance(model.rule, Policy | ThresholdColumn) and (
            is_paired or model.has_uniform_threshold
        ):
            self._extremes(prefix, "threshold")

    def _declare(self, name: str, column: str, how: SumColumn) -> None:
        self.declared[name], self.sums[name] = how, getattr(self._ns.col(column), how.merge)()

    def _sum(self, name: str, term: AnyExpr, power: int = 0) -> None:
        self.terms[name] = term
        self._declare(name, name, SumColumn(weight_power=power))

    def _count(self, name: str, holds: AnyExpr) -> None:
        self._sum(name, indicator(holds, self._ns).cast(self._ns.Int64))

    def _weighted_totals(self, prefix: str, terms: Mapping[str, AnyExpr], power: int = 1) -> None:
        weights = [self._ns.col("weight")] * power if self._plan.weight else []
        for name, term in terms.items():
            self._sum(f"{prefix}total_{name}", reduce(mul, weights, term), power)

    def _extremes_above_zero(self, name: str, weight: AnyExpr) -> None:
        self.terms[name] = self._ns.when(weight > 0).then(weight)
        self._extremes("", name, power=1)

    def _extremes(self, prefix: str, name: str, power: int = 0) -> None:
        self._declare(f"{prefix}lowest_{name}", prefix + name, SumColumn("min", power))
        self._declare(f"{prefix}highest_{name}", prefix + name, SumColumn("max", power))
