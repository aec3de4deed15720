"""What a call wants measured, and the request for sums that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from clframe._metrics import registry
from clframe._metrics.intervals import Method
from clframe._metrics.registry import Asked
from clframe._spec import options
from clframe._spec.plan import EveryScore, Field, Model, Request, Slicing
from clframe._spec.roles import Columns
from clframe._spec.thresholds import Threshold, bin_edges
from clframe.errors import SchemaError

_ECE_BINS = 10


@dataclass(frozen=True)
class Measures:
    asked: Sequence[Asked]
    method: Method
    tail: float | None = None
    """The chance beyond each confidence limit, if limits are wanted."""
    zero_division: float | None = None

    @property
    def needs_score(self) -> str | None:
        """The first metric that predicted labels cannot give."""
        return next(
            (a.column for a in self.asked if a.metric.needs not in ("counts", "costs")), None
        )

    @property
    def needs_decision(self) -> bool:
        return not self.asked or any(each.metric.at_threshold for each in self.asked)


@dataclass(frozen=True)
class Values:
    """The arguments that choose and shape metrics, as the user passed them."""

    metrics: Any = None
    ci: Any = None
    ci_method: Any = "auto"
    assume_prevalence: Any = None
    zero_division: Any = None

    def resolve(self, columns: Columns, defaults: tuple[str, ...] = registry.DEFAULTS) -> Measures:
        prevalence, fill = self.assume_prevalence, self.zero_division
        method = Method(
            options.choice(self.ci_method, "ci_method", ("auto", "exact", "delong")),
            None if prevalence is None else options.fraction(prevalence, "assume_prevalence", 0.01),
            {cell: cost for cell, cost in columns.costs().items() if not isinstance(cost, Field)},
        )
        return Measures(
            registry.choose(self.metrics, defaults),
            method,
            None if self.ci is None else (1 - options.fraction(self.ci, "ci")) / 2,
            None if fill is None else options.number(fill, "zero_division"),
        )


def model_for(columns: Columns, slicing: Slicing, cut: Threshold, measures: Measures) -> Model:
    """The model as these metrics need it: with no threshold if none is passed or wanted."""
    if measures.needs_decision or cut.threshold is not None or cut.default is not None:
        return cut.model(columns, slicing, measures.needs_score)
    return Model(columns.score(measures.asked[0].column))


def request_for(
    columns: Columns,
    slicing: Slicing,
    models: Sequence[Model],
    measures: Measures,
    *,
    multiclass: bool = False,
) -> Request:
    costs, cluster = columns.costs(), columns.cluster()
    for each in measures.asked:
        _require_ingredients(each, models, bool(costs), multiclass)
        if each.metric.of_probabilities:
            why = f"{each.column} needs probabilities. For a logit, pass 1 / (1 + (-logit).exp())."
            models = [replace(m, why_probabilities=why) if m.score else m for m in models]
    needs = frozenset(each.metric.needs for each in measures.asked)
    with_spread = measures.tail is not None
    has_pulls = any(
        not each.metric.at_threshold and measures.method.covers(each.metric)
        for each in measures.asked
    )
    return Request(
        columns.labelling(multiclass=multiclass),
        tuple(models),
        slicing,
        columns.weight(),
        cluster,
        costs,
        needs,
        bin_edges(_ECE_BINS) if "ece" in needs else (),
        with_spread,
        keeps_rows=bool(needs & {"ranking", "class_pairs"})
        or isinstance(models[0].cut, EveryScore)
        or (with_spread and (has_pulls or cluster is not None)),
    )


def counts_only() -> Measures:
    return Measures((), Method())


def _require_ingredients(
    asked: Asked, models: Sequence[Model], has_costs: bool, multiclass: bool
) -> None:
    name, needs = asked.column, asked.metric.needs
    if multiclass and needs in ("costs", "threshold"):
        raise SchemaError(
            f"{name} is for two classes. Drop average=, and set one class against the rest with "
            "pos_label=[...]."
        )
    if needs == "costs" and not has_costs:
        raise SchemaError(
            f"{name} needs to know what each outcome costs. Add costs=, as in "
            "costs={'fp': 5, 'fn': 'amount'}."
        )
    if needs == "threshold" and not all(model.has_one_number for model in models):
        raise SchemaError(f"{name} needs scores and one number as threshold=, as in threshold=0.1.")
    if needs == "class_pairs" and not multiclass:
        raise SchemaError(
            f"{name} is for several classes. Call report(average='macro') with y_score= as a dict "
            "from class to column, or ask for roc_auc."
        )
