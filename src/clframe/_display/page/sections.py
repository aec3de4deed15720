"""Each section of the page: the public table behind it, as the template takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
import polars as pl

from clframe._call.call import Call
from clframe._call.requirements import distinct_metrics, read_requirements
from clframe._display import column_formats, words
from clframe._display.charts import class_charts, difference_charts, report_charts
from clframe._display.charts.drawing import MOST_PANELS
from clframe._display.page import explorer
from clframe._display.page.changes import Changes, changes
from clframe._display.page.explorer import Scores
from clframe._display.page.options import PageOptions
from clframe._display.page.outliers import is_testable, outliers
from clframe._display.page.overview import (
    MOST_DRAWN,
    MOST_SEGMENTS,
    MOST_WINDOWS,
    Overview,
    worst_first,
)
from clframe._display.page.public_tables import run_method
from clframe._display.page.svg import svg
from clframe._display.page.tables import bad_first, page_table, trends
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
from clframe._spec.schema import ALL_KEYS_POOLED, CLASS, GROUPED_BY, MODEL
from clframe._spec.thresholds import PolicyTable, Thresholding
from clframe.errors import SchemaError

Section: TypeAlias = dict[str, Any] | None
_MOST_CLASSES_DRAWN = 20
_LONGEST_LABEL = 32


def _is_total(table: pl.DataFrame) -> pl.Expr:
    return (
        pl.col(GROUPED_BY) == ALL_KEYS_POOLED if GROUPED_BY in table else pl.repeat(True, pl.len())
    )


@dataclass(frozen=True)
class Sections:
    given: Call
    """With every model, and the folds."""
    call: Call
    """Of the first model, with the folds pooled."""
    rule: Thresholding
    found: Overview
    wanted: PageOptions

    @property
    def _with_totals(self) -> dict[str, Any]:
        return {"by": self.found.by, "totals": bool(self.found.keys)}

    @property
    def _with_folds(self) -> Call:
        """The call for the first model, with its folds."""
        return replace(self.given, roles=self.given.columns.per_model()[0].roles)

    @cached_property
    def gate(self) -> Section:
        at_least, at_most, confidence = (
            self.wanted.at_least,
            self.wanted.at_most,
            self.wanted.confidence,
        )
        if at_least is None and at_most is None and confidence is None:
            return None
        table = run_method(
            check,
            self._with_folds,
            self.rule,
            at_least=at_least,
            at_most=at_most,
            confidence=confidence,
            **self._with_totals,
        )
        each = read_requirements(at_least, at_most, by_class=False)
        sides = pl.Series([bound.failing_direction for bound in each]).gather(
            np.arange(len(table)) % len(each)
        )
        table = table.with_columns(
            must_be=sides.replace_strict({-1: "at least", 1: "at most"}, return_dtype=pl.String)
        )
        gap = (table["value"] - table["bound"]) * sides / table["bound"].abs()
        order = [column_formats.urgency_rank(table["status"]), -gap]
        table = table.sort(~_is_total(table), *order, nulls_last=True, maintain_order=True)
        is_shown = _is_total(table) | (pl.col("status") != "pass")
        names = ["metric", "status", "value", "must_be", "bound", "notes"]
        return {
            "rows": table,
            "tally": dict(table["status"].value_counts().rows()),
            "checks": len(table),
            "confidence": confidence,
            "table": page_table(table.filter(is_shown), names),
            "passes": page_table(table.filter(~is_shown), names),
        }

    @cached_property
    def segments(self) -> Section:
        found = self.found
        if found.segments is None or found.segments.is_empty():
            return None
        errors = registry.resolve_metrics(
            ["recall", "fpr"] if self.call.average == "binary" else []
        )
        tested = distinct_metrics([found.asked[0], *errors])
        section = self._ranked(
            found.segments, found.listed, found.asked, tested, self.call, found.by
        )
        if found.segment_windows is not None:
            listed = found.segments[found.listed]
            lines = trends(found.segment_windows, listed, found.keys, found.metrics[0])
            section["table"] = replace(section["table"], trends=lines)
        return section

    @cached_property
    def classes(self) -> Section:
        if self.call.average == "binary":
            return None
        call = replace(self.call, average="per_class")
        asked = registry.resolve_metrics(["recall", "precision", "f1"])
        table = run_method(report, call, self.rule, metrics=asked, ci=0.95)
        table = table.rename({CLASS: "class"})
        listed = worst_first(table, "recall").head(MOST_SEGMENTS)
        section = self._ranked(table, listed, asked, asked[:1], call, None) | {"matrix": None}
        is_one_answer = not (self.rule.is_given or call.columns.is_multilabel or call.classes)
        if is_one_answer and 0 < len(table) <= _MOST_CLASSES_DRAWN:
            labels = (
                call.columns.declared_classes() or table["class"].drop_nulls().to_list() or None
            )
            own = replace(
                call, roles={**call.roles, "labels": labels}, average="binary", classes=None
            )
            chart = class_charts.confusion(run_method(confusion_matrix, own, self.rule))
            section["matrix"] = svg(chart, width=chart.width)
        return section

    def _ranked(
        self,
        table: pl.DataFrame,
        listed: pl.Series,
        asked: Sequence[RequestedMetric],
        tested: Sequence[RequestedMetric],
        call: Call,
        by: object,
    ) -> dict[str, Any]:
        """Segments or classes, worst first."""
        result = read_result(table)
        metrics = [each.column for each in asked]
        overall = self.found.overall
        counts = (
            "n_positive" if call.is_by_class else "n",
            *("tp", "fp", "fn") * (not result.is_averaged),
        )
        drawn = {name: worst_first(table, name).head(MOST_DRAWN) for name in metrics[:2]}
        places = pl.concat(drawn.values()).unique().sort()
        labels = read_result(table[places]).segments(longest=_LONGEST_LABEL)
        lacks = result.notes().str.contains("unlabelled").fill_null(False)
        lacks |= table[metrics[0]].is_null()
        lacks |= table["n_unscored"] > MAX_MISSING_SHARE * (table["n"] + table["n_unscored"])
        is_all_late = "unlabelled" in (overall["notes"] or "") or not overall["n"]
        return {
            "found": len(table),
            "drawn": min(len(table), MOST_DRAWN),
            "metric": metrics[0],
            "lead": words.in_sentence(metrics[0]),
            "outliers": outliers(call, by, self.rule, tested, overall, len(table)),
            "is_tested": not is_all_late and is_testable(asked[0], overall),
            "unjudged": result.in_a_sentence().filter(lacks & (not is_all_late)),
            "charts": [
                svg(report_charts.slices(table[rows], name, labels[places.search_sorted(rows)]))
                for name, rows in drawn.items()
            ],
            # Metrics before counts, as a phone shows only the first columns until it is scrolled.
            "table": page_table(table[listed], [*metrics, *counts, "notes"], len(listed), overall),
        }

    @cached_property
    def weak(self) -> Section:
        if (columns := self.wanted.search) is None:
            return None
        try:
            table = run_method(weak_slices, self.call, self.rule, columns=columns)
        except TooManyMissingRows:
            return {"first": None, "table": None}
        names = ["slice", "n", "value", "rest", "excess_errors"]
        return {
            "first": table.row(0, named=True) if len(table) else None,
            "table": page_table(table, names),
        }

    @cached_property
    def trend(self) -> Section:
        if (windows := self.found.windows) is None:
            return None
        dated = windows.drop_nulls("window_start")
        drawn = dated.tail(MOST_WINDOWS)
        return {
            "found": len(dated),
            "drawn": len(drawn),
            "gaps": dated.filter(
                pl.col("window_end") < pl.col("window_start").shift(-1), pl.median("n") >= 30
            )["window_end"],
            "undated": windows.filter(pl.col("window_start").is_null())["n"].sum(),
            "is_short_of_labels": drawn["notes"].str.contains("unlabelled").any(),
            "charts": [
                svg(report_charts.trend(drawn, name), height=200) for name in self.found.metrics[:2]
            ],
        }

    @cached_property
    def changes(self) -> Changes | None:
        if self.wanted.reference is None and self.wanted.every is None:
            return None
        classes = self.classes["found"] if self.classes else 1
        return changes(self.call, self.rule, self.wanted.every, self.found, self.wanted, classes)

    @cached_property
    def challenger(self) -> Section:
        wanted = self.wanted
        margin, at = wanted.margin, wanted.at
        if wanted.challenger is None:
            if any(
                each is not None for each in (wanted.challenger_threshold, wanted.match, margin)
            ):
                raise SchemaError(
                    "challenger_threshold=, match= and margin= are about a challenger. Name its "
                    "column with challenger=."
                )
            return None
        predicts = "y_pred" in self.call.roles and not self.rule.is_given
        metrics = [
            each
            for each in registry.resolve_metrics(self.wanted.metrics, ())
            if each.metric.direction and not (predicts and each.metric.statistic.needs_score)
        ]
        # An operating point is met on all rows together, by each model with its own threshold.
        rule = None if at else self.rule
        table = run_method(
            compare,
            self._with_folds,
            rule,
            challenger=wanted.challenger,
            challenger_threshold=wanted.challenger_threshold,
            match=wanted.match,
            metrics=metrics or None,
            margin=margin,
            **({"at": at} if at else self._with_totals),
        )
        is_total, is_decided = _is_total(table), pl.col("verdict").is_in(["better", "worse"])
        each = table.partition_by(MODEL, as_dict=True) if MODEL in table else {(None,): table}
        shown = [table.filter(is_total), bad_first(table.filter(~is_total, is_decided), "verdict")]
        names = ["metric", "verdict", "champion", "challenger", "difference", "margin", "notes"]
        has_own = at or predicts or wanted.challenger_threshold is not None or wanted.match
        return {
            "shares_threshold": not has_own and self.call.average == "binary",
            "each": [
                (name, rows.filter(is_total), _segments(rows.filter(~is_total, verdict="worse")))
                for (name,), rows in each.items()
            ],
            "table": page_table(pl.concat(shown), names),
        }

    @cached_property
    def leaderboard(self) -> Section:
        if len(self.given.columns.per_model()) < 2:
            return None
        default = "mcc" if self.call.average == "binary" else "f1"
        lead = self.found.asked[0]
        metric = lead if self.wanted.metrics and is_testable(lead, self.found.overall) else default
        rule = None if self.wanted.at else self.rule
        table = run_method(leaderboard, self.given, rule, at=self.wanted.at, metric=metric)
        names = ["rank", "metric", "status", "value", "behind", "notes"]
        return {"rows": table, "table": page_table(table, names)}

    @cached_property
    def folds(self) -> Section:
        if "fold" not in self.given.roles:
            return None
        table = run_method(report, self._with_folds, self.rule, metrics=self.found.asked, ci=0.95)
        return {
            "notes": table["notes"][0],
            "table": page_table(table, [*self.found.metrics, "notes"], 1),
        }

    @cached_property
    def recall_of_all(self) -> float | None:
        """With the rows that have no answer as errors, if there are any."""
        if not self.found.overall["n_unscored"] or self.call.allowances.unscored == 1:
            return None
        call = replace(self.call, roles={**self.call.roles, "unscored": "wrong"})
        found = run_method(report, call, self.rule, metrics=["recall"])
        return cast(float | None, found["recall"][0])

    @cached_property
    def groups(self) -> Section:
        if self.wanted.groups is None:
            return None
        asked = None if self.call.average == "binary" else ["recall", "precision"]
        table = run_method(
            disparity, self.call, self.rule, groups=self.wanted.groups, metrics=asked
        )
        metrics = table["metric"].unique(maintain_order=True)
        is_drawn = len(table) <= MOST_PANELS * len(metrics)
        others = bad_first(table.filter(pl.col("status") != "reference"), "status")
        names = ["metric", "status", "ratio", "value", "reference_value"]
        passes = pl.col("status") == "pass"
        return {
            "rows": table,
            "charts": [
                svg(difference_charts.disparity(table, name, 0.8)) for name in metrics if is_drawn
            ],
            "table": page_table(others.filter(~passes), names),
            "passes": page_table(others.filter(passes), names),
        }

    @cached_property
    def policy(self) -> Section:
        if not isinstance(self.rule.threshold, PolicyTable):
            return None
        source = self.rule.threshold.source
        names = source.names[: source.names.index("threshold") + 1]
        columns = [source.key_field(name, "policy") for name in names]
        table = source.lazy().select(column.expr.alias(column.name) for column in columns).collect()
        # `n` makes it a report, whose keys are known by their place.
        return {"table": page_table(table.with_columns(n=0), ["threshold"])}

    @cached_property
    def scores(self) -> Scores | None:
        if self.call.average != "binary" or "y_score" not in self.call.roles:
            return None
        rule = self.rule.rule(self.call.columns, self.call.slicing())
        return explorer.explore(self.call, self.found, rule)

    @cached_property
    def bands(self) -> Section:
        if self.scores is None or self.scores.areas is None:
            return None
        table = run_method(bands, self.call.without_roles("unscored"), ci=0.95)
        names = ["band", "score_low", "score_high", "n", "prevalence", "lift", "cumulative_recall"]
        return {"table": page_table(table, names)}


def _segments(table: pl.DataFrame) -> pl.Series:
    return read_result(table).without_models().in_a_sentence().unique(maintain_order=True)
