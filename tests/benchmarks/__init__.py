"""Speed, as ratios within one run. Run by scripts/benchmark.py, never by the test suite."""
