"""`allow_unlabelled` and `allow_unscored`."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from clframe._spec import options
from clframe.errors import SchemaError


@dataclass(frozen=True)
class Allowances:
    """The share of each kind of row up to which they are taken to be missing at random."""

    unlabelled: float = 0
    unscored: float = 0

    @classmethod
    def from_arguments(
        cls, allow_unlabelled: object = False, allow_unscored: object = False
    ) -> "Allowances":
        both = {"allow_unlabelled": allow_unlabelled, "allow_unscored": allow_unscored}
        for name, given in both.items():
            if not (
                isinstance(given, bool | np.bool_) or (options.is_number(given) and 0 <= given <= 1)
            ):
                raise SchemaError(
                    f"{name}={given!r} must be True, False or a share of the rows, as in "
                    f"`{name}=0.1`."
                )
        return cls(*(float(cast(float, given)) for given in both.values()))
