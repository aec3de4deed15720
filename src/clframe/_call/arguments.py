"""What a method of `Evaluation` was passed, in the groups that the tables take."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from clframe._backends.frames import is_table, open_source
from clframe._call.at import read_at
from clframe._call.call import Call
from clframe._call.metric_spec import MetricArguments
from clframe._call.requirements import BoundArguments
from clframe._call.saved_call import SavedCall, is_saved
from clframe._inference.allowances import Allowances
from clframe._spec import options
from clframe._spec.roles import merge
from clframe._spec.schema import CLASS
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments


class Arguments:
    """An argument that the method does not have is at its default."""

    def __init__(
        self, method: str, frame: object, standing: Mapping[str, object], passed: Mapping[str, Any]
    ) -> None:
        """`standing` are the evaluation's roles, and `passed` the method's `locals()`."""
        self._own = {name: value for name, value in passed.items() if name not in ("self", "roles")}
        self._standing, self._roles = standing, passed["roles"]
        source, roles = open_source(frame), merge(standing, self._roles, list(self._own))
        kind = SavedCall if method == "rollup" or is_saved(source, roles) else Call
        self.call = kind(
            method,
            source,
            roles,
            assumed=self._own.get("assume_prevalence"),
            allowed=Allowances.checked(**self._only("allow_unlabelled", "allow_unscored")),
            **self._only("average", "classes"),
        )
        self.slices = SlicingArguments(**self._only("by", "every", "period", "totals"))
        self.metrics = MetricArguments(**self._only("metrics", "ci", "ci_method", "zero_division"))
        self.bounds = BoundArguments(**self._only("at_least", "at_most", "confidence"))

    @property
    def rule(self) -> ThresholdArguments:
        """The call's own, or else the roles, unless the call asks about predictions."""
        threshold, default, at = map(self._own.get, ("threshold", "default_threshold", "at"))
        standing, roles = self._standing, self._roles
        has_score = {**standing, **roles}.get("y_score") is not None
        predicts = roles.get("y_pred") is not None or ("y_pred" in standing and not has_score)
        if threshold is None and at is None and not predicts:
            threshold = standing.get("threshold")
        if default is None and threshold is not None and not options.is_number(threshold):
            default = standing.get("default_threshold")
        return ThresholdArguments(_opened(threshold), default, read_at(at))

    @property
    def challenger(self) -> tuple[object, object, object]:
        own = self._own
        return own["challenger"], _opened(own["challenger_threshold"]), own["match"]

    def not_at_default(self, defaults: Mapping[str, object]) -> dict[str, object]:
        """With the roles."""
        own = {k: self._own[k] for k, default in defaults.items() if self._own[k] is not default}
        return {k: v for k, v in {**self._standing, **self._roles, **own}.items() if v is not None}

    def _only(self, *names: str) -> dict[str, Any]:
        return {name: self._own[name] for name in names if name in self._own}


def _opened(threshold: object) -> object:
    if isinstance(threshold, Mapping):
        by_class = {
            CLASS: list(map(options.plain, threshold)),
            "threshold": [options.number(t, "Each of threshold=") for t in threshold.values()],
        }
        threshold = pl.DataFrame(by_class, strict=False)
    return open_source(threshold).in_memory() if is_table(threshold) else threshold
