"""Runs state machines on fixed examples, and on further ones from the seed in AMA_TEST_SEED."""

import os

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

SEED = os.environ.get("AMA_TEST_SEED")


def pytest_report_header():
    if SEED:
        return f"The state machines take further examples with AMA_TEST_SEED={SEED}."
    return None


def run_state_machine(make, *, examples, further):
    budget = settings(
        max_examples=examples,
        stateful_step_count=20,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(make, settings=budget)
    if SEED and further:
        longer = settings(budget, max_examples=further, derandomize=False, stateful_step_count=30)
        run_state_machine_as_test(seed(int(SEED))(lambda: make()), settings=longer)
