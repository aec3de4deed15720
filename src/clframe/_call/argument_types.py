"""The types of the arguments that several public methods share."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Literal, TypeAlias

import polars as pl

from clframe._metrics.registry import RequestedMetric
from clframe._spec.types import Column, Label, Table

# Which rows are evaluated together
By: TypeAlias = Column | Sequence[Column]
"""For `by`: the column or columns to group by."""
Length: TypeAlias = str | timedelta | None
"""For `every` and `period`: a length of time, such as "1w"."""
Moment: TypeAlias = date | str | None
"""A point in time."""
ReferenceRows: TypeAlias = tuple[Moment, Moment] | Column | Table
"""For `reference`: a span of time, a column that marks the rows, or another frame."""

# How scores become decisions
Decision: TypeAlias = float | Column | Table | Mapping[Label, float]
"""For `threshold`: one number, or one for each row, for each slice or for each class."""
Thresholds: TypeAlias = int | Iterable[float] | Literal["all", "logit"]
"""For `thresholds`: how many to try, the thresholds themselves, or a named set."""
At: TypeAlias = Mapping[str, float] | None
"""For `at`: a metric and the value that the threshold is to give it, as in `{"fpr": 0.01}`."""

# Classes
Average: TypeAlias = Literal["binary", "per_class", "macro", "weighted", "micro"]
Classes: TypeAlias = Iterable[Label] | None
Rate: TypeAlias = float | Column | Mapping[Label, float]
"""For `assume_prevalence`: one number, a column of them, or one for each class."""

# Metrics
OneMetric: TypeAlias = str | pl.Expr | RequestedMetric
"""A metric's name, an aliased expression over the four counts, or a result of `clframe.metric`."""
Metrics: TypeAlias = OneMetric | Sequence[OneMetric] | None
MetricTargets: TypeAlias = Mapping[Any, float | Mapping[Label, float]] | None
"""For `at_least` and `at_most`: for each metric, one target or a target for each class."""
Level: TypeAlias = float | bool
"""For `ci` and `confidence`: a confidence level, or True for 0.95."""
CiMethod: TypeAlias = Literal["auto", "exact", "delong"]
