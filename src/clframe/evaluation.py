"""`Evaluation`: a frame and what its columns mean. Each method answers one question."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from os import PathLike
from typing import Generic, Literal, TypeAlias, TypeVar, Unpack, cast

import polars as pl

from clframe._backends.frames import is_table, open_source
from clframe._display.entry import Contents, to_html
from clframe._spec import options
from clframe._spec.roles import Roles, merge
from clframe._spec.schema import CLASS
from clframe._spec.slices import Slices
from clframe._spec.thresholds import Threshold
from clframe._spec.types import Column, Label, Table
from clframe._tables.at import read_at
from clframe._tables.bounds import Bounds
from clframe._tables.calibration import calibration
from clframe._tables.call import Call
from clframe._tables.check import Allowances, check
from clframe._tables.compare import Challenger, compare
from clframe._tables.confusion_matrix import confusion_matrix
from clframe._tables.decide import decide
from clframe._tables.disparity import Groups, disparity
from clframe._tables.estimate import estimate
from clframe._tables.explain_change import explain_change
from clframe._tables.metric_spec import Values
from clframe._tables.monitor import monitor
from clframe._tables.pick_threshold import Goal, pick_threshold
from clframe._tables.report import DEFAULT_GRID, report, sweep
from clframe._tables.rollup import rollup
from clframe._tables.saved_call import SavedCall, is_saved
from clframe._tables.weak_slices import weak_slices

FrameT = TypeVar("FrameT")
By: TypeAlias = Column | Sequence[Column]
Length: TypeAlias = str | timedelta | None
Decision: TypeAlias = float | Column | Table | Mapping[Label, float]
Average: TypeAlias = Literal["binary", "per_class", "macro", "weighted", "micro"]
Rate: TypeAlias = float | Column | Mapping[Label, float]
Classes: TypeAlias = Iterable[Label] | None
Moment: TypeAlias = date | str | None
ReferenceRows: TypeAlias = tuple[Moment, Moment] | Column | Table
Metrics: TypeAlias = str | pl.Expr | Sequence[str | pl.Expr] | None
Thresholds: TypeAlias = int | Iterable[float] | Literal["all"]
At: TypeAlias = Mapping[str, float] | None
MetricBounds: TypeAlias = Mapping[str, float] | None
CiMethod: TypeAlias = Literal["auto", "exact", "delong"]


class Evaluation(Generic[FrameT]):
    """A frame and the roles of its columns: what `df.clf` and `clframe.evaluate` give.

    Every method returns the kind of frame that went in, and takes any role for that call alone:

    - `y_true`, the actual label; `y_score`, a number, higher for more likely positive; `y_pred`,
      the predicted label. Columns of those names are the defaults.
    - `pos_label`, the positive label or a list of them; `labels`, the classes in order.
    - `sample_weight`; `cluster`, shared by rows that are not independent; `time` and `time_zone`.
    - `labelled_until`: rows from this date on count as unlabelled, whatever `y_true` holds.
    - `amount`, the money at stake on each row.
    - `costs`, from "tp", "fp", "fn" and "tn" to a number or a column.

    These arguments mean the same wherever they appear:

    - `by`: columns or expressions to slice by. `totals` adds pooled rows.
    - `every`: a calendar window such as "1w". `period` makes it trailing, as in "28d".
    - `threshold`: a number, a column or a policy. `default_threshold` fills a policy's gaps.
    - `at`: in their place, an operating point such as `{"fpr": 0.01}`, met in each slice.
    - `metrics`: names from `list_metrics()`, or aliased expressions over tp, fp, fn and tn.
    - `ci`: a level such as 0.95, which adds `<metric>_low` and `<metric>_high`.
    - `assume_prevalence`: restate for this base rate. `zero_division`: fill undefined metrics.
    """

    def __init__(self, frame: object, **roles: Unpack[Roles]) -> None:
        self._frame = frame
        self._roles = merge({}, roles)

    def __call__(self, **roles: Unpack[Roles]) -> "Evaluation[FrameT]":
        """A new evaluation with these roles added. None takes a role away."""
        return Evaluation(self._frame, **cast(Roles, merge(self._roles, roles)))

    def __repr__(self) -> str:
        roles = "".join(f", {role}={value!r}" for role, value in self._roles.items())
        return f"Evaluation({type(self._frame).__name__}{roles})"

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
        """One row per slice: the four counts, notes on what to distrust, and metrics.

        A row alerts when its score is at or above `threshold`, 0.5 unless passed. For more than
        two classes, pass `average`.

        >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.2, 0.1]})
        >>> df.clf.report().select("tp", "fp", "fn", "tn", "recall")
        shape: (1, 5)
        ┌─────┬─────┬─────┬─────┬────────┐
        │ tp  ┆ fp  ┆ fn  ┆ tn  ┆ recall │
        │ --- ┆ --- ┆ --- ┆ --- ┆ ---    │
        │ i64 ┆ i64 ┆ i64 ┆ i64 ┆ f64    │
        ╞═════╪═════╪═════╪═════╪════════╡
        │ 1   ┆ 0   ┆ 1   ┆ 2   ┆ 0.5    │
        └─────┴─────┴─────┴─────┴────────┘
        """
        slices, rule = Slices(by, every, period, totals), _rule(threshold, default_threshold, at)
        values = Values(metrics, ci, ci_method, assume_prevalence, zero_division)
        return cast(
            FrameT, report(self._call(self.report, roles, average, classes), slices, rule, values)
        )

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
        """`report` at many thresholds: a list, a count spread over 0..1, or "all" distinct scores.

        Or at several operating points: `at={"total_alert_rate": [0.01, 0.1]}` is the gains table.

        >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.6, 0.1]})
        >>> df.clf.sweep([0.3, 0.8]).select("threshold", "tp", "fp", "recall")
        shape: (2, 4)
        ┌───────────┬─────┬─────┬────────┐
        │ threshold ┆ tp  ┆ fp  ┆ recall │
        │ ---       ┆ --- ┆ --- ┆ ---    │
        │ f64       ┆ i64 ┆ i64 ┆ f64    │
        ╞═══════════╪═════╪═════╪════════╡
        │ 0.3       ┆ 2   ┆ 1   ┆ 1.0    │
        │ 0.8       ┆ 1   ┆ 0   ┆ 0.5    │
        └───────────┴─────┴─────┴────────┘
        """
        slices = Slices(by, every, period, totals)
        values = Values(metrics, ci, ci_method, assume_prevalence, zero_division)
        return cast(
            FrameT,
            sweep(
                self._call(self.sweep, roles, average, classes),
                thresholds,
                slices,
                values,
                read_at(at, swept=True),
            ),
        )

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
        """Add up a saved report or sweep, or any frame of tp, fp, fn and tn, into coarser slices.

        >>> saved = pl.DataFrame({"shop": ["a", "b"], "tp": [1, 5], "fp": 2, "fn": 1, "tn": 50})
        >>> saved.clf.rollup().select("n", "tp", "fn", "recall")
        shape: (1, 4)
        ┌─────┬─────┬─────┬────────┐
        │ n   ┆ tp  ┆ fn  ┆ recall │
        │ --- ┆ --- ┆ --- ┆ ---    │
        │ i64 ┆ i64 ┆ i64 ┆ f64    │
        ╞═════╪═════╪═════╪════════╡
        │ 112 ┆ 6   ┆ 2   ┆ 0.75   │
        └─────┴─────┴─────┴────────┘
        """
        slices = Slices(by, every, period, totals)
        values = Values(metrics, ci, ci_method, assume_prevalence, zero_division)
        return cast(
            FrameT, rollup(self._call(self.rollup, roles, average, classes), slices, values)
        )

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
        """Actual classes as rows and predicted ones as columns. `labels` names the classes.

        `normalize` divides by the sum of each row, of each column or of the whole matrix.

        >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_pred": [1, 0, 0, 0]})
        >>> df.clf.confusion_matrix()
        shape: (2, 3)
        ┌──────────┬────────────────────┬────────────────────┐
        │ actual   ┆ predicted_negative ┆ predicted_positive │
        │ ---      ┆ ---                ┆ ---                │
        │ str      ┆ i64                ┆ i64                │
        ╞══════════╪════════════════════╪════════════════════╡
        │ negative ┆ 2                  ┆ 0                  │
        │ positive ┆ 1                  ┆ 1                  │
        └──────────┴────────────────────┴────────────────────┘
        """
        slices, rule = Slices(by, every, period, totals), _rule(threshold, default_threshold, at)
        return cast(
            FrameT,
            confusion_matrix(
                self._call(self.confusion_matrix, roles, average, classes), slices, rule, normalize
            ),
        )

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
        """Predicted against observed, per bin of probability. "logit" bins suit rare events.

        `strategy="quantile"` makes bins of equal size in each slice.

        >>> df = pl.DataFrame({"y_true": [1, 0, 0, 0], "y_score": [0.9, 0.7, 0.3, 0.1]})
        >>> df.clf.calibration(bins=2)
        shape: (2, 6)
        ┌─────────┬──────────┬─────┬────────────┬───────────┬──────────┐
        │ bin_low ┆ bin_high ┆ n   ┆ n_positive ┆ predicted ┆ observed │
        │ ---     ┆ ---      ┆ --- ┆ ---        ┆ ---       ┆ ---      │
        │ f64     ┆ f64      ┆ i64 ┆ i64        ┆ f64       ┆ f64      │
        ╞═════════╪══════════╪═════╪════════════╪═══════════╪══════════╡
        │ 0.0     ┆ 0.5      ┆ 2   ┆ 0          ┆ 0.2       ┆ 0.0      │
        │ 0.5     ┆ 1.0      ┆ 2   ┆ 1          ┆ 0.8       ┆ 0.5      │
        └─────────┴──────────┴─────┴────────────┴───────────┴──────────┘
        """
        slices = Slices(by, every, period, totals)
        return cast(
            FrameT,
            calibration(
                self._call(self.calibration, roles, average, classes), slices, bins, strategy, ci
            ),
        )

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
        maximize: str | pl.Expr | None = None,
        minimize: str | pl.Expr | None = None,
        thresholds: Thresholds = "all",
        shared_alerts: float | None = None,
        metrics: Metrics = None,
        assume_prevalence: Rate = None,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """A policy: each slice's best threshold (by MCC unless told) among those within bounds.

        With `confidence`, the bounds hold in the population and not just in these rows.
        `shared_alerts` spreads one budget over all slices. Pass the result as `threshold=`.

        >>> df = pl.DataFrame({"y_true": [0, 1, 1, 0], "y_score": [0.9, 0.7, 0.6, 0.2]})
        >>> df.clf.pick_threshold(maximize="f1").select("threshold", "f1", "status")
        shape: (1, 3)
        ┌───────────┬─────┬────────┐
        │ threshold ┆ f1  ┆ status │
        │ ---       ┆ --- ┆ ---    │
        │ f64       ┆ f64 ┆ str    │
        ╞═══════════╪═════╪════════╡
        │ 0.6       ┆ 0.8 ┆ ok     │
        └───────────┴─────┴────────┘
        """
        slices, bounds = Slices(by, every, period, totals), Bounds(at_least, at_most, confidence)
        goal = Goal(maximize, minimize, shared_alerts)
        values = Values(metrics, assume_prevalence=assume_prevalence)
        return cast(
            FrameT,
            pick_threshold(
                self._call(self.pick_threshold, roles, average, classes, or_saved=True),
                slices,
                bounds,
                goal,
                thresholds,
                values,
            ),
        )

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
        allow_unscored: bool = False,
        allow_unlabelled: bool = False,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Each slice against each bound: "pass", "fail", "inconclusive" or "no_evidence".

        A pass that rests on too few labels is "unlabelled". Hand the table to
        `clframe.assert_passed` to stop a test or a pipeline.

        >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.2, 0.1]})
        >>> df.clf.check(at_least={"recall": 0.6, "precision": 0.6})
        shape: (2, 4)
        ┌───────────┬───────┬───────┬────────┐
        │ metric    ┆ bound ┆ value ┆ status │
        │ ---       ┆ ---   ┆ ---   ┆ ---    │
        │ str       ┆ f64   ┆ f64   ┆ str    │
        ╞═══════════╪═══════╪═══════╪════════╡
        │ recall    ┆ 0.6   ┆ 0.5   ┆ fail   │
        │ precision ┆ 0.6   ┆ 1.0   ┆ pass   │
        └───────────┴───────┴───────┴────────┘
        """
        slices, rule = Slices(by, every, period, totals), _rule(threshold, default_threshold, at)
        bounds = Bounds(at_least, at_most, confidence)
        allow = Allowances(allow_unscored, allow_unlabelled)
        return cast(
            FrameT,
            check(
                self._call(self.check, roles, average, classes, or_saved=True),
                slices,
                rule,
                bounds,
                allow,
            ),
        )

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
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """A paired test of one or more challengers, on the rows both scored, per slice and metric.

        `match="alerts"` gives the challenger no more alerts than the champion raises.

        >>> df = pl.DataFrame({"y_true": 1, "y_pred": [0, 1] * 20, "new": 1})
        >>> df.clf.compare("new", metrics="recall").select("champion", "challenger", "verdict")
        shape: (1, 3)
        ┌──────────┬────────────┬─────────┐
        │ champion ┆ challenger ┆ verdict │
        │ ---      ┆ ---        ┆ ---     │
        │ f64      ┆ f64        ┆ str     │
        ╞══════════╪════════════╪═════════╡
        │ 0.5      ┆ 1.0        ┆ better  │
        └──────────┴────────────┴─────────┘
        """
        slices, rule = Slices(by, every, period, totals), _rule(threshold, default_threshold, at)
        second = Challenger(challenger, _opened(challenger_threshold), match)
        return cast(
            FrameT,
            compare(
                self._call(self.compare, roles, average, classes), second, slices, rule, metrics, ci
            ),
        )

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
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """The values of `columns`, and pairs of them, that do worse than the rest beyond luck.

        `q` is the false discovery rate. The slice with the most excess errors comes first.

        >>> df = pl.DataFrame({"y_true": 1, "y_pred": [0, 1] * 20, "shop": ["a", "b"] * 20})
        >>> df.clf.weak_slices("shop").select("slice", "value", "rest", "excess_errors")
        shape: (1, 4)
        ┌────────┬───────┬──────┬───────────────┐
        │ slice  ┆ value ┆ rest ┆ excess_errors │
        │ ---    ┆ ---   ┆ ---  ┆ ---           │
        │ str    ┆ f64   ┆ f64  ┆ f64           │
        ╞════════╪═══════╪══════╪═══════════════╡
        │ shop=a ┆ 0.0   ┆ 1.0  ┆ 20.0          │
        └────────┴───────┴──────┴───────────────┘
        """
        rule = _rule(threshold, default_threshold, at)
        return cast(
            FrameT,
            weak_slices(
                self._call(self.weak_slices, roles, average, classes),
                columns,
                rule,
                metric,
                depth,
                q,
            ),
        )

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
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Each group's rates over those of a reference group, and whether they are close enough.

        >>> df = pl.DataFrame({"y_score": [0.9, 0.1, 0.9, 0.9] * 50, "sex": list("ffmm") * 50})
        >>> df.clf.disparity("sex", against="m").select("sex", "value", "ratio", "status")
        shape: (2, 4)
        ┌─────┬───────┬───────┬───────────┐
        │ sex ┆ value ┆ ratio ┆ status    │
        │ --- ┆ ---   ┆ ---   ┆ ---       │
        │ str ┆ f64   ┆ f64   ┆ str       │
        ╞═════╪═══════╪═══════╪═══════════╡
        │ f   ┆ 0.5   ┆ 0.5   ┆ fail      │
        │ m   ┆ 1.0   ┆ 1.0   ┆ reference │
        └─────┴───────┴───────┴───────────┘
        """
        slices, rule = Slices(by, every, period, totals), _rule(threshold, default_threshold, at)
        call, compared = (
            self._call(self.disparity, roles, average, classes, or_saved=True),
            Groups(groups, against, tolerance),
        )
        return cast(FrameT, disparity(call, compared, slices, rule, Values(metrics, ci)))

    def monitor(
        self,
        reference: ReferenceRows,
        *,
        every: str | timedelta,
        by: By = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metrics: Metrics = None,
        ci: float = 0.99,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """Each slice, window and metric against what its reference windows make ordinary."""
        slices, rule = Slices(by, every), _rule(threshold, default_threshold, at)
        return cast(
            FrameT,
            monitor(
                self._call(self.monitor, roles, average, classes, or_saved=True),
                reference,
                slices,
                rule,
                metrics,
                ci,
            ),
        )

    def estimate(
        self,
        reference: ReferenceRows = None,
        *,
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
        """What the missing labels could make of a metric, and given a reference, what to expect."""
        slices, rule = Slices(by, every), _rule(threshold, default_threshold, at)
        return cast(
            FrameT,
            estimate(
                self._call(self.estimate, roles, average, classes),
                reference,
                slices,
                rule,
                Values(metrics, ci),
            ),
        )

    def explain_change(
        self,
        reference: ReferenceRows,
        *,
        by: By = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        metric: str | pl.Expr = "precision",
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """A metric's change since the reference, split by segment into four causes that add up."""
        call, rule = (
            self._call(self.explain_change, roles, average, classes, or_saved=True),
            _rule(threshold, default_threshold, at),
        )
        return cast(FrameT, explain_change(call, reference, Slices(by), rule, metric))

    def decide(
        self,
        *,
        by: By = None,
        every: Length = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        **roles: Unpack[Roles],
    ) -> FrameT:
        """The rows, in order, with their `threshold`, `alert` and, given labels, `outcome`.

        `by` and `every` say within which slices `at` is met.

        >>> df = pl.DataFrame({"y_true": [1, 0, None], "y_score": [0.3, 0.7, 0.9]})
        >>> df.clf.decide(at={"total_alerts": 2})
        shape: (3, 5)
        ┌────────┬─────────┬───────────┬───────┬─────────┐
        │ y_true ┆ y_score ┆ threshold ┆ alert ┆ outcome │
        │ ---    ┆ ---     ┆ ---       ┆ ---   ┆ ---     │
        │ i64    ┆ f64     ┆ f64       ┆ bool  ┆ str     │
        ╞════════╪═════════╪═══════════╪═══════╪═════════╡
        │ 1      ┆ 0.3     ┆ 0.7       ┆ false ┆ fn      │
        │ 0      ┆ 0.7     ┆ 0.7       ┆ true  ┆ fp      │
        │ null   ┆ 0.9     ┆ 0.7       ┆ true  ┆ null    │
        └────────┴─────────┴───────────┴───────┴─────────┘
        """
        rule = _rule(threshold, default_threshold, at)
        return cast(FrameT, decide(self._call(self.decide, roles), Slices(by, every), rule))

    def to_html(
        self,
        path: str | PathLike[str],
        *,
        by: By = None,
        every: Length = None,
        threshold: Decision = None,
        default_threshold: float | None = None,
        at: At = None,
        title: str | None = None,
        metrics: Metrics = None,
        at_least: MetricBounds = None,
        at_most: MetricBounds = None,
        confidence: float | None = None,
        challenger: Column | Sequence[Column] | Mapping[Label, Column] = None,
        search: By = None,
        reference: ReferenceRows = None,
        groups: By = None,
        average: Average = "binary",
        classes: Classes = None,
        **roles: Unpack[Roles],
    ) -> None:
        """Write a review as one page that works offline. Needs the `plot` extra.

        It has a verdict, the confusion matrix, the segments of `by`, the trend over `every` and,
        given scores, the curves and an explorer of thresholds and base rates. A lazy frame is
        read now. If anything fails, a page already at `path` stays as it was.
        """
        rule = _rule(threshold, default_threshold, at)
        bounds = Bounds(at_least, at_most, confidence)
        contents = Contents(title, metrics, bounds, challenger, search, reference, groups)
        to_html(
            self._call(self.to_html, roles, average, classes),
            path,
            Slices(by, every),
            rule,
            contents,
        )

    def _call(
        self,
        method: Callable[..., object],
        roles: Mapping[str, object],
        average: object = "binary",
        classes: object = None,
        *,
        or_saved: bool = False,
    ) -> Call:
        arguments = (name for name in method.__annotations__ if name not in ("roles", "return"))
        call = Call(
            open_source(self._frame), merge(self._roles, roles, arguments), average, classes
        )
        return SavedCall.of(call) if or_saved and is_saved(call) else call


def _rule(threshold: object, default: object, at: object) -> Threshold:
    return Threshold(_opened(threshold), default, read_at(at))


def _opened(threshold: object) -> object:
    if isinstance(threshold, Mapping):
        by_class = {
            CLASS: list(map(options.plain, threshold)),
            "threshold": [options.number(t, "Each of threshold=") for t in threshold.values()],
        }
        threshold = pl.DataFrame(by_class, strict=False)
    return open_source(threshold).in_memory() if is_table(threshold) else threshold
