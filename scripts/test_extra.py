"""Runs the tests that need more than Python: python3 scripts/test_extra.py [PYTEST ARGUMENTS]

With --missing-packages, it only prints the Debian packages that this machine lacks, and
with --install-programs it only installs the npm packages and a recent git.
The tests of tests_extra/clients get a pytest run of their own, with no network but loopback.
"""

import os
import subprocess
import sys

from checkout_venv import CHECKOUT, PROGRAMS, install, keep_scratch_in_memory

sys.path.insert(0, str(CHECKOUT))
from tests_extra.programs import install_new_git, install_npm_packages, missing_system_programs

CLIENTS = "tests_extra/clients"
NO_TESTS = 5  # pytest's exit status


def commands(arguments):
    """The pytest runs that the arguments ask for: the other tests', the clients', or both."""
    suite = CHECKOUT / "tests_extra"
    places = {word: (CHECKOUT / word.partition("::")[0]).resolve() for word in arguments}
    named = [word for word in arguments if places[word].is_relative_to(suite)]
    options = [word for word in arguments if word not in named]
    named = named or [suite.name]
    clients = [word for word in named if places.get(word, suite).is_relative_to(CHECKOUT / CLIENTS)]
    others = [word for word in named if word not in clients]
    if any(places.get(word, suite) == suite for word in named):
        clients = [CLIENTS]
    pytest = [PROGRAMS / "pytest", *options]
    if others:
        yield [*pytest, f"--ignore={CLIENTS}", *others]
    if clients:
        yield [PROGRAMS / "python", "-m", "tests_extra.clients.isolated", *pytest, *clients]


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
    install_npm_packages()
    install_new_git()
    if sys.argv[1:] == ["--install-programs"]:
        sys.exit()
    install(dev=True)
    keep_scratch_in_memory()
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), *os.get_exec_path()])
    try:
        statuses = {subprocess.call(command, cwd=CHECKOUT) for command in commands(sys.argv[1:])}
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(max(statuses - {NO_TESTS}, key=abs, default=NO_TESTS))
