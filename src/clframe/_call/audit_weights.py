"""The rule by which a sample from `audit_sample` keeps its weights.

Such a sample favours alerts, so without its weights recall is far too high and looks sure. Its
column `audit_weight` is therefore the default of the role `sample_weight`.
"""

from collections.abc import Mapping

from clframe._backends.backend import Backend
from clframe._spec.columns import Columns
from clframe._spec.schema import AUDIT_WEIGHT
from clframe.errors import SchemaError


def is_audit_sample(backend: Backend, roles: Mapping[str, object]) -> bool:
    """Return whether every row has an audit weight. A frame that has the column is read for this.

    If only most of the labelled rows have one, the user is asked to choose. Either a sample was
    joined back to the rows that it was drawn from, and its weights suit some figures and not
    others, or a few rows of a sample have lost theirs.
    """
    if AUDIT_WEIGHT not in backend.names:
        return False
    columns = Columns(backend, roles)
    weight = columns.numeric_field(AUDIT_WEIGHT, "sample_weight")
    has_weight = backend.presence_patterns({"weight": weight})["weight"]
    if has_weight.all():
        return True
    if not (has_weight.any() and columns.has_labels):
        return False

    label = columns.per_model()[0].any_label_field()
    patterns = backend.presence_patterns({"weight": weight, "label": label})
    labelled = patterns.filter("label")
    n_weighted = int(labelled.filter("weight")["n"].sum())
    n_unweighted = int(labelled["n"].sum()) - n_weighted
    if n_weighted <= n_unweighted:
        return False
    if n_unweighted:
        raise SchemaError(
            f"Most labelled rows have an {AUDIT_WEIGHT}, but {n_unweighted:,} of them have none. "
            "Drop those or give them a weight, since a sample misleads without its weights. To "
            "count each row once, pass sample_weight=None."
        )
    raise SchemaError(
        f"The labelled rows have an {AUDIT_WEIGHT}, and other rows have none. If the labelled "
        f"rows are a sample that stands for all, pass sample_weight={AUDIT_WEIGHT!r}. To count "
        "each row once, pass sample_weight=None."
    )


def refuse_weights_on_one_side(
    rows: Backend, reference: Backend, roles: Mapping[str, object]
) -> None:
    """Refuse a frame and a reference frame of which only one is weighted as an audit sample."""
    if "sample_weight" in roles:
        weight = roles["sample_weight"]
        uses_audit_weights = isinstance(weight, str) and weight == AUDIT_WEIGHT
        if not uses_audit_weights or AUDIT_WEIGHT not in rows.names:
            return
        if AUDIT_WEIGHT in reference.names:
            return
        weighted, unweighted = "frame to evaluate", "reference"
    elif is_audit_sample(reference, roles):
        weighted, unweighted = "reference", "frame to evaluate"
    else:
        return
    raise SchemaError(
        f"The {weighted} is a sample that is weighted by {AUDIT_WEIGHT!r}, and the {unweighted} "
        f"is not. Give the {unweighted} that column too, with 1 for a row that stands for itself. "
        "To count each row of both once, pass sample_weight=None."
    )
