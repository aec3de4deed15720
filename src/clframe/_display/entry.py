"""The ways in. The libraries of the `plot` extra load on first use, not with clframe."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING

from clframe._call.call import Call
from clframe._display.page.arguments import PageArguments
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table

if TYPE_CHECKING:
    from great_tables import GT

_EXTRA = ("altair", "great_tables", "vl_convert", "jinja2", "markupsafe")


@contextmanager
def plot_extra() -> Iterator[None]:
    """Turn a failed import of one of the extra's libraries into what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        raise ModuleNotFoundError(
            f"Plots, styled tables and to_html need {error.name}, which comes with the extra "
            "clframe[plot]. In a clone of clframe, run: pip install '.[plot]'",
            name=error.name,
        ) from error


def style(table: Table) -> "GT":
    """Any result as a table for people to read. It needs the `plot` extra.

    Proportions are percentages, intervals stand beside their values, an undefined value says so,
    and rows with notes or a bad status are shaded.

    Parameters
    ----------
    table : frame
        A result of clframe, of up to 2,000 rows.

    Returns
    -------
    great_tables.GT
        Its own methods add a heading or save it.

    Raises
    ------
    SchemaError
        For a table that is not one of clframe's.
    DataError
        For too many rows.

    Examples
    --------
    >>> import polars as pl
    >>> report = pl.DataFrame({"y_true": [1, 1, 0], "y_pred": [1, 0, 0]}).clf.report(ci=0.95)
    >>> "50.0% (9.5% to 90.5%)" in style(report).as_raw_html()
    True
    """
    with plot_extra():
        from clframe._display.styled import styled
    return styled(table)


def to_html(
    call: Call,
    path: str | PathLike[str],
    slices: SlicingArguments,
    rule: ThresholdArguments,
    contents: PageArguments,
) -> None:
    """`Evaluation.to_html`, whose help ends with these sections.

    Parameters
    ----------
    path : str or path
        The file to write.
    until : date, datetime or str, optional
        The present, so that rows which have stopped coming are an outage, as in `monitor`.
    at : dict, optional
        An operating point as in `report`, met on all rows together.
    title : str, optional
        The page's heading.
    metrics : str, expression or list of them, optional
        Those of the tables. The first says which segment is worst, and ranks a list of models.
    challenger : column, list of columns or dict, optional
        Adds a section from `compare`, under the same `threshold` or `at`.
    challenger_threshold : float, column, frame or dict, optional
        As in `compare`.
    match : {"alerts"}, optional
        As in `compare`.
    margin : dict, optional
        As in `compare`.
    search : column or list of columns, optional
        Adds one from `weak_slices` of these columns.
    reference : pair of dates, column or frame, optional
        Adds one from `explain_change` and, with `every`, `monitor`. Without it, eight or more
        windows are held to their first half.
    groups : column or list of columns, optional
        Adds one from `disparity`.

    Returns
    -------
    None
        The page is at `path`.

    $raises

    Examples
    --------
    >>> import clframe, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "review.html")
    ...     clframe.datasets.make_alerts(1000).clf.to_html(path, at_least={"recall": 0.1})
    ...     "meets" in path.read_text("utf-8")
    True
    """
    with plot_extra():
        from clframe._display.page.write import write_page
    write_page(call, path, slices, rule, contents)
