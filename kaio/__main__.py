"""`python -m kaio`."""

import sys

from kaio.tools._cli import main

if __name__ == "__main__":
    sys.exit(main())
