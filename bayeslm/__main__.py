"""`python -m bayeslm` is the `bayeslm` command."""

import sys

from bayeslm.cli import main

if __name__ == "__main__":
    sys.exit(main())
