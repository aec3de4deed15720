"""`Review`, the public result of `review`."""

import html
import os
from pathlib import Path
from typing import Any

from clframe._display.atomic_write import atomic_write
from clframe._display.entry import plot_extra
from clframe._review import text
from clframe._review.findings.collecting import as_table, collect_findings, headline
from clframe._review.material import Material
from clframe.errors import SchemaError

_FRAME_STYLE = "width: 100%; height: 46rem; border: 1px solid #8884; resize: vertical"


class Review:
    """What is wrong with a model, as `df.clf.review()` returns it.

    Print it to read the findings as text. In a notebook it shows as a page, if the `plot` extra is
    installed. It holds tables of counts and figures, and none of the rows.

    Attributes
    ----------
    headline : str
        The sentence that sums up the findings.
    findings : frame
        A row for each finding, the most serious first: `severity` ("fault", "warning" or "note"),
        `kind`, `slice`, `window_start`, `window_end`, `metric`, `value`, `expected` and
        `message`.
    tables : dict
        From a name, such as "report" or "monitor", to the table that the findings come from.

    Examples
    --------
    >>> import clframe
    >>> review = clframe.datasets.make_alerts(20_000).clf.review(threshold=0.9)
    >>> review.findings["severity", "kind"].row(0)
    ('fault', 'accuracy_trap')
    """

    headline: str
    findings: Any
    tables: dict[str, Any]

    def __init__(self, material: Material, tables: dict[str, Any], *, in_pandas: bool) -> None:
        self._material = material
        self._findings = collect_findings(material)
        _, self.headline = headline(self._findings, material)
        self.tables = tables
        self.findings = as_table(self._findings, material)
        if in_pandas:
            # This module imports pandas.
            from clframe._backends.pandas_columns import to_pandas

            self.findings = to_pandas(self.findings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page as one file that works offline. It needs the `plot` extra.

        Parameters
        ----------
        path : str or path
            The file to write. If anything fails, a file that is already there stays as it was.

        Returns
        -------
        None
            The page is at `path`.

        Examples
        --------
        >>> import clframe, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     clframe.datasets.make_alerts(1000).clf.review().save(f"{folder}/review.html")
        """
        target = resolve_path(path)
        page = self._page(is_inline=False)
        with atomic_write(target) as draft:
            draft.write_text(page, encoding="utf-8")

    def _page(self, *, is_inline: bool) -> str:
        with plot_extra():
            from clframe._review.page.write import render_page
        return render_page(self._material, self._findings, is_inline=is_inline)

    def __repr__(self) -> str:
        return text.as_text(self._material, self._findings)

    def _repr_html_(self) -> str | None:
        """Return the page for a notebook, in a frame that holds in its styles and scripts."""
        try:
            page = self._page(is_inline=True)
        except ModuleNotFoundError:
            # Without the extra, the notebook shows the text.
            return None
        title = html.escape(self._material.setting.title)
        attributes = f'title="{title}" sandbox="allow-scripts" style="{_FRAME_STYLE}"'
        return f'<iframe {attributes} srcdoc="{html.escape(page)}"></iframe>'


def resolve_path(path: object) -> Path:
    """Return the file to write, and refuse a folder or a file in a folder that does not exist."""
    if not isinstance(path, str | os.PathLike):
        raise SchemaError(f"path={path!r} must name a file, as in `path='review.html'`.")
    # It is resolved so that a symbolic link is written through and not replaced.
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise SchemaError(f"{str(path)!r} is a folder. Name a file in it, such as 'review.html'.")
    if not target.parent.is_dir():
        raise SchemaError(f"There is no folder {str(target.parent)!r}. Create it, or use another.")
    return target
