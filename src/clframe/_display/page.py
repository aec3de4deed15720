"""`to_html`: the review as one file, with its charts, styles and script inside it."""

import os
from pathlib import Path
from uuid import uuid4

import jinja2
import polars as pl
import vl_convert
from markupsafe import Markup

from clframe._display import of_reports, of_sweeps, review, words
from clframe._display.drawing import Chart
from clframe._display.styled import styled
from clframe._spec.slices import Slices
from clframe._spec.source import Source
from clframe._spec.thresholds import Threshold
from clframe._tables.call import Call
from clframe.errors import SchemaError

_MOST_SEGMENTS_DRAWN = 20
_PAIR = ("recall", "precision")
_CHART_WIDTH = 320
"""Two fit side by side on a desk, and one fits a phone without its text shrinking much."""


def write_page(call: Call, path: object, slices: Slices, rule: Threshold, title: object) -> None:
    target = _target(path)
    if not isinstance(title, str | None):
        raise SchemaError(f"title={title!r} must be text, as in `title='March review'`.")
    if call.each_model()[0].model_name is not None:
        raise SchemaError("to_html reviews one model. Name its column, as in y_score='v1'.")
    found = review.review(call, slices, rule)
    page = _template().render(
        title="Classifier review" if title is None else title,
        overall=found.overall,
        decided_by=_decided_by(found, rule),
        segments=_segments(found),
        trend=_trend(found.windows),
        scores=found.scores,
        curves=_curves(found.scores),
        most_rows_ranked=review.MOST_ROWS_RANKED,
    )
    _replace(target, page)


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


def _replace(target: Path, page: str) -> None:
    """Readers see the old page or the new one, whatever goes wrong in between."""
    draft = target.with_name(f".clframe-{uuid4().hex}.tmp")
    try:
        draft.write_text(page, encoding="utf-8")
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clframe._display", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(percent=words.percent, amount=words.count, number=words.number)
    environment.globals.update(percent=words.percent, number=words.number)
    return environment.get_template("page.html")


def _decided_by(found: review.Review, rule: Threshold) -> str:
    if found.overall.get("threshold") is not None:
        return f"a threshold of {words.score(found.overall['threshold'])}"
    if rule.threshold is None:
        return "the predicted labels"
    return (
        "a policy's thresholds"
        if isinstance(rule.threshold, Source)
        else "each row's own threshold"
    )


def _segments(found: review.Review) -> dict[str, object] | None:
    if found.segments is None or found.segments.is_empty():
        return None
    table, listed = found.segments, found.segments[found.largest]
    keys = table.columns[
        : table.columns.index("threshold" if "threshold" in found.overall else "n")
    ]
    measured = [f"{name}{end}" for name in (*_PAIR, "mcc") for end in ("", "_low", "_high")]
    # Metrics before counts, because a phone shows only the first columns until it is scrolled.
    shown = [*keys, "n", *measured, "tp", "fp", "fn", "notes"]

    def chart(metric: str) -> Markup:
        # By the upper limit, so that these are surely low and not just small.
        weakest = table.sort(f"{metric}_high", nulls_last=True, maintain_order=True)
        return _svg(of_reports.slices(weakest.head(_MOST_SEGMENTS_DRAWN), metric))

    return {
        "found": len(table),
        "listed": len(listed),
        "drawn": min(len(table), _MOST_SEGMENTS_DRAWN),
        "charts": [chart(metric) for metric in _PAIR],
        "table": Markup(styled(listed[shown]).with_id("segment-table").as_raw_html()),
        "notes": set(listed["notes"].cast(pl.String).str.split(", ").explode().drop_nulls()),
    }


def _trend(windows: pl.DataFrame | None) -> dict[str, object] | None:
    if windows is None:
        return None
    dated = windows.drop_nulls("window_start")
    drawn = dated.tail(review.MOST_WINDOWS)
    return {
        "found": len(dated),
        "drawn": len(drawn),
        "undated": windows.filter(pl.col("window_start").is_null())["n"].sum(),
        "charts": [_svg(of_reports.trend(drawn, metric), height=200) for metric in _PAIR],
    }


def _curves(scores: review.Scores | None) -> list[Markup]:
    return [_svg(draw(scores.curve)) for draw in (of_sweeps.roc, of_sweeps.pr)] if scores else []


def _svg(chart: Chart, **size: int) -> Markup:
    spec = chart.properties(width=_CHART_WIDTH, **size).to_dict()
    return Markup(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))
