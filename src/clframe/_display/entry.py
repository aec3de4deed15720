"""The public `style`, and the guard around imports that need the `plot` extra.

The extra's libraries are optional, so they load on first use and not with clframe.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from clframe._spec.types import Table

if TYPE_CHECKING:
    from great_tables import GT

_EXTRA_LIBRARIES = ("altair", "great_tables", "vl_convert", "jinja2", "markupsafe")


@contextmanager
def plot_extra() -> Iterator[None]:
    """Turn a failed import of one of the extra's libraries into an error that says what to do."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_LIBRARIES:
            raise
        raise ModuleNotFoundError(
            f"Plots, styled tables and to_html need {error.name}, which comes with the extra "
            "clframe[plot]. In a clone of clframe, run: pip install '.[plot]'",
            name=error.name,
        ) from error


def style(table: Table) -> "GT":
    """Return any result as a table for people to read. It needs the `plot` extra.

    Proportions are percentages, intervals stand beside their values, an undefined value says so,
    and rows with notes or a bad status are shaded.

    Parameters
    ----------
    table : frame
        A result of clframe, of up to 2,000 rows.

    Returns
    -------
    great_tables.GT
        Use its methods to add a heading or to save it.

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
        from clframe._display.styled import styled_table
    return styled_table(table)
