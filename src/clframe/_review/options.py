"""The arguments of `review`, which say what it is to look at."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReviewOptions:
    """The keyword arguments of `review`, as the user passed them and in the same order."""

    by: object
    every: object
    until: object
    threshold: object
    default_threshold: object
    at: object
    title: object
    metrics: object
    at_least: object
    at_most: object
    confidence: object
    challenger: object
    challenger_threshold: object
    match: object
    margin: object
    search: object
    reference: object
    groups: object
    allow_unscored: object
    allow_unlabelled: object
    average: object
    classes: object
