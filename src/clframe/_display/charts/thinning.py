"""Thinning of long curves: fewer points, with the shape, the extremes and the gaps kept."""

import polars as pl

MAX_CHART_ROWS = 5000
"""Altair refuses a longer table."""
_MAX_POINTS_PER_CURVE = 1200
# A stretch of a curve keeps its first, last, lowest and highest point.
_POINTS_PER_STRETCH = 4


def thin_curves(points: pl.DataFrame, curve_keys: list[str]) -> pl.DataFrame:
    """Return few enough of the points for a chart, with a new column `run`.

    `points` has the coordinates `x` and `value` in drawing order, and the columns `curve_keys` tell
    its curves apart. A curve with too many points is cut into stretches of equal drawn length, and
    the first, last, lowest and highest point of each stretch are kept.

    `run` numbers the unbroken pieces of a curve, and has nothing to do with the stretches. It
    changes at every gap, so that a line never bridges a gap that was thinned away. A gap is a null
    `value`, or a true in the optional column `after_gap`. That column is not returned.
    """
    points = _number_runs(points, curve_keys)
    n_curves = max(points.n_unique(curve_keys), 1)
    max_points = min(MAX_CHART_ROWS // n_curves, _MAX_POINTS_PER_CURVE)

    row = pl.col("row")
    value = pl.col("value")
    # The drawn length of a step is its width plus its height, each as a share of the curve's range.
    step_length = _step_as_share_of_range("x") + _step_as_share_of_range("value")
    share_travelled = (pl.col("step").cum_sum() / pl.col("step").sum()).fill_nan(0)
    last_stretch = max_points // _POINTS_PER_STRETCH - 1
    stretch_by_length = (share_travelled * last_stretch).floor()
    # On a curve that is short enough, every point is a stretch of its own and so is kept.
    stretch = pl.when(pl.len() > max_points).then(stretch_by_length).otherwise(row)
    ends_and_extremes = pl.concat_list(
        row.first(), row.last(), row.get(value.arg_min()), row.get(value.arg_max())
    )
    kept_rows = (
        points.with_row_index("row")
        .with_columns(step=step_length.over(curve_keys))
        .with_columns(stretch=stretch.over(curve_keys))
        .group_by(*curve_keys, "stretch")
        .agg(ends_and_extremes.explode(empty_as_null=False).alias("kept"))
        .select(pl.col("kept").explode(empty_as_null=False).drop_nulls().unique().sort())
    )
    return points[kept_rows.to_series()]


def _number_runs(points: pl.DataFrame, curve_keys: list[str]) -> pl.DataFrame:
    """Return the points with `run`, which numbers the unbroken pieces of each curve."""
    is_undefined = pl.col("value").is_null()
    # An undefined point is a run of its own, so the point after it starts another.
    starts_run = is_undefined | is_undefined.shift(fill_value=False)
    if "after_gap" in points.columns:
        starts_run |= pl.col("after_gap")
    points = points.with_columns(run=starts_run.cum_sum().over(curve_keys))
    return points.drop("after_gap", strict=False)


def _step_as_share_of_range(name: str) -> pl.Expr:
    """Return how far a coordinate has moved since the last point, as a share of its range."""
    position = pl.col(name).to_physical().cast(pl.Float64)
    step = position.forward_fill().diff().abs() / (position.max() - position.min())
    return step.fill_nan(0).fill_null(0)
