"""The types of the arguments that several public methods share."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Literal, TypeAlias

import polars as pl

from clframe._metrics.registry import RequestedMetric
from clframe._spec.types import Column, Label, Table

By: TypeAlias = Column | Sequence[Column]
Length: TypeAlias = str | timedelta | None
Decision: TypeAlias = float | Column | Table | Mapping[Label, float]
Average: TypeAlias = Literal["binary", "per_class", "macro", "weighted", "micro"]
Rate: TypeAlias = float | Column | Mapping[Label, float]
Classes: TypeAlias = Iterable[Label] | None
Moment: TypeAlias = date | str | None
ReferenceRows: TypeAlias = tuple[Moment, Moment] | Column | Table
OneMetric: TypeAlias = str | pl.Expr | RequestedMetric
Metrics: TypeAlias = OneMetric | Sequence[OneMetric] | None
Thresholds: TypeAlias = int | Iterable[float] | Literal["all", "logit"]
At: TypeAlias = Mapping[str, float] | None
MetricBounds: TypeAlias = Mapping[Any, float | Mapping[Label, float]] | None
CiMethod: TypeAlias = Literal["auto", "exact", "delong"]
