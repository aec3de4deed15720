"""The sections of the page, each made from the table of a public method.

A section is computed when it is first read, and is None if the page does not have it. A segment is
one combination of the values of the keys in `by=`. Given several models, all sections but the
leaderboard are about the first. The folds of a cross-validation are pooled, except where a
requirement is checked or models are compared, and in the section on folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
from markupsafe import Markup

from clframe._call.call import Call
from clframe._call.requirements import distinct_metrics, read_requirements
from clframe._display import column_formats
from clframe._display.charts import class_charts, difference_charts, report_charts, trend_charts
from clframe._display.charts.drawing import MAX_PANELS
from clframe._display.result import read_result
from clframe._inference.evidence import TooManyMissingRows
from clframe._inference.notes import MAX_MISSING_SHARE
from clframe._methods.bands import bands
from clframe._methods.check import check
from clframe._methods.compare.compare import compare
from clframe._methods.compare.leaderboard import leaderboard
from clframe._methods.confusion_matrix import confusion_matrix
from clframe._methods.disparity import disparity
from clframe._methods.report import report
from clframe._methods.weak_slices.weak_slices import weak_slices
from clframe._metrics import registry
from clframe._metrics.registry import RequestedMetric
from clframe._review.options import PageOptions
from clframe._review.page.changes import ChangesSection, changes_section
from clframe._review.page.explorer import ScoresSection, scores_section
from clframe._review.page.outliers import find_outliers, is_testable
from clframe._review.page.overview import (
    MAX_SEGMENTS_DRAWN,
    MAX_SEGMENTS_LISTED,
    MAX_WINDOWS_DRAWN,
    Overview,
    positions_worst_first,
)
from clframe._review.page.section_types import (
    ChallengerResult,
    ChallengerSection,
    GateSection,
    GroupsSection,
    RankedSection,
    TableSection,
    TrendSection,
    WeakSlicesSection,
)
from clframe._review.page.svg import render_svg
from clframe._review.page.tables import page_table, sort_by_urgency, sparkline_paths
from clframe._review.public_tables import run_method
from clframe._spec.schema import ALL_KEYS_POOLED, CLASS, GROUPED_BY, MODEL
from clframe._spec.thresholds import PolicyTable, Thresholding
from clframe.errors import SchemaError

_MAX_CLASSES_IN_MATRIX = 20
_MAX_LABEL_LENGTH = 32
# Where the median window has fewer rows than this, an empty one is nothing to point out.
_MIN_ROWS_TO_NOTE_GAPS = 30


@dataclass(frozen=True)
class Sections:
    """The inputs of the page, with a cached property for each section."""

    full_call: Call
    """The call with every model, and with the folds."""
    call: Call
    """The call for the first model alone, with the folds pooled."""
    thresholding: Thresholding
    overview: Overview
    options: PageOptions

    @property
    def _call_with_folds(self) -> Call:
        """Return the call for the first model, with its folds."""
        first_model = self.full_call.columns.per_model()[0]
        return replace(self.full_call, roles=first_model.roles)

    @property
    def _by_with_totals(self) -> dict[str, Any]:
        """Return the arguments with which a method covers each segment and also all rows."""
        return {"by": self.overview.by, "totals": bool(self.overview.keys)}

    @cached_property
    def gate(self) -> GateSection | None:
        """Return the checks of `at_least` and `at_most`: all rows first, then the worst misses."""
        options = self.options
        if options.at_least is None and options.at_most is None and options.confidence is None:
            return None
        checks = run_method(
            check,
            self._call_with_folds,
            self.thresholding,
            at_least=options.at_least,
            at_most=options.at_most,
            confidence=options.confidence,
            **self._by_with_totals,
        )
        # Each slice has a row for each requirement, in their order.
        requirements = read_requirements(options.at_least, options.at_most, by_class=False)
        directions = pl.Series([requirement.failing_direction for requirement in requirements])
        failing_direction = directions.gather(np.arange(len(checks)) % len(requirements))
        wording = {-1: "at least", 1: "at most"}
        checks = checks.with_columns(
            must_be=failing_direction.replace_strict(wording, return_dtype=pl.String)
        )

        target = checks["bound"]
        relative_miss = (checks["value"] - target) * failing_direction / target.abs()
        is_total = _is_total(checks)
        urgency = column_formats.urgency_rank(checks["status"])
        checks = checks.sort(
            ~is_total, urgency, -relative_miss, nulls_last=True, maintain_order=True
        )
        is_prominent = is_total | (pl.col("status") != "pass")
        columns = ["metric", "status", "value", "must_be", "bound", "notes"]
        return GateSection(
            result=checks,
            confidence=options.confidence,
            table=page_table(checks.filter(is_prominent), columns),
            passing_table=page_table(checks.filter(~is_prominent), columns),
        )

    @cached_property
    def segments(self) -> RankedSection | None:
        """Return the segments, worst first, each with a sparkline if there are time windows."""
        overview = self.overview
        if overview.segments is None or overview.segments.is_empty():
            return None
        error_rates = ["recall", "fpr"] if self.call.average == "binary" else []
        tested = distinct_metrics([overview.metrics[0], *registry.resolve_metrics(error_rates)])
        section = self._ranked_section(
            self.call,
            overview.segments,
            by=overview.by,
            listed_positions=overview.listed_positions,
            metrics=overview.metrics,
            tested_metrics=tested,
        )
        if overview.segment_windows is None:
            return section
        listed = overview.segments[overview.listed_positions]
        paths = sparkline_paths(overview.segment_windows, listed, overview.keys, section.metric)
        return replace(section, table=replace(section.table, sparklines=paths))

    @cached_property
    def classes(self) -> RankedSection | None:
        """Return the classes of a model that is not binary, with the lowest recall first."""
        if self.call.average == "binary":
            return None
        call = replace(self.call, average="per_class")
        metrics = registry.resolve_metrics(["recall", "precision", "f1"])
        table = run_method(report, call, self.thresholding, metrics=metrics, ci=0.95)
        table = table.rename({CLASS: "class"})
        section = self._ranked_section(
            call,
            table,
            by=None,
            listed_positions=positions_worst_first(table, "recall").head(MAX_SEGMENTS_LISTED),
            metrics=metrics,
            tested_metrics=metrics[:1],
        )
        return replace(section, confusion_chart=self._confusion_chart(call, table["class"]))

    def _confusion_chart(self, call: Call, classes: pl.Series) -> Markup | None:
        """Return the confusion matrix of all classes, or None if there is none or it is too big."""
        # It takes one predicted class for each row, out of all the classes.
        if self.thresholding.is_given or call.columns.is_multilabel or call.classes:
            return None
        if not 0 < len(classes) <= _MAX_CLASSES_IN_MATRIX:
            return None
        labels = call.columns.declared_classes() or classes.drop_nulls().to_list() or None
        call = replace(call, roles={**call.roles, "labels": labels}, average="binary", classes=None)
        chart = class_charts.confusion(run_method(confusion_matrix, call, self.thresholding))
        return render_svg(chart, width=chart.width)

    def _ranked_section(
        self,
        call: Call,
        table: pl.DataFrame,
        *,
        by: object,
        listed_positions: pl.Series,
        metrics: Sequence[RequestedMetric],
        tested_metrics: Sequence[RequestedMetric],
    ) -> RankedSection:
        """Return the section for a report with a row for each segment or class.

        `call` and `by` are those that made the report. The page lists its rows at
        `listed_positions` with `metrics`, and searches all its rows for outliers in
        `tested_metrics`.
        """
        result = read_result(table)
        overall = self.overview.overall
        metric_names = [metric.column for metric in metrics]
        counts = ["n_positive" if call.is_by_class else "n"]
        if not result.is_averaged:
            counts += ["tp", "fp", "fn"]
        # Metrics come before counts, as a phone shows only the first columns until it is scrolled.
        columns = [*metric_names, *counts, "notes"]

        is_unjudged = result.notes().str.contains("unlabelled").fill_null(False)
        is_unjudged |= table[metric_names[0]].is_null()
        is_unjudged |= table["n_unscored"] > MAX_MISSING_SHARE * (table["n"] + table["n_unscored"])
        unjudged = result.segment_phrases().filter(is_unjudged)
        # If all rows together have too few labels, the first screen says that and names no segment.
        has_too_few_labels = "unlabelled" in (overall["notes"] or "") or not overall["n"]
        if has_too_few_labels:
            unjudged = unjudged.clear()

        outliers = find_outliers(call, by, self.thresholding, tested_metrics, overall, len(table))
        return RankedSection(
            n_total=len(table),
            n_drawn=min(len(table), MAX_SEGMENTS_DRAWN),
            metric=metric_names[0],
            outliers=outliers,
            is_tested=not has_too_few_labels and is_testable(metrics[0], overall),
            unjudged=unjudged,
            charts=_charts_of_worst_rows(table, metric_names[:2]),
            table=page_table(table[listed_positions], columns, len(listed_positions), overall),
        )

    @cached_property
    def weak_slices(self) -> WeakSlicesSection | None:
        """Return the slices of the columns in `search` that have a significantly low recall."""
        if self.options.search is None:
            return None
        try:
            table = run_method(
                weak_slices, self.call, self.thresholding, columns=self.options.search
            )
        except TooManyMissingRows:
            return WeakSlicesSection(weakest=None, table=None)
        return WeakSlicesSection(
            weakest=table.row(0, named=True) if len(table) else None,
            table=page_table(table, ["slice", "n", "value", "rest", "excess_errors"]),
        )

    @cached_property
    def trend(self) -> TrendSection | None:
        """Return charts of the first two metrics over the latest windows, if `every` was given."""
        windows = self.overview.windows
        if windows is None:
            return None
        dated = windows.drop_nulls("window_start")
        drawn = dated.tail(MAX_WINDOWS_DRAWN)
        precedes_gap = pl.col("window_end") < pl.col("window_start").shift(-1)
        before_gaps = dated.filter(precedes_gap, pl.median("n") >= _MIN_ROWS_TO_NOTE_GAPS)
        return TrendSection(
            n_windows=len(dated),
            n_drawn=len(drawn),
            gap_starts=before_gaps["window_end"],
            n_undated_rows=cast(float, windows.filter(pl.col("window_start").is_null())["n"].sum()),
            has_too_few_labels=drawn["notes"].str.contains("unlabelled").any(),
            charts=[
                render_svg(trend_charts.trend(drawn, name, None), height=200)
                for name in self.overview.metric_names[:2]
            ],
        )

    @cached_property
    def changes(self) -> ChangesSection | None:
        """Return what has changed since the reference, if `reference` or `every` was given."""
        if self.options.reference is None and self.options.every is None:
            return None
        n_classes = self.classes.n_total if self.classes else 1
        return changes_section(self.call, self.thresholding, self.overview, self.options, n_classes)

    @cached_property
    def challenger(self) -> ChallengerSection | None:
        """Return the comparison on all rows, and in segments where the models clearly differ."""
        options = self.options
        if options.challenger is None:
            _refuse_options_without_challenger(options)
            return None
        uses_predictions = "y_pred" in self.call.roles and not self.thresholding.is_given
        table = self._compare_with_challenger(uses_predictions)

        is_total = _is_total(table)
        by_name = table.partition_by(MODEL, as_dict=True) if MODEL in table else {(None,): table}
        challengers = [
            ChallengerResult(
                name=name,
                overall=rows.filter(is_total),
                worse_segments=_distinct_segments(rows.filter(~is_total, verdict="worse")),
            )
            for (name,), rows in by_name.items()
        ]
        clear_differences = table.filter(~is_total, pl.col("verdict").is_in(["better", "worse"]))
        listed = pl.concat([table.filter(is_total), sort_by_urgency(clear_differences, "verdict")])
        columns = ["metric", "verdict", "champion", "challenger", "difference", "margin", "notes"]
        decides_separately = (
            options.at
            or options.match
            or options.challenger_threshold is not None
            or uses_predictions
        )
        return ChallengerSection(
            shares_threshold=not decides_separately and self.call.average == "binary",
            challengers=challengers,
            table=page_table(listed, columns),
        )

    def _compare_with_challenger(self, uses_predictions: bool) -> pl.DataFrame:
        """Return the result of `compare` on those of the user's metrics that it can judge."""
        options = self.options
        metrics = [
            requested
            for requested in registry.resolve_metrics(options.metrics, ())
            if requested.metric.direction
            and not (uses_predictions and requested.metric.statistic.needs_score)
        ]
        # An operating point is met on all rows together, by each model with its own threshold.
        thresholding = None if options.at else self.thresholding
        arguments = {"at": options.at} if options.at else self._by_with_totals
        return run_method(
            compare,
            self._call_with_folds,
            thresholding,
            challenger=options.challenger,
            challenger_threshold=options.challenger_threshold,
            match=options.match,
            metrics=metrics or None,
            margin=options.margin,
            **arguments,
        )

    @cached_property
    def leaderboard(self) -> TableSection | None:
        """Return the ranking of several models, by the user's first metric if it can be tested."""
        if len(self.full_call.columns.per_model()) < 2:
            return None
        metric: str | RequestedMetric | None = None if self.call.average == "binary" else "f1"
        first_metric = self.overview.metrics[0]
        if self.options.metrics and is_testable(first_metric, self.overview.overall):
            metric = first_metric
        at = self.options.at
        thresholding = None if at else self.thresholding
        table = run_method(leaderboard, self.full_call, thresholding, at=at, metric=metric)
        columns = ["rank", "metric", "status", "value", "behind", "notes"]
        return TableSection(table, page_table(table, columns))

    @cached_property
    def folds(self) -> TableSection | None:
        """Return the means over the folds of a cross-validation, if there is a role `fold`."""
        if "fold" not in self.full_call.roles:
            return None
        metrics = self.overview.metrics
        table = run_method(
            report, self._call_with_folds, self.thresholding, metrics=metrics, ci=0.95
        )
        columns = [*self.overview.metric_names, "notes"]
        return TableSection(table, page_table(table, columns, max_rows=1))

    @cached_property
    def recall_with_unscored_as_misses(self) -> float | None:
        """Return the recall if every unscored row were wrong, for the first screen.

        It is None if there is no such row, or if the user takes them all as missing at random.
        """
        if not self.overview.overall["n_unscored"] or self.call.allowances.unscored == 1:
            return None
        call = replace(self.call, roles={**self.call.roles, "unscored": "wrong"})
        table = run_method(report, call, self.thresholding, metrics=["recall"])
        return cast(float | None, table["recall"][0])

    @cached_property
    def groups(self) -> GroupsSection | None:
        """Return the disparities between the groups in `groups`, with charts if they are few."""
        if self.options.groups is None:
            return None
        metrics = None if self.call.average == "binary" else ["recall", "precision"]
        table = run_method(
            disparity, self.call, self.thresholding, groups=self.options.groups, metrics=metrics
        )
        metric_names = table["metric"].unique(maintain_order=True)
        charts = []
        if len(table) <= MAX_PANELS * len(metric_names):
            charts = [
                render_svg(difference_charts.disparity(table, name, tolerance=0.8))
                for name in metric_names
            ]
        compared = sort_by_urgency(table.filter(pl.col("status") != "reference"), "status")
        passes = pl.col("status") == "pass"
        columns = ["metric", "status", "ratio", "value", "reference_value"]
        if table["other_group"].count():
            columns += ["other_group", "other_value"]
        return GroupsSection(
            result=table,
            charts=charts,
            table=page_table(compared.filter(~passes), columns),
            passing_table=page_table(compared.filter(passes), columns),
        )

    @cached_property
    def policy(self) -> TableSection | None:
        """Return the thresholds in force, if they come from a policy: a table of them by key."""
        if not isinstance(self.thresholding.threshold, PolicyTable):
            return None
        source = self.thresholding.threshold.source
        names = source.names[: source.names.index("threshold") + 1]
        fields = [source.key_field(name, "policy") for name in names]
        table = source.lazy().select(field.expr.alias(field.name) for field in fields).collect()
        # With a column `n` it is read as a report, whose keys are the columns before `threshold`.
        return TableSection(table, page_table(table.with_columns(n=0), ["threshold"]))

    @cached_property
    def scores(self) -> ScoresSection | None:
        """Return the curves and the threshold explorer, if the model is binary and has scores."""
        if self.call.average != "binary" or "y_score" not in self.call.roles:
            return None
        rule = self.thresholding.rule(self.call.columns, self.call.slicing())
        return scores_section(self.call, self.overview, rule)

    @cached_property
    def bands(self) -> TableSection | None:
        """Return the rows in tenths by score, if there are scores and few enough rows to sort."""
        if self.scores is None or self.scores.areas is None:
            return None
        table = run_method(bands, self.call.without_roles("unscored"), ci=0.95)
        names = ["band", "score_low", "score_high", "n", "prevalence", "lift", "cumulative_recall"]
        return TableSection(table, page_table(table, names))


def _is_total(table: pl.DataFrame) -> pl.Expr:
    """Return whether each row is about all segments together, as all are without `grouped_by`."""
    if GROUPED_BY in table:
        return pl.col(GROUPED_BY) == ALL_KEYS_POOLED
    return pl.repeat(True, pl.len())


def _charts_of_worst_rows(table: pl.DataFrame, metric_names: Sequence[str]) -> list[Markup]:
    """Return a chart for each metric, of the report's rows that are worst by that metric."""
    worst_positions = {
        name: positions_worst_first(table, name).head(MAX_SEGMENTS_DRAWN) for name in metric_names
    }
    # Long names are shortened for all charts at once, so that a row has the same label in each.
    all_positions = pl.concat(worst_positions.values()).unique().sort()
    all_labels = read_result(table[all_positions]).slice_names(max_length=_MAX_LABEL_LENGTH)
    charts = []
    for name, positions in worst_positions.items():
        labels = all_labels[all_positions.search_sorted(positions)]
        charts.append(render_svg(report_charts.slices(table[positions], name, labels)))
    return charts


def _refuse_options_without_challenger(options: PageOptions) -> None:
    """Refuse the arguments that mean something only together with `challenger`."""
    values = (options.challenger_threshold, options.match, options.margin)
    if any(value is not None for value in values):
        raise SchemaError(
            "challenger_threshold=, match= and margin= are about a challenger. Name its "
            "column with challenger=."
        )


def _distinct_segments(comparisons: pl.DataFrame) -> pl.Series:
    """Return the name of each segment that occurs in these rows of `compare`, once."""
    result = read_result(comparisons).without_model_key()
    return result.segment_phrases().unique(maintain_order=True)
