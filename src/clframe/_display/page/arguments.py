"""What the review page is to hold."""

from dataclasses import dataclass

from clframe._tables.bounds import BoundArguments


@dataclass(frozen=True)
class PageArguments:
    """As the user passed them."""

    title: object
    metrics: object
    bounds: BoundArguments
    challenger: object
    search: object
    reference: object
    groups: object
