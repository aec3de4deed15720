"""One method on the rows: its output and its gate."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clframe import _files
from clframe._cli import output, terminal
from clframe._cli.arguments import options_of
from clframe._gate import assert_passed
from clframe._spec.slices import checked_duration
from clframe.errors import CheckFailed, SchemaError
from clframe.evaluation import Evaluation

_TAKE_TABLES = ("reference", "threshold", "challenger_threshold")


@dataclass(frozen=True)
class Step:
    method: str
    arguments: dict[str, Any]
    tables: dict[str, list[Path]]
    """The arguments that are files: a reference or a policy."""
    out: Path | None
    latest: str | None

    @classmethod
    def checked(cls, method: str, given: Mapping[str, Any], folder: Path) -> "Step":
        arguments = dict(given)
        for name, option in options_of(method).items():
            if option.is_required and name not in arguments:
                raise SchemaError(f"{method} needs {name}: {option.help}")
        out = folder / Path(str(arguments.pop("out"))).expanduser() if "out" in arguments else None
        if out and method != "to_html":
            output.require_known_kind(out)
        latest = (
            checked_duration(arguments.pop("latest", "90d"), "latest")
            if method == "monitor"
            else None
        )
        if isinstance(span := arguments.get("reference"), list):
            arguments["reference"] = [None if end in ("", "none") else end for end in span]
        tables = {
            name: _files.find([folder / Path(value).expanduser()])
            for name in _TAKE_TABLES
            if isinstance(value := arguments.get(name), str)
            and _files.kind_of(value) in _files.SUFFIXES
        }
        return cls(method, arguments, tables, out, latest)

    def run(self, rows: _files.Rows, *, is_named: bool) -> bool:
        """Whether it passed, or is no gate."""
        names = [*_files.names_in(self.arguments), *rows.collect_schema()]
        own: dict[str, Any] = self.arguments | {
            name: _files.read(paths, names) for name, paths in self.tables.items()
        }
        takes = inspect.signature(getattr(Evaluation, self.method)).parameters
        model: Evaluation[Any] = Evaluation(
            rows, **{k: own.pop(k) for k in [*own] if k not in takes}
        )
        if is_named:
            output.say(f"\n[{self.method}]" + (f" {self.out}" if self.out else ""), sys.stdout)
        if self.method == "to_html":
            assert self.out is not None
            model.to_html(self.out, **own)
            return True
        table = getattr(model, self.method)(**own).lazy().collect()
        if self.out:
            output.write(table, self.out)
        else:
            print(terminal.shown(table), flush=True)
        if self.method in ("check", "disparity", "monitor") or own.get("margin"):
            try:
                assert_passed(table, latest=self.latest)
            except CheckFailed as failure:
                lines = str(failure).splitlines()
                # The rows at fault are in view already, unless the table went to a file.
                said = (
                    lines
                    if self.out or self.latest
                    else [x.removesuffix(":") for x in lines if x[:1] != " "]
                )
                output.say("\n".join(said), sys.stderr)
                return False
            output.say(f"{self.method} passed.", sys.stderr)
        return True


def refuse_overwriting(steps: Sequence[Step], inputs: Sequence[Path]) -> None:
    inputs = [*inputs, *(path for step in steps for own in step.tables.values() for path in own)]
    outs = [step.out.resolve() for step in steps if step.out]
    for out in outs:
        if out.exists() and any(map(out.samefile, inputs)):
            raise SchemaError(f"{out} is one of the inputs. Write to another file.")
        if outs.count(out) > 1:
            raise SchemaError(f"Two steps write {out}. Give each a file of its own.")
        if not out.parent.is_dir():
            raise SchemaError(f"There is no folder {str(out.parent)!r}. Create it, or use another.")
