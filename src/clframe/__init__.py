"""Evaluate classifiers where the predictions are. Importing this adds `.clf` to frames.

The names below are the public surface; every other module is private.
"""

from clframe import datasets, plot
from clframe.accessors import evaluate
from clframe.display.entry import style
from clframe.errors import CheckFailed, ClframeError, DataError, SchemaError
from clframe.evaluation import Evaluation
from clframe.metrics.registry import list_metrics
from clframe.tables.check import assert_passed

__all__ = [
    "CheckFailed",
    "ClframeError",
    "DataError",
    "Evaluation",
    "SchemaError",
    "assert_passed",
    "datasets",
    "evaluate",
    "list_metrics",
    "plot",
    "style",
]
