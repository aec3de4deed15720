"""The methods `review` and `to_html`, which are attached to `Evaluation`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Unpack

from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
    Level,
    Metrics,
    MetricTargets,
    Moment,
    ReferenceRows,
)
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference.allowances import Allowances
from clframe._review.gathering import gather
from clframe._review.options import ReviewOptions
from clframe._review.review import Review, resolve_path
from clframe._spec.roles import Roles
from clframe._spec.types import Column, Label


def review(
    self: FrameWithRoles[FrameT],
    by: By = None,
    *,
    every: Length = None,
    until: Moment = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    title: str | None = None,
    metrics: Metrics = None,
    at_least: MetricTargets = None,
    at_most: MetricTargets = None,
    confidence: Level | None = None,
    challenger: Column | Sequence[Column] | Mapping[Label, Column] = None,
    challenger_threshold: Decision = None,
    match: Literal["alerts"] | None = None,
    margin: Mapping[Any, float] | None = None,
    search: By = None,
    reference: ReferenceRows = None,
    groups: By = None,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> Review:
    """What is wrong with the model? The answer comes as findings, in sentences.

    It looks at all rows, at the segments of `by`, at the windows of `every`, and at whatever else
    the arguments name. A list of models adds a leaderboard, and the rest is then about the first
    model. A lazy frame is read at once.

    Parameters
    ----------
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
    until : date, datetime or str, optional
        Today's date, so that rows which have stopped coming count as an outage, as in `monitor`.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. It may also be a policy, which is a table
        of thresholds such as `pick_threshold` returns. A dict gives a threshold for each class or,
        with two classes, for each value of the one key in `by`. By default `y_pred` decides if
        there is one, and otherwise the threshold is 0.5.
    default_threshold : float, optional
        The threshold for rows that a policy or a column of thresholds does not cover.
    at : dict, optional
        An operating point as in `report`, met on all rows together.
    title : str, optional
        The heading of the page.
    metrics : str, expression or list of them, optional
        The metrics that the tables show. The first decides which segment is worst, and ranks a
        list of models.
    at_least : dict, optional
        The floors that metrics must reach, as in `{"precision": 0.8}`. With a row for each class, a
        floor may be a dict from class to number.
    at_most : dict, optional
        The ceilings that metrics must not exceed, as in `{"fpr": 0.01}`.
    confidence : float, optional
        How sure it must be that the requirements hold for other rows like these, such as 0.95.
        Without it, they need only hold on these rows.
    challenger : column, list of columns or dict, optional
        Adds a table from `compare`, under the same `threshold` or `at`.
    challenger_threshold : float, column, frame or dict, optional
        As in `compare`.
    match : {"alerts"}, optional
        As in `compare`.
    margin : dict, optional
        As in `compare`.
    search : column or list of columns, optional
        Adds a table from `weak_slices`, which searches these columns.
    reference : pair of dates, column or frame, optional
        Adds a table from `explain_change` and, with `every`, from `monitor`. Without it, if there
        are eight or more windows, the first half of them is the reference.
    groups : column or list of columns, optional
        Adds a table from `disparity`.
    allow_unscored : bool or float
        Whether rows that the model did not answer are missing at random, and so may be left out. A
        number is the largest share of rows that may be. Otherwise a favourable verdict must hold
        whatever those answers would have been.
    allow_unlabelled : bool or float
        The same for rows without a label. Without it, a favourable verdict is also withheld if over
        10% of the labels are missing.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        How to treat more than two classes. "per_class" gives a row for each class against the rest.
        "macro" is the mean over the classes, "weighted" weights that mean by their sizes, and
        "micro" adds up their counts first.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    Review
        Print it, read its `findings` and `tables`, or `save` it as a page. A notebook shows the
        page.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> import clframe
    >>> df = clframe.datasets.make_alerts(100_000)
    >>> df.clf.review(by="country", threshold=0.2).findings["message"][0]
    'Recall is 42.4% in BR, against 64.9% in a typical segment (US).'
    """
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "review", roles, average=average, classes=classes, allowances=allowances
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    options = ReviewOptions(
        by=by,
        every=every,
        until=until,
        threshold=threshold,
        default_threshold=default_threshold,
        at=at,
        title=title,
        metrics=metrics,
        at_least=at_least,
        at_most=at_most,
        confidence=confidence,
        challenger=challenger,
        challenger_threshold=challenger_threshold,
        match=match,
        margin=margin,
        search=search,
        reference=reference,
        groups=groups,
        allow_unscored=allow_unscored,
        allow_unlabelled=allow_unlabelled,
        average=average,
        classes=classes,
    )

    # The review records every role and argument that is not at its default.
    defaults = review.__kwdefaults__ or {}
    passed = {
        name: value for name, value in vars(options).items() if value is not defaults.get(name)
    }
    recorded = {**self._roles, **roles, **passed}
    # None is as good as absent, except that it turns off the default weights.
    recorded = {
        name: value
        for name, value in recorded.items()
        if value is not None or name == "sample_weight"
    }

    material, tables = gather(call, thresholding, options, recorded)
    return Review(material, tables.as_given, in_pandas=call.backend.library_name == "pandas")


def to_html(
    self: FrameWithRoles[FrameT],
    path: str | PathLike[str],
    *,
    by: By = None,
    every: Length = None,
    until: Moment = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    title: str | None = None,
    metrics: Metrics = None,
    at_least: MetricTargets = None,
    at_most: MetricTargets = None,
    confidence: Level | None = None,
    challenger: Column | Sequence[Column] | Mapping[Label, Column] = None,
    challenger_threshold: Decision = None,
    match: Literal["alerts"] | None = None,
    margin: Mapping[Any, float] | None = None,
    search: By = None,
    reference: ReferenceRows = None,
    groups: By = None,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> None:
    """Write a review as one page that works offline. It needs the `plot` extra.

    This is `review(...).save(path)`. If anything fails, a page that is already at `path` stays as
    it was.

    Parameters
    ----------
    path : str or path
        The file to write.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
    until : date, datetime or str, optional
        Today's date, so that rows which have stopped coming count as an outage, as in `monitor`.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. It may also be a policy, which is a table
        of thresholds such as `pick_threshold` returns. A dict gives a threshold for each class or,
        with two classes, for each value of the one key in `by`. By default `y_pred` decides if
        there is one, and otherwise the threshold is 0.5.
    default_threshold : float, optional
        The threshold for rows that a policy or a column of thresholds does not cover.
    at : dict, optional
        An operating point as in `report`, met on all rows together.
    title : str, optional
        The heading of the page.
    metrics : str, expression or list of them, optional
        The metrics that the tables show. The first decides which segment is worst, and ranks a
        list of models.
    at_least : dict, optional
        The floors that metrics must reach, as in `{"precision": 0.8}`. With a row for each class, a
        floor may be a dict from class to number.
    at_most : dict, optional
        The ceilings that metrics must not exceed, as in `{"fpr": 0.01}`.
    confidence : float, optional
        How sure it must be that the requirements hold for other rows like these, such as 0.95.
        Without it, they need only hold on these rows.
    challenger : column, list of columns or dict, optional
        Adds a table from `compare`, under the same `threshold` or `at`.
    challenger_threshold : float, column, frame or dict, optional
        As in `compare`.
    match : {"alerts"}, optional
        As in `compare`.
    margin : dict, optional
        As in `compare`.
    search : column or list of columns, optional
        Adds a table from `weak_slices`, which searches these columns.
    reference : pair of dates, column or frame, optional
        Adds a table from `explain_change` and, with `every`, from `monitor`. Without it, if there
        are eight or more windows, the first half of them is the reference.
    groups : column or list of columns, optional
        Adds a table from `disparity`.
    allow_unscored : bool or float
        Whether rows that the model did not answer are missing at random, and so may be left out. A
        number is the largest share of rows that may be. Otherwise a favourable verdict must hold
        whatever those answers would have been.
    allow_unlabelled : bool or float
        The same for rows without a label. Without it, a favourable verdict is also withheld if over
        10% of the labels are missing.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        How to treat more than two classes. "per_class" gives a row for each class against the rest.
        "macro" is the mean over the classes, "weighted" weights that mean by their sizes, and
        "micro" adds up their counts first.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    None
        The page is at `path`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> import clframe, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "review.html")
    ...     clframe.datasets.make_alerts(1000).clf.to_html(path, at_least={"recall": 0.1})
    ...     "meets" in path.read_text("utf-8")
    True
    """
    # A wrong path is refused before any row is read.
    resolve_path(path)
    review(
        self,
        by=by,
        every=every,
        until=until,
        threshold=threshold,
        default_threshold=default_threshold,
        at=at,
        title=title,
        metrics=metrics,
        at_least=at_least,
        at_most=at_most,
        confidence=confidence,
        challenger=challenger,
        challenger_threshold=challenger_threshold,
        match=match,
        margin=margin,
        search=search,
        reference=reference,
        groups=groups,
        allow_unscored=allow_unscored,
        allow_unlabelled=allow_unlabelled,
        average=average,
        classes=classes,
        **roles,
    ).save(path)
