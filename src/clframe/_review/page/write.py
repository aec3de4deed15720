"""The work of `to_html`: one file with the review's charts, styles and scripts inside it.

The arguments are checked, the figures are computed by the public methods, and the Jinja template
`assets/page.html` is rendered with them. A policy, here, is a table of thresholds by key.
"""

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
from clframe._display.atomic_write import atomic_write
from clframe._display.charts import class_charts, sweep_charts
from clframe._methods.report import report
from clframe._review.options import PageOptions
from clframe._review.page import explorer
from clframe._review.page.explorer import ScoresSection
from clframe._review.page.findings import collect_findings, headline
from clframe._review.page.overview import Overview, compute_overview, tile_metrics
from clframe._review.page.sections import Sections
from clframe._review.page.svg import render_svg
from clframe._review.provenance import columns_in_use, describe_provenance
from clframe._review.public_tables import run_method
from clframe._spec.plan import Field, Reference
from clframe._spec.reference import with_until
from clframe._spec.thresholds import PolicyTable, Thresholding
from clframe.errors import SchemaError

# The properties of `Sections` that the template gets, each under its own name.
_SECTION_NAMES = (
    "gate",
    "policy",
    "leaderboard",
    "folds",
    "segments",
    "classes",
    "weak_slices",
    "groups",
    "trend",
    "changes",
    "challenger",
    "scores",
    "bands",
)
_OUTCOMES = {"tp": "a catch", "fp": "a false alarm", "fn": "a miss", "tn": "a quiet negative"}


def write_page(
    call: Call,
    path: object,
    thresholding: Thresholding,
    options: PageOptions,
    recorded_arguments: Mapping[str, object],
) -> None:
    """Write the review to `path`. `recorded_arguments` are those that the page lists at its end."""
    target = _resolve_path(path)
    _refuse_bad_arguments(call, thresholding, options)

    # Many methods are about to read the same rows.
    columns = columns_in_use(call.backend, recorded_arguments)
    backend = call.backend.cache_columns(columns, explorer.MAX_ROWS_RANKED)
    # The classes have a section of their own, and everything else needs one figure for them all.
    average = "macro" if call.average == "per_class" else call.average
    full_call = replace(call, average=average, backend=backend)
    models = full_call.columns.per_model()
    call = replace(full_call, roles=models[0].roles).without_roles("fold")

    page_thresholding = _page_thresholding(call, thresholding, options)
    overview = compute_overview(call, options.by, options.every, page_thresholding, options.metrics)
    sections = Sections(full_call, call, page_thresholding, overview, options)
    findings = collect_findings(overview, sections)

    is_binary = call.average == "binary"
    has_one_threshold = overview.overall.get("threshold") is not None
    shows_default = not has_one_threshold and not thresholding.at
    page = _template().render(
        {name: getattr(sections, name) for name in _SECTION_NAMES},
        title=_page_title(options.title),
        overall=overview.overall,
        headline=headline(findings, sections.gate),
        findings=findings,
        tiles=_tiles(call, overview),
        n_rows=overview.n_rows,
        row_noun="case" if "unit" in call.roles else "row",
        period=overview.period,
        model=models[0].model_name if len(models) > 1 else None,
        average=None if is_binary else call.average,
        positive_class=_describe_positive_class(call) if is_binary else None,
        decided_by=_describe_decisions(call, thresholding, overview),
        costs=_describe_costs(call),
        has_one_threshold=has_one_threshold,
        default_threshold=thresholding.default if shows_default else None,
        curves=_curve_charts(sections.scores),
        max_rows_ranked=explorer.MAX_ROWS_RANKED,
        provenance=describe_provenance(backend, columns, recorded_arguments),
    )
    with atomic_write(target) as draft:
        draft.write_text(page, encoding="utf-8")


def _resolve_path(path: object) -> Path:
    """Return the file to write, and refuse a folder or a file in a folder that does not exist."""
    if not isinstance(path, str | os.PathLike):
        raise SchemaError(f"path={path!r} must name a file, as in `path='review.html'`.")
    # It is resolved so that a symbolic link is written through and not replaced.
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise SchemaError(f"{str(path)!r} is a folder. Name a file in it, such as 'review.html'.")
    if not target.parent.is_dir():
        raise SchemaError(f"There is no folder {str(target.parent)!r}. Create it, or use another.")
    return target


def _refuse_bad_arguments(call: Call, thresholding: Thresholding, options: PageOptions) -> None:
    """Refuse what can be seen to be wrong before the first row is read."""
    if not isinstance(options.title, str | None):
        raise SchemaError(f"title={options.title!r} must be text, as in `title='March review'`.")
    if not call.columns.has_labels:
        raise SchemaError(
            "The page needs labels. Name them with y_true=. Without any, use monitor."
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


def _page_thresholding(
    call: Call, thresholding: Thresholding, options: PageOptions
) -> Thresholding:
    """Return thresholds that decide each row in the same way, however a section slices the rows."""
    if thresholding.at:
        return _policy_at_operating_point(call, options.at)
    if isinstance(thresholding.threshold, PolicyTable):
        # A policy's keys may name expressions in `by`, by which some sections are not sliced.
        return replace(thresholding, threshold=replace(thresholding.threshold, by=options.by))
    return thresholding


def _policy_at_operating_point(call: Call, at: object) -> Thresholding:
    """Return the threshold, or one for each class, that meets `at` on all rows together."""
    if call.average != "binary":
        call = replace(call, average="per_class", classes=None)
    table = run_method(report, call, at=at, metrics=[])
    policy = table[:, : table.columns.index("threshold") + 1]
    # Where no threshold meets the operating point, the default lets no finite score alert.
    default = -inf if call.columns.low_scores_alert else inf
    return Thresholding(PolicyTable(open_backend(policy)), default)


def _page_title(title: object) -> str:
    return words.visible_text(title) if isinstance(title, str) else "Classifier review"


def _tiles(call: Call, overview: Overview) -> list[tuple[str, str, str | None]]:
    """Return the name, the heading and the meaning of each metric that is shown as a tile."""
    names = dict.fromkeys([*tile_metrics(call), *overview.metric_names])
    return [(name, words.heading(name), glossary.metric_meaning(name)) for name in names]


def _describe_decisions(call: Call, thresholding: Thresholding, overview: Overview) -> str:
    """Return what completes "decided by ...", such as "a threshold of 0.5"."""
    single_threshold = overview.overall.get("threshold")
    if single_threshold is not None:
        text = f"a threshold of {words.format_score(single_threshold)}"
    elif thresholding.at or isinstance(thresholding.threshold, PolicyTable):
        text = "a policy's thresholds"
    elif thresholding.threshold is not None:
        text = "each row's own threshold"
    elif "y_pred" in call.roles:
        text = "the predicted labels"
    else:
        text = "the highest score"
    if "lower" in (overview.overall.get("design") or ""):
        text += " (low scores alert)"
    return text


def _describe_costs(call: Call) -> str:
    """Return text such as "a false alarm costs 2 and a miss costs its amount", or "" for none."""
    clauses = []
    for cell, cost in call.columns.costs().items():
        if isinstance(cost, Field):
            clauses.append(f"{_OUTCOMES[cell]} costs its {words.visible_text(cost.name)}")
        elif cost:
            clauses.append(f"{_OUTCOMES[cell]} costs {cost:,.7g}")
    return words.join_with_and(clauses)


def _describe_positive_class(call: Call) -> str:
    """Return the condition for a row to be positive, such as "fraud is 1"."""
    labelling = call.columns.labelling()
    pos_label = labelling.pos_label
    if pos_label is None:
        pos_label = True if labelling.actual.dtype == pl.Boolean else 1
    labels = pos_label if isinstance(pos_label, tuple) else [pos_label]
    return words.visible_text(f"{labelling.actual.name} is {' or '.join(map(str, labels))}")


def _curve_charts(scores: ScoresSection | None) -> list[Markup]:
    """Return the ROC, precision-recall and gains curves, and the calibration if there is one."""
    if scores is None:
        return []
    charts = [
        sweep_charts.roc(scores.sweep),
        sweep_charts.pr(scores.sweep),
        sweep_charts.gains(scores.sweep),
    ]
    if scores.calibration is not None:
        charts.append(class_charts.calibration(scores.calibration))
    return [render_svg(chart, height=260) for chart in charts]


@cache
def _template() -> jinja2.Template:
    """Return the page's template, which escapes all text and fails on an unknown name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clframe._review.page", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(
        percent=words.format_percent,
        amount=words.format_count,
        score=words.format_score,
        number=words.format_number,
        visible=words.visible_text,
        name_in_sentence=words.name_in_sentence,
    )
    environment.globals.update(
        is_percentage=words.is_percentage, count_with_noun=words.count_with_noun
    )
    return environment.get_template("page.html")
