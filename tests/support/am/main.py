"""Kept small, because Python caches no bytecode for a script."""

import sys

from program import main

sys.exit(main(sys.argv[1], sys.argv[2:]))
