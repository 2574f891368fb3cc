"""The doctor of `am`, or of a Python server's command line, pinned to one root and database."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agent_mail_adapter.backends.am.process import Output, Runner
from agent_mail_adapter.backends.am.syntax import Syntax
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.models.receipt import Check
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.storage.operator_keys import key_variables

_MODULE = ("-m", "mcp_agent_mail.cli")
# Without the first, a Python server calls the network as it loads.
_SETTINGS = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LLM_ENABLED": "false", "COLUMNS": "500"}
_LINES_KEPT = 40
_HELP_SECONDS = 600


class Doctor:
    def __init__(self, site: Site, runner: Runner) -> None:
        self._site = site
        self._runner = runner
        self._is_am = runner.am == site.binding.am

    def run(self, *arguments: str) -> Output:
        is_python = not self._is_am and os.path.basename(self._runner.am).startswith("python")
        settings = _SETTINGS | dict.fromkeys(key_variables(self._site.call.home), "")
        return self._runner.run([*(_MODULE if is_python else ()), "doctor", *arguments], settings)

    def flags(self, command: str) -> set[str] | None:
        """Those of `doctor COMMAND`, if there is such a command."""
        if self._is_am:
            found = Syntax(self._runner, self._site.memory).find(["doctor", command])
            return set(found.flags) if found else None
        # A Python server takes seconds to load, and a preview, a grant and its use each ask.
        asked, now = [self._runner.am, command], time.time()
        kept = self._site.memory.get("doctor_help")
        if kept and kept["asked"] == asked and 0 <= now - kept["at"] < _HELP_SECONDS:
            return set(kept["flags"])
        output = self.run(command, "--help")
        if output.status or f"doctor {command}" not in output.text:
            return None
        flags = re.findall(r"--[a-z][\w-]*", output.text)
        self._site.memory.set("doctor_help", {"asked": asked, "at": now, "flags": flags})
        return set(flags)

    def repair_flags(self) -> set[str]:
        if (flags := self.flags("repair")) is None:
            raise refused("no_doctor", f"{self._runner.am} has no `doctor repair`.")
        return flags

    def failure(self, output: Output) -> Verdict:
        return self._runner.turned_away(output) or self._runner.write_failure(output)

    def findings(self) -> list[Check] | None:
        """What `doctor check` says, where it can say it in a known form."""
        if self._is_am and "--json" not in (self.flags("check") or ()):
            return None
        text = self.run("check", "--json").text
        with suppress(ValueError, KeyError, TypeError):
            return [
                Check(
                    name=printable(f"doctor: {found['name']}"),
                    result="passed" if found["status"] in ("ok", "info") else "failed",
                    detail=printable(found["message"]),
                )
                for found in json.loads(text)["diagnostics"]
            ]
        return None


def said(output: Output) -> list[str]:
    lines = filter(None, (printable(line).strip()[:300] for line in output.text.splitlines()))
    return [f"The doctor said: {line}" for line in lines][:_LINES_KEPT]


@contextmanager
def doctor_of(site: Site, program: str, root: Path, database: Path) -> Iterator[Doctor]:
    with closing(Runner(program, str(root), str(database), site.call.deadline)) as runner:
        yield Doctor(site, runner)
