"""An evaluation of files, whose methods first read the columns that they name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any

from clframe._call.capabilities import METHODS
from clframe._files.paths import InputFile
from clframe._files.reading import read_files
from clframe._files.wanted_columns import columns_for_call
from clframe._forms.keywords import Signature
from clframe.evaluation import Evaluation


@dataclass(frozen=True)
class Files:
    """The files of one table, which stand in for a frame until a method is called."""

    files: Sequence[InputFile]
    column_names: Sequence[str] | None
    """The names of the columns, if the files have no header."""


class FileEvaluation(Evaluation[Any]):
    """What `clframe.evaluate` returns for a path. Its frame is a `Files`."""


def _reading_first(name: str) -> Callable[..., object]:
    """Return the method of this name, made to read its columns from the files before it runs."""
    method = getattr(Evaluation, name)

    @wraps(method)
    def read_and_run(self: FileEvaluation, *args: object, **kwargs: object) -> object:
        arguments = Signature.from_method(method).name_arguments(args, kwargs)
        wanted = columns_for_call(name, self._roles | arguments)
        assert isinstance(self._frame, Files)
        rows = read_files(self._frame.files, wanted, self._frame.column_names)
        roles: Any = self._roles
        return method(Evaluation(rows.as_backend(), **roles), *args, **kwargs)

    return read_and_run


for _name in METHODS:
    setattr(FileEvaluation, _name, _reading_first(_name))
