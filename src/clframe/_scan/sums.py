"""The second step of the scan: one `group_by` that collapses the prepared rows into sums.

Rows that agree in their slice keys, their label and each model's decision become one row, which
holds their count `n`, their weight, and whatever totals and extremes the statistics and the checks
need. Labels are grouped as the user wrote them, so the same pass also finds out which ones occur.

A *slice* is a group of rows that the result reports on. A *decision* is the number of thresholds
that a row's score reaches. `_stats/records.py` lists the columns, and `guards.py` holds the checks.

All models share the pass, and each one's columns have a prefix such as `model_0__`. In a comparison
there are also *paired* models: the champion and any rivals, which every model is compared with.
"""

from collections.abc import Mapping
from functools import reduce
from math import inf, prod
from operator import mul
from types import ModuleType

import polars as pl

from clframe._scan import confidence, long_form, units
from clframe._scan.dialect import Dialect
from clframe._scan.rows import models_by_prefix, numeric_columns, policy_key_names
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

# Up to this many combinations of decisions, grouping by all models' decisions at once is faster
# than grouping by each model's in turn.
_MAX_JOINT_DECISIONS = 64


def aggregate(rows: AnyFrame, request: Request, dialect: Dialect) -> AnyFrame:
    """Return the query for the sums of the prepared rows, for all models together.

    If the models are grouped one by one, their sums are stacked and the column `model` tells them
    apart. In either case, `select_model` takes one model's sums from the result.
    """
    plan = request.plan
    shared = _AggregationBuilder(request, dialect.ns)
    shared.add_row_columns()
    # Every model's sums are also split by the decisions of the models that it is compared with.
    shared.add_models(paired_models_by_prefix(plan))
    per_model = []
    for position, model in enumerate(plan.models):
        builder = _AggregationBuilder(request, dialect.ns)
        builder.add_models({model_prefix(position): model})
        per_model.append(builder)

    keys: list[str] = []
    terms: dict[str, AnyExpr] = {}
    aggregations: dict[str, AnyExpr] = {}
    for builder in (shared, *per_model):
        keys += builder.keys
        terms |= builder.terms
        aggregations |= builder.aggregations

    rows = rows.with_columns(**terms)
    if len(per_model) == 1 or _count_joint_decisions(request) <= _MAX_JOINT_DECISIONS:
        return rows.group_by(*keys).agg(**aggregations)
    # As in SQL's GROUPING SETS, each model is grouped by the shared keys and its own.
    grouping_sets = [
        (builder.keys, shared.aggregations | builder.aggregations) for builder in per_model
    ]
    return dialect.aggregate_grouping_sets(rows, shared.keys, grouping_sets)


def sum_columns(request: Request) -> SumColumns:
    """Return the columns of sums that `select_model` gives, each with the way that it merges.

    The request must be for one model, whose columns have no prefix.
    """
    builder = _AggregationBuilder(request, pl)
    builder.add_row_columns()
    builder.add_models(paired_models_by_prefix(request.plan) | {"": request.plan.model})
    return COUNT_COLUMNS | builder.sum_columns


def select_model(frame: pl.DataFrame, position: int) -> pl.DataFrame:
    """Return one model's sums or rows, with its prefix removed and the other models dropped.

    The columns of models that it is compared with, such as a champion, are kept.
    """
    if "model" in frame:
        frame = frame.filter(model=position).drop("model")
    frame = without_prefix(frame, model_prefix(position))
    other_model_columns = [name for name in frame.columns if name.startswith("model_")]
    return frame.drop(other_model_columns) if other_model_columns else frame


def may_lose_digits(model: Model) -> bool:
    """Return whether the score is of an integer type that Float64 cannot always hold."""
    return model.score is not None and model.score.dtype in unstable.WIDE_INTEGERS


def _count_joint_decisions(request: Request) -> float:
    """Return how many combinations of decisions and score bins all the models can make.

    It is taken to be infinite with several classes, or with bins that come from a reference.
    """
    if request.plan.labelling.multiclass or request.reference_bins:
        return inf
    n_bins = max(len(request.bin_edges) - 1, 1)
    models = models_by_prefix(request.plan).values()
    return prod((model.n_thresholds + 1) * n_bins for model in models)


class _AggregationBuilder:
    """Collects the parts of `rows.with_columns(**terms).group_by(*keys).agg(**aggregations)`.

    Terms are computed before the grouping, so that each aggregation is a plain sum, minimum or
    maximum of one column. `sum_columns` records for each of them how two groups' values merge.
    `ns` is the module that makes the expressions, which is polars or narwhals.
    """

    def __init__(self, request: Request, ns: ModuleType) -> None:
        self._request = request
        self._plan = request.plan
        self._ns = ns
        self.keys: list[str] = []
        self.terms: dict[str, AnyExpr] = {}
        self.aggregations: dict[str, AnyExpr] = {}
        self.sum_columns: dict[str, SumColumn] = {}

    def add_row_columns(self) -> None:
        """Add the keys and the sums that do not depend on any model."""
        self._add_row_keys()
        self._add_row_totals()
        self._add_row_checks()

    def add_models(self, models: Mapping[str, Model]) -> None:
        """Add the keys and the sums of these models, which are given by their column prefix."""
        for prefix, model in models.items():
            self._add_model_keys(prefix, model)
            if model.score:
                self._add_score_totals(prefix)
                self._add_score_checks(prefix, model)
            if model.class_scores and self._request.needs_sum_of_one:
                # A check reads this count of class probabilities that do not add up to 1.
                self._add_count(f"{prefix}off_one", self._ns.col(f"{prefix}is_off_one"))

    def _add_row_keys(self) -> None:
        """Group by the slice, the label and the other keys that do not depend on any model."""
        plan = self._plan
        self.keys += [*finest_group_columns(plan.slicing), "label"]
        if plan.is_long_form:
            # The long form repeats each row once for each class, so the class is a key too.
            self.keys += long_form.row_group_keys(plan)
        if plan.slicing.reference:
            self.keys.append("reference")
        if plan.labelling.labelled_until:
            # A row is pending if it is too recent for its label to have arrived.
            self.keys.append("pending")
        if plan.unit:
            # A unit's rows have been merged into one, with one label. These keys keep the extremes
            # of its labels other than the positive one, so that the checks still see a stray label.
            self.keys += units.negative_value_names("label", plan.labelling.actual)

    def _add_row_totals(self) -> None:
        """Add the count and the weight of the rows, and the terms that the statistics ask for."""
        plan = self._plan
        col = self._ns.col
        # The count is a sum of ones, because polars counts rows in 32 bits.
        self._add_sum("n", self._ns.lit(1, self._ns.Int64))
        if plan.weight:
            self._add_aggregation("weight", "weight", SumColumn(weight_power=1))
        if plan.weight and plan.with_variance:
            self._add_sum("squared_weight", col("weight") * col("weight"), weight_power=2)
            self._add_extremes_above_zero("row_weight", col("weight"))
        for statistic in self._request.statistics:
            self._add_weighted_totals(statistic.row_terms(plan, col))
            self._add_weighted_totals(statistic.squared_row_terms(plan, col), weight_power=2)
            for name, term in statistic.row_extremes(plan, col).items():
                self._add_extremes_above_zero(name, term)
        if isinstance(plan.prevalence, Field):
            self._add_weighted_totals({"prevalence": col("prevalence")})

    def _add_row_checks(self) -> None:
        """Add the extremes and the counts of nulls in which later checks look for bad values.

        The extremes of the time are added too, from which monitoring tells when the rows came.
        """
        plan = self._plan
        for name in numeric_columns(plan):
            self._add_extremes(name)
        if plan.slicing.tracks_traffic and plan.slicing.windows is not None:
            self._add_extremes("time")

        required_columns = list(numeric_columns(plan))
        if plan.cluster:
            required_columns.append("cluster")
        if plan.unit:
            required_columns.append("unit")
        for name in required_columns:
            self._add_count(f"missing_{name}", self._ns.col(name).is_null())
        if plan.unit and plan.slicing.n_fold_keys:
            self._add_count("in_several_folds", self._ns.col("n_folds") > 1)

    def _add_model_keys(self, prefix: str, model: Model) -> None:
        """Group by the model's prediction, decision and bins, as far as it has them."""
        if model.prediction:
            self.keys.append(f"{prefix}prediction")
        if self._plan.unit:
            self.keys += units.negative_value_names(f"{prefix}prediction", model.prediction)
        if model.score or not model.prediction:
            self.keys.append(f"{prefix}decision")
        if isinstance(model.rule, Policy) and model.rule.default is None:
            # These are null unless the policy has no threshold for the row. An error names them.
            self.keys += policy_key_names(model, prefix)
        if self._plan.is_long_form:
            self.keys += long_form.model_group_keys(self._request, prefix, model)
        if model.score and self._request.bin_edges:
            self.keys.append(f"{prefix}score_bin")
        if model.score and self._request.reference_bins:
            self.keys.append(f"{prefix}reference_bin")
            if self._plan.slicing.totals:
                self.keys.append(f"{prefix}whole_reference_bin")

    def _add_score_totals(self, prefix: str) -> None:
        """Add the weighted totals of the terms that the statistics derive from a model's score."""
        score = self._ns.col(f"{prefix}score")
        for statistic in self._request.statistics:
            self._add_weighted_totals(statistic.score_terms(score), prefix=prefix)

    def _add_score_checks(self, prefix: str, model: Model) -> None:
        """Add the range of the scores and of the thresholds, but only if something will read it."""
        assert model.score is not None
        is_comparison = self._plan.champion is not None
        must_be_probabilities = bool(model.non_probability_message)
        # In a comparison, predicted labels may have been passed by mistake in place of a score.
        may_be_predicted_labels = is_comparison and model.score.dtype.is_integer()
        is_range_checked = (
            must_be_probabilities
            or may_lose_digits(model)
            or may_be_predicted_labels
            or model.threshold_may_be_percent
        )
        is_range_used = any(statistic.needs_score_range for statistic in self._request.statistics)
        if is_range_checked or is_range_used:
            self._add_extremes("score", prefix=prefix)

        if self._plan.shares_threshold and not must_be_probabilities:
            # This shows whether models that meet one threshold score on different scales.
            original_score = model.negate_if_low_alerts(self._ns.col(f"{prefix}score"))
            self._add_count(f"{prefix}outside_0_to_1", (original_score < 0) | (original_score > 1))

        if model.prediction_beside_score:
            terms = confidence.terms(model, prefix, self._plan.labelling, self._ns)
            for name, term in terms.items():
                self._add_sum(f"{prefix}{name}", term)

        has_threshold_per_row = isinstance(model.rule, Policy | ThresholdColumn)
        if has_threshold_per_row and (is_comparison or model.has_uniform_threshold):
            # A table can show a slice's threshold if the lowest and the highest are the same.
            self._add_extremes("threshold", prefix=prefix)

    def _add_aggregation(self, name: str, column: str, sum_column: SumColumn) -> None:
        """Aggregate `column` into `name`, by the sum, minimum or maximum as `sum_column` says."""
        self.sum_columns[name] = sum_column
        aggregate_column = getattr(self._ns.col(column), sum_column.merge)
        self.aggregations[name] = aggregate_column()

    def _add_sum(self, name: str, term: AnyExpr, weight_power: int = 0) -> None:
        """Sum a term, which scales with the rows' weight to the power `weight_power`."""
        self.terms[name] = term
        self._add_aggregation(name, name, SumColumn(weight_power=weight_power))

    def _add_count(self, name: str, condition: AnyExpr) -> None:
        """Count the rows on which the condition holds."""
        self._add_sum(name, indicator(condition, self._ns).cast(self._ns.Int64))

    def _add_weighted_totals(
        self, terms: Mapping[str, AnyExpr], *, prefix: str = "", weight_power: int = 1
    ) -> None:
        """Sum each term times a power of the weight, as `<prefix>total_<name>`."""
        weight_factors = [self._ns.col("weight")] * weight_power if self._plan.weight else []
        for name, term in terms.items():
            weighted_term = reduce(mul, weight_factors, term)
            self._add_sum(f"{prefix}total_{name}", weighted_term, weight_power)

    def _add_extremes(self, name: str, *, prefix: str = "", weight_power: int = 0) -> None:
        """Add a column's minimum as `<prefix>lowest_<name>`, and its maximum likewise."""
        column = prefix + name
        self._add_aggregation(f"{prefix}lowest_{name}", column, SumColumn("min", weight_power))
        self._add_aggregation(f"{prefix}highest_{name}", column, SumColumn("max", weight_power))

    def _add_extremes_above_zero(self, name: str, term: AnyExpr) -> None:
        """Add a term's least and greatest positive value as `lowest_<name>` and `highest_<name>`.

        The term must be proportional to the row's weight, as the weight times an amount is.
        """
        self.terms[name] = self._ns.when(term > 0).then(term)
        self._add_extremes(name, weight_power=1)
