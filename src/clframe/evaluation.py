"""`Evaluation`, the public class that holds a frame and the roles of its columns.

A role says what a column means, as `y_true` or `sample_weight` does. This file documents the roles
and attaches the methods. A method's signature, docstring and body stand together in the file of
its name, under `_methods` or, for `to_html`, under `_display`.
"""

from textwrap import shorten
from typing import Unpack, cast

from clframe._backends.frames import is_frame
from clframe._call.start import FrameT, FrameWithRoles
from clframe._display.to_html import to_html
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
from clframe._spec.options import is_expression
from clframe._spec.roles import StandingRoles


class Evaluation(FrameWithRoles[FrameT]):
    """A frame and the roles of its columns, as `df.clf` and `clframe.evaluate` return them.

    Each method answers one question, and returns the kind of frame that went in. A column is given
    by its name (for pandas, any column label) or as a polars expression. In another engine, it can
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
        The predictions that mean no answer, or True for every one that is no class. Such rows
        are unscored.
    unscored : {"wrong"}
        Count labelled rows without an answer as errors, and not apart.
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
        What makes one case of several rows within a slice, such as a customer.
    fold : column or list
        Marks out-of-fold predictions. In a list the last column is the fold, and the others number
        the repeats. A metric is then the mean over folds.
    amount : column
        The money at stake on each row.
    time : column
        When each row happened: a Date, a Datetime, text or a number.
    time_format : str
        How it is written: a strptime format, "s", "ms", "us", "ns" or "excel". A frame in memory
        needs none if only one usual format fits.
    time_zone : str or tzinfo
        The zone, or an offset such as "+05:30", whose calendar a zoned column uses.
    labelled_until : date, datetime, timedelta or str
        Rows from then on count as unlabelled, whatever `y_true` holds. A duration, such as
        "30d", is counted back from the frame's last time. "all" says that every label is final.
    costs : dict
        From "tp", "fp", "fn" and "tn" to a number or a column. An outcome left out costs
        nothing.
    threshold : float, column, frame or dict
        For every method that takes one, unless the call has its own or `at`.
    default_threshold : float
        Also for every method that takes one, unless the call has its own.

    Examples
    --------
    >>> df = pl.DataFrame({"fraud": [1, 0], "p": [0.9, 0.2]})
    >>> df.clf(y_true="fraud")(y_score="p")
    Evaluation(DataFrame, y_true='fraud', y_score='p')
    """

    # Each of these is a function that takes the evaluation as its first argument.
    report = report
    sweep = sweep
    rollup = rollup
    confusion_matrix = confusion_matrix
    calibration = calibration
    pick_threshold = pick_threshold
    check = check
    compare = compare
    leaderboard = leaderboard
    bands = bands
    weak_slices = weak_slices
    disparity = disparity
    monitor = monitor
    estimate = estimate
    labels_needed = labels_needed
    audit_sample = audit_sample
    explain_change = explain_change
    decide = decide
    to_html = to_html

    def __call__(self, **roles: Unpack[StandingRoles]) -> "Evaluation[FrameT]":
        """Return a new evaluation with these roles added. None takes a role away."""
        return type(self)(self._frame, **cast(StandingRoles, {**self._roles, **roles}))

    def __repr__(self) -> str:
        parts = [type(self._frame).__name__]
        for role, value in self._roles.items():
            argument = f"{role}={_format_role(value)}"
            parts.append(shorten(argument, width=60, placeholder=" ..."))
        return f"Evaluation({', '.join(parts)})"


def _format_role(value: object) -> str:
    """Return a role's value as `repr` shows it, but only the type of a table."""
    if is_frame(value):
        return type(value).__name__
    return str(value) if is_expression(value) else repr(value)
