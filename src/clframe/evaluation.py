"""`Evaluation`, the public class that holds a frame and the roles of its columns.

A role says what a column means, as `y_true` or `sample_weight` does. This file documents the roles
and attaches the methods. A method's signature, docstring and body stand together in the file of
its name, under `_methods` or, for `review` and `to_html`, under `_review`.
"""

from textwrap import shorten
from typing import TYPE_CHECKING, Any, Unpack, cast

from clframe._backends.frames import is_frame
from clframe._call.capabilities import METHODS
from clframe._call.start import FrameT, FrameWithRoles
from clframe._forms.column_values import is_array
from clframe._forms.entry import with_everyday_forms
from clframe._forms.keywords import refuse_unknown, unknown_method_error
from clframe._methods.audit.audit_sample import audit_sample
from clframe._methods.audit.labels_needed import labels_needed
from clframe._methods.bands import bands
from clframe._methods.calibration import calibration
from clframe._methods.check import check
from clframe._methods.compare.compare import compare
from clframe._methods.compare.leaderboard import leaderboard
from clframe._methods.confusion_matrix import confusion_matrix
from clframe._methods.decide import decide
from clframe._methods.disparity import disparity
from clframe._methods.estimate.estimate import estimate
from clframe._methods.explain_change.explain_change import explain_change
from clframe._methods.monitor.monitor import monitor
from clframe._methods.pick_threshold.pick_threshold import pick_threshold
from clframe._methods.report import report
from clframe._methods.rollup import rollup
from clframe._methods.sweep import sweep
from clframe._methods.weak_slices.weak_slices import weak_slices
from clframe._review.methods import review, to_html
from clframe._spec.options import is_expression
from clframe._spec.roles import StandingRoles
from clframe.errors import SchemaError


class Evaluation(FrameWithRoles[FrameT]):
    """A frame and the roles of its columns, as `df.clf` and `clframe.evaluate` return them.

    Each method answers one question, and returns the kind of frame that went in. A column is given
    by its name or as a polars expression. A frame in memory also takes a Series or an array, and
    pandas any label, a level of the index, a `pd.Grouper` or `pd.col`. In another engine, it can
    be that engine's own expression or a narwhals one. Every method also takes any role as a
    keyword, which then applies to that call alone.

    Parameters
    ----------
    frame : frame
        The rows. Call `clframe.evaluate` to make an evaluation.
    y_true : column or dict
        The actual label; for several on a row, lists of tags or a dict from class to column. By
        default the column "y_true". Label-free metrics need none.
    y_score : column, list or dict
        A number, higher for more likely positive. A list has one column for each model. For
        several classes, a dict from class to column, or a column of arrays. By default the
        column "y_score".
    y_pred : column, list or dict
        The predicted label, written like `y_true`, or Boolean. By default the column "y_pred".
    pos_label : label or list
        The positive label, or several that stand against the rest. By default True or 1.
    labels : list
        The classes, in order. By default those seen, sorted or in an Enum's order.
    abstain : bool, label or list
        The predictions that mean that the model gave no answer. True stands for every prediction
        that is not a class. Such rows are unscored.
    unscored : {"wrong"}
        "wrong" counts labelled rows without an answer as errors. By default they are left out.
    direction : {"higher", "lower"} or dict
        With "lower", a row alerts when its score is at or below the threshold. A dict goes from
        column to direction, and a column that it lacks has "higher".
    sample_weight : column
        How many cases of the population a row stands for. By default the column "audit_weight", if
        every row has one. None turns that off.
    cluster : column or list
        What rows share when they are not independent, such as a customer. It changes only
        intervals and tests.
    unit : column or list
        An id, such as a customer's. Within a slice, the rows that share it are merged into one
        case.
    fold : column or list
        Marks out-of-fold predictions. In a list the last column is the fold, and the others number
        the repeats. A metric is then the mean over folds.
    amount : column
        The money at stake on each row.
    time : column
        When each row happened: a Date, a Datetime, text or a number. By default a pandas
        frame's `DatetimeIndex`.
    time_format : str
        How the time is written. It is a strptime format, or one of the units "s", "ms", "us", "ns"
        and "excel". A frame in memory needs none if only one usual format fits.
    time_zone : str or tzinfo
        The zone, or an offset such as "+05:30", whose calendar a zoned column uses.
    labelled_until : date, datetime, timedelta or str
        Rows from then on count as unlabelled, whatever `y_true` holds. A duration, such as
        "30d", is counted back from the frame's last time. "all" says that every label is final.
    costs : dict
        What each of the outcomes "tp", "fp", "fn" and "tn" costs, as a number or a column. An
        outcome that is left out costs nothing.
    threshold : float, column, frame or dict
        The threshold for every method that takes one, unless the call has its own or has `at`.
    default_threshold : float
        The default threshold for every method that takes one, unless the call has its own.

    Examples
    --------
    >>> df = pl.DataFrame({"fraud": [1, 0], "p": [0.9, 0.2]})
    >>> df.clf(y_true="fraud")(y_score="p")
    Evaluation(DataFrame, y_true='fraud', y_score='p')
    """

    # Each of these is a function that takes the evaluation as its first argument.
    report = with_everyday_forms(report)
    sweep = with_everyday_forms(sweep)
    rollup = with_everyday_forms(rollup)
    confusion_matrix = with_everyday_forms(confusion_matrix)
    calibration = with_everyday_forms(calibration)
    pick_threshold = with_everyday_forms(pick_threshold)
    check = with_everyday_forms(check)
    compare = with_everyday_forms(compare)
    leaderboard = with_everyday_forms(leaderboard)
    bands = with_everyday_forms(bands)
    weak_slices = with_everyday_forms(weak_slices)
    disparity = with_everyday_forms(disparity)
    monitor = with_everyday_forms(monitor)
    estimate = with_everyday_forms(estimate)
    labels_needed = with_everyday_forms(labels_needed)
    audit_sample = with_everyday_forms(audit_sample)
    explain_change = with_everyday_forms(explain_change)
    decide = with_everyday_forms(decide)
    review = with_everyday_forms(review)
    to_html = with_everyday_forms(to_html)

    def __init__(self, frame: object, **roles: Unpack[StandingRoles]) -> None:
        refuse_unknown(roles, StandingRoles.__annotations__, "df.clf")
        super().__init__(frame, **roles)

    def __call__(self, *columns: Any, **roles: Unpack[StandingRoles]) -> "Evaluation[FrameT]":
        """Return a new evaluation with these roles added. None takes a role away.

        `columns` are `y_true` and then `y_score`, as in `df.clf("target", "proba")`.
        """
        positional = dict(zip(("y_true", "y_score"), columns, strict=False))
        if len(columns) > len(positional) or positional.keys() & roles.keys():
            raise SchemaError(
                "df.clf takes y_true and then y_score by position, and each once. Name any other "
                "role, as in df.clf('label', 'score', time='day')."
            )
        return type(self)(self._frame, **cast(StandingRoles, self._roles | positional | roles))

    # Type checkers must go on reporting a method that does not exist.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name.startswith("_"):
                raise AttributeError(name)
            raise unknown_method_error(name, list(METHODS))

    def __repr__(self) -> str:
        parts = [type(self._frame).__name__]
        for role, value in self._roles.items():
            argument = f"{role}={_format_role(value)}"
            parts.append(shorten(argument, width=60, placeholder=" ..."))
        return f"Evaluation({', '.join(parts)})"


def _format_role(value: object) -> str:
    """Return a role's value as `repr` shows it, but only the type of a table or an array."""
    if is_frame(value) or is_array(value):
        return type(value).__name__
    return str(value) if is_expression(value) else repr(value)
