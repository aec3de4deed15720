"""The namespace `.clf` of a polars expression, with a method for each metric of the registry."""

from collections.abc import Callable
from typing import TypeAlias

import polars as pl

from clframe._expressions import aggregates, columns
from clframe._expressions.aggregates import Decisions
from clframe._metrics import registry
from clframe._metrics.metric import Metric
from clframe._metrics.registry import RequestedMetric
from clframe._spec import options
from clframe._spec.types import Label
from clframe._stats.confusion import CONFUSION
from clframe._stats.curve import CurveSums
from clframe._stats.probabilities import Losses
from clframe.errors import SchemaError

IntoColumn: TypeAlias = str | pl.Expr

_SCORE_METHODS = ("roc_auc", "average_precision", "brier", "log_loss")

_DECISION_PARAMETERS = """prediction : str or expression
    The predicted label, written like the true one or Boolean. With a threshold, the score.
threshold : float, str or expression, optional
    A row alerts when its score is at or above this. Pass it, and do not compare the score
    yourself: in polars, NaN is above every number."""
_SCORE_PARAMETERS = """score : str or expression
    A number, higher for more likely positive."""
_METHOD_DOCSTRING = """{definition}.

Rows without a label or without the model's answer are left out.

Parameters
----------
{parameters}
pos_label : label, optional
    The positive label. By default True or 1.
sample_weight : str or expression, optional
    How many cases each row stands for.

Returns
-------
expression
    An aggregation named "{name}", which is null where the metric is undefined.

Raises
------
DataError
    When the query runs, for a value that is neither of two classes.

Examples
--------
>>> df = pl.DataFrame({{"country": "DE", "fraud": [1, 0], "score": [0.9, 0.1]}})
>>> df.group_by("country").agg(pl.col("fraud").clf.{name}({example})).columns
['country', '{name}']
"""


class ExpressionMetrics:
    """The metrics of a column of true labels, as `pl.col("label").clf` gives them.

    Each method returns an aggregation, which works wherever `sum` does: in `select`, `agg`, `over`,
    `rolling` and `group_by_dynamic`, eager or lazy. Its value is that of `report` on the same rows.
    They are for two classes. Intervals, notes and more classes need `report`.

    Examples
    --------
    >>> df = pl.DataFrame({"fraud": [1, 1, 0], "score": [0.9, 0.1, 0.3]})
    >>> fraud = pl.col("fraud").clf
    >>> df.select(fraud.recall("score", threshold=0.2), fraud.roc_auc("score")).row(0, named=True)
    {'recall': 0.5, 'roc_auc': 0.5}
    """

    def __init__(self, label: pl.Expr) -> None:
        self._label = label

    def counts(
        self,
        prediction: IntoColumn,
        *,
        threshold: float | IntoColumn | None = None,
        pos_label: Label = None,
        sample_weight: IntoColumn | None = None,
    ) -> pl.Expr:
        """Count the rows in each cell of the confusion matrix.

        Parameters
        ----------
        prediction : str or expression
            The predicted label, written like the true one or Boolean. With `threshold`, the score.
        threshold : float, str or expression, optional
            A row alerts when its score is at or above this.
        pos_label : label, optional
            The positive label. By default True or 1.
        sample_weight : str or expression, optional
            How many cases each row stands for.

        Returns
        -------
        expression
            An aggregation named "counts": a struct of `tp`, `fp`, `fn` and `tn`.

        Examples
        --------
        >>> df = pl.DataFrame({"fraud": [1, 1, 0], "flagged": [True, False, False]})
        >>> df.select(pl.col("fraud").clf.counts("flagged")).item()
        {'tp': 1, 'fp': 0, 'fn': 1, 'tn': 1}
        """
        decisions = self._decisions(prediction, threshold, pos_label, sample_weight)
        return aggregates.counts(decisions).alias("counts")

    def metric(
        self,
        metric: str | RequestedMetric,
        prediction: IntoColumn,
        *,
        threshold: float | IntoColumn | None = None,
        pos_label: Label = None,
        sample_weight: IntoColumn | None = None,
    ) -> pl.Expr:
        """Compute any metric of two classes by its name, or one of your own.

        Parameters
        ----------
        metric : str or metric
            A name from `list_metrics`, such as "f2" or "ks", or a result of `clframe.metric`.
        prediction : str or expression
            The predicted label or, with `threshold` or for a metric of the scores, the score.
        threshold : float, str or expression, optional
            A row alerts when its score is at or above this.
        pos_label : label, optional
            The positive label. By default True or 1.
        sample_weight : str or expression, optional
            How many cases each row stands for.

        Returns
        -------
        expression
            An aggregation that is named for the metric, and null where that is undefined.

        Examples
        --------
        >>> df = pl.DataFrame({"fraud": [1, 1, 0], "score": [0.9, 0.1, 0.3]})
        >>> df.select(pl.col("fraud").clf.metric("f2", "score", threshold=0.2)).item()
        0.5
        """
        requested = registry.resolve_metric(metric)
        declared = requested.metric
        if _is_of_counts(declared):
            decisions = self._decisions(prediction, threshold, pos_label, sample_weight)
            return aggregates.count_metric(declared, decisions).alias(requested.column)

        if not isinstance(declared.statistic, CurveSums | Losses) or not _is_plain(declared):
            raise SchemaError(
                f"{requested.column} needs more than a label and a score, so it is no expression. "
                f"Call df.clf.report(metrics={requested.column!r})."
            )
        if threshold is not None:
            raise SchemaError(f"{requested.column} is of the scores. Leave out threshold=.")
        is_ranking = isinstance(declared.statistic, CurveSums)
        aggregate = aggregates.ranking_metric if is_ranking else aggregates.loss_metric
        classes = self._classes(None, pos_label)
        score = _as_expression(prediction, "score")
        return aggregate(declared, classes, score, _weight(sample_weight)).alias(requested.column)

    def _classes(self, prediction: pl.Expr | None, pos_label: Label) -> columns.Classes:
        if options.is_list(pos_label):
            raise SchemaError(
                "An expression takes one pos_label, as it could not tell a slip in a list. Write "
                "pl.col('label').is_in([...]).clf, or call df.clf.report(pos_label=[...])."
            )
        label = _as_expression(self._label, "The label")
        return columns.classes_of(label, prediction, options.to_python_scalar(pos_label))

    def _decisions(
        self, prediction: object, threshold: object, pos_label: Label, sample_weight: object
    ) -> Decisions:
        """Return how the rows are decided: by a predicted label, or by a score and a threshold."""
        output = _as_expression(prediction, "prediction")
        if threshold is None:
            classes = self._classes(output, pos_label)
            return Decisions(classes, classes.predicted, _weight(sample_weight))
        if isinstance(threshold, str | pl.Expr):
            alerts = columns.alerts(output, _as_expression(threshold, "threshold"))
        else:
            alerts = columns.alerts(output, options.number(threshold, "threshold"))
        return Decisions(self._classes(None, pos_label), alerts, _weight(sample_weight))


def _as_expression(column: object, name: str) -> pl.Expr:
    """Return a column's name as an expression, and refuse what is not one column."""
    expression = pl.col(column) if isinstance(column, str) else column
    if not isinstance(expression, pl.Expr) or expression.meta.has_multiple_outputs():
        raise SchemaError(
            f"{name} must be one column, by its name or as an expression. For several models, "
            "make an expression for each, and give it a name with .alias."
        )
    return expression


def _weight(sample_weight: object) -> pl.Expr | None:
    return None if sample_weight is None else _as_expression(sample_weight, "sample_weight")


def _is_plain(metric: Metric) -> bool:
    """Return whether the metric is of the labelled rows of two classes."""
    return metric.population is None and not metric.multiclass_only


def _is_of_counts(metric: Metric) -> bool:
    return metric.statistic == CONFUSION and _is_plain(metric)


def _count_method(name: str) -> Callable[..., pl.Expr]:
    def method(
        self: ExpressionMetrics,
        prediction: IntoColumn,
        *,
        threshold: float | IntoColumn | None = None,
        pos_label: Label = None,
        sample_weight: IntoColumn | None = None,
    ) -> pl.Expr:
        return self.metric(
            name, prediction, threshold=threshold, pos_label=pos_label, sample_weight=sample_weight
        )

    return method


def _score_method(name: str) -> Callable[..., pl.Expr]:
    def method(
        self: ExpressionMetrics,
        score: IntoColumn,
        *,
        pos_label: Label = None,
        sample_weight: IntoColumn | None = None,
    ) -> pl.Expr:
        return self.metric(name, score, pos_label=pos_label, sample_weight=sample_weight)

    return method


def _attach_method(metric: Metric) -> None:
    """Give the namespace a method for this metric, with its own name and docstring."""
    is_of_counts = _is_of_counts(metric)
    method = _count_method(metric.name) if is_of_counts else _score_method(metric.name)
    method.__name__ = metric.name
    method.__qualname__ = f"{ExpressionMetrics.__name__}.{metric.name}"
    method.__doc__ = _METHOD_DOCSTRING.format(
        name=metric.name,
        definition=metric.definition,
        parameters=_DECISION_PARAMETERS if is_of_counts else _SCORE_PARAMETERS,
        example='"score", threshold=0.2' if is_of_counts else '"score"',
    )
    setattr(ExpressionMetrics, metric.name, method)


for _metric in registry.METRICS:
    if _is_of_counts(_metric) or _metric.name in _SCORE_METHODS:
        _attach_method(_metric)
