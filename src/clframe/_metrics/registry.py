"""The list of all metrics, and how a user's name or expression becomes one of them.

A user can ask for a metric in three ways: by its name or an alias; by a name with a number in it,
such as "f2" or "partial_auc_0.05", which belongs to a *family*; or by a formula of their own over
the four counts tp, fp, fn and tn.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

import numpy as np
import polars as pl

from clframe._metrics.definitions import (
    amounts,
    counts,
    label_free,
    multiclass,
    probabilities,
    ranking,
    skill,
)
from clframe._metrics.metric import Metric
from clframe._spec import options
from clframe._spec.schema import CELLS, CLASS, GROUPED_BY, MODEL, REPORT, WINDOW
from clframe._spec.source import list_once_advice
from clframe.errors import SchemaError, did_you_mean, listing

METRICS = (
    *counts.METRICS,
    *ranking.METRICS,
    *probabilities.METRICS,
    *skill.METRICS,
    *label_free.METRICS,
    counts.COVERAGE,
    *amounts.METRICS,
    *multiclass.METRICS,
)
"""Every built-in metric, in the order of `list_metrics()`."""

DEFAULTS = (
    "accuracy",
    "baseline_accuracy",
    "balanced_accuracy",
    "specificity",
    "npv",
    "f1",
    # These come last because polars shows the last four columns of a table that is too wide.
    "prevalence",
    "recall",
    "precision",
    "mcc",
)
"""The metrics of a report that names none."""

_BY_NAME = {name: metric for metric in METRICS for name in (metric.name, *metric.aliases)}
_FAMILIES = dict(metric.family for metric in METRICS if metric.family)
"""For a pattern such as "f{}", the function that returns its metric for a number."""
_NAME_WITH_NUMBER = re.compile(r"(\D+)(\d{1,6}(?:\.\d{1,6})?)(\D*)")


@dataclass(frozen=True)
class RequestedMetric:
    """A metric with the name that the user asked for it by, which becomes its column's name."""

    column: str
    metric: Metric

    def __repr__(self) -> str:
        return repr(self.column)


# Finding metrics


def lookup(name: str) -> Metric | None:
    """Return the built-in metric with this name or alias, or a family's member, or else None."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    match = _NAME_WITH_NUMBER.fullmatch(name)
    if match is None:
        return None
    prefix, number, suffix = match.groups()
    make_member = _FAMILIES.get(prefix + "{}" + suffix)
    if make_member is None or float(number) == 0:
        return None
    return make_member(number)


def is_metric(name: str) -> bool:
    """Return whether a built-in metric goes by this name."""
    return lookup(name) is not None


def resolve_metric(argument: object) -> RequestedMetric:
    """Return the metric that a name, an expression or a result of `clframe.metric` stands for.

    Anything else is refused, with the closest name as a suggestion.
    """
    if isinstance(argument, RequestedMetric):
        return argument
    if isinstance(argument, pl.Expr):
        return _custom_metric(argument)
    if isinstance(argument, str):
        built_in = lookup(argument)
        if built_in is not None:
            return RequestedMetric(argument, built_in)
        if argument == label_free.PSI.name:
            raise SchemaError("psi sets each window against a reference, so only monitor gives it.")
    # Many of scikit-learn's names end in "_score".
    suggestion = did_you_mean(str(argument).removesuffix("_score"), _BY_NAME)
    raise SchemaError(
        f"{argument!r} is not a metric.{suggestion} clframe.list_metrics() shows "
        "them all; your own is an aliased polars expression over tp, fp, fn and tn."
    )


def resolve_metrics(
    argument: object, defaults: tuple[str, ...] = DEFAULTS, extra_metrics: Sequence[Metric] = ()
) -> list[RequestedMetric]:
    """Return the metrics of a `metrics=` argument, which is one metric, a list of them, or None.

    None stands for `defaults`. `extra_metrics` can be named too, although they are not in
    `METRICS`. A name that is asked for twice is refused.
    """
    if argument is None:
        argument = defaults
    items = list(argument) if options.is_list(argument) else [argument]
    extra_by_name = {metric.name: metric for metric in extra_metrics}
    requested_metrics = []
    for item in items:
        if isinstance(item, str) and item in extra_by_name:
            extra = extra_by_name[item]
            requested_metrics.append(RequestedMetric(extra.name, extra))
        else:
            requested_metrics.append(resolve_metric(item))

    columns = [requested.column for requested in requested_metrics]
    repeated = [column for column in dict.fromkeys(columns) if columns.count(column) > 1]
    if repeated:
        advice = list_once_advice(items, "metrics")
        raise SchemaError(f"metrics= has {listing(repeated)} twice. {advice}")
    return requested_metrics


def list_metrics() -> pl.DataFrame:
    """List every metric that `metrics=` takes.

    Returns
    -------
    polars.DataFrame
        A row for each metric, with its `name`, `aliases`, `definition` and `range`, and which way
        is `better`.

    Examples
    --------
    >>> import clframe
    >>> clframe.list_metrics().row(6)
    ('prevalence', None, 'Rows that are positive: (tp + fn) / (tp + fp + fn + tn)', '0 to 1', None)
    """
    return pl.DataFrame(
        {
            "name": metric.name,
            "aliases": ", ".join(metric.aliases) or None,
            "definition": metric.definition,
            "range": "{:g} to {:g}".format(*metric.range),
            "better": metric.better,
        }
        for metric in METRICS
    )


# A user's own metrics


def metric(
    name: str,
    formula: pl.Expr,
    *,
    better: Literal["higher", "lower"] = "higher",
    range: tuple[float, float] | None = None,
) -> RequestedMetric:
    """Declare your own metric of the four counts. The result goes wherever a metric's name goes.

    Parameters
    ----------
    name : str
        The name of its column in a table. It must not be one of clframe's metrics or columns.
    formula : expression
        A polars expression over `tp`, `fp`, `fn` and `tn`.
    better : {"higher", "lower"}
        Which way is good. Verdicts depend on it.
    range : pair of floats, optional
        The least and the most that it can be. Its confidence interval is kept within these.

    Returns
    -------
    metric
        An object to pass in `metrics` or `maximize`, or as a key of `at_least` and the like.

    Raises
    ------
    SchemaError
        If the name is taken, or the formula is not a function of one slice's counts.

    Examples
    --------
    >>> waste = metric("false_alarms_per_hit", pl.col("fp") / pl.col("tp"), better="lower")
    >>> df = pl.DataFrame({"y_true": [1, 1, 0], "y_pred": [1, 1, 1]})
    >>> df.clf.check(at_most={waste: 1})["value"].item()
    0.5
    """
    reserved_names = (*REPORT.columns, *WINDOW, GROUPED_BY, MODEL, CLASS, label_free.PSI.name)
    if not isinstance(name, str) or not name or is_metric(name) or name in reserved_names:
        raise SchemaError(f"name={name!r} is taken by a metric or a column. Choose another text.")
    if not isinstance(formula, pl.Expr):
        raise SchemaError(
            f"formula={formula!r} must be a polars expression, as in pl.col('fp') / pl.col('tp')."
        )
    options.choice(better, "better", ("higher", "lower"))
    value_range = _read_range(range)
    custom = _custom_metric(formula.alias(name)).metric
    return RequestedMetric(name, replace(custom, better=better, range=value_range))


def _read_range(argument: object) -> tuple[float, float]:
    """Return the two ends of a `range=` argument, which are infinite for None."""
    if argument is None:
        return -inf, inf
    ends = []
    if options.is_list(argument):
        ends = [options.number(end, "Each of range=") for end in argument]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise SchemaError(f"range={argument!r} must be the least and the most, as in range=(0, 1).")
    return ends[0], ends[1]


def _custom_metric(formula: pl.Expr) -> RequestedMetric:
    """Return a metric for a user's aliased expression over the counts, or refuse the expression.

    The metric has no better direction and an infinite range.
    """
    example = "(pl.col('fp') / pl.col('tp')).alias('false_alarms_per_hit')"
    no_counts = pl.LazyFrame(schema=dict.fromkeys(CELLS, pl.Float64))
    try:
        # The unpacking raises ValueError if the expression gives several columns, or none.
        ((name, dtype),) = no_counts.select(formula).collect_schema().items()
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise SchemaError(
            f"A metric of your own is one expression over tp, fp, fn and tn, as in "
            f"`metrics={example}`; {formula} is not."
        ) from error
    # polars names an expression without an alias after its first column, or "literal". Built-in
    # names other than the defaults are allowed, as users may have had them before clframe did.
    if name in (*CELLS, "literal", *DEFAULTS):
        raise SchemaError(
            f"The metric {formula} needs a name of its own, not {name!r}, as in "
            f"`metrics={example}`."
        )
    # An aggregate would reach across slices and thresholds, and vary with how they are batched.
    gives_numbers = dtype.is_numeric() or dtype == pl.Boolean
    if not gives_numbers or _reads_other_rows(formula):
        raise SchemaError(
            f"The metric {name!r} must give a number from each row's own counts, as {example} "
            "does. Work across rows afterwards, on the table."
        )
    custom = Metric(
        name=name,
        definition=str(formula),
        formula=formula.cast(pl.Float64),
        better=None,
        range=(-inf, inf),
        is_custom=True,
    )
    return RequestedMetric(name, replace(custom, is_sum=_grows_with_the_rows(custom.formula)))


def _grows_with_the_rows(formula: pl.Expr) -> bool:
    """Return whether multiplying all four counts by a factor multiplies the formula by it too."""
    factor = 1000
    arbitrary_counts = [3.0, 5, 7, 11]
    table = pl.DataFrame(np.outer([1, factor], arbitrary_counts), CELLS, orient="row")
    original, scaled = table.with_columns(value=formula)["value"].to_numpy()
    return bool(original != 0 and np.isclose(factor * original, scaled))


def _reads_other_rows(formula: pl.Expr) -> bool:
    """Return whether a row's value depends on other rows, as it does under `sum` or `shift`.

    The formula is tried on nine rows of arbitrary counts, first whole and then in two parts.
    """
    arbitrary_counts = np.random.default_rng(0).integers(1, 99, (len(CELLS), 9)).astype(float)
    table = pl.DataFrame(arbitrary_counts, CELLS, orient="col")
    whole = table.select(formula)
    head = table[:1].select(formula)
    tail = table[1:].select(formula)
    if len(whole) == len(table) and whole.equals(pl.concat([head, tail])):
        return False
    # A constant gives a single value, however many rows there are.
    is_constant = not formula.meta.root_names() and len(whole) == 1 and whole.equals(head)
    return not is_constant
