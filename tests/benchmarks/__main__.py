import argparse
import os
import platform
import time

from tests.benchmarks import (
    calls,
    everyday,
    handover,
    hooks,
    installing,
    journal,
    load,
    mail,
    merges,
    resident,
    scenes,
    sweep,
)

PARTS = {
    "targets": calls.targets,
    "resident": resident.with_resident,
    "edits": hooks.edits,
    "tools": hooks.tools,
    "crowd": hooks.crowd,
    "everyday": everyday.everyday,
    "merges": merges.merges,
    "large": calls.large_repository,
    "sweep": sweep.sweep,
    "mail": mail.long_history,
    "agents": load.agents,
    "handover": handover.earlier_holders,
    "journal": journal.long_journal,
    "matrix": calls.matrix,
}
ONLY_BY_NAME = {"quick-matrix": calls.quick_matrix, "cycles": journal.many_cycles}

if __name__ == "__main__":
    known = PARTS | ONLY_BY_NAME
    parser = argparse.ArgumentParser("benchmark.py")
    parser.add_argument("parts", nargs="*", help=f"Any of: {', '.join(known)}.")
    parser.add_argument("--against", metavar="COMMIT", help="Also compare cold calls with its own.")
    parser.add_argument("--rounds", type=int, help="At most this many rounds for each median.")
    options = parser.parse_args()
    if not known.keys() >= set(options.parts):
        parser.error(f"the parts are: {', '.join(known)}")
    scenes.MOST_ROUNDS = options.rounds
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with installing.in_use():
        if options.against:
            resident.against(options.against)
        for name in options.parts or (() if options.against else PARTS):
            started = time.monotonic()
            known[name]()
            print(f"\nThe part `{name}` took {time.monotonic() - started:.0f} s.")
