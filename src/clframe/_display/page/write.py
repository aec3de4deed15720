"""`to_html`: the review as one file, with its charts, styles and script inside it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from math import inf
from pathlib import Path

import jinja2
import polars as pl
from markupsafe import Markup

from clframe._backends.frames import open_backend
from clframe._call.at import refuse_ambiguous_alert_count
from clframe._call.call import Call
from clframe._call.requirements import read_requirements
from clframe._display import glossary, words
from clframe._display.charts import class_charts, sweep_charts
from clframe._display.page import explorer
from clframe._display.page.explorer import Scores
from clframe._display.page.findings import findings, headline
from clframe._display.page.options import PageOptions
from clframe._display.page.overview import overview, tiled
from clframe._display.page.provenance import columns_named, provenance
from clframe._display.page.public_tables import run_method
from clframe._display.page.sections import Sections
from clframe._display.page.svg import svg
from clframe._display.replacing import atomic_write
from clframe._methods.report import report
from clframe._spec.plan import Field, Reference
from clframe._spec.reference import with_until
from clframe._spec.thresholds import PolicyTable, Thresholding
from clframe.errors import SchemaError

_SECTIONS = (
    *("gate", "policy", "leaderboard", "folds", "segments", "classes", "weak", "groups"),
    *("trend", "changes", "challenger", "scores", "bands"),
)
_OUTCOMES = {"tp": "a catch", "fp": "a false alarm", "fn": "a miss", "tn": "a quiet negative"}


def write_page(
    call: Call,
    path: object,
    rule: Thresholding,
    wanted: PageOptions,
    recorded: Mapping[str, object],
) -> None:
    target = _target(path)
    if not isinstance(wanted.title, str | None):
        raise SchemaError(f"title={wanted.title!r} must be text, as in `title='March review'`.")
    if not call.columns.has_labels:
        raise SchemaError(
            "The page needs labels. Name them with y_true=. Without any, use monitor."
        )
    # Refuse bad arguments before the first row is read.
    rule.rule(call.columns.per_model()[0], call.with_folds(call.slicing(wanted.by, wanted.every)))
    read_requirements(wanted.at_least, wanted.at_most, by_class=False)
    if wanted.until is not None:
        with_until(
            replace(call.slicing(wanted.by, wanted.every), reference=Reference()), wanted.until
        )
    if rule.at and wanted.every is not None:
        refuse_ambiguous_alert_count(rule.at, spans_windows=True, weighted=True)
    average = "macro" if call.average == "per_class" else call.average
    columns = columns_named(call.backend, recorded)
    frame = call.backend.cache_columns(columns, explorer.MOST_ROWS_RANKED)
    given = replace(call, average=average, backend=frame)
    first, *others = given.columns.per_model()
    call = replace(given, roles=first.roles).without_roles("fold")
    at, decided_by = rule.at, _decided_by(call, rule)
    if at:
        rule = _at_one_point(call, wanted.at)
    elif isinstance(rule.threshold, PolicyTable):
        rule = replace(rule, threshold=replace(rule.threshold, by=wanted.by))
    found = overview(call, wanted.by, wanted.every, rule, wanted.metrics)
    sections = Sections(given, call, rule, found, wanted)
    if (threshold := found.overall.get("threshold")) is not None:
        decided_by = f"a threshold of {words.score(threshold)}"
    decided_by += " (low scores alert)" * ("lower" in (found.overall.get("design") or ""))
    is_binary, said = call.average == "binary", findings(found, sections)
    page = _template().render(
        {name: getattr(sections, name) for name in _SECTIONS},
        title="Classifier review" if wanted.title is None else words.visible_text(wanted.title),
        overall=found.overall,
        headline=headline(said, sections.gate),
        findings=said,
        tiles=[
            (name, words.heading(name), glossary.meaning(name))
            for name in dict.fromkeys([*tiled(call), *found.metrics])
        ],
        rows=found.rows,
        row="case" if "unit" in call.roles else "row",
        period=found.period,
        model=first.model_name if others else None,
        average=None if is_binary else call.average,
        positive_class=_positive_class(call) if is_binary else None,
        decided_by=decided_by,
        costs=_costs(call),
        has_one_threshold=threshold is not None,
        default_threshold=rule.default if threshold is None and not at else None,
        curves=_curves(sections.scores),
        most_rows_ranked=explorer.MOST_ROWS_RANKED,
        provenance=provenance(frame, columns, recorded),
    )
    with atomic_write(target) as draft:
        draft.write_text(page, encoding="utf-8")


def _at_one_point(call: Call, at: object) -> Thresholding:
    """The page shows one rule, so the operating point is met on all rows together."""
    each_class = (
        call if call.average == "binary" else replace(call, average="per_class", classes=None)
    )
    table = run_method(report, each_class, at=at, metrics=[])
    policy = table[:, : table.columns.index("threshold") + 1]
    return Thresholding(
        PolicyTable(open_backend(policy)), -inf if call.columns.low_scores_alert else inf
    )


def _costs(call: Call) -> str:
    return words.listed(
        [
            f"{_OUTCOMES[cell]} costs "
            + (
                f"its {words.visible_text(cost.name)}"
                if isinstance(cost, Field)
                else f"{cost:,.7g}"
            )
            for cell, cost in call.columns.costs().items()
            if isinstance(cost, Field) or cost
        ]
    )


def _positive_class(call: Call) -> str:
    labelling = call.columns.labelling()
    default = True if labelling.actual.dtype == pl.Boolean else 1
    given = default if labelling.pos_label is None else labelling.pos_label
    labels = " or ".join(map(str, given if isinstance(given, tuple) else [given]))
    return words.visible_text(f"{labelling.actual.name} is {labels}")


def _target(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise SchemaError(f"path={path!r} must name a file, as in `path='review.html'`.")
    # Resolved, so that a link is written through and not replaced.
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise SchemaError(f"{str(path)!r} is a folder. Name a file in it, such as 'review.html'.")
    if not target.parent.is_dir():
        raise SchemaError(f"There is no folder {str(target.parent)!r}. Create it, or use another.")
    return target


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clframe._display.page", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(
        percent=words.percent,
        amount=words.count,
        score=words.score,
        visible=words.visible_text,
        number=words.number,
    )
    environment.globals.update(is_percentage=words.is_percentage, many=words.many)
    return environment.get_template("page.html")


def _decided_by(call: Call, rule: Thresholding) -> str:
    """Unless it is one number."""
    if rule.at or isinstance(rule.threshold, PolicyTable):
        return "a policy's thresholds"
    if rule.threshold is not None:
        return "each row's own threshold"
    return "the predicted labels" if "y_pred" in call.roles else "the highest score"


def _curves(scores: Scores | None) -> list[Markup]:
    if scores is None:
        return []
    charts = [
        draw(scores.curve) for draw in (sweep_charts.roc, sweep_charts.pr, sweep_charts.gains)
    ]
    if scores.calibration is not None:
        charts.append(class_charts.calibration(scores.calibration))
    return [svg(chart, height=260) for chart in charts]
