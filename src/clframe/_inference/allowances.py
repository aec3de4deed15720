"""How many missing rows the user allows: the arguments `allow_unlabelled` and `allow_unscored`.

By default, a favourable verdict must hold whatever the rows without a label or without an answer
from the model would have shown. An allowance declares that such rows are missing at random, so
that they can be ignored as long as their share of the rows stays within it.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from clframe._spec import options
from clframe.errors import SchemaError


@dataclass(frozen=True)
class Allowances:
    """The shares of unlabelled and of unscored rows up to which they count as missing at random."""

    unlabelled: float = 0
    unscored: float = 0
    unscored_per_class: float = 0
    """Unscored rows are also allowed where they are at most this share of every true class."""

    @classmethod
    def from_arguments(
        cls, allow_unlabelled: object = False, allow_unscored: object = False
    ) -> "Allowances":
        """Return the allowances that the user's two arguments ask for."""
        return cls(
            unlabelled=_read_share(allow_unlabelled, "allow_unlabelled"),
            unscored=_read_share(allow_unscored, "allow_unscored"),
        )


def _read_share(value: object, name: str) -> float:
    """Return the argument called `name` as a share from 0 to 1, where True is 1 and False is 0."""
    is_flag = isinstance(value, bool | np.bool_)
    is_share = options.is_number(value) and 0 <= value <= 1
    if not (is_flag or is_share):
        raise SchemaError(
            f"{name}={value!r} must be True, False or a share of the rows, as in `{name}=0.1`."
        )
    return float(cast(float, value))
