"""With what chance each row is drawn for an audit, and the draw.

Chances follow a score's rank and not its value, so that an overconfident model hides no rows.
"""

import numpy as np

from clframe._spec.types import Array

_ALERTS_SHARE = 0.25
"""Of a slice's labels, the least that its alerts get."""
_EVEN_SHARE = 0.2
"""Of the labels of the silent rows, those that are spread evenly."""
_POWER = 0.75
"""The others go by the share of rows that score higher, to minus this; set by simulation."""
_SHUFFLED = 10
"""Rows are shuffled in runs that give about so many to the sample."""


@np.errstate(all="ignore")
def chances(slices: Array, alerts: Array, above: Array, budget: int) -> Array:
    """They add up to the budget. `above` is the share of the row's slice that scores higher."""
    sizes = np.bincount(slices)
    # Each slice has one row, and then a share that grows with the root of its size.
    budgets = 1 + _shared_out(np.array([budget - len(sizes)]), 0 * sizes, np.sqrt(sizes), sizes - 1)
    alerting = np.bincount(slices, alerts)
    to_alerts = np.maximum(alerting / sizes, _ALERTS_SHARE)
    nearness = ~alerts * above**-_POWER
    nearness = nearness / np.bincount(slices, nearness)[slices]
    of_silent = (1 - _EVEN_SHARE) * nearness + _EVEN_SHARE / (sizes - alerting)[slices]
    wanted = np.where(alerts, (to_alerts / alerting)[slices], (1 - to_alerts[slices]) * of_silent)
    return _shared_out(budgets, slices, wanted, np.ones(len(slices)))


def _shared_out(budgets: Array, groups: Array, wanted: Array, most: Array) -> Array:
    """Each group's budget in proportion to what is wanted, with none over its most."""
    is_full = np.zeros(len(groups), bool)
    while True:
        left = budgets - np.bincount(groups, most * is_full, len(budgets))
        scale = left / np.bincount(groups, wanted * ~is_full, len(budgets))
        found = np.where(is_full, most, wanted * scale[groups])
        if not (is_over := found > most).any():
            return found
        is_full |= is_over


def drawn(slices: Array, chances: Array, random: np.random.Generator) -> Array:
    """A systematic sample, which has the exact size and is spread evenly along the rows' order.

    Neighbours are shuffled first, or there would be only as many samples as the step is long.
    """
    order = np.lexsort([random.random(len(slices)), np.cumsum(chances) // _SHUFFLED, slices])
    found = np.zeros(len(slices), bool)
    found[order] = np.diff(np.floor(np.cumsum(chances[order]) + random.random()), prepend=0) > 0
    return found
