"""Asks upstream's own libraries: FastMCP for resources, and its rules for patterns and names."""

import atexit
import json
import subprocess
import threading
from functools import cache
from pathlib import Path

PROGRAM = Path(__file__).with_name("oracle_process.py")


class Oracle:
    def __init__(self, python):
        self._process = subprocess.Popen(
            [python, "-I", "-W", "ignore", PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        atexit.register(self._process.communicate)  # It ends when its input does.
        self._lock = threading.Lock()
        self._answers = {}
        self.ask("advertised", [])  # So that no call with a deadline waits for the imports.

    def ask(self, *question):
        line = json.dumps(question)
        with self._lock:
            if line not in self._answers:
                print(line, file=self._process.stdin, flush=True)
                self._answers[line] = self._process.stdout.readline()
        return json.loads(self._answers[line])


@cache
def shared_oracle(python):
    return Oracle(python)
