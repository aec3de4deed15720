"""Columns that are passed as values, such as a Series or an array, and not by name.

Each is given a label and put beside the frame's own columns, in the backend. The frame itself is
neither changed nor copied. The methods then see only labels.
"""

from collections.abc import Mapping
from typing import Protocol

from clframe._backends.frames import is_pandas_frame
from clframe._forms.column_values import KEY_ARGUMENTS, THRESHOLD_ARGUMENTS
from clframe._forms.keywords import Arguments
from clframe._forms.polars_forms import PolarsColumns

_COLUMN_ARGUMENTS = {
    *KEY_ARGUMENTS,
    *THRESHOLD_ARGUMENTS,
    *("y_true", "y_score", "y_pred", "challenger", "sample_weight", "amount", "costs"),
    *("cluster", "unit", "fold", "time", "reference", "assume_prevalence"),
}


class AddedColumns(Protocol):
    """The columns that one call adds to one kind of frame."""

    def label(self, column: object, argument: str) -> object:
        """Return the label of a column that is passed as values, and anything else as it is."""

    def frame_and_arguments(self, arguments: Arguments, has_time: bool) -> tuple[object, Arguments]:
        """Return what stands for the frame with its added columns, and the final arguments."""


def with_values_as_columns(
    frame: object, roles: Arguments, arguments: Arguments, *, is_reordered: bool
) -> tuple[object, Arguments, Arguments]:
    """Return the frame, the standing roles and the call's arguments, with labels for all values.

    `is_reordered` says that the frame's rows are no longer in the order that the user knows.
    """
    reference = arguments.get("reference")
    added: AddedColumns
    if is_pandas_frame(frame):
        # This module imports pandas.
        from clframe._forms.pandas_forms import PandasColumns

        added = PandasColumns(frame, reference, is_reordered)
    else:
        added = PolarsColumns(frame, reference)

    in_force = {name: value for name, value in roles.items() if arguments.get(name) is None}
    roles = roles | _with_labels(in_force, added)
    arguments = arguments | _with_labels(arguments, added)
    frame, arguments = added.frame_and_arguments(arguments, "time" in roles or "time" in arguments)
    return frame, roles, arguments


def _with_labels(arguments: Arguments, added: AddedColumns) -> Arguments:
    """Return those of the arguments that can be columns, with a label in place of any values."""
    labelled: Arguments = {}
    for name, value in arguments.items():
        if name not in _COLUMN_ARGUMENTS or value is None or isinstance(value, str | int | float):
            continue
        if isinstance(value, Mapping):
            labelled[name] = {key: added.label(column, name) for key, column in value.items()}
        elif type(value) in (list, tuple):
            labelled[name] = type(value)(
                _flattened([added.label(column, name) for column in value])
            )
        else:
            labelled[name] = added.label(value, name)
    return labelled


def _flattened(labels: list[object]) -> list[object]:
    """Return the labels with each that became several, as a selector does, in its place."""
    return [label for entry in labels for label in (entry if type(entry) is list else [entry])]
