"""The tables and charts of each section of the page, which is None if its table was not made.

The page lists and draws only so many segments and windows, so that its size does not grow with the
data. The templates in `assets/` read what these functions return by name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from markupsafe import Markup

from clframe._display.charts import (
    change_charts,
    class_charts,
    difference_charts,
    report_charts,
    sweep_charts,
    trend_charts,
)
from clframe._display.charts.drawing import MAX_PANELS
from clframe._display.result import read_result
from clframe._review.findings.finding import WHOLE, Finding, has_note
from clframe._review.findings.overall import checks_with_sides
from clframe._review.findings.windows import reference_period
from clframe._review.material import Material
from clframe._review.opening import positions_worst_first
from clframe._review.page.svg import render_svg
from clframe._review.page.tables import PageTable, page_table, sort_by_urgency, sparkline_paths
from clframe._review.public_tables import is_whole, whole_rows
from clframe._spec.schema import CLASS

MAX_FURTHER_FINDINGS = 1000
_MAX_LISTED = 300
_MAX_DRAWN = 20
_MAX_WINDOWS_DRAWN = 400
_MAX_SPARKLINE_POINTS = 200_000
_MAX_LABEL_LENGTH = 32
_ALARMS = ("missing", "worse", "changed", "inconclusive", "better")
_COLUMNS = {
    "leaderboard": ["rank", "metric", "status", "value", "behind", "notes"],
    "bands": ["band", "score_low", "score_high", "n", "prevalence", "lift", "cumulative_recall"],
    "weak_slices": ["slice", "n", "value", "rest", "excess_errors"],
}

Section = dict[str, Any]


@dataclass(frozen=True)
class RankedSection:
    """The segments or the classes, worst first."""

    n_total: int
    n_drawn: int
    metric: str
    """The metric that they are ranked by."""
    charts: list[Markup]
    table: PageTable
    listed_positions: pl.Series
    """The positions of the table's rows among all segments or classes."""
    confusion_chart: Markup | None = None


def plain_table(material: Material, name: str) -> PageTable | None:
    """Return a section that is only a table, such as the leaderboard or the bands."""
    if name not in material.tables:
        return None
    return page_table(material.tables[name], _COLUMNS.get(name, [*material.metrics, "notes"]))


def gate(material: Material) -> Section | None:
    """Return the checks of all rows and those that do not pass, and apart from them the rest."""
    if "check" not in material.tables:
        return None
    checks = checks_with_sides(material)
    is_prominent = is_whole(checks) | (pl.col("status") != "pass")
    columns = ["metric", "status", "value", "must_be", "bound", "notes"]
    return {
        "table": page_table(checks.filter(is_prominent), columns),
        "passing_table": page_table(checks.filter(~is_prominent), columns),
    }


def thresholds_in_force(material: Material) -> pl.DataFrame | None:
    """Return the keys and thresholds of a policy, with the default where it has none."""
    table = material.tables.get("policy")
    if table is None:
        return None
    table = table[:, : table.columns.index("threshold") + 1]
    default = pl.lit(material.setting.default_threshold, pl.Float64)
    return table.with_columns(
        pl.col("threshold").cast(pl.Float64).fill_nan(None).fill_null(default)
    )


def policy(material: Material) -> PageTable | None:
    table = thresholds_in_force(material)
    # With a column `n` it is read as a report, whose keys are the columns before `threshold`.
    return None if table is None else page_table(table.with_columns(n=0), ["threshold"])


def segments(material: Material, findings: Sequence[Finding]) -> RankedSection | None:
    """Return the segments, with every metric that a finding cites, and with any trend."""
    table = material.segments()
    if table.is_empty():
        return None
    cited = [
        finding.metric
        for finding in findings
        if finding.slice != WHOLE and finding.table in ("report", "answered", "segment_ratios")
    ]
    metrics = list(dict.fromkeys([*material.metrics, *filter(None, cited)]))
    section = _ranked_section(table, metrics, material.overall)
    if not 0 < len(material.tables.get("windows", [])) <= _MAX_SPARKLINE_POINTS:
        return section
    listed = table[section.listed_positions]
    paths = sparkline_paths(material.segments("windows"), listed, material.keys, section.metric)
    return replace(section, table=replace(section.table, sparklines=paths))


def classes(material: Material) -> RankedSection | None:
    """Return the classes with the lowest recall first, and any confusion matrix of them."""
    if "classes" not in material.tables:
        return None
    table = material.tables["classes"].rename({CLASS: "class"})
    section = _ranked_section(table, ["recall", "precision", "f1"], material.overall, "n_positive")
    if "confusion_matrix" not in material.tables:
        return section
    chart = class_charts.confusion(material.tables["confusion_matrix"])
    return replace(section, confusion_chart=render_svg(chart, width=chart.width))


def _ranked_section(
    table: pl.DataFrame, metrics: list[str], overall: dict[str, Any], size: str = "n"
) -> RankedSection:
    """Return the section for a report with a row for each segment or class.

    It lists those that are in either chart, and as many of the next worst as there is room for.
    """
    rankings = {name: positions_worst_first(table, name) for name in metrics[:2]}
    drawn = {name: ranking.head(_MAX_DRAWN) for name, ranking in rankings.items()}
    main_ranking = rankings[metrics[0]]
    by_priority = pl.concat([*drawn.values(), main_ranking]).unique(maintain_order=True)
    listed = main_ranking.filter(main_ranking.is_in(by_priority.head(_MAX_LISTED).implode()))

    counts = [size] if read_result(table.head(1)).is_averaged else [size, "tp", "fp", "fn"]
    if table["n_unscored"].sum():
        counts.append("n_unscored")
    # Metrics come before counts, as a phone shows only the first columns until it is scrolled.
    columns = [*metrics, *counts, "notes"]
    return RankedSection(
        n_total=len(table),
        n_drawn=min(len(table), _MAX_DRAWN),
        metric=metrics[0],
        charts=_slice_charts(table, drawn),
        table=page_table(table[listed], columns, len(listed), overall),
        listed_positions=listed,
    )


def _slice_charts(table: pl.DataFrame, positions_by_metric: dict[str, pl.Series]) -> list[Markup]:
    """Return a chart for each metric, of the report's rows at its positions."""
    # Long names are shortened for all charts at once, so that a row has the same label in each.
    all_positions = pl.concat(positions_by_metric.values()).unique().sort()
    all_labels = read_result(table[all_positions]).slice_names(max_length=_MAX_LABEL_LENGTH)
    charts = []
    for name, positions in positions_by_metric.items():
        in_order = positions.sort()
        labels = all_labels[all_positions.search_sorted(in_order)]
        charts.append(render_svg(report_charts.slices(table[in_order], name, labels)))
    return charts


def groups(material: Material) -> Section | None:
    """Return the disparities between groups, with charts if the groups are few."""
    if "disparity" not in material.tables:
        return None
    table = material.tables["disparity"]
    metrics = table["metric"].unique(maintain_order=True)
    charts = []
    if len(table) <= MAX_PANELS * len(metrics):
        charts = [
            render_svg(difference_charts.disparity(table, name, tolerance=0.8)) for name in metrics
        ]
    compared = sort_by_urgency(table.filter(pl.col("status") != "reference"), "status")
    passes = pl.col("status") == "pass"
    columns = ["metric", "status", "ratio", "value", "reference_value"]
    if table["other_group"].count():
        columns += ["other_group", "other_value"]
    return {
        "charts": charts,
        "table": page_table(compared.filter(~passes), columns),
        "passing_table": page_table(compared.filter(passes), columns),
    }


def trend(material: Material) -> Section | None:
    """Return charts of the first two metrics over the latest windows, for all segments together."""
    if "windows" not in material.tables:
        return None
    windows = whole_rows(material.tables["windows"], material.keys)
    dated = windows.drop_nulls("window_start")
    drawn = dated.tail(_MAX_WINDOWS_DRAWN)
    charts = [trend_charts.trend(drawn, name, None) for name in material.metrics[:2]]
    return {
        "n_windows": len(dated),
        "n_drawn": len(drawn),
        "n_undated_rows": windows.filter(pl.col("window_start").is_null())["n"].sum(),
        "has_too_few_labels": drawn.select(has_note("unlabelled").any()).item(),
        "charts": [render_svg(chart, height=200) for chart in charts],
    }


def changes(material: Material) -> Section | None:
    """Return the alarms since the reference, and the causes of the change in precision."""
    tables = material.tables
    if "monitor" not in tables:
        return None
    monitored = pl.concat(
        [tables[name] for name in ("traffic", "monitor") if name in tables], how="vertical_relaxed"
    )
    alarms = monitored.filter(pl.col("status").is_in(_ALARMS))
    if "window_start" in alarms:
        alarms = alarms.sort("window_start", descending=True, maintain_order=True)
    alarms = sort_by_urgency(alarms, "status")
    causes = tables.get("explain_change")
    columns = ["metric", "status", "value", "expected"]
    return {
        "reference_period": reference_period(material),
        "n_judged": monitored["q_value"].count(),
        "n_unjudged": monitored["status"].is_in(["unlabelled", "no_evidence"]).sum(),
        "alarm_tables": [
            page_table(whole_rows(alarms, material.keys), columns),
            page_table(alarms.filter(~is_whole(alarms)), columns),
        ],
        "causes_chart": None if causes is None else render_svg(change_charts.change(causes)),
        "total_change": None if causes is None else causes.row(-1, named=True),
    }


def challenger(material: Material) -> PageTable | None:
    """Return the comparison on all rows, and in the segments where the models clearly differ."""
    if "compare" not in material.tables:
        return None
    table = material.tables["compare"]
    differs = table.filter(~is_whole(table), pl.col("verdict").is_in(["better", "worse"]))
    listed = pl.concat([table.filter(is_whole(table)), sort_by_urgency(differs, "verdict")])
    columns = ["metric", "verdict", "champion", "challenger", "difference", "margin", "notes"]
    return page_table(listed, columns)


def curves(material: Material) -> Section | None:
    """Return the ROC, precision-recall and gains curves, and the calibration if there is one."""
    if "sweep" not in material.tables:
        return None
    sweep = whole_rows(material.tables["sweep"], material.keys)
    areas = material.whole_row("areas") if "areas" in material.tables else None
    if areas:
        # The legends then give the exact areas, as the text above them does.
        exact = {name: pl.lit(areas[name], pl.Float64) for name in ("roc_auc", "average_precision")}
        sweep = sweep.with_columns(**exact)
    charts = [sweep_charts.roc(sweep), sweep_charts.pr(sweep), sweep_charts.gains(sweep)]
    if "calibration" in material.tables:
        charts.append(class_charts.calibration(material.tables["calibration"]))
    return {
        "charts": [render_svg(chart, height=260) for chart in charts],
        "areas": areas,
        # Those have a prediction and no score, so the rest of the page counts them.
        "n_rows_without_score": material.overall["n"] - sweep["n"][0],
    }
