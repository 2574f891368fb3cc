"""Installs the project in `.venv` and runs the tests: python3 scripts/test.py [PYTEST ARGUMENTS]

Without arguments it is the quick run, which leaves the slow tests and the repeats to CI.
"""

import sys

from checkout_venv import install, keep_scratch_in_memory, run

QUICK = ["-m", "not slow and not repeat"]

if __name__ == "__main__":
    install(dev=True)
    keep_scratch_in_memory()
    run("pytest", "-n", "3", "--dist", "loadfile", *(sys.argv[1:] or QUICK))
