"""What the review page is to hold."""

from collections.abc import Mapping
from dataclasses import dataclass

from clframe._call.requirements import BoundArguments
from clframe._methods.compare.challenger import ChallengerArguments


@dataclass(frozen=True)
class PageArguments:
    """As the user passed them."""

    title: object
    metrics: object
    bounds: BoundArguments
    challenger: ChallengerArguments
    margin: object
    search: object
    reference: object
    until: object
    groups: object
    given: Mapping[str, object]
    """Every argument and role that is not at its default, by name."""
