import compileall
import os
import platform
import sys

from tests.benchmarks import calls, handover, journal, load, sweep
from tests.support.team import CHECKOUT

PARTS = {
    "targets": calls.targets,
    "large": calls.large_repository,
    "sweep": sweep.sweep,
    "agents": load.agents,
    "handover": handover.earlier_holders,
    "journal": journal.long_journal,
    "matrix": calls.matrix,
}

chosen = sys.argv[1:] or list(PARTS)
if not PARTS.keys() >= set(chosen):
    sys.exit(f"The parts are: {', '.join(PARTS)}")
# An installed package has its bytecode; a checkout may not.
compileall.compile_dir(CHECKOUT / "adapter", quiet=1)
print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in chosen:
    PARTS[name]()
