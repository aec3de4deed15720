"""One step of a command: a method on the rows, its output and its gate."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from clframe._call.capabilities import METHODS
from clframe._cli import output
from clframe._cli.arguments import as_options, method_options
from clframe._cli.inputs import Inputs
from clframe._cli.latest import default_latest
from clframe._cli.progress import progress
from clframe._display.text_table import MAIN_METRICS, print_result, print_rows
from clframe._files.alignment import align_text, refuse_near_misses
from clframe._files.paths import InputFile, find_files, format_by_name
from clframe._files.reading import read_files
from clframe._files.wanted_columns import (
    POLICY_ARGUMENTS,
    POLICY_COLUMNS,
    WantedColumns,
    columns_for_call,
    policy_keys,
)
from clframe._files.writing import nested_as_json
from clframe._forms.shorthands import as_duration
from clframe._gate import judge
from clframe._review.review import Review
from clframe._spec.slices import checked_duration
from clframe.errors import CheckFailed, SchemaError
from clframe.evaluation import Evaluation

_GATES = ("check", "disparity", "monitor")


@dataclass(frozen=True)
class Step:
    """A call of one method. `arguments` are its own and its roles."""

    method: str
    arguments: dict[str, Any]
    tables: dict[str, list[InputFile]]
    """The files of the arguments that are tables: a reference or a policy."""
    out: Path | None
    latest: str | None
    """For `monitor` and `check`, the stretch at the end that the gate judges, if it was given."""

    @classmethod
    def from_arguments(cls, method: str, arguments: Mapping[str, Any], folder: Path) -> "Step":
        """Return the step, once it is known that no argument is absent and its files are there."""
        arguments = dict(arguments)
        for name, option in method_options(method).items():
            if option.is_required and name not in arguments:
                raise SchemaError(f"{method} needs {name}: {option.help}")
        out = None
        if "out" in arguments:
            name = str(arguments.pop("out"))
            out = Path("/dev/stdout") if name == "-" else folder / Path(name).expanduser()
            if method != "to_html" and not (method == "review" and _is_page(out)):
                output.require_known_format(out)
        latest = None
        if "latest" in arguments:
            latest = checked_duration(as_duration(arguments.pop("latest"), "latest"), "latest")
            if method == "check" and "every" not in arguments:
                raise SchemaError("latest= needs windows. Add every=, as in every='1w'.")
        if isinstance(arguments.get("reference"), list):
            arguments["reference"] = [
                None if end in ("", "none") else end for end in arguments["reference"]
            ]
        tables = {}
        for name in ("reference", *POLICY_ARGUMENTS):
            value = arguments.get(name)
            if isinstance(value, str) and (format_by_name(value) or (folder / value).is_dir()):
                tables[name] = find_files([value], folder)
        return cls(method, arguments, tables, out, latest)

    def wanted_columns(self) -> WantedColumns:
        """Return the columns of the rows that this step needs, those of its policies included."""
        wanted = columns_for_call(self.method, self.arguments)
        for name in self.tables.keys() & POLICY_ARGUMENTS:
            wanted |= policy_keys(read_files(self.tables[name], POLICY_COLUMNS).names)
        return wanted

    def run(self, inputs: Inputs, *, show_name: bool) -> bool:
        """Run the method, write or print its table, and return False if it is a gate that stops."""
        if show_name:
            print(f"\n[{self.method}] {self.out or ''}".rstrip(), flush=True)
        with progress(f"Running {self.method}"):
            evaluation, arguments = self._evaluation_and_arguments(inputs)
            if self.method == "to_html":
                arguments["path"] = self.out
            result = getattr(evaluation, self.method)(**arguments)
            table = result.collect() if isinstance(result, pl.LazyFrame) else result
        if isinstance(result, Review):
            self._print_or_save(result)
        if not isinstance(table, pl.DataFrame):
            # A review is no gate.
            return True
        if self.out:
            with progress(f"Writing {self.out}"):
                output.write_table(table, self.out)
        elif METHODS[self.method].gives_rows:
            added = [name for name in table.columns if name not in inputs.rows.names]
            print_rows(nested_as_json(table), sys.stdout, [*self.wanted_columns().named, *added])
        else:
            print_result(
                nested_as_json(table),
                sys.stdout,
                self._metrics_to_show(table),
                self._metric_sentences(),
            )
        is_gate = self.method in _GATES or bool(self.arguments.get("margin"))
        return self._passes(table) if is_gate else True

    def _print_or_save(self, review: Review) -> None:
        """Print the review, or write its page or its findings to the step's file."""
        if self.out is None:
            print(review, flush=True)
        elif _is_page(self.out):
            review.save(self.out)
        else:
            output.write_table(review.findings, self.out)

    def _evaluation_and_arguments(self, inputs: Inputs) -> tuple[Evaluation[Any], dict[str, Any]]:
        """Return the rows with this step's roles, and the other arguments with their files read."""
        arguments = dict(self.arguments)
        rows = inputs.rows
        label = arguments.get("y_true", "y_true")
        if isinstance(label, str) and label in inputs.renamed:
            arguments["y_true"] = inputs.renamed[label]
        for name, files in self.tables.items():
            if arguments[name] in rows.names:
                # A column comes before a folder of the same name.
                continue
            if name == "reference":
                wanted = WantedColumns(self.wanted_columns().named)
                table = read_files(files, wanted, inputs.column_names).frame
            else:
                table = read_files(files, POLICY_COLUMNS).frame
            shared = [column for column in table.collect_schema() if column != "threshold"]
            frame, arguments[name] = align_text(rows.frame, table, shared)
            rows = replace(rows, frame=frame)
            if name != "reference":
                for key in (
                    policy_keys(table.collect_schema().names()).named.keys()
                    & frame.collect_schema()
                ):
                    refuse_near_misses(frame, arguments[name], key)
        parameters = inspect.signature(getattr(Evaluation, self.method)).parameters
        roles = {name: arguments.pop(name) for name in list(arguments) if name not in parameters}
        return Evaluation(rows.as_backend(), **roles), arguments

    def _metrics_to_show(self, table: pl.DataFrame) -> list[str]:
        """Return the metrics that a report shows: those asked for, or the main ones."""
        if self.arguments.get("metrics") is not None:
            return table.columns
        goals = [self.arguments.get(name) for name in ("maximize", "minimize")]
        required = [*self.arguments.get("at_least", ()), *self.arguments.get("at_most", ())]
        return [*MAIN_METRICS, *filter(None, goals), *required]

    def _metric_sentences(self) -> list[str]:
        """Return a sentence that names the metric, for the methods whose tables do not."""
        if self.method not in ("weak_slices", "explain_change"):
            return []
        (default,) = METHODS[self.method].default_metrics
        return [f"The metric is {self.arguments.get('metric', default)}."]

    def _passes(self, table: pl.DataFrame) -> bool:
        """Return whether the gate passes, and say so or why not on standard error."""
        latest = self.latest
        if latest is None and self.method == "monitor" and "window_end" in table:
            latest = default_latest(
                table, as_duration(self.arguments.get("labelled_until"), "labelled_until")
            )
        elif latest is None and self.method == "monitor":
            # Without windows, any stretch holds all the rows.
            latest = "1d"
        try:
            failure = judge(table, latest)
        except CheckFailed as nothing_to_judge:
            output.warn(str(nothing_to_judge))
            return False
        if failure is None:
            output.warn(f"{self.method} passed.")
            return True
        stretch = f" in the last {latest}" if latest and "window_end" in table else ""
        output.warn(f"{failure.summary}{stretch}.")
        # The rows at fault are in view already, unless they are few among many or in a file.
        if self.out or latest:
            print_result(failure.rows, sys.stderr)
        for advice in failure.advice:
            output.warn(as_options(advice))
        return False


def _is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def refuse_overwriting(steps: Sequence[Step], inputs: Sequence[Path]) -> None:
    """Refuse an output that is an input or another step's output, or has no folder to go in."""
    tables = [file.source for step in steps for files in step.tables.values() for file in files]
    inputs = [*inputs, *(source for source in tables if isinstance(source, Path))]
    outs = [step.out.resolve() for step in steps if step.out and not output.is_stream(step.out)]
    for out in outs:
        if out.exists() and any(map(out.samefile, inputs)):
            raise SchemaError(f"{out} is one of the inputs. Write to another file.")
        if any(out.is_relative_to(source) for source in inputs if source.is_dir()):
            raise SchemaError(
                f"{out} is in a folder of inputs, and would be read as rows next time. Write it "
                "elsewhere."
            )
        if outs.count(out) > 1:
            raise SchemaError(f"Two steps write {out}. Give each a file of its own.")
        if not out.parent.is_dir():
            raise SchemaError(f"There is no folder {str(out.parent)!r}. Create it, or use another.")
