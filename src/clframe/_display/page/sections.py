"""Each section of the page: the public table behind it, as the template takes it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import vl_convert
from markupsafe import Markup

from clframe._backends.backend import Frame
from clframe._backends.frames import read_table
from clframe._display import of_changes, of_classes, of_differences, of_reports, words
from clframe._display.drawing import MOST_PANELS, Chart
from clframe._display.page.overview import (
    MOST_DRAWN,
    MOST_SEGMENTS,
    MOST_WINDOWS,
    Overview,
    grand_total,
    worst_first,
)
from clframe._display.page.tables import page_table, trends
from clframe._display.result import read_result
from clframe._metrics import registry
from clframe._spec.plan import OperatingPoint
from clframe._spec.schema import ALL_KEYS_POOLED, CLASS
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._tables.bounds import BoundArguments
from clframe._tables.call import Call
from clframe._tables.challenger import ChallengerArguments
from clframe._tables.check import check
from clframe._tables.compare import compare
from clframe._tables.confusion_matrix import confusion_matrix
from clframe._tables.disparity import GroupArguments, disparity
from clframe._tables.evidence import TooManyGaps
from clframe._tables.explain_change import explain_change
from clframe._tables.metric_spec import MetricArguments
from clframe._tables.monitor import monitor
from clframe._tables.report import report
from clframe._tables.weak_slices import weak_slices
from clframe.errors import SchemaError

Section: TypeAlias = dict[str, Any] | None
_MOST_ROWS = 60
_CHART_WIDTH = 320
"""Two fit side by side on a desk, and one fits a phone without its text shrinking much."""
_MOST_CLASSES_DRAWN = 20
_BAD_FIRST = [
    "missing",
    "fail",
    "worse",
    "changed",
    "no_evidence",
    "unlabelled",
    "inconclusive",
    "better",
    "pass",
]


def svg(chart: Chart, **size: int) -> Markup:
    """As one image, named by its title. The tables hold its figures."""
    spec = chart.properties(**{"width": _CHART_WIDTH} | size).configure(aria=False).to_dict()
    drawn = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).removeprefix("<svg")
    # Vega gives its groups roles even so, which would make each an image without a name.
    drawn = re.sub(r' role="graphics-\w+" aria-roledescription="[^"]*"(?=[^<>]*>)', "", drawn)
    return Markup('<svg role="img" aria-label="{}"').format(spec["title"]["text"]) + Markup(drawn)


def _bad_first(table: pl.DataFrame, column: str) -> pl.DataFrame:
    rank = table[column].replace_strict(_BAD_FIRST, range(len(_BAD_FIRST)), default=len(_BAD_FIRST))
    return table.sort(rank, maintain_order=True)


def _tally(statuses: pl.Series) -> dict[str, int]:
    return dict(statuses.value_counts().rows())


@dataclass(frozen=True)
class Sections:
    call: Call
    rule: ThresholdArguments
    found: Overview

    @property
    def _with_totals(self) -> SlicingArguments:
        return SlicingArguments(self.found.by, totals=bool(self.found.keys))

    def _as(self, method: str) -> Call:
        return self.call.changed(method=method)

    def gate(self, bounds: BoundArguments) -> Section:
        if bounds == BoundArguments():
            return None
        table = read_table(check(self._as("check"), self._with_totals, self.rule, bounds))
        sides = ["at least" if bound.is_floor else "at most" for bound in bounds.resolve(False)]
        table = table.with_columns(
            must_be=pl.Series(sides).gather(np.arange(len(table)) % len(sides))
        )
        return {
            "tally": _tally(table["status"]),
            "checks": len(table),
            "confidence": bounds.confidence,
            "table": page_table(
                _bad_first(table, "status"),
                ["metric", "status", "value", "must_be", "bound"],
                _MOST_ROWS,
            ),
        }

    def segments(self) -> Section:
        found = self.found
        if found.segments is None or found.segments.is_empty():
            return None
        section = _ranked(found.segments, found.listed, found.metrics, found.overall)
        self._allow_for_luck(
            section, self.call, SlicingArguments(found.by), found.listed, found.asked[0]
        )
        if found.segment_windows is not None:
            lines = trends(
                found.segment_windows, found.segments[found.listed], found.keys, found.metrics[0]
            )
            section["table"] = replace(section["table"], trends=lines)
        return section

    def _allow_for_luck(
        self,
        section: dict[str, Any],
        call: Call,
        slices: SlicingArguments,
        order: pl.Series,
        metric: object,
    ) -> None:
        """The worst of many is worse than the whole only by limits that allow for their number."""
        worst = section["worst"]
        if worst and worst["cell"].tone == "worse":
            wanted = MetricArguments([metric], ci=1 - 0.05 / section["found"])
            table = read_table(report(call, slices, self.rule, wanted))[order[:1]]
            name = registry.find(metric).column
            tone = page_table(table, [name], 1, self.found.overall).rows[0][-1].tone
            worst["cell"] = replace(worst["cell"], tone=tone)

    def classes(self) -> Section:
        if self.call.average == "binary":
            return None
        call = self.call.changed(average="per_class")
        metrics = ["recall", "precision", "f1"]
        table = read_table(
            report(call, self._with_totals, self.rule, MetricArguments(metrics, ci=0.95))
        )
        table = grand_total(table, self.found.keys).rename({CLASS: "class"})
        section = _ranked(
            table, worst_first(table, "recall").head(MOST_SEGMENTS), metrics, self.found.overall
        )
        self._allow_for_luck(
            section, call, SlicingArguments(), worst_first(table, "recall"), "recall"
        )
        section["matrix"] = None
        if (
            not (self.rule.is_given or call.is_multilabel or call.classes)
            and 0 < len(table) <= _MOST_CLASSES_DRAWN
        ):
            labelled = call.roles | {
                "labels": call.declared_classes() or table["class"].drop_nulls().to_list() or None
            }
            chart = of_classes.confusion(
                confusion_matrix(
                    Call("confusion_matrix", call.frame, labelled),
                    SlicingArguments(),
                    self.rule,
                    None,
                )
            )
            section["matrix"] = svg(chart, width=chart.width)
        return section

    def weak(self, columns: object) -> Section:
        if columns is None:
            return None
        try:
            table = read_table(
                weak_slices(self._as("weak_slices"), columns, self.rule, "recall", 2, 0.05)
            )
        except TooManyGaps:
            return {"first": None, "table": None}
        names = ["slice", "n", "value", "rest", "excess_errors"]
        return {
            "first": table.row(0, named=True) if len(table) else None,
            "table": page_table(table, names, _MOST_ROWS),
        }

    def trend(self) -> Section:
        if (windows := self.found.windows) is None:
            return None
        dated = windows.drop_nulls("window_start")
        drawn = dated.tail(MOST_WINDOWS)
        return {
            "found": len(dated),
            "drawn": len(drawn),
            "undated": windows.filter(pl.col("window_start").is_null())["n"].sum(),
            "is_short_of_labels": drawn["notes"].str.contains("unlabelled").any(),
            "charts": [
                svg(of_reports.trend(drawn, name), height=200) for name in self.found.metrics[:2]
            ],
        }

    def changes(self, reference: object, every: object) -> Section:
        if reference is None:
            return None
        call, found = self.call, self.found
        section: dict[str, Any] = dict.fromkeys(("alarms", "causes", "lacks_rows"))
        if every is not None:
            table = read_table(
                monitor(
                    self._as("monitor"),
                    reference,
                    SlicingArguments(found.by, every),
                    self.rule,
                    None,
                    0.99,
                )
            )
            alarms = table.filter(
                pl.col("status").is_in(["missing", "worse", "better", "changed", "inconclusive"])
            )
            alarms = _bad_first(
                alarms.sort("window_start", descending=True, maintain_order=True), "status"
            )
            section |= {
                "alarms": page_table(alarms, ["metric", "status", "value", "expected"], _MOST_ROWS)
            }
            section |= {"tally": _tally(table["status"]), "judged": table["p_value"].count()}
        if call.average == "binary":
            own, slices = self._as("explain_change"), SlicingArguments(found.by)
            try:
                table = read_table(explain_change(own, reference, slices, self.rule, "precision"))
                section |= {
                    "causes": svg(of_changes.change(table)),
                    "total": table.row(-1, named=True),
                }
            except TooManyGaps:
                section["lacks_rows"] = True
        elif every is None:
            raise SchemaError(
                "With several classes, reference= adds the alarms of each window, and so needs "
                "every=."
            )
        return section

    def challenger(self, column: object, at: OperatingPoint | None) -> Section:
        if column is None:
            return None
        # An operating point is met on all rows together, by each model with its own threshold.
        slices, rule, keys = (
            (SlicingArguments(), ThresholdArguments(at=at), [])
            if at
            else (self._with_totals, self.rule, self.found.keys)
        )
        table = read_table(
            compare(
                self._as("compare"),
                ChallengerArguments(column),
                slices,
                rule,
                MetricArguments(None, 0.95),
            )
        )
        is_total = (
            (table["grouped_by"] == ALL_KEYS_POOLED)
            if keys
            else pl.repeat(True, len(table), eager=True)
        )
        decided = _bad_first(
            table.filter(~is_total, pl.col("verdict").is_in(["better", "worse"])), "verdict"
        )
        names = ["metric", "verdict", "champion", "challenger", "difference"]
        return {
            "shares_threshold": not at
            and (self.rule.is_given or "y_pred" not in self.call.roles)
            and self.call.average == "binary",
            "verdicts": {
                name: list(
                    map(
                        words.heading,
                        table.filter(is_total, verdict=name)["metric"].unique(maintain_order=True),
                    )
                )
                for name in ("better", "worse", "unlabelled")
            },
            "table": page_table(pl.concat([table.filter(is_total), decided]), names, _MOST_ROWS),
        }

    def groups(self, columns: object) -> Section:
        if columns is None:
            return None
        metrics = None if self.call.average == "binary" else ["recall", "precision"]
        table = read_table(
            disparity(
                self._as("disparity"),
                GroupArguments(columns, None, 0.8),
                SlicingArguments(),
                self.rule,
                MetricArguments(metrics, 0.95),
            )
        )
        names = table["metric"].unique(maintain_order=True)
        is_drawn = len(table) <= MOST_PANELS * len(names)
        others = _bad_first(table.filter(pl.col("status") != "reference"), "status")
        return {
            "tally": _tally(table["status"]),
            "charts": [
                svg(of_differences.disparity(table, name, 0.8)) for name in names if is_drawn
            ],
            "table": page_table(
                others, ["metric", "status", "ratio", "value", "reference_value"], _MOST_ROWS
            ),
        }

    def policy(self) -> Section:
        if not isinstance(self.rule.threshold, Frame):
            return None
        source = self.rule.threshold
        columns = [
            source.key(name, "policy")
            for name in source.names[: source.names.index("threshold") + 1]
        ]
        table = source.lazy().select(column.read.alias(column.name) for column in columns).collect()
        # `n` makes it a report, whose keys are known by their place.
        return {"table": page_table(table.with_columns(n=0), ["threshold"], MOST_SEGMENTS)}


def _ranked(
    table: pl.DataFrame, listed: pl.Series, metrics: list[str], overall: Mapping[str, Any]
) -> dict[str, Any]:
    """Segments or classes, worst first."""
    result, lead = read_result(table), metrics[0]
    # Metrics before counts, because a phone shows only the first columns until it is scrolled.
    names = [*metrics, "n", *(() if result.is_averaged else ("tp", "fp", "fn")), "notes"]
    worst = page_table(table[listed[:1]], [lead], 1, overall).rows
    charts = [
        of_reports.slices(table[worst_first(table, name).head(MOST_DRAWN)], name)
        for name in metrics[:2]
    ]
    return {
        "found": len(table),
        "drawn": min(len(table), MOST_DRAWN),
        "worst": {"name": result.segments(longest=None)[listed[0]], "cell": worst[0][-1]}
        if worst and table[lead][listed[0]] is not None
        else None,
        "keys_title": result.segment_title(),
        "lead": words.heading(lead),
        "charts": list(map(svg, charts)),
        "table": page_table(table[listed], names, len(listed), overall),
        "notes": set(
            table[listed]["notes"]
            .cast(pl.String)
            .str.split(", ")
            .explode(empty_as_null=False)
            .drop_nulls()
        ),
    }
