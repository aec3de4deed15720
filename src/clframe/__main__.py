"""`python -m clframe`."""

import sys

from clframe._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
