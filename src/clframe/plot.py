"""Altair charts of clframe's tables. They need the `plot` extra.

Each function takes a polars, lazy or pandas table, and finds the slices, windows and intervals in
its columns. Up to 8 slices share a chart, and up to 24 get a panel each. A metric that follows from
the counts tp, fp, fn and tn can be drawn even if the table has no column for it, though then
without an interval.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from clframe._display.entry import plot_extra, refusing_matplotlib_arguments
from clframe._spec.types import Table

if TYPE_CHECKING:
    from clframe._display.charts.drawing import Chart

__all__ = [
    "bands",
    "calibration",
    "change",
    "compare",
    "confusion",
    "disparity",
    "gains",
    "leaderboard",
    "monitor",
    "pr",
    "roc",
    "scores",
    "slices",
    "sweep",
    "trend",
]


@refusing_matplotlib_arguments
def trend(
    table: Table, metric: str | Sequence[str] | None = None, *, x: str | None = None
) -> "Chart":
    """Draw metrics over time, or along an ordered key such as a month or bins.

    Parameters
    ----------
    table : frame
        A result of `report`, with `every` or with an ordered key in `by`.
    metric : str or list of str, optional
        The metric or metrics to draw. By default recall, or else the table's first.
    x : str, optional
        The key to draw along. By default the windows, or else the one key that is ordered.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.trend(model.report(every="1w")).title.text
    'Recall over time'
    """
    with plot_extra():
        from clframe._display.charts import trend_charts
    return trend_charts.trend(table, metric, x)


@refusing_matplotlib_arguments
def slices(table: Table, metric: str | None = None) -> "Chart":
    """Draw a metric for each of up to 200 slices: lowest first, or in the order of their keys.

    Bins, numbers, times and ordered categories keep the order that they have in the table.

    Parameters
    ----------
    table : frame
        A result of `report`.
    metric : str, optional
        The metric to draw. By default recall, or else the table's first.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.slices(model.report(by="country", ci=0.95)).title.text
    'Recall by country'
    """
    with plot_extra():
        from clframe._display.charts import report_charts
    return report_charts.slices(table, metric)


@refusing_matplotlib_arguments
def sweep(
    table: Table,
    metric: str | Sequence[str] | None = None,
    *,
    threshold: float | Table | Mapping[Hashable, float] | None = None,
) -> "Chart":
    """Draw metrics against the threshold.

    Parameters
    ----------
    table : frame
        A result of `sweep`.
    metric : str or list of str, optional
        The metric or metrics to draw. By default recall, precision and MCC.
    threshold : float, frame or dict, optional
        A threshold to mark, or a policy or a dict with one for each slice.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.sweep(model.sweep()).title.text
    'Recall, Precision, MCC by threshold'
    """
    with plot_extra():
        from clframe._display.charts import sweep_charts
    return sweep_charts.sweep(table, metric, threshold)


@refusing_matplotlib_arguments
def roc(table: Table) -> "Chart":
    """Draw the ROC curve: recall against the false positive rate. The legend gives its area.

    Parameters
    ----------
    table : frame
        A result of `sweep`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.roc(model.sweep("all")).title.text
    'ROC curve'
    """
    with plot_extra():
        from clframe._display.charts import sweep_charts
    return sweep_charts.roc(table)


@refusing_matplotlib_arguments
def pr(table: Table) -> "Chart":
    """Draw precision against recall. The legend gives the average precision.

    Parameters
    ----------
    table : frame
        A result of `sweep`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.pr(model.sweep("all")).title.text
    'Precision-recall curve'
    """
    with plot_extra():
        from clframe._display.charts import sweep_charts
    return sweep_charts.pr(table)


@refusing_matplotlib_arguments
def scores(table: Table) -> "Chart":
    """Draw a histogram of the scores for each of the two classes.

    Parameters
    ----------
    table : frame
        A result of `sweep`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.scores(model.sweep()).title.text
    'Scores of the two classes'
    """
    with plot_extra():
        from clframe._display.charts import sweep_charts
    return sweep_charts.scores(table)


@refusing_matplotlib_arguments
def calibration(table: Table) -> "Chart":
    """Draw the observed share of positives against the predicted probability.

    Parameters
    ----------
    table : frame
        A result of `calibration`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.calibration(model.calibration()).title.text
    'Calibration'
    """
    with plot_extra():
        from clframe._display.charts import class_charts
    return class_charts.calibration(table)


@refusing_matplotlib_arguments
def confusion(table: Table) -> "Chart":
    """Draw a confusion matrix of up to 40 classes, shaded by the share of each actual class.

    Parameters
    ----------
    table : frame
        A result of `confusion_matrix`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.confusion(model.confusion_matrix()).title.text
    'Confusion matrix'
    """
    with plot_extra():
        from clframe._display.charts import class_charts
    return class_charts.confusion(table)


@refusing_matplotlib_arguments
def disparity(table: Table, metric: str | None = None, *, tolerance: float = 0.8) -> "Chart":
    """Draw each group's ratio to the reference group.

    Parameters
    ----------
    table : frame
        A result of `disparity`.
    metric : str, optional
        The metric to draw. By default, all.
    tolerance : float
        The ratios from this to its inverse are shaded.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.disparity(model.disparity("channel")).title.text
    'Each metric against the reference group'
    """
    with plot_extra():
        from clframe._display.charts import difference_charts
    return difference_charts.disparity(table, metric, tolerance)


@refusing_matplotlib_arguments
def compare(table: Table, metric: str | None = None) -> "Chart":
    """Draw the challenger's difference from the champion in each slice.

    Parameters
    ----------
    table : frame
        A result of `compare`.
    metric : str, optional
        The metric to draw. By default, all.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.compare(model.compare("challenger")).title.text
    'Each metric against the champion'
    """
    with plot_extra():
        from clframe._display.charts import difference_charts
    return difference_charts.compare(table, metric)


@refusing_matplotlib_arguments
def monitor(table: Table, metric: str | None = None) -> "Chart":
    """Draw a metric over time, with its expected band, its margin and its alarms.

    Parameters
    ----------
    table : frame
        A result of `monitor`.
    metric : str, optional
        The metric to draw. By default recall, or else the table's first.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.monitor(model.monitor((None, "2025-03-03"), every="1w")).title.text
    'Recall against the reference'
    """
    with plot_extra():
        from clframe._display.charts import change_charts
    return change_charts.monitor(table, metric)


@refusing_matplotlib_arguments
def change(table: Table) -> "Chart":
    """Draw a waterfall of the causes that lead from the value before to the value after.

    Parameters
    ----------
    table : frame
        A result of `explain_change`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.change(model.explain_change((None, "2025-03-03"))).title.text
    'Why it changed'
    """
    with plot_extra():
        from clframe._display.charts import change_charts
    return change_charts.change(table)


@refusing_matplotlib_arguments
def gains(table: Table) -> "Chart":
    """Draw the cumulative gains curve: recall against the share of rows that alert.

    Parameters
    ----------
    table : frame
        A result of `sweep`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.gains(model.sweep("all")).title.text
    'Cumulative gains'
    """
    with plot_extra():
        from clframe._display.charts import sweep_charts
    return sweep_charts.gains(table)


@refusing_matplotlib_arguments
def leaderboard(table: Table) -> "Chart":
    """Draw how far each model is behind the best, with its interval.

    Parameters
    ----------
    table : frame
        A result of `leaderboard`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> models = model(y_score=["y_score", "challenger"])
    >>> clframe.plot.leaderboard(models.leaderboard()).title.text
    'Average precision against the best model'
    """
    with plot_extra():
        from clframe._display.charts import difference_charts
    return difference_charts.leaderboard(table)


@refusing_matplotlib_arguments
def bands(table: Table) -> "Chart":
    """Draw the prevalence in each band of the score.

    Parameters
    ----------
    table : frame
        A result of `bands`.

    Returns
    -------
    altair chart
        Use its methods to change or save it.

    Raises
    ------
    SchemaError
        For a table from another method, or a metric that it cannot give.
    DataError
        For more slices than can be told apart.

    Examples
    --------
    >>> import clframe
    >>> model = clframe.datasets.make_alerts(5000).clf(time="time")
    >>> clframe.plot.bands(model.bands()).title.text
    'Prevalence by band'
    """
    with plot_extra():
        from clframe._display.charts import band_charts
    return band_charts.bands(table)
