"""`Evaluation`: a frame and what its columns mean. Each method answers one question.

The answer is worked out in the file of its name under `_tables`, with the rest of its help.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from os import PathLike
from textwrap import shorten
from typing import Any, Generic, Literal, TypeAlias, TypeVar, Unpack, cast

import polars as pl

from clframe._backends.frames import is_table
from clframe._call.arguments import Arguments
from clframe._display.entry import to_html
from clframe._display.page.arguments import PageArguments
from clframe._docstrings import documented_by
from clframe._methods.audit.audit_sample import audit_sample
from clframe._methods.audit.labels_needed import labels_needed
from clframe._methods.bands import bands as banded
from clframe._methods.calibration import calibration
from clframe._methods.check import check
from clframe._methods.compare.challenger import ChallengerArguments
from clframe._methods.compare.compare import compare
from clframe._methods.compare.leaderboard import leaderboard
from clframe._methods.confusion_matrix import confusion_matrix
from clframe._methods.decide import decide
from clframe._methods.disparity import GroupArguments, disparity
from clframe._methods.estimate.estimate import estimate
from clframe._methods.explain_change.explain_change import explain_change
from clframe._methods.monitor.monitor import monitor
from clframe._methods.pick_threshold.pick_threshold import GoalArguments, pick_threshold
from clframe._methods.report import report
from clframe._methods.rollup import rollup
from clframe._methods.sweep import DEFAULT_GRID, sweep
from clframe._methods.weak_slices.weak_slices import weak_slices
from clframe._metrics.registry import Asked
from clframe._spec.options import is_expression
from clframe._spec.roles import Roles, StandingRoles, merge
from clframe._spec.types import Column, Label, Table

FrameT = TypeVar("FrameT")
By: TypeAlias = Column | Sequence[Column]
Length: TypeAlias = str | timedelta | None
Decision: TypeAlias = float | Column | Table | Mapping[Label, float]
Average: TypeAlias = Literal["binary", "per_class", "macro", "weighted", "micro"]
Rate: TypeAlias = float | Column | Mapping[Label, float]
Classes: TypeAlias = Iterable[Label] | None
Moment: TypeAlias = date | str | None
ReferenceRows: TypeAlias = tuple[Moment, Moment] | Column | Table
OneMetric: TypeAlias = str | pl.Expr | Asked
Metrics: TypeAlias = OneMetric | Sequence[OneMetric] | None
Thresholds: TypeAlias = int | Iterable[float] | Literal["all", "logit"]
At: TypeAlias = Mapping[str, float] | None
MetricBounds: TypeAlias = Mapping[Any, float | Mapping[Label, float]] | None
CiMethod: TypeAlias = Literal["auto", "exact", "delong"]


class Evaluation(Generic[FrameT]):
    """A frame and the roles of its columns: what `df.clf` and `clframe.evaluate` give.

    Each method answers one question, as the kind of frame that went in. A column is a name (for
    pandas, any column label) or a polars expression; in another engine, its own expression or a
    narwhals one. Every method takes any role for that call alone.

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
        The predicted label, spelt like `y_true`, or Boolean. By default the column "y_pred".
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
        How many cases of the population a row stands for.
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
        "30d", is counted back from the frame's last time.
    costs : dict
        From "tp", "fp", "fn" and "tn" to a number or a column. An outcome left out costs
        nothing.
    threshold : float, column, frame or dict
        For every method that takes one, unless the call has its own or `at`.
    default_threshold : float
        Likewise.

    Examples
    --------
    >>> df = pl.DataFrame({"fraud": [1, 0], "p": [0.9, 0.2]})
    >>> df.clf(y_true="fraud")(y_score="p")
    Evaluation(DataFrame, y_true='fraud', y_score='p')
    """

    def __init__(self, frame: object, **roles: Unpack[StandingRoles]) -> None:
        self._frame = frame
        self._roles = merge({}, roles)

    def __call__(self, **roles: Unpack[StandingRoles]) -> "Evaluation[FrameT]":
        """A new evaluation with these roles added. None takes a role away."""
        return Evaluation(self._frame, **cast(StandingRoles, merge(self._roles, roles)))

    def __repr__(self) -> str:
        spelt = (f"{role}={_spelt(value)}" for role, value in self._roles.items())
        roles = "".join(f", {shorten(each, 60, placeholder=' ...')}" for each in spelt)
        return f"Evaluation({type(self._frame).__name__}{roles})"

    @documented_by(report)
    def report(
        self,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metrics: Metrics = None,
        ci: float | None = None,
        ci_method: CiMethod = "auto",
        assume_prevalence: Rate = None,
        zero_division: float | None = None,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """How does the model do in each slice? The frame may also be a saved report or sweep."""
        given = self._given("report", locals())
        return cast(FrameT, report(given.call, given.slices, given.rule, given.metrics))

    @documented_by(sweep)
    def sweep(
        self,
        thresholds: Thresholds = DEFAULT_GRID,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        at: Mapping[str, Iterable[float] | float] | None = None,
        metrics: Metrics = None,
        ci: float | None = None,
        ci_method: CiMethod = "auto",
        assume_prevalence: Rate = None,
        zero_division: float | None = None,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """How would it do at other thresholds?"""
        given = self._given("sweep", locals())
        return cast(FrameT, sweep(given.call, thresholds, given.slices, given.metrics, at))

    @documented_by(rollup)
    def rollup(
        self,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        metrics: Metrics = None,
        ci: float | None = None,
        ci_method: CiMethod = "auto",
        assume_prevalence: Rate = None,
        zero_division: float | None = None,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Add up a saved report or sweep into coarser slices, as the raw rows would give them.

        Any frame with `tp`, `fp`, `fn` and `tn` will do. Models, thresholds and classes are kept
        apart.
        """
        given = self._given("rollup", locals())
        return cast(FrameT, rollup(given.call, given.slices, given.metrics))

    @documented_by(confusion_matrix)
    def confusion_matrix(
        self,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        normalize: Literal["true", "pred", "all"] | None = None,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Which classes are taken for which?"""
        given = self._given("confusion_matrix", locals())
        return cast(FrameT, confusion_matrix(given.call, given.slices, given.rule, normalize))

    @documented_by(calibration)
    def calibration(
        self,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        bins: int | Sequence[float] | Literal["logit"] = 10,
        strategy: Literal["uniform", "quantile"] = "uniform",
        ci: float | None = None,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Of the rows given about this probability, how many were positive?"""
        given = self._given("calibration", locals())
        return cast(FrameT, calibration(given.call, given.slices, bins, strategy, ci))

    @documented_by(pick_threshold)
    def pick_threshold(
        self,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        at_least: MetricBounds = None,
        at_most: MetricBounds = None,
        confidence: float | None = None,
        maximize: OneMetric | None = None,
        minimize: OneMetric | None = None,
        thresholds: Thresholds = "all",
        shared_alerts: float | None = None,
        metrics: Metrics = None,
        assume_prevalence: Rate = None,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Which threshold is best in each slice, among those within bounds?

        The result is a policy: pass it as `threshold=`. Of thresholds that tie, the highest wins.
        The frame may also be a saved report or sweep.
        """
        given = self._given("pick_threshold", locals())
        goal = GoalArguments(maximize, minimize, shared_alerts)
        table = pick_threshold(
            given.call, given.slices, given.bounds, goal, thresholds, given.metrics
        )
        return cast(FrameT, table)

    @documented_by(check)
    def check(
        self,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        at_least: MetricBounds = None,
        at_most: MetricBounds = None,
        confidence: float | None = None,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Does each slice meet each bound?

        Hand the table to `clframe.assert_passed` to stop a test or a pipeline. The frame may also
        be a saved report or sweep.
        """
        given = self._given("check", locals())
        return cast(FrameT, check(given.call, given.slices, given.rule, given.bounds))

    @documented_by(compare)
    def compare(
        self,
        challenger: Column | Sequence[Column] | Mapping[Label, Column],
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        challenger_threshold: Decision = None,
        match: Literal["alerts"] | None = None,
        metrics: Metrics = None,
        ci: float = 0.95,
        margin: Mapping[Any, float] | None = None,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Is the challenger better? A paired test, on the rows that both models scored."""
        given = self._given("compare", locals())
        table = compare(
            given.call,
            ChallengerArguments(*given.challenger),
            given.slices,
            given.rule,
            given.metrics,
            margin,
        )
        return cast(FrameT, table)

    @documented_by(leaderboard)
    def leaderboard(
        self,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metric: OneMetric = "mcc",
        ci: float = 0.95,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Which of the models listed in `y_score` or `y_pred` is best, and which could be as good?

        They are ranked on the rows that all of them scored.
        """
        given = self._given("leaderboard", locals())
        return cast(FrameT, leaderboard(given.call, given.slices, given.rule, metric, ci))

    @documented_by(banded)
    def bands(
        self,
        bands: int | Iterable[float] | Mapping[str, float | None] = 10,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        ci: float | None = None,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """How do the positives spread over the bands of the score? This is the decile table."""
        given = self._given("bands", locals())
        return cast(FrameT, banded(given.call, bands, given.slices, ci))

    @documented_by(weak_slices)
    def weak_slices(
        self,
        columns: By,
        *,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metric: str = "recall",
        depth: int = 2,
        q: float = 0.05,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Where does the model do worse than elsewhere, by more than luck?"""
        given = self._given("weak_slices", locals())
        return cast(FrameT, weak_slices(given.call, columns, given.rule, metric, depth, q))

    @documented_by(disparity)
    def disparity(
        self,
        groups: By,
        *,
        by: By = None,
        every: Length = None,
        period: Length = None,
        totals: bool = False,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metrics: Metrics = None,
        against: object = None,
        ci: float = 0.95,
        tolerance: float = 0.8,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Who bears the errors? Each group's rates over those of a reference group.

        One decision rule serves all the groups of a slice. The frame may also be a saved report or
        sweep.
        """
        given = self._given("disparity", locals())
        compared = GroupArguments(groups, against, tolerance)
        table = disparity(given.call, compared, given.slices, given.rule, given.metrics)
        return cast(FrameT, table)

    @documented_by(monitor)
    def monitor(
        self,
        reference: ReferenceRows,
        *,
        every: Length = None,
        until: Moment = None,
        by: By = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metrics: Metrics = None,
        ci: float = 0.99,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Which windows are out of the ordinary, given how much the reference's windows varied?

        The frame may also be a saved report or sweep.
        """
        given = self._given("monitor", locals())
        table = monitor(given.call, reference, given.slices, given.rule, metrics, ci, until)
        return cast(FrameT, table)

    @documented_by(estimate)
    def estimate(
        self,
        reference: ReferenceRows = None,
        *,
        assume: Literal["calibration", "error_rates", "random_labels"] | None = None,
        by: By = None,
        every: Length = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metrics: Metrics = None,
        ci: float = 0.95,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """What could the missing labels make of a metric, and what is to be expected?

        The bounds hold whatever those labels turn out to be. The estimate rests on an assumption.
        """
        given = self._given("estimate", locals())
        table = estimate(given.call, reference, given.slices, given.rule, given.metrics, assume)
        return cast(FrameT, table)

    @documented_by(labels_needed)
    def labels_needed(
        self,
        within: float,
        *,
        by: By = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metrics: Metrics = None,
        ci: float = 0.95,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """How many labels would it take to know each metric this well?

        The answer is for a random sample like the labelled rows. The frame may also be a saved
        report or sweep.
        """
        given = self._given("labels_needed", locals())
        table = labels_needed(given.call, within, given.slices, given.rule, given.metrics)
        return cast(FrameT, table)

    @documented_by(audit_sample)
    def audit_sample(
        self,
        n: int,
        *,
        by: By = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        seed: int = 0,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Which rows are worth labelling? Alerts and near misses most, and any row at all.

        It needs no labels, and holds the frame in memory.
        """
        given = self._given("audit_sample", locals())
        return cast(FrameT, audit_sample(given.call, n, given.slices, given.rule, seed))

    @documented_by(explain_change)
    def explain_change(
        self,
        reference: ReferenceRows,
        *,
        by: By = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metric: OneMetric = "precision",
        ci: float = 0.95,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Why did a metric change since the reference? Four causes in each segment, which add up.

        It uses the labelled rows alone, so pass `labelled_until` while labels are still coming. The
        frame may also be a saved report or sweep.
        """
        given = self._given("explain_change", locals())
        table = explain_change(given.call, reference, given.slices, given.rule, metric, ci)
        return cast(FrameT, table)

    @documented_by(decide)
    def decide(
        self,
        *,
        by: By = None,
        every: Length = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metrics: str | Sequence[str] | None = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Which rows alert, and which of them were right?"""
        given = self._given("decide", locals())
        return cast(FrameT, decide(given.call, given.slices, given.rule, metrics))

    @documented_by(to_html)
    def to_html(
        self,
        path: str | PathLike[str],
        *,
        by: By = None,
        every: Length = None,
        until: Moment = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        title: str | None = None,
        metrics: Metrics = None,
        at_least: MetricBounds = None,
        at_most: MetricBounds = None,
        confidence: float | None = None,
        challenger: Column | Sequence[Column] | Mapping[Label, Column] = None,
        challenger_threshold: Decision = None,
        match: Literal["alerts"] | None = None,
        margin: Mapping[Any, float] | None = None,
        search: By = None,
        reference: ReferenceRows = None,
        groups: By = None,
        allow_unscored: bool | float = False,
        allow_unlabelled: bool | float = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> None:
        """Write a review as one page that works offline. It needs the `plot` extra.

        Its first screen says what matters most in the sections below: the segments of `by`, the
        trend over `every` and, given scores, the curves and an explorer of thresholds. A list of
        models adds a leaderboard, and the rest is about the first. A lazy frame is read now. If
        anything fails, a page already at `path` stays as it was.
        """
        given = self._given("to_html", locals())
        named = given.not_at_default(Evaluation.to_html.__kwdefaults__ or {})
        contents = PageArguments(
            title,
            metrics,
            given.bounds,
            ChallengerArguments(*given.challenger),
            margin,
            search,
            reference,
            until,
            groups,
            named,
        )
        to_html(given.call, path, given.slices, given.rule, contents)

    def _given(self, method: str, passed: Mapping[str, Any]) -> Arguments:
        return Arguments(method, self._frame, self._roles, passed)


def _spelt(value: object) -> str:
    if is_table(value):
        return type(value).__name__
    return str(value) if is_expression(value) else repr(value)
