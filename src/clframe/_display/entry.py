"""The public `style`, and the guards around charts and the imports that they need.

The extra's libraries are optional, so they load on first use and not with clframe.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from clframe._spec.types import Table
from clframe.errors import SchemaError, did_you_mean

if TYPE_CHECKING:
    from great_tables import GT

_EXTRA_LIBRARIES = ("altair", "great_tables", "vl_convert", "jinja2", "markupsafe")

Parameters = ParamSpec("Parameters")
Drawn = TypeVar("Drawn")


def refusing_matplotlib_arguments(draw: Callable[Parameters, Drawn]) -> Callable[Parameters, Drawn]:
    """Return the plot function, made to explain an unknown keyword such as `ax` or `figsize`."""
    known = list(inspect.signature(draw).parameters)

    @wraps(draw)
    def check_and_draw(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Drawn:
        for name in kwargs.keys() - known:
            raise SchemaError(
                f"plot.{draw.__name__} takes no {name}=.{did_you_mean(name, known)} It returns an "
                "Altair chart, and does not draw with matplotlib. To size or title it, call "
                "chart.properties(width=600, height=300, title='...'). To combine charts, write "
                "left | right or top & bottom. To save one, call chart.save('chart.png'), or .svg, "
                ".pdf or .html."
            )
        return draw(*args, **kwargs)

    return check_and_draw


@contextmanager
def plot_extra() -> Iterator[None]:
    """Turn a failed import of one of the extra's libraries into an error that says what to do."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_LIBRARIES:
            raise
        raise ModuleNotFoundError(
            f"Plots, styled tables and the review's page need {error.name}, which comes with the "
            "extra "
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
