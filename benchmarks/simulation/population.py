"""A population whose classes are two normal curves, and the ways of sampling from it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtri

import clframe  # noqa: F401

DESIGNS = ("plain", "down-sampled", "uneven weights", "clustered", "clustered, down-sampled")
HARD_DESIGNS = ("large clusters", "heavy-tailed weights", "rings", "unequal clusters")
FEW_CLUSTERS = ("5 clusters", "10 clusters", "30 clusters")
_CLUSTER_SIZES = {"clustered": 5, "large clusters": 30, "unequal clusters": 10}
_WEIGHT_SPREADS = {"uneven weights": 0.7, "heavy-tailed weights": 1.5}
_RING_SIZE = 4


def lognormal(random, spread, size):
    """With a mean of 1."""
    return random.lognormal(-(spread**2) / 2, spread, size)


@dataclass(frozen=True)
class Population:
    separation: float
    """How many standard deviations the positives' signal lies above the negatives'."""
    prevalence: float

    def probability(self, signal):
        return expit(self.separation * (signal - self.separation / 2) + logit(self.prevalence))

    def everyone(self):
        """Evenly spaced quantiles of each class, weighted to stand for the whole population."""
        points = 200_000
        noise = ndtri((np.arange(points) + 0.5) / points)
        positive = np.repeat([False, True], points)
        return pl.DataFrame(
            {
                "y_true": positive,
                "y_score": self.probability(np.tile(noise, 2) + self.separation * positive),
                "weight": np.where(positive, self.prevalence, 1 - self.prevalence) / points,
            }
        ).clf(sample_weight="weight", amount=pl.lit(1))

    def sample(self, design, positives, runs, seed, negatives_kept=0.05, gain=0.0):
        """Many samples with about so many positives each, as one frame, and its roles.

        `twin` is a second model whose positives score `gain` deviations higher.
        """
        random = np.random.default_rng(seed)
        kept = negatives_kept if "down-sampled" in design else 1
        share = self.prevalence / (self.prevalence + (1 - self.prevalence) * kept)
        run, cluster, positive, shared = _rows(design, positives / share, share, runs, random)

        def noise():
            row_noise, common = random.normal(size=len(run)), random.normal(size=cluster[-1] + 1)
            return np.sqrt(shared) * common[cluster] + np.sqrt(1 - shared) * row_noise

        weight = np.where(positive, 1, 1 / kept)
        if design in _WEIGHT_SPREADS:
            weight = lognormal(random, _WEIGHT_SPREADS[design], len(run))
        first = noise()
        second = 0.8 * first + 0.6 * noise() + (self.separation + gain) * positive
        frame = pl.DataFrame(
            {
                "run": run,
                "cluster": cluster,
                "y_true": positive,
                "y_score": self.probability(first + self.separation * positive),
                "twin": self.probability(second),
                "weight": weight,
            }
        )
        roles = {"cluster": "cluster"} if cluster[-1] + 1 < len(run) else {}
        return frame, roles | ({} if (weight == 1).all() else {"sample_weight": "weight"})

    def audit(self, rows, rate, runs, seed, reviewed=0.05):
        """Every row above the review score, and a weighted sample of the rest. Also that score."""
        review = self.everyone().report(at={"total_alert_rate": reviewed})["threshold"].item()
        random, frames = np.random.default_rng(seed), []
        for run in np.array_split(np.arange(runs), 1 + rows * runs // 5_000_000):
            positive = random.random(len(run) * rows) < self.prevalence
            score = self.probability(random.normal(size=len(positive)) + self.separation * positive)
            drawn = pl.DataFrame({"run": run.repeat(rows), "y_true": positive, "y_score": score})
            frames.append(drawn.filter((score >= review) | (random.random(len(score)) < rate)))
        weight = pl.when(pl.col("y_score") >= review).then(1.0).otherwise(1 / rate)
        return pl.concat(frames).with_columns(weight=weight), {"sample_weight": "weight"}, review


def _rows(design, rows, share, runs, random):
    """Each row's run, cluster and label, and how much of their noise a cluster's rows share."""
    size = _CLUSTER_SIZES.get(design.split(",")[0], 1)
    clusters = int(design.split()[0]) if design in FEW_CLUSTERS else round(rows / size)
    count = runs * clusters
    sizes = np.full(count, round(rows / clusters))
    if design == "unequal clusters":
        sizes = 1 + random.poisson((size - 1) * lognormal(random, 1.2, count))
    if design == "rings":
        is_ring = random.random(count) < share / (share + (1 - share) * _RING_SIZE)
        sizes += is_ring * random.poisson((_RING_SIZE - 1) * lognormal(random, 1, count))
    cluster = np.repeat(np.arange(count), sizes)
    row_draw = random.random(len(cluster))
    if design == "rings":
        return cluster // clusters, cluster, is_ring[cluster], 0.8
    if design in FEW_CLUSTERS:
        return (
            cluster // clusters,
            cluster,
            row_draw < share * lognormal(random, 0.3, count)[cluster],
            0.1,
        )
    follows = random.random(len(cluster)) < 0.4
    positive = np.where(follows, random.random(count)[cluster], row_draw) < share
    return cluster // clusters, cluster, positive, 0.5
