"""The calls of public methods that a review rests on.

A segment is one combination of the values of the keys in `by`. Wherever it can, one call covers the
segments and the whole. Given several models, all tables but the leaderboard are about the first.
The folds of a cross-validation are pooled, except where a requirement is checked or models are
compared, and in the table "folds".
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import ceil, inf

import polars as pl

from clframe._backends.frames import open_backend
from clframe._call.at import refuse_ambiguous_alert_count
from clframe._call.call import Call
from clframe._call.requirements import distinct_metrics, read_requirements
from clframe._display import words
from clframe._inference.evidence import TooManyMissingRows
from clframe._methods.check import check
from clframe._methods.compare.compare import compare
from clframe._methods.compare.leaderboard import leaderboard
from clframe._methods.confusion_matrix import confusion_matrix
from clframe._methods.disparity import disparity
from clframe._methods.explain_change.explain_change import explain_change
from clframe._methods.monitor.monitor import monitor
from clframe._methods.report import report
from clframe._methods.weak_slices.weak_slices import weak_slices
from clframe._metrics import registry
from clframe._metrics.registry import RequestedMetric
from clframe._review import score_tables
from clframe._review.material import Material
from clframe._review.options import ReviewOptions
from clframe._review.provenance import columns_in_use, describe_provenance
from clframe._review.public_tables import Method, PublicTables, segment_rows, whole_rows
from clframe._review.setting import describe_setting
from clframe._spec.plan import Reference
from clframe._spec.reference import with_until
from clframe._spec.schema import CLASS
from clframe._spec.thresholds import PolicyTable, Thresholding
from clframe.errors import ClframeError, SchemaError

_LEVEL = 0.95
_ERROR_RATE = 0.01
"""The share of reviews of a sound model in which one family of tests may raise an alarm."""
_SEGMENT_TOLERANCE = 0.95
"""A segment is not held to the typical one more closely than this ratio."""
_CLASS_TOLERANCE = 0.8
"""Classes differ by nature, so one is weak only under this share of the median class's recall."""
_LOST_CLASS_SHARE = 0.5
"""A segment has lost a class if it has under this share of that class's recall in all rows."""
_MIN_WINDOWS = 8
_MAX_MONITORED_SLICES = 200_000
_MAX_CLASSES_IN_MATRIX = 20
_MISSING_ROWS = "too many rows have no label or no score"


def gather(
    call: Call, thresholding: Thresholding, options: ReviewOptions, recorded: Mapping[str, object]
) -> tuple[Material, PublicTables]:
    """Make all tables of a review. `recorded` are the arguments that its record lists."""
    _refuse_bad_arguments(call, thresholding, options)
    # Many methods are about to read the same rows.
    columns = columns_in_use(call.backend, recorded)
    backend = call.backend.cache_columns(columns, score_tables.MAX_ROWS_RANKED)
    # The classes have a table of their own, and everything else needs one figure for them all.
    average = "macro" if call.average == "per_class" else call.average
    all_models = replace(call, average=average, backend=backend)
    models = all_models.columns.per_model()
    with_folds = replace(all_models, roles=models[0].roles)
    call = with_folds.without_roles("fold")

    gatherer = _Gatherer(all_models, with_folds, call, thresholding, options)
    gatherer.make_tables()
    tables = gatherer.tables
    overall = whole_rows(tables.in_polars["report"], gatherer.keys).row(0, named=True)
    grid = None
    if call.average == "binary" and "y_score" in call.roles:
        n_segments = len(segment_rows(tables.in_polars["report"], gatherer.keys))
        grid = score_tables.make(tables, call, options.by, gatherer.keys, n_segments, overall)

    setting = describe_setting(
        call,
        thresholding,
        options,
        model=models[0].model_name if len(models) > 1 else None,
        threshold=overall.get("threshold"),
        record=describe_provenance(call, columns, recorded),
    )
    requirements = read_requirements(options.at_least, options.at_most, by_class=False)
    material = Material(
        tables.in_polars,
        gatherer.skipped,
        setting,
        gatherer.keys,
        [metric.column for metric in gatherer.metrics],
        [requirement.failing_direction for requirement in requirements],
        grid,
    )
    return material, tables


def _refuse_bad_arguments(call: Call, thresholding: Thresholding, options: ReviewOptions) -> None:
    """Refuse what can be seen to be wrong before the first row is read."""
    if not isinstance(options.title, str | None):
        raise SchemaError(f"title={options.title!r} must be text, as in `title='March review'`.")
    if not call.columns.has_labels:
        raise SchemaError(
            "A review needs labels. Name them with y_true=. Without any, use monitor."
        )
    about_challenger = (options.challenger_threshold, options.match, options.margin)
    if options.challenger is None and any(value is not None for value in about_challenger):
        raise SchemaError(
            "challenger_threshold=, match= and margin= are about a challenger. Name its "
            "column with challenger=."
        )
    # These are called only for the errors that they raise.
    first_model = call.columns.per_model()[0]
    slicing = call.slicing(options.by, options.every)
    thresholding.rule(first_model, call.with_folds(slicing))
    read_requirements(options.at_least, options.at_most, by_class=False)
    if options.until is not None:
        with_until(replace(slicing, reference=Reference()), options.until)
    if thresholding.at and options.every is not None:
        refuse_ambiguous_alert_count(thresholding.at, spans_windows=True, weighted=True)


def headline_metrics(is_binary: bool, has_costs: bool) -> list[str]:
    """Return the metrics that every review shows for all rows."""
    names = ["recall", "precision", "mcc", "prevalence"]
    if not is_binary:
        names = ["accuracy", "f1", "recall", "precision"]
    return [*names, "cost", "baseline_cost"] if has_costs else names


@dataclass(eq=False)
class _Gatherer:
    """The inputs of a review, with a method for each table or small set of tables."""

    all_models: Call
    with_folds: Call
    """The call for the first model."""
    call: Call
    """The same with the folds pooled."""
    given_thresholding: Thresholding
    options: ReviewOptions
    tables: PublicTables = field(default_factory=PublicTables)
    skipped: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.keys = [key.name for key in self.call.slicing(self.options.by).keys]
        self.by = {"by": self.options.by if self.keys else None, "totals": bool(self.keys)}
        self.is_binary = self.call.average == "binary"
        self.metrics = self._metrics_to_show()
        self.thresholding = self._one_rule_for_all_tables()
        # Where no answer counts as a wrong one, it must still not pass for a false alarm.
        self.answered = self.call.without_roles("unscored")

    def make_tables(self) -> None:
        options = self.options
        self._reports()
        if self.keys:
            self._segments_against_typical()
        if not self.is_binary:
            self._classes()
        if "fold" in self.with_folds.roles:
            self._run("folds", report, self.with_folds, metrics=self.metrics, ci=_LEVEL)
        requirements = {"at_least": options.at_least, "at_most": options.at_most}
        if options.confidence is not None or any(requirements.values()):
            arguments = requirements | self.by | {"confidence": options.confidence}
            self._run("check", check, self.with_folds, **arguments)
        if options.search is not None:
            self._unless_rows_are_missing("weak_slices", weak_slices, columns=options.search)
        if options.groups is not None:
            rates = None if self.is_binary else ["recall", "precision"]
            self._run("disparity", disparity, self.call, groups=options.groups, metrics=rates)
        self._over_time()
        if len(self.all_models.columns.per_model()) > 1:
            self._leaderboard()
        if options.challenger is not None:
            self._comparison()

    def _run(self, name: str, method: Method, call: Call, **arguments: object) -> pl.DataFrame:
        return self.tables.run(name, method, call, self.thresholding, **arguments)

    def _unless_rows_are_missing(self, name: str, method: Method, **arguments: object) -> None:
        try:
            self._run(name, method, self.call, **arguments)
        except TooManyMissingRows:
            self.skipped[name] = _MISSING_ROWS

    def _metrics_to_show(self) -> list[RequestedMetric]:
        """Return the user's metrics or else the defaults, and also the cost if there are costs."""
        defaults = (
            ("recall", "precision", "mcc") if self.is_binary else ("f1", "recall", "precision")
        )
        # An empty list gets the defaults too, since the segments need a metric to be ranked by.
        chosen = registry.resolve_metrics(self.options.metrics, defaults)
        chosen = chosen or registry.resolve_metrics(None, defaults)
        return _with_names(chosen, ["cost"] if self.call.columns.costs() else [])

    def _one_rule_for_all_tables(self) -> Thresholding:
        """Return thresholds that decide each row in one way, however a table slices the rows."""
        thresholding = self.given_thresholding
        if thresholding.at:
            call = self.call
            if not self.is_binary:
                call = replace(call, average="per_class", classes=None)
            table = self.tables.run("policy", report, call, at=self.options.at, metrics=[])
            policy = table[:, : table.columns.index("threshold") + 1]
            # Where no threshold meets the operating point, the default lets no finite score alert.
            default = -inf if call.columns.low_scores_alert else inf
            return Thresholding(PolicyTable(open_backend(policy)), default)
        if isinstance(thresholding.threshold, PolicyTable):
            self.tables.keep_policy(thresholding.threshold, self.keys if self.is_binary else [])
            # A policy's keys may name expressions in `by`, by which some tables are not sliced.
            return replace(
                thresholding, threshold=replace(thresholding.threshold, by=self.options.by)
            )
        return thresholding

    # All rows, and the segments

    def _reports(self) -> None:
        """Make the report and, if some rows have no answer, one that treats those the other way."""
        names = headline_metrics(self.is_binary, bool(self.call.columns.costs()))
        names += ["accuracy", "baseline_accuracy", "mcc", *(["fpr"] if self.is_binary else [])]
        arguments = self.by | {"metrics": _with_names(self.metrics, names), "ci": _LEVEL}
        table = self._run("report", report, self.call, **arguments)
        if "unscored" in self.call.roles:
            self._run("answered", report, self.answered, **arguments)
        elif table["n_unscored"].sum() and self.call.allowances.unscored < 1:
            as_wrong = replace(self.call, roles={**self.call.roles, "unscored": "wrong"})
            self._run("unanswered_as_wrong", report, as_wrong, metrics=["recall"])

    def _is_testable(self, requested: RequestedMetric) -> bool:
        """Return whether the metric needs labels, and has a direction and an interval."""
        metric = requested.metric
        overall = whole_rows(self.tables.in_polars["report"], self.keys)
        has_interval = overall[f"{requested.column}_low"].count() > 0
        return (
            bool(metric.direction) and metric.needs_labels and not metric.is_total and has_interval
        )

    def _segments_against_typical(self) -> None:
        """Make the ratios of each segment's rates to those of the median segment by MCC.

        The whole is no yardstick: a broken segment moves it, until the sound ones look weak.
        """
        table = self.tables.in_polars.get("answered", self.tables.in_polars["report"])
        segments = segment_rows(table, self.keys)
        ranked = segments.filter(pl.col("mcc").is_not_null()).sort(
            "mcc", descending=True, maintain_order=True
        )
        if len(ranked) < 2:
            return
        size = ranked["n_positive" if self.is_binary else "n"]
        typical = ranked[:, self.keys].row((size.cum_sum() >= size.sum() / 2).arg_max() or 0)
        # Of two, the larger might be the broken one.
        if len(ranked) == 2:
            typical = ranked[:, self.keys].row(0)
        first = self.metrics[0]
        rates = [first] if self._is_testable(first) and first.metric.is_rate else []
        self._run(
            "segment_ratios",
            disparity,
            self.answered,
            groups=self.options.by,
            against=typical,
            metrics=_with_names(rates, ["recall", "fpr"] if self.is_binary else ["recall"]),
            tolerance=_SEGMENT_TOLERANCE,
            ci=1 - _ERROR_RATE,
        )

    def _classes(self) -> None:
        """Make the report by class, the check of each class's recall, and any confusion matrix."""
        call = replace(self.call, average="per_class")
        table = self._run("classes", report, call, metrics=["recall", "precision", "f1"], ci=_LEVEL)
        median = table["recall"].quantile(0.5, "higher")
        if median:
            floor = {"recall": _CLASS_TOLERANCE * median}
            confidence = 1 - _ERROR_RATE / len(table)
            self._run("class_checks", check, call, at_least=floor, confidence=confidence)
        if self.keys:
            self._classes_in_segments(call, table)

        # The matrix takes one predicted class for each row, out of all the classes.
        predicts_one = not (
            self.thresholding.is_given or call.columns.is_multilabel or call.classes
        )
        if predicts_one and 0 < len(table) <= _MAX_CLASSES_IN_MATRIX:
            labels = call.columns.declared_classes() or table[CLASS].drop_nulls().to_list() or None
            call = replace(call, roles={**call.roles, "labels": labels}, average="binary")
            self._run("confusion_matrix", confusion_matrix, call)

    def _classes_in_segments(self, call: Call, classes: pl.DataFrame) -> None:
        """Check each class's recall in each segment against its own recall in all rows.

        An average over many classes hardly moves when one of them is not found in a segment.
        """
        n_checks = len(segment_rows(self.tables.in_polars["report"], self.keys)) * len(classes)
        classes_with_hits = classes.filter(pl.col("recall") > 0)
        if n_checks > _MAX_MONITORED_SLICES:
            self.skipped["segment_class_checks"] = "there are too many of them"
        elif n_checks and len(classes_with_hits):
            floor = pl.col("recall") * _LOST_CLASS_SHARE
            floors = dict(classes_with_hits.select(CLASS, floor).rows())
            arguments = {"at_least": {"recall": floors}, "confidence": 1 - _ERROR_RATE / n_checks}
            self._run("segment_class_checks", check, call, by=self.options.by, **arguments)

    # Time

    def _over_time(self) -> None:
        """Make the tables by day and by window, and those against a reference."""
        options = self.options
        plain_rows = self.call.without_roles("unit", "unscored")
        if "time" in self.call.roles:
            self.tables.run("days", report, plain_rows, every="1d", metrics=["total_scored"])
        starts = pl.Series(dtype=pl.Date)
        if options.every is not None:
            metrics = _with_names(self.metrics[:2], ["recall", "mcc"])
            arguments = self.by | {"every": options.every, "metrics": metrics, "ci": _LEVEL}
            starts = whole_rows(self._run("windows", report, self.call, **arguments), self.keys)[
                "window_start"
            ]
            starts = starts.filter(words.fits_python_date(starts))

        if options.reference is not None:
            self._monitor(plain_rows, options.reference, options.reference, len(starts))
            if self.is_binary:
                arguments = {"reference": options.reference, "by": self.by["by"]}
                self._unless_rows_are_missing("explain_change", explain_change, **arguments)
        elif options.every is not None:
            self._monitor_against_first_windows(plain_rows, starts)

    def _monitor_against_first_windows(self, plain_rows: Call, starts: pl.Series) -> None:
        """Monitor with the first half of the windows as the reference, or say why that fails."""
        tables = self.tables.in_polars
        n_slices = len(starts) * len(tables["report"]) * len(tables.get("classes", [0]))
        if len(starts) < _MIN_WINDOWS:
            self.skipped["monitor"] = (
                f"choosing one takes {_MIN_WINDOWS} windows. Pass reference= or shorter windows"
            )
            return
        if n_slices > _MAX_MONITORED_SLICES:
            self.skipped["monitor"] = "none is chosen for so many slices. Pass reference="
            return
        # A few windows are enough to show the usual traffic, which leaves more to be judged.
        half, quarter = ((None, starts[ceil(len(starts) / parts)]) for parts in (2, 4))
        try:
            self._monitor(plain_rows, half, quarter, len(starts))
        except ClframeError as error:
            self.skipped["monitor"] = f"the first half of the windows cannot serve as one ({error})"

    def _monitor(
        self, plain_rows: Call, reference: object, traffic_reference: object, n_windows: int
    ) -> None:
        """Make the tables "monitor", of the model's quality, and "traffic", of the row counts.

        With several classes, "class_monitor" has the recall of each, in all segments together.
        """
        names = ["recall", "precision"]
        if self.is_binary:
            names += ["total_alert_rate", "prevalence"]
        has_one_answer = not (self.thresholding.is_given or self.call.columns.is_multilabel)
        if self.is_binary or has_one_answer:
            names.append("coverage")
        metrics = [
            m for m in registry.resolve_metrics(names) if self.answered.can_compute(m.metric)
        ]
        # A review looks at all windows at once, so they share the rate of false alarms.
        level = 1 - _ERROR_RATE / max(n_windows, 1)
        shared = {
            "by": self.by["by"],
            "every": self.options.every,
            "until": self.options.until,
            "ci": level,
        }
        self._run("monitor", monitor, self.answered, reference=reference, metrics=metrics, **shared)
        if self.options.every is not None:
            arguments = shared | {"reference": traffic_reference, "metrics": ["total_scored"]}
            self.tables.run("traffic", monitor, plain_rows, None, **arguments)
        if not self.is_binary:
            # An average over many classes hardly moves when one of them is no longer found.
            per_class = replace(self.answered, average="per_class")
            arguments = shared | {"by": None, "reference": reference, "metrics": ["recall"]}
            self._run("class_monitor", monitor, per_class, **arguments)

    # Other models

    def _leaderboard(self) -> None:
        """Make the ranking of several models, by the user's first metric if it can be tested."""
        metric: str | RequestedMetric | None = None if self.is_binary else "f1"
        if self.options.metrics and self._is_testable(self.metrics[0]):
            metric = self.metrics[0]
        at = self.options.at
        thresholding = None if at else self.thresholding
        self.tables.run(
            "leaderboard", leaderboard, self.all_models, thresholding, at=at, metric=metric
        )

    def _comparison(self) -> None:
        """Make the comparison with the challenger, on those of the metrics that it can judge."""
        options = self.options
        uses_predictions = "y_pred" in self.call.roles and not self.thresholding.is_given
        metrics = [
            requested
            for requested in registry.resolve_metrics(options.metrics, ())
            if requested.metric.direction
            and not (uses_predictions and requested.metric.statistic.needs_score)
        ]
        board = self.tables.in_polars.get("leaderboard")
        if board is not None and len(board) and not (metrics or options.margin or uses_predictions):
            # The two tables must tell one story about a model that is in both.
            metrics = _with_names([], [board["metric"][0], "recall", "precision", "mcc"])
        # An operating point is met on all rows together, by each model with its own threshold.
        thresholding = None if options.at else self.thresholding
        self.tables.run(
            "compare",
            compare,
            self.with_folds,
            thresholding,
            challenger=options.challenger,
            challenger_threshold=options.challenger_threshold,
            match=options.match,
            metrics=metrics or None,
            margin=options.margin,
            **({"at": options.at} if options.at else self.by),
        )


def _with_names(metrics: list[RequestedMetric], names: list[str]) -> list[RequestedMetric]:
    """Return the metrics, followed by those of these names that are not among them."""
    return distinct_metrics([*metrics, *map(registry.resolve_metric, names)])
