"""Prints speed as tables: python3 scripts/benchmark.py [PART ...]. `--help` lists the parts."""

import sys

from checkout_venv import CHECKOUT, install, run

sys.path.insert(0, str(CHECKOUT))
from tests_extra.programs import install_npm_packages

if __name__ == "__main__":
    install(dev=True)
    install_npm_packages()
    run("python", "-m", "tests.benchmarks", *sys.argv[1:])
