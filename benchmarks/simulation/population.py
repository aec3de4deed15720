"""A population whose classes are two normal curves, and the ways of sampling from it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtri

import clframe  # noqa: F401

DESIGNS = ("plain", "down-sampled", "uneven weights", "clustered", "clustered, down-sampled")
_CLUSTER_SIZES = {"clustered": 5, "large clusters": 30}
_SHARED_NOISE = 0.5
_SHARED_LABEL = 0.4


@dataclass(frozen=True)
class Population:
    separation: float
    """How many standard deviations the positives' signal lies above the negatives'."""
    prevalence: float

    def probability(self, signal):
        return expit(self.separation * (signal - self.separation / 2) + logit(self.prevalence))

    def everyone(self):
        """Evenly spaced quantiles of each class, weighted to stand for the whole population."""
        points = 400_000
        noise = ndtri((np.arange(points) + 0.5) / points)
        positive = np.repeat([False, True], points)
        return pl.DataFrame(
            {
                "y_true": positive,
                "y_score": self.probability(np.tile(noise, 2) + self.separation * positive),
                "weight": np.where(positive, self.prevalence, 1 - self.prevalence) / points,
            }
        ).clf(sample_weight="weight")

    def sample(self, design, positives, runs, seed, negatives_kept=0.05):
        """Many samples with about so many positives each, as one frame, and its roles.

        `twin` is a second model that is exactly as good. Rows of a cluster share half of their
        noise, and about two in five share their label.
        """
        random = np.random.default_rng(seed)
        kept = negatives_kept if "down-sampled" in design else 1
        share = self.prevalence / (self.prevalence + (1 - self.prevalence) * kept)
        size = _CLUSTER_SIZES.get(design.split(",")[0], 1)
        clusters = round(positives / share / size)
        count = runs * clusters * size

        def shared(draw):
            return draw(size=count // size).repeat(size)

        def noise():
            own, common = random.normal(size=count), shared(random.normal)
            return np.sqrt(_SHARED_NOISE) * common + np.sqrt(1 - _SHARED_NOISE) * own

        follows = random.random(count) < _SHARED_LABEL
        positive = np.where(follows, shared(random.random), random.random(count)) < share
        weight = np.where(positive, 1, 1 / kept)
        if design == "uneven weights":
            weight = random.lognormal(0, 0.7, count)
        first = noise()
        frame = pl.DataFrame(
            {
                "run": np.arange(count) // (clusters * size),
                "cluster": np.arange(count) // size,
                "y_true": positive,
                "y_score": self.probability(first + self.separation * positive),
                "twin": self.probability(0.8 * first + 0.6 * noise() + self.separation * positive),
                "weight": weight,
            }
        )
        roles = {"cluster": "cluster"} if size > 1 else {}
        return frame, roles | ({} if (weight == 1).all() else {"sample_weight": "weight"})
