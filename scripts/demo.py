"""Installs the project in `.venv` and plays the demo: python3 scripts/demo.py"""

import sys

from checkout_venv import install, run

if __name__ == "__main__":
    install(dev=False)
    run("ama", "demo", *sys.argv[1:])
