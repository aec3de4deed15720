"""The command as a process of its own, started as `clframe` or as `python -m clframe`."""

import gc
import sys

from clframe._cli.main import main


def run() -> None:
    """Run the command, and exit with its code."""
    # The imported modules live until the end. Searching them for garbage, above all on exit, would
    # take about a tenth of the time on a small file.
    gc.freeze()
    sys.exit(main())


if __name__ == "__main__":
    run()
