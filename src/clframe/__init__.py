"""Evaluate classifiers where the predictions are. Importing this adds `.clf` to frames.

The names below are the public surface; every other module is private.
"""

from clframe import datasets, plot
from clframe._accessors import evaluate
from clframe._display.entry import style
from clframe._display.flat_names import to_dict
from clframe._display.show import show
from clframe._gate import assert_passed
from clframe._metrics.registry import list_metrics, metric
from clframe._review.review import Review
from clframe._scorer import scorer
from clframe.errors import CheckFailed, ClframeError, DataError, SchemaError
from clframe.evaluation import Evaluation

__version__ = "0.4.0"
__all__ = [
    "CheckFailed",
    "ClframeError",
    "DataError",
    "Evaluation",
    "Review",
    "SchemaError",
    "assert_passed",
    "datasets",
    "evaluate",
    "list_metrics",
    "metric",
    "plot",
    "scorer",
    "show",
    "style",
    "to_dict",
]
