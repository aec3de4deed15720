"""Where every method begins: from an evaluation and the method's arguments to a `Call`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar, Unpack

import polars as pl

from clframe._backends.backend import Backend
from clframe._backends.frames import is_frame, open_backend
from clframe._call.at import read_operating_point
from clframe._call.call import Call
from clframe._call.capabilities import METHODS
from clframe._call.saved_call import SavedCall
from clframe._inference.allowances import Allowances
from clframe._spec import options
from clframe._spec.roles import Roles, StandingRoles
from clframe._spec.schema import CELLS, CLASS
from clframe._spec.thresholds import PolicyTable, Thresholding
from clframe.errors import SchemaError, closest_match, listing

FrameT = TypeVar("FrameT")

# What other libraries call our arguments.
_SYNONYMS = {
    "sample_weight": ("weight", "weights"),
    "by": ("group_by", "groupby", "group", "segment"),
    "y_score": ("score", "y_prob", "y_proba"),
    "y_true": ("label", "target", "y"),
    "every": ("freq", "window"),
    "threshold": ("cutoff",),
    # And what our other methods call their nearest kin.
    "confidence": ("ci",),
    "ci": ("confidence",),
    "against": ("reference",),
}


class FrameWithRoles(Generic[FrameT]):
    """A frame and the roles of its columns, which is the `self` of every public method.

    `Evaluation` is this class with the methods attached. `FrameT` is the type of their results.
    """

    def __init__(self, frame: object, **roles: Unpack[StandingRoles]) -> None:
        _refuse_unknown(roles, list(StandingRoles.__annotations__))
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
        if roles.keys() - Roles.__annotations__.keys():
            parameters = inspect.signature(getattr(self, name)).parameters
            arguments = [argument for argument in parameters if argument != "roles"]
            _refuse_unknown(roles, [*arguments, *Roles.__annotations__])
        roles = _without_none({**self._roles, **roles})
        is_saved = method.needs_saved or _is_saved_table(backend, roles)
        kind = SavedCall if is_saved else Call
        return kind(
            method, backend, roles, average, classes, assume_prevalence, allowances or Allowances()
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
            threshold = self._roles.get("threshold")
        may_have_gaps = threshold is not None and not options.is_number(threshold)
        if default_threshold is None and may_have_gaps:
            default_threshold = self._roles.get("default_threshold")
        return Thresholding(
            open_threshold(threshold),
            default_threshold,
            None if at is None else read_operating_point(at),
        )


def open_threshold(threshold: object) -> object:
    """Return a table or a dict of thresholds as a `PolicyTable`, and anything else as it is."""
    if isinstance(threshold, Mapping):
        by_class = {
            CLASS: [options.to_python_scalar(label) for label in threshold],
            "threshold": [
                options.number(value, "Each of threshold=") for value in threshold.values()
            ],
        }
        threshold = pl.DataFrame(by_class, strict=False)
    if is_frame(threshold):
        return PolicyTable(open_backend(threshold).in_memory())
    return threshold


def _is_saved_table(backend: Backend, roles: Mapping[str, object]) -> bool:
    """Return whether the frame has the four counts, and no output of a model."""
    has_counts = set(CELLS) <= set(backend.names)
    return has_counts and not {*roles, *backend.names} & {"y_score", "y_pred"}


def _without_none(roles: Mapping[str, object]) -> dict[str, object]:
    """Return the roles that are in force, since None takes a role away."""
    return {name: value for name, value in roles.items() if value is not None}


def _refuse_unknown(keywords: Mapping[str, object], known: Sequence[str]) -> None:
    """Refuse a keyword that is not among the known ones, and suggest the one that may be meant."""
    for name in keywords.keys() - known:
        meanings = {synonym: ours for ours in known for synonym in (ours, *_SYNONYMS.get(ours, ()))}
        closest = closest_match(name, meanings, min_similarity=0.7)
        fix = ""
        if closest is not None:
            meant = meanings[str(closest)]
            fix = f" Did you mean {meant!r}?"
            if isinstance(keywords[name], str | float | int) and meant != f"{name}s":
                fix += f" In its place, pass `{meant}={keywords[name]!r}`."
        raise SchemaError(
            f"{name}= is neither an argument of this method nor a role.{fix} It takes: "
            f"{listing(known, limit=40)}."
        )
