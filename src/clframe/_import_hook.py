"""Running a function once another library has been imported, without importing it."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` with the module `name`: now if it is imported already, or else once it is."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, callback))


class _Watcher:
    """A finder that lets Python's own finders find one module, and then waits for it to run."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._callback = callback
        self._is_searching = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """Return how to import the watched module, with the callback added to its loading."""
        if name != self._name or self._is_searching:
            return None
        # The search comes back to this finder first, which must then stand aside.
        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            # A loader may serve other modules too, as that of a frozen program does.
            if module.__name__ == self._name:
                self._callback(module)

        spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec
