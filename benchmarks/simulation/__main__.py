"""`python -m benchmarks.simulation [part ...]` prints the tables of the simulations page."""

import sys
from itertools import product

import polars as pl

from benchmarks.markdown import show
from benchmarks.simulation import (
    classes,
    comparisons,
    confidence,
    decisions,
    few_labels,
    intervals,
    models,
    monitoring,
    nights,
    page,
    requirements,
    small_evidence,
    verdicts,
    weekly_gate,
)
from benchmarks.simulation.population import DESIGNS

RUNS = 1000


def _summarised(cells, *groupings):
    cells = pl.concat(cells)
    for by in groupings:
        show(intervals.summarise(cells, by))
    print("Cells that cover under 90%:")
    show(cells.filter(pl.col("coverage") < 0.9).drop("of_counts", "^textbook.*$"))


def coverage():
    _summarised((intervals.cell(*cell, RUNS) for cell in intervals.GRID), "metric", "design")


def audits():
    cells = product(intervals.AUDITS, (1.5, 2.5, 4.0))
    _summarised(
        (intervals.audit(*audit, apart, RUNS) for audit, apart in cells), ["rows", "rate"], "metric"
    )
    show(
        pl.DataFrame(
            decisions.audit_gates(n, 0.02, apart, RUNS)
            for n in (3000, 8000)
            for apart in (1.5, 2.5)
        )
    )


def points():
    cells = product(DESIGNS[:4], (30, 300), intervals.POINTS)
    _summarised((intervals.at_point(*cell, RUNS) for cell in cells), "at")


def amounts():
    cells = product(("plain", "down-sampled", "rings"), (30, 300), (1.0, 1.5, 2.0))
    _summarised((intervals.money(*cell, RUNS) for cell in cells), "spread")


def compare():
    show(pl.DataFrame(decisions.equal_models(d, n, RUNS) for d in DESIGNS for n in (30, 300)))


def power():
    show(pl.DataFrame(decisions.few_clusters(n, g, RUNS) for n in (6, 10, 30) for g in (0.0, 0.2)))
    show(pl.DataFrame(decisions.matched_alerts(n, g, RUNS) for n in (50, 300) for g in (0.0, 0.2)))
    searches = product((8, 32), ((0.0, False), (0.5, False), (0.0, True), (0.2, True)))
    show(pl.DataFrame(decisions.weak_clusters(n, *how, runs=300) for n, how in searches))


def weak_slices():
    metrics = ("recall", "precision")
    show(pl.DataFrame(decisions.slice_search(d, m, runs=300) for m in metrics for d in DESIGNS))


def policies():
    settings = [("plain", None), *((design, 0.95) for design in DESIGNS)]
    show(
        pl.DataFrame(
            decisions.policies(design, bounded, confidence, RUNS)
            for bounded in ("precision", "recall")
            for design, confidence in settings
        )
    )


def gates():
    cells = product((100, 1000), (0.6, 0.699), (0.3, 0.6, 1.0))
    show(pl.DataFrame(verdicts.misses_last(n, w, 0.95, RUNS, r) for n, r, w in cells))
    show(pl.DataFrame(verdicts.at_the_margin(d, n, RUNS) for d in DESIGNS for n in (30, 300)))
    alike = [verdicts.many_groups(RUNS, False, *rates) for rates in ((0.7, 0.02), (0.95, 0.002))]
    show(pl.DataFrame([*alike, verdicts.many_groups(RUNS, True)]))


def pages():
    designs = product((20, 50), ((400, 0.2), (4000, 0.02)), (None, "1w"))
    show(
        pl.DataFrame(
            {"segments": count, "rows each": rows, "prevalence": rate, "every": every or ""}
            | {"fault": page.false_faults(count, rows, 100, rate, every=every, time="time")}
            for count, (rows, rate), every in designs
        )
    )


def monitor():
    sizes, wobbles = (20, 200, 2000, 20_000), (0.0, 0.03)
    show(pl.DataFrame(monitoring.count_alarm_rates(n, w, 5 * RUNS) for w in wobbles for n in sizes))
    for designs in (nights.QUIET, nights.FALLS):
        rows = (
            {"design": name} | {f"wobble {w}": run(5 * RUNS, wobble=w) for w in wobbles}
            for name, run in designs.items()
        )
        show(pl.DataFrame(rows))
    cells = [*product((100, 400, 2000), (0.0, 0.15), [0.0]), (2000, 0.0, 0.3)]
    show(pl.DataFrame(monitoring.score_alarm_rates(n, w, 400, shift) for n, w, shift in cells))


def nightly():
    # Holidays are 91 days apart, so nights that are 13 apart would never follow one.
    show(
        pl.DataFrame(
            {"year": name} | nights.gate(every, 2, 9 if "holiday" in design else 13, **design)
            for name, design in nights.YEARS.items()
            for every in ("1d", "1w")
        )
    )


def estimate():
    results = pl.concat(
        few_labels.estimates(rows, change, labelled, 500).with_columns(
            rows=rows, change=pl.lit(change), labelled=pl.lit(labelled)
        )
        for rows in (300, 2000)
        for change, labelled in few_labels.CELLS
    )
    figures = {
        "lowest_coverage": pl.min("coverage"),
        "mean_width": pl.mean("width"),
        "most_often_null": pl.max("null"),
    }
    for by in ("change", "labelled"):
        show(results.group_by(by, maintain_order=True).agg(cells=pl.len(), **figures))
    cells = product((0.05, 0.3), (0.8, 0.95), (300,), (RUNS,), (False, True))
    show(pl.DataFrame(few_labels.judged(*cell) for cell in cells))


def sampling():
    audits = [few_labels.audits(scores, 400) for scores in few_labels.SCORES]
    show(pl.DataFrame([*audits, few_labels.audits("poor", 400, prevalence=0.4)]))
    cells = product(("recall", "precision", "mcc", "roc_auc"), (0.02, 0.1))
    show(pl.DataFrame(few_labels.planned(metric, within, 200) for metric, within in cells))


def rare_classes():
    cells = product((50, 100), (1000, 2000), (0.5, 0.9), ("by share", "evenly"))
    results = pl.DataFrame(few_labels.rare_classes(*cell, 500) for cell in cells)
    lowest = pl.col("precision", "recall", "f1").min()
    show(results.group_by("classes", "rows", maintain_order=True).agg(lowest, pl.mean("f1_width")))


def folds():
    designs = product(models.LEARNERS, ((5, 1), (10, 1), (5, 3)))
    show(pl.DataFrame(models.equal_learners(name, *split, 400) for name, split in designs))
    cells = product(("roc_auc", "mcc"), ("fold", None))
    show(pl.DataFrame(models.leaderboards(metric, fold, 100) for metric, fold in cells))
    show(pl.DataFrame(models.cross_fitted(positives, RUNS) for positives in (15, 50, 200)))


def averages():
    grid = product(
        classes.SHARES, (0.6, 0.9), ("plain", "uneven weights", "clustered"), (400, 2000)
    )
    cells = pl.concat(classes.cell(*cell, RUNS) for cell in grid)
    coverage = pl.col("coverage")
    width = pl.col("width")
    figures = {
        "mean_coverage": coverage.mean(),
        "lowest": coverage.min(),
        "mean_width": width.mean(),
        "most_false_verdicts": pl.max("false_verdicts"),
    }
    show(cells.group_by("metric", maintain_order=True).agg(cells=pl.len(), **figures))


def averages_at():
    points = ({"fpr": 0.05}, {"recall": 0.8}, {"total_alert_rate": 0.2})
    show(pl.DataFrame(classes.at_point(at, rows, RUNS) for at in points for rows in (200, 2000)))


PARTS = {
    part.__name__: part
    for part in (
        coverage,
        audits,
        points,
        amounts,
        compare,
        power,
        weak_slices,
        policies,
        gates,
        pages,
        monitor,
        nightly,
        estimate,
        sampling,
        rare_classes,
        folds,
        averages,
        averages_at,
    )
} | {
    "requirements": requirements.main,
    "comparisons": comparisons.main,
    "small_evidence": small_evidence.main,
    "confidence": confidence.main,
    "weekly_gate": weekly_gate.main,
}

for part in sys.argv[1:] or PARTS:
    print(f"## {part}\n")
    PARTS[part]()
