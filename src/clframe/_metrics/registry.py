"""Finding metrics by name, and listing them."""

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
)
from clframe._metrics.definitions.counts import COVERAGE
from clframe._metrics.metric import Metric
from clframe._spec import options
from clframe._spec.schema import CELLS, CLASS, GROUPED_BY, MODEL, REPORT, WINDOW
from clframe._spec.source import list_once_advice
from clframe.errors import SchemaError, did_you_mean, listing

METRICS = (
    *counts.METRICS,
    *ranking.METRICS,
    *probabilities.METRICS,
    *label_free.METRICS,
    COVERAGE,
    *amounts.METRICS,
    *multiclass.METRICS,
)
# The last four are the ones that polars' short print shows.
DEFAULTS = (
    *("accuracy", "baseline_accuracy", "balanced_accuracy", "specificity", "npv", "f1"),
    *("prevalence", "recall", "precision", "mcc"),
)
_BY_NAME = {name: metric for metric in METRICS for name in (metric.name, *metric.aliases)}
_FAMILIES = dict(metric.family for metric in METRICS if metric.family)


@dataclass(frozen=True)
class RequestedMetric:
    """A metric, under the name that it was asked for by."""

    column: str
    metric: Metric

    def __repr__(self) -> str:
        return repr(self.column)


def lookup(name: str) -> Metric | None:
    numbered = re.fullmatch(r"(\D+)(\d{1,6}(?:\.\d{1,6})?)(\D*)", name)
    pattern = numbered and f"{numbered[1]}{{}}{numbered[3]}"
    if name not in _BY_NAME and numbered and pattern in _FAMILIES and float(numbered[2]):
        return _FAMILIES[str(pattern)](numbered[2])
    return _BY_NAME.get(name)


def is_metric(name: str) -> bool:
    return lookup(name) is not None


def resolve_metric(given: object) -> RequestedMetric:
    if isinstance(given, RequestedMetric):
        return given
    if isinstance(given, pl.Expr):
        return _custom(given)
    if isinstance(given, str) and (found := lookup(given)):
        return RequestedMetric(given, found)
    if isinstance(given, str) and given == label_free.PSI.name:
        raise SchemaError("psi sets each window against a reference, so only monitor gives it.")
    spelt = str(given).removesuffix("_score")
    raise SchemaError(
        f"{given!r} is not a metric.{did_you_mean(spelt, _BY_NAME)} clframe.list_metrics() shows "
        "them all; your own is an aliased polars expression over tp, fp, fn and tn."
    )


def resolve_metrics(
    given: object, defaults: tuple[str, ...] = DEFAULTS, extra_metrics: Sequence[Metric] = ()
) -> list[RequestedMetric]:
    """The `metrics=` argument."""
    given = defaults if given is None else given
    listed = list(given) if options.is_list(given) else [given]
    own = {metric.name: RequestedMetric(metric.name, metric) for metric in extra_metrics}
    asked = [
        own[each] if isinstance(each, str) and each in own else resolve_metric(each)
        for each in listed
    ]
    columns = [each.column for each in asked]
    if repeated := [column for column in dict.fromkeys(columns) if columns.count(column) > 1]:
        raise SchemaError(
            f"metrics= has {listing(repeated)} twice. {list_once_advice(listed, 'metrics')}"
        )
    return asked


def list_metrics() -> pl.DataFrame:
    """Every metric that `metrics=` takes.

    Returns
    -------
    polars.DataFrame
        `name`, `aliases`, `definition`, `range`, and which way is `better`.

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


def metric(
    name: str,
    formula: pl.Expr,
    *,
    better: Literal["higher", "lower"] = "higher",
    range: tuple[float, float] | None = None,
) -> RequestedMetric:
    """Declare a metric of the four counts. What it returns goes wherever a metric's name goes.

    Parameters
    ----------
    name : str
        Its column in a table. It must not be one of clframe's.
    formula : expression
        A polars expression over `tp`, `fp`, `fn` and `tn`.
    better : {"higher", "lower"}
        Which way is good, for verdicts.
    range : pair of floats, optional
        The least and the most that it can be, which bound its interval.

    Returns
    -------
    metric
        For `metrics`, `maximize`, the keys of `at_least` and the like.

    Raises
    ------
    SchemaError
        For a name that is taken, or a formula that is not of one slice's counts.

    Examples
    --------
    >>> waste = metric("false_alarms_per_hit", pl.col("fp") / pl.col("tp"), better="lower")
    >>> df = pl.DataFrame({"y_true": [1, 1, 0], "y_pred": [1, 1, 1]})
    >>> df.clf.check(at_most={waste: 1})["value"].item()
    0.5
    """
    taken = (*REPORT.columns, *WINDOW, GROUPED_BY, MODEL, CLASS, label_free.PSI.name)
    if not isinstance(name, str) or not name or is_metric(name) or name in taken:
        raise SchemaError(f"name={name!r} is taken by a metric or a column. Choose another text.")
    if not isinstance(formula, pl.Expr):
        raise SchemaError(
            f"formula={formula!r} must be a polars expression, as in pl.col('fp') / pl.col('tp')."
        )
    options.choice(better, "better", ("higher", "lower"))
    listed = (-inf, inf) if range is None else range if options.is_list(range) else ()
    ends = [options.number(end, "Each of range=") for end in listed]
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise SchemaError(f"range={range!r} must be the least and the most, as in range=(0, 1).")
    own = _custom(formula.alias(name)).metric
    return RequestedMetric(name, replace(own, better=better, range=(ends[0], ends[1])))


def _custom(formula: pl.Expr) -> RequestedMetric:
    example = "(pl.col('fp') / pl.col('tp')).alias('false_alarms_per_hit')"
    counts = pl.Schema(dict.fromkeys(CELLS, pl.Float64))
    try:
        ((name, dtype),) = pl.LazyFrame(schema=counts).select(formula).collect_schema().items()
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise SchemaError(
            f"A metric of your own is one expression over tp, fp, fn and tn, as in "
            f"`metrics={example}`; {formula} is not."
        ) from error
    # Any other of our names may have been a user's before it was ours.
    if name in (*CELLS, "literal", *DEFAULTS):
        raise SchemaError(
            f"The metric {formula} needs a name of its own, not {name!r}, as in "
            f"`metrics={example}`."
        )
    # An aggregate would reach across slices and thresholds, and vary with how they are batched.
    if not (dtype.is_numeric() or dtype == pl.Boolean) or _reads_other_rows(formula):
        raise SchemaError(
            f"The metric {name!r} must give a number from each row's own counts, as {example} "
            "does. Work across rows afterwards, on the table."
        )
    own = Metric(name, str(formula), formula.cast(pl.Float64), None, (-inf, inf), is_custom=True)
    return RequestedMetric(name, replace(own, is_sum=_grows_with_the_rows(own.formula)))


def _grows_with_the_rows(formula: pl.Expr) -> bool:
    counts = pl.DataFrame(np.outer([1, 1000], [3.0, 5, 7, 11]), CELLS, orient="row")
    once, scaled = counts.with_columns(value=formula)["value"].to_numpy()
    return bool(once != 0 and np.isclose(1000 * once, scaled))


def _reads_other_rows(formula: pl.Expr) -> bool:
    """Whether some rows of counts give other values together than they do in two parts."""
    counts = pl.DataFrame(
        np.random.default_rng(0).integers(1, 99, (4, 9)) * 1.0, CELLS, orient="col"
    )
    whole, *parts = (each.select(formula) for each in (counts, counts[:1], counts[1:]))
    is_constant = not formula.meta.root_names() and len(whole) == 1
    is_alike = len(whole) == len(counts) and whole.equals(pl.concat(parts))
    return not (is_alike or (is_constant and whole.equals(parts[0])))
