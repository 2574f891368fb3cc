"""Runs the tests that need more than Python: python3 scripts/test_extra.py [PYTEST ARGUMENTS]

With --missing-packages, it only prints the Debian packages that this machine lacks.
"""

import sys

from checkout_venv import CHECKOUT, install, run

sys.path.insert(0, str(CHECKOUT))
from tests_extra.programs import install_npm_packages, missing_system_programs

if __name__ == "__main__":
    missing = missing_system_programs()
    packages = " ".join(dict.fromkeys(missing.values()))
    if sys.argv[1:] == ["--missing-packages"]:
        print(packages)
        sys.exit()
    if missing:
        sys.exit(
            f"These tests need programs that are not on PATH: {', '.join(missing)}.\n"
            f"On Debian or Ubuntu: apt-get install {packages}"
        )
    install(dev=True)
    install_npm_packages()
    run("pytest", "-o", "testpaths=tests_extra", *sys.argv[1:])
