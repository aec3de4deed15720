"""Where every public method begins: from an evaluation and the method's arguments to a `Call`.

A *role* says which column holds what, such as `y_true` or `sample_weight`. The *standing* roles are
those that the evaluation was made with. They apply to every call that does not replace them.
"""

from collections.abc import Mapping
from typing import Generic, TypeVar, Unpack

import polars as pl

from clframe._backends.backend import Backend
from clframe._backends.frames import is_frame, open_backend
from clframe._call.at import read_operating_point
from clframe._call.audit_weights import is_audit_sample
from clframe._call.call import Call
from clframe._call.capabilities import METHODS
from clframe._call.saved_call import SavedCall
from clframe._inference.allowances import Allowances
from clframe._spec import options
from clframe._spec.roles import StandingRoles
from clframe._spec.schema import AUDIT_WEIGHT, CELLS, CLASS
from clframe._spec.thresholds import PolicyTable, Thresholding

FrameT = TypeVar("FrameT")


class FrameWithRoles(Generic[FrameT]):
    """A frame and the roles of its columns, which is the `self` of every public method.

    `Evaluation` is this class with the methods attached. `FrameT` is the type of their results.
    """

    _is_rehearsal = False
    """Whether its calls stop once their arguments have been accepted."""

    def __init__(self, frame: object, **roles: Unpack[StandingRoles]) -> None:
        self._frame = frame
        self._roles = _without_none(roles)

    def _start_call(
        self,
        name: str,
        roles: Mapping[str, object],
        *,
        average: str = "binary",
        classes: object = None,
        assume_prevalence: object = None,
        allowances: Allowances | None = None,
    ) -> Call:
        """Return a call of the public method `name`, in which `roles` replace the standing ones."""
        method = METHODS[name]
        backend = open_backend(self._frame)
        roles = _without_none({**self._roles, **roles})
        is_saved = method.needs_saved or _is_saved_table(backend, roles)
        call_class = SavedCall if is_saved else Call
        may_be_audit = AUDIT_WEIGHT in backend.names and "sample_weight" not in roles
        if may_be_audit and not is_saved and is_audit_sample(backend, roles):
            roles["sample_weight"] = AUDIT_WEIGHT
        return call_class(
            method,
            backend,
            roles,
            average,
            classes,
            assume_prevalence,
            allowances or Allowances(),
            self._is_rehearsal,
        )

    def _thresholding(
        self, roles: Mapping[str, object], threshold: object, default_threshold: object, at: object
    ) -> Thresholding:
        """Return how a call with these arguments turns scores into alerts.

        The evaluation's standing threshold applies if the call has no threshold or `at` of its
        own, unless the call is about predicted labels.
        """
        has_score = {**self._roles, **roles}.get("y_score") is not None
        names_predictions = roles.get("y_pred") is not None
        has_only_predictions = "y_pred" in self._roles and not has_score
        if threshold is None and at is None and not (names_predictions or has_only_predictions):
            threshold = open_threshold(self._roles.get("threshold"), is_standing=True)
        # A table or a column of thresholds may have none for some rows, which then get the default.
        may_miss_rows = threshold is not None and not options.is_number(threshold)
        if default_threshold is None and may_miss_rows:
            default_threshold = self._roles.get("default_threshold")
        threshold = open_threshold(threshold)
        operating_point = None if at is None else read_operating_point(at)
        return Thresholding(threshold, default_threshold, operating_point)


def open_threshold(threshold: object, *, is_standing: bool = False) -> object:
    """Return a table or a dict of thresholds as a `PolicyTable`, and anything else as it is."""
    if isinstance(threshold, Mapping):
        columns = {
            CLASS: [options.as_key(label) for label in threshold],
            "threshold": [
                options.number(value, "Each of threshold=") for value in threshold.values()
            ],
        }
        table = open_backend(pl.DataFrame(columns, strict=False))
        return PolicyTable(table, is_dict=True, is_standing=is_standing)
    if is_frame(threshold):
        return PolicyTable(open_backend(threshold).in_memory())
    return threshold


def _is_saved_table(backend: Backend, roles: Mapping[str, object]) -> bool:
    """Return whether the frame has the four counts, and no output of a model."""
    has_counts = set(CELLS) <= set(backend.names)
    has_model_output = any(name in roles or name in backend.names for name in ("y_score", "y_pred"))
    return has_counts and not has_model_output


def _without_none(roles: Mapping[str, object]) -> dict[str, object]:
    """Return the roles that are in force, since None takes a role away.

    A `sample_weight` of None is kept, because it also turns off the default of that role.
    """
    return {
        name: value for name, value in roles.items() if value is not None or name == "sample_weight"
    }
