"""The wrapper through which every call of a public method passes."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, TypeVar, cast

from clframe._backends.frames import is_pandas_frame
from clframe._call.start import FrameWithRoles
from clframe._forms import grouped, shorthands
from clframe._forms.added_columns import with_values_as_columns
from clframe._forms.all_metrics import allowed_metrics
from clframe._forms.keywords import Arguments, Signature
from clframe._forms.long_form import pivot_advice
from clframe.errors import SchemaError, advising_pandas

PublicMethod = TypeVar("PublicMethod", bound=Callable[..., Any])


def with_everyday_forms(method: PublicMethod) -> PublicMethod:
    """Return the method, made to take the everyday forms of its frame and its arguments."""
    signature = Signature.from_method(method)

    @wraps(method)
    def translate_and_call(self: FrameWithRoles[Any], *args: object, **kwargs: object) -> object:
        frame, group_keys = grouped.ungroup(self._frame)
        with advising_pandas(is_pandas_frame(frame)):
            arguments = signature.name_arguments(args, kwargs)
            if group_keys:
                arguments = grouped.with_keys_in_by(arguments, group_keys, signature)
            evaluation, arguments = _translate(self, frame, arguments)
            try:
                signature.require_all(arguments)
                if isinstance(arguments.get("metrics"), str) and arguments["metrics"] == "all":
                    arguments["metrics"] = allowed_metrics(method, evaluation, arguments)
                return method(evaluation, **arguments)
            except SchemaError as error:
                advice = pivot_advice(error, signature.name, evaluation, arguments)
                if advice is None:
                    raise
                raise SchemaError(f"{error} {advice}") from None

    return cast(PublicMethod, translate_and_call)


def _translate(
    evaluation: FrameWithRoles[Any], frame: object, arguments: Arguments
) -> tuple[FrameWithRoles[Any], Arguments]:
    """Return the evaluation and the arguments in the forms that the methods take."""
    is_reordered = grouped.has_reordered_rows(evaluation._frame)
    translated = copy(evaluation)
    translated._frame, roles, arguments = with_values_as_columns(
        frame, evaluation._roles, arguments, is_reordered=is_reordered
    )
    translated._roles = shorthands.written_out(roles)
    return translated, shorthands.written_out(arguments)
