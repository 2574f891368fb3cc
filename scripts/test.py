"""Installs the project in `.venv` and runs the tests: python3 scripts/test.py [PYTEST ARGUMENTS]"""

import sys

from checkout_venv import install, run

if __name__ == "__main__":
    install(dev=True)
    run("pytest", "-n", "3", "--dist", "loadfile", *sys.argv[1:])
