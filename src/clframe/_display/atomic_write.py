"""Atomic writes: readers of a file see the old one or the new one, whatever goes wrong between."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and move it over `target` if the block succeeds.

    An existing target keeps its permissions. The temporary file is never left behind.
    """
    draft = target.with_name(f".clframe-{uuid4().hex}.tmp")
    try:
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
