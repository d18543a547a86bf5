"""`python -m gpulin`."""

import sys

from gpulin.cli import main

if __name__ == "__main__":
    sys.exit(main())
