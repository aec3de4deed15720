"""The findings about a challenger, and about a list of models."""

from collections.abc import Iterator

import polars as pl

from clframe._display import column_formats, words
from clframe._review.findings.finding import (
    WHOLE,
    Finding,
    Row,
    Severity,
    some_names,
    term,
    with_names,
)
from clframe._review.material import Material
from clframe._spec.schema import MODEL

_VERDICT = pl.col("verdict")
_SURE_Q_VALUE = 0.01
_VERDICTS = {
    "better": "better on {}",
    "no_worse": "no worse than the margin allows on {}",
    "inconclusive": "not clearly different on {}",
    "unlabelled": "not to be judged yet on {}, as too many rows have no label",
}


def _challenger(row: Row) -> str:
    return f"The challenger {words.visible_text(row[MODEL])}" if MODEL in row else "The challenger"


def _figures(row: Row) -> str:
    challenger, champion = column_formats.format_pair(
        row["metric"], row["challenger"], row["champion"]
    )
    return f"{challenger} against {champion}"


def worse_challengers(material: Material) -> Iterator[Finding]:
    """Yield a finding for each metric on which a challenger is worse, overall or in a segment."""
    if "compare" not in material.tables:
        return
    worse = with_names(material.tables["compare"].filter(_VERDICT == "worse"))
    for row in worse.sort(pl.col("slice") != WHOLE, "q_value", maintain_order=True).to_dicts():
        is_whole = row["slice"] == WHOLE
        where = "" if is_whole else f" in {row['where']}"
        message = f"{_challenger(row)} is worse on {term(row['metric'])}{where}: {_figures(row)}."
        severity: Severity = "fault" if is_whole and row["q_value"] < _SURE_Q_VALUE else "warning"
        yield Finding(
            severity,
            "worse_challenger",
            "compare",
            message,
            row["slice"],
            row["metric"],
            row["challenger"],
            row["champion"],
        )


def other_verdicts(material: Material) -> Iterator[Finding]:
    """Yield a finding for each challenger, with its verdicts on all rows other than "worse"."""
    if "compare" not in material.tables:
        return
    overall = with_names(material.tables["compare"]).filter(
        pl.col("slice") == WHOLE, _VERDICT != "worse"
    )
    challengers = overall.partition_by(MODEL) if MODEL in overall else [overall]
    for rows in filter(len, challengers):
        clauses = []
        for verdict, phrase in _VERDICTS.items():
            metrics = [
                term(row["metric"]) + (f" ({_figures(row)})" if verdict == "better" else "")
                for row in rows.filter(verdict == _VERDICT).to_dicts()
            ]
            if metrics:
                clauses.append(phrase.format(words.join_with_and(metrics)))
        message = f"{_challenger(rows.row(0, named=True))} is {'; '.join(clauses)}."
        if (rows["verdict"] == "unlabelled").any():
            yield Finding("warning", "unjudged", "compare", message)
        else:
            yield Finding("note", "challenger", "compare", message)


def best_model(material: Material) -> Iterator[Finding]:
    """Yield a finding that names the best of several models, or says that none is clearly best."""
    if "leaderboard" not in material.tables:
        return
    board = material.tables["leaderboard"]
    names = words.visible_series(board[MODEL])
    best = names.filter(board["status"] == "best")
    tied = names.filter(board["status"] == "tied")
    if best.is_empty():
        yield Finding(
            "warning",
            "unjudged",
            "leaderboard",
            "These rows cannot show which of the models is best.",
        )
        return
    metric = board["metric"][0]
    message = f"Of the models, the best by {term(metric)} is {some_names(best)}."
    if len(tied):
        message = (
            f"No model is clearly ahead by {term(metric)}: {some_names(pl.concat([best, tied]))} "
            "are tied."
        )
    yield Finding(
        "note", "leaderboard", "leaderboard", message, metric=metric, value=board["value"][0]
    )
