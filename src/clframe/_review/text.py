"""A review as text for a terminal."""

import io
import textwrap
from collections.abc import Sequence

import polars as pl

from clframe._display.text_cells import printable
from clframe._display.text_table import print_result, terminal_width
from clframe._review import opening
from clframe._review.findings.collecting import headline
from clframe._review.findings.finding import Finding
from clframe._review.material import Material
from clframe._review.public_tables import is_whole
from clframe._spec.schema import GROUPED_BY

_MOST_ROWS = 15
_LABEL_WIDTH = len("warning") + 2


def as_text(material: Material, findings: Sequence[Finding]) -> str:
    """Return the headline, the findings and the main table."""
    width = terminal_width()

    def paragraph(text: str, label: str = "") -> str:
        indent = " " * _LABEL_WIDTH if label else ""
        first_indent = label.ljust(len(indent))
        return textwrap.fill(
            printable(text), width, initial_indent=first_indent, subsequent_indent=indent
        )

    _, first_sentence = headline(findings, material)
    first, further = opening.first_and_further(findings)
    listed = [paragraph(finding.message, finding.severity) for finding in first]
    if further:
        listed.append(paragraph(f"The table of findings has {len(further):,} more of these kinds."))
    blocks = [
        paragraph(first_sentence),
        paragraph(" ".join(opening.lead(material))),
        "\n".join(listed),
        _main_table(material),
        paragraph(" ".join([opening.about(material), *opening.meanings(first)])),
    ]
    return "\n\n".join(filter(None, blocks))


def _main_table(material: Material) -> str:
    """Return the report of all rows and the worst segments or, without segments, the classes."""
    table = material.tables["report"]
    metrics = material.metrics
    if material.keys:
        segments = table.filter(pl.col(GROUPED_BY) == ", ".join(material.keys))
        worst_first = segments[opening.positions_worst_first(segments, metrics[0])]
        table = pl.concat([table.filter(is_whole(table)), worst_first])
    elif "classes" in material.tables:
        classes = material.tables["classes"]
        table = classes[opening.positions_worst_first(classes, "recall")]
        metrics = ["recall", "precision", "f1"]
    n_left_out = len(table) - _MOST_ROWS
    remarks = (
        [f"The worst come first, and {n_left_out:,} more are left out."] if n_left_out > 0 else []
    )
    printed = io.StringIO()
    print_result(
        table.head(_MOST_ROWS), printed, metrics, remarks, "which the review's tables have"
    )
    return printed.getvalue().rstrip()
