"""How far each row pulls a metric, and the variance that follows.

An estimate's error is close to the sum of its rows' pulls. The sum of their squares, taken after
adding within each cluster, estimates its variance, and the difference of two models' pulls
gives the paired variance. For ROC AUC this is DeLong's.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from clframe._backends.batches import Batch
from clframe._backends.sums import losses
from clframe._spec.plan import Array
from clframe._stats import clusters
from clframe._stats import curve as ranking
from clframe._stats import probabilities as scores
from clframe._stats.ordering import sum_runs, sums_before


@dataclass(frozen=True)
class Spread:
    """Per slice. Arrays of two rows hold negatives, then positives."""

    variance: Array
    class_rows: Array
    """The effective number of rows, which unequal weights lower."""
    class_units: Array
    """The effective number of clusters, or of rows if there are none."""
    class_mass: Array
    clustered: bool


class Pulls:
    """The rows of a batch. Each method gives a metric's slope in the weight of every row."""

    def __init__(self, batch: Batch, prevalence: float | None = None) -> None:
        self._batch, self._prevalence = batch, prevalence
        self._slices = len(batch.slices)
        self._curves: dict[int, tuple[ranking.Curve, Array]] = {}

    @cached_property
    def slice(self) -> Array:
        return self._batch.rows["slice"].to_numpy().astype(np.int64)

    @cached_property
    def positive(self) -> Array:
        return self._batch.rows["actual"].to_numpy()

    @cached_property
    def class_weight(self) -> Array:
        """What a typical row weighs: negatives, then positives, for each slice."""
        return np.asarray(self._per_class(self._weights**2) / self._mass)

    def roc_auc(self, j: int) -> Array:
        curve, step = self._curve(j)
        below, above = ranking.placements(curve)
        return self._over_class_mass(np.where(self.positive, below[step], above[step]))

    def ks(self, j: int) -> Array:
        curve, step = self._curve(j)
        gap = pl.col("tp") / pl.col("positives") - pl.col("fp") / pl.col("negatives")
        widest = gap.fill_nan(0).abs().arg_max()
        from_widest = (pl.int_range(pl.len()) >= widest) * gap.get(widest).sign()
        side = curve.steps.select(from_widest.over("slice")).to_series().to_numpy()[step]
        return self._over_class_mass(np.where(self.positive, side, -side))

    def average_precision(self, j: int) -> Array:
        curve, step = self._curve(j)
        pos, tp, fp, scale = self._precision_steps(curve)

        def at_or_below(values: Array) -> Array:
            return np.asarray(sums_before(values, curve.steps_per_slice) + values)

        shared = pos / (tp + fp) ** 2
        precision, at = tp / (tp + fp), curve.steps["slice"].to_numpy()
        value = np.bincount(at, pos * precision, self._slices) / self._mass[1]
        of_positive = precision - value[at] + at_or_below(shared * fp)
        of_negative = -scale * at_or_below(shared * tp)
        slope = np.where(self.positive, of_positive[step], of_negative[step])
        return np.asarray(slope / self._mass[1, self.slice])

    def precision_lost_to_unseen(self, j: int, negatives: float) -> Array:
        """The average precision that so many more sampled negatives at the top would cost."""
        curve, _ = self._curve(j)
        pos, tp, fp, scale = self._precision_steps(curve)
        at = curve.steps["slice"].to_numpy()
        typical = np.nan_to_num(self.class_weight[0])
        lost = pos * (tp / (tp + fp) - tp / (tp + fp + negatives * typical[at] * scale))
        return np.asarray(np.bincount(at, lost, self._slices) / self._mass[1])

    def mean_loss(self, kind: str, j: int) -> Array:
        if_positive, if_negative = losses(kind, pl.col(f"score_{j}"))
        loss = self._batch.rows.select(pl.when("actual").then(if_positive).otherwise(if_negative))
        return self._over_slice_mass(loss.to_series().to_numpy())

    def ece(self, j: int) -> Array:
        rows, gaps = self._batch.rows, scores.bin_gaps(self._batch, j, self._prevalence)
        side = np.sign(gaps)[self.slice, rows[f"bin_{j}"].to_numpy()]
        return self._over_slice_mass(side * (self.positive - rows[f"score_{j}"].to_numpy()))

    def cell(self, j: int) -> Array:
        """Each row's place among tp, fp, fn and tn."""
        return np.asarray(~self.positive + 2 * (self._batch.rows[f"level_{j}"].to_numpy() == 0))

    def cost(self, j: int) -> Array:
        request, rows = self._batch.request, self._batch.rows
        by_cell: list[Any] = [
            request.fixed_costs[cell] if cell in request.fixed_costs else rows[f"cost_{cell}"]
            for cell in request.costs
        ]
        return np.asarray(np.choose(self.cell(j), by_cell), float)

    def spread(self, slopes: Array, *, within_class: bool) -> Spread:
        """`within_class` is for a metric that the share of positives cannot move."""
        within_class = within_class or self._prevalence is not None
        mass, squares = self._mass, np.nan_to_num(self._mass * self.class_weight)
        totals = self._per_class(self._weights * slopes)
        if within_class:
            mean, rows = totals / mass, mass**2 / squares
        else:
            mean = np.tile(totals.sum(axis=0) / mass.sum(axis=0), (2, 1))
            rows = mass.sum(axis=0) ** 2 / squares.sum(axis=0)
        centred = slopes - mean.ravel()[self._class]
        variance = self.sum_of_squares(centred, rows / (rows - 1))
        return Spread(variance, mass**2 / squares, self.class_units, mass, self._clustered)

    def sum_of_squares(self, slopes: Array, correction: Array | float = 1.0) -> Array:
        """Of the pulls, by row or by cluster, whichever gives more."""
        pulls = self._weights * slopes
        by_class = self._per_class(pulls**2) * correction
        by_row = np.where(self._mass > 0, by_class, 0).sum(axis=0)
        if not self._clustered:
            return np.asarray(by_row)
        units = np.fmin(*self.class_units)
        return np.asarray(np.maximum(by_row, self._cluster_squares(pulls) * units / (units - 1)))

    @cached_property
    def class_units(self) -> Array:
        if not self._clustered:
            return np.asarray(self._mass / self.class_weight)
        classes = (~self.positive, self.positive)
        squares = [self._cluster_squares(self._weights * in_class) for in_class in classes]
        return np.asarray(self._mass**2 / np.array(squares))

    @cached_property
    def _weights(self) -> Array:
        return clusters.row_weights(self._batch.rows).astype(float)

    @cached_property
    def _class(self) -> Array:
        return np.asarray(self.positive * self._slices + self.slice)

    @cached_property
    def _mass(self) -> Array:
        return self._per_class(self._weights)

    @property
    def _clustered(self) -> bool:
        return self._batch.request.cluster is not None

    @cached_property
    def _clusters(self) -> tuple[Array, Array]:
        order = clusters.by_cluster(self._batch.rows, self._slices)
        return order.rows, np.flatnonzero(order.is_new)

    def _cluster_squares(self, values: Array) -> Array:
        rows, starts = self._clusters
        sums = sum_runs(values.take(rows), starts)
        return np.bincount(self.slice[rows[starts]], sums**2, self._slices)

    def _curve(self, j: int) -> tuple[ranking.Curve, Array]:
        if j not in self._curves:
            curve = ranking.curve(self._batch.rows, self._slices, j)
            self._curves[j] = curve, curve.step_of_each_row()
        return self._curves[j]

    def _precision_steps(self, curve: ranking.Curve) -> tuple[Array, Array, Array, Array]:
        """`pos`, `tp` and `fp`, with `fp` restated, and what it was multiplied by."""
        negative, positive = scores.class_scales(self._batch, self._prevalence)
        at, pos, tp, fp = (curve.steps[name].to_numpy() for name in ("slice", "pos", "tp", "fp"))
        scale = (negative / positive)[at]
        return pos, tp, fp * scale, scale

    def _per_class(self, values: Array) -> Array:
        sums = np.bincount(self._class, values, 2 * self._slices)
        return sums.astype(float).reshape(2, self._slices)

    def _over_class_mass(self, values: Array) -> Array:
        return np.asarray(values / self._mass.ravel()[self._class])

    def _over_slice_mass(self, values: Array) -> Array:
        scales = scores.class_scales(self._batch, self._prevalence) / self._mass.sum(axis=0)
        return np.asarray(values * scales.ravel()[self._class])
