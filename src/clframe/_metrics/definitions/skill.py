"""D squared: the share of a mean loss that the model saves over always predicting the base rate.

It is 1 less the ratio of the model's loss to the *null loss*, which is that of the constant
prediction. The definitions are scikit-learn's. For the Brier score it is also known as the Brier
skill score, and for the log loss as McFadden's pseudo R squared.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import polars as pl

from clframe._metrics.definitions.probabilities import BAD_MISS_LOG_LOSS, BRIER_LOSSES, LOG_LOSSES
from clframe._metrics.metric import Estimate, Inference, Interval, Metric, OverClasses
from clframe._metrics.uncertainty import scores
from clframe._spec.types import Array
from clframe._stats.influence import INFLUENCE
from clframe._stats.probabilities import Losses
from clframe._stats.summary import Summary

_base_rate = pl.col("positives") / pl.col("weight")
_mean_loss = pl.col("loss") / pl.col("weight")


@dataclass(frozen=True)
class _Skill:
    """D squared for one loss."""

    losses: Losses
    null_loss_of_class: Callable[[pl.Expr], pl.Expr]
    """Returns what a class of this share adds to the null loss, which is a sum over the classes."""
    bad_miss_loss: float
    """The loss of a confident miss. The interval leaves room for one more of those."""

    @property
    def null_loss(self) -> pl.Expr:
        """Return the mean loss of predicting the base rate on every row of a two-class slice."""
        if_positive, if_negative = self.losses.loss(_base_rate)
        null_loss: pl.Expr = _base_rate * if_positive + (1 - _base_rate) * if_negative
        return pl.when(_base_rate.is_between(0, 1, closed="none")).then(null_loss)

    def gradient(self, summary: Summary) -> Array:
        """Return for each row the derivative of its slice's value in the row's weight.

        The base rate minimises the null loss, so to first order a row changes that only by its own
        loss under the constant prediction. The rest is the quotient rule.
        """
        if_positive, if_negative = self.losses.loss(_base_rate)
        slices = summary.get(self.losses).select(
            null_loss=self.null_loss,
            ratio=_mean_loss / self.null_loss,
            if_positive=if_positive,
            if_negative=if_negative,
        )
        rows = summary.rows
        null_loss, ratio, if_positive, if_negative = slices.to_numpy().T[:, rows.slice]
        row_null_loss = if_positive * rows.positive + if_negative * ~rows.positive
        saved_loss = ratio * row_null_loss - self.losses.row_losses(summary)
        return summary.get(INFLUENCE).mean_gradient(saved_loss / null_loss)

    def interval(self, estimate: Estimate) -> Interval:
        """Return the interval, from that of the ratio of the losses, which is skewed."""
        null_loss = estimate.summary.get(self.losses).select(self.null_loss).to_series().to_numpy()
        low, high = scores.mean_loss_interval(
            1 - estimate.value,
            estimate.variance,
            estimate.sample,
            self.bad_miss_loss / null_loss,
            estimate.alpha,
        )
        return 1 - high, 1 - low

    def metric(self, name: str, loss_name: str, loss_of_class: str) -> Metric:
        """Return the metric. With several classes, the loss is the sum of `loss_of_class`."""
        null_loss = pl.col("weight") * self.null_loss_of_class(_base_rate).fill_nan(0)
        return Metric(
            name=name,
            definition=f"Share of the {loss_name} saved over always predicting the base rate",
            formula=1 - _mean_loss / self.null_loss,
            better="higher",
            range=(-inf, 1),
            aliases=(f"{name}_score",),
            statistic=self.losses,
            inference=Inference(gradient=self.gradient, interval=self.interval),
            multiclass_form=OverClasses(
                formula=1 - pl.col("model_loss") / pl.col("null_loss"),
                terms={"model_loss": pl.col(loss_of_class), "null_loss": null_loss},
            ),
            chance_level=0,
            title=f"D² of the {loss_name}",
        )


def _variance(share: pl.Expr) -> pl.Expr:
    return share * (1 - share)


def _entropy(share: pl.Expr) -> pl.Expr:
    return -share * share.log()


METRICS = (
    _Skill(BRIER_LOSSES, _variance, 1.0).metric("d2_brier", "Brier score", "loss"),
    _Skill(LOG_LOSSES, _entropy, BAD_MISS_LOG_LOSS).metric(
        "d2_log_loss", "log loss", "positive_loss"
    ),
)
