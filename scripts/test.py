"""Installs the project in `.venv` and runs the tests: python3 scripts/test.py [PYTEST ARGUMENTS]"""

import sys

from checkout_venv import install, keep_scratch_in_memory, run

if __name__ == "__main__":
    install(dev=True)
    keep_scratch_in_memory()
    run("pytest", "-n", "3", "--dist", "loadfile", *sys.argv[1:])
