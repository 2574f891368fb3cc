import subprocess
import sys

from tests.support.team import CHECKOUT


def test_the_benchmark_loads_with_todays_source():
    line = [sys.executable, "-m", "tests.benchmarks", "--help"]
    done = subprocess.run(line, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "crowd" in done.stdout
