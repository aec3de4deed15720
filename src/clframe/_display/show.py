"""The public `show`, which prints a result as the command does."""

import sys

from clframe._display.result import read_result
from clframe._display.text_table import MAIN_METRICS, print_result, print_rows
from clframe._files.writing import nested_as_json
from clframe._metrics.registry import DEFAULTS
from clframe._spec.schema import CLASS_DECISIONS, DECISIONS
from clframe._spec.types import Table

_IN_THE_TABLE = "which the table itself has"


def show(table: Table) -> None:
    """Print any result so that it fits the terminal, with its notes explained below it.

    Failures come first, and at most 60 rows are printed. Of a report's default metrics, only the
    main five are.

    Parameters
    ----------
    table : frame
        A result of clframe. A lazy one is collected.

    Returns
    -------
    None
        The table is printed.

    Examples
    --------
    >>> show(pl.DataFrame({"y_true": [1, 0], "y_pred": [1, 0]}).clf.report(metrics="recall"))
    n  recall  notes
    ────────────────
    2  100.0%  1,2
    <BLANKLINE>
    1 few_positives: fewer than ten positives, so the figures are rough.
    2 few_negatives: fewer than ten negatives, so the figures are rough.
    """
    result = read_result(table)
    rows = nested_as_json(result.table)
    if result.kind is None or result.has("alert") or result.has("predicted_class"):
        print_rows(rows, sys.stdout, [*DECISIONS, *CLASS_DECISIONS], _IN_THE_TABLE)
        return
    has_default_metrics = set(DEFAULTS) <= set(result.metrics)
    hidden = set(DEFAULTS) - set(MAIN_METRICS) if has_default_metrics else set()
    metrics = [name for name in result.metrics if name not in hidden]
    if has_default_metrics:
        metrics = [*MAIN_METRICS, *(name for name in metrics if name not in MAIN_METRICS)]
    print_result(rows, sys.stdout, metrics, elsewhere=_IN_THE_TABLE)
