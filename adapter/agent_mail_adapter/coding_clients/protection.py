"""Whether a client that was set up really runs its hooks in a repository."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agent_mail_adapter.coding_clients import installation, launcher, parts, settings_files
from agent_mail_adapter.coding_clients.base import (
    SET_UP_AGAIN,
    CodingClient,
    HooksOff,
    Settings,
    Unconfirmed,
)
from agent_mail_adapter.coding_clients.events import CHECK
from agent_mail_adapter.coding_clients.parts import HOOK_SECONDS, shell_line, shell_of
from agent_mail_adapter.coding_clients.settings_files import Unusable, at
from agent_mail_adapter.coding_clients.sightings import Seen, Sightings
from agent_mail_adapter.models.clock import Deadline, spoken_time
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.patterns import windows
from agent_mail_adapter.state import pauses, setups
from agent_mail_adapter.state.repository import Repository, same_folder

_OLDER_HOOK = re.compile(r"\bhook\b.*--client\b.*--require\b|\bhook\b.*--require\b.*--client\b")


def meaning_of_claims(are_on: bool) -> str:
    if are_on:
        return "while an agent is at work, others in its checkout are kept off the files it changed"
    return "two agents can edit one file, unless one of them has reserved it"


class Protection:
    """Examines one client in one repository, for set-up and `doctor`."""

    def __init__(
        self, client: CodingClient, repository: Repository, home: str, deadline: Deadline
    ) -> None:
        self.client, self.repository, self.home, self.deadline = client, repository, home, deadline
        self.paths, self.before_tool = client.user_paths(), client.event_name("before")
        self.sightings = Sightings(home, client, repository)

    def examine(self) -> str:
        """Say when the client was seen to fire its hooks, or raise `HooksOff` or `Unconfirmed`."""
        client = self.client
        program = installation.load(self.home).programs.get(client.name)
        if by_plugin := client.has_plugin():
            program = ["ama"]
        if not program:
            raise HooksOff("Set-up has not installed its hooks.")
        if not shutil.which(program[0]):
            remedy = "Put it on the PATH, where the plugin looks." if by_plugin else SET_UP_AGAIN
            raise HooksOff(f"The program {program[0]} is not there.", remedy)
        if not by_plugin:
            self._require_installed(program)
        words, levels = parts.hook_words(client, program), self._levels()
        command = parts.hook_command(client, program, self.home)
        seen = self.sightings.seen()
        if not seen.confirmed:
            client.require_enabled(levels, command)
        self._require_no_older_hook(levels)
        # Every hook has the same command, so one firing stands for all.
        self._fire(words, shell_line(client, words, None) if by_plugin else command)
        if not by_plugin:
            self._require_server(program)
        try:
            client.require_approved(self.repository.top, command, self._seconds())
        except Unconfirmed:
            if not seen.confirmed:
                raise
        source = "the plugin" if by_plugin else self.paths.hooks
        return self._as_seen(seen, f"all {len(client.events)} hooks of {source}")

    def _as_seen(self, seen: Seen, hooks: str) -> str:
        """Say when the client fired hooks that are in order, or raise `HooksOff`."""
        title, causes = self.client.title, self.client.usual_causes
        remedy = f"Restart {title} here, let it edit a file, and run `ama doctor`. {causes}".strip()
        found = setups.around(setups.load(self.home), self.repository.top)
        caveats = ""
        if not (found and found[0].claims):
            caveats = (
                f" Claims are off, so {meaning_of_claims(False)}; "
                "`ama-admin setup --claim-on-edit` turns them on."
            )
        caveats += pauses.note(self.home, self.repository.identity)
        if miss := self.sightings.miss():
            if miss.goes_on():
                raise HooksOff(f"{miss} It still runs, and its edits are not checked.", remedy)
            raise Unconfirmed(f"{miss} It has not been seen with them since.{caveats}", remedy)
        if seen.confirmed:
            fired = f"{title} was last seen to fire the hooks at {spoken_time(seen.confirmed)}."
            return fired + caveats if caveats else f"Protection is on: {fired}"
        so_far = f"{title} has not been seen to fire them here."
        if seen.fired:
            so_far = (
                f"{title} last fired one at {spoken_time(seen.fired)}, but none before a tool "
                "since it started with its present settings."
            )
        cause = f"Installed, and not yet confirmed: {hooks} answer a test. {so_far}{caveats}"
        raise Unconfirmed(cause, remedy)

    def _seconds(self) -> float:
        return min(HOOK_SECONDS, self.deadline.remaining())

    def _read(self, file: str, syntax: settings_files.Syntax) -> dict[str, Any]:
        try:
            return settings_files.read(file, syntax)
        except Unusable as why:
            raise HooksOff(f"{file} {why}.", "Mend it, and run `ama-admin setup` again.") from None

    def _require_installed(self, program: Sequence[str]) -> None:
        """Require the current hooks, and the launcher that they run."""
        wakes = bool(setups.waking(setups.load(self.home), self.client.name))
        # A waker may be left from a set-up that was undone, and does nothing.
        if (fault := self._outdated(program, wakes)) and self._outdated(program, True):
            raise HooksOff(f"{self.paths.hooks} {fault}.")
        if not (windows.IS_HOST or os.path.isfile(script := launcher.path(self.home))):
            raise HooksOff(f"{script}, which its hooks run, is not there.")

    def _outdated(self, program: Sequence[str], wakes: bool) -> str:
        """Say how the hooks' file differs from what set-up would write, if it does."""
        file, hooks = self.paths.hooks, parts.hook_parts(self.client, program, self.home, wakes)
        if hooks[0].kind == "plugin":
            with suppress(Unusable):
                if settings_files.text_of(file) == hooks[0].value:
                    return ""
            return "is missing, or is not the current plugin"
        settings = self._read(file, self.paths.syntax)
        lists = ((part, at(settings, part.keys)) for part in hooks)
        stale = [p.keys[-1] for p, has in lists if not (isinstance(has, list) and p.value in has)]
        return f"lacks the current hook for {listed(stale, 10)}" if stale else ""

    def _require_server(self, program: Sequence[str]) -> None:
        """Require an entry for `ama serve` that starts, and uses this state folder."""
        part = parts.server_part(self.client, program, self.home)
        if (entry := at(self._read(part.file, part.syntax), part.keys)) is None:
            raise HooksOff(f"The hooks fire, but {part.file} lacks the MCP server `ama`.")
        folder = parts.state_folder_of(entry)
        if isinstance(folder, str) and not same_folder(folder, self.home):
            raise HooksOff(
                f"The hooks fire, but the MCP server `ama` in {part.file} uses the state folder "
                f"{folder}, not {self.home}.",
                "Use one state folder (AMA_HOME) for all of a client's repositories.",
            )
        is_current = all(at(entry, [key]) == part.value.get(key) for key in ("command", "args"))
        marks = installation.load(self.home).marks
        if not is_current and any((m.kind, m.file) == (part.kind, part.file) for m in marks):
            raise HooksOff(
                f"The hooks fire, but the MCP server `ama` in {part.file} is not current."
            )
        command = at(entry, ("command", 0)) or at(entry, ["command"])
        if folder and not shutil.which(str(command)):
            raise HooksOff(
                f"The hooks fire, but the MCP server `ama` in {part.file} runs a program that is "
                "not there.",
                f"Take that server out of {part.file}. {SET_UP_AGAIN}",
            )

    def _levels(self) -> dict[str, Settings]:
        """Read the settings that apply here, each outranking those after it."""
        levels = {}
        for file in self.client.settings_in(self.repository):
            with suppress(Unusable):  # Then the client takes nothing from it either.
                levels[file] = settings_files.read(file, self.client.syntax_of(file))
        return levels

    def _require_no_older_hook(self, levels: Mapping[str, Settings]) -> None:
        for file, settings in levels.items():
            groups = at(settings, ("hooks", self.before_tool))
            if any(_OLDER_HOOK.search(found[2]) for found in parts.commands_in(groups)):
                raise HooksOff(
                    f"{file} has an `ama hook --require` hook, which does not know the agents' "
                    "own names and would deny their edits.",
                    f"Take that hook out of {file}.",
                )

    def _fire(self, words: list[str], line: str) -> None:
        """Run the hook as the client would, with an event that only tests it."""
        event, shell = self.before_tool, shell_of(self.client)
        command: str | list[str] = line if shell == "cmd" else [shell, "-c", line]
        env = None
        if windows.IS_HOST and not self.client.project_settings:  # Its plugin uses no shell.
            command, env = words, os.environ | {"AMA_HOME": self.home}
        check = {"hook_event_name": event, "cwd": self.repository.top, CHECK: True}
        try:
            done = subprocess.run(
                command,
                shell=isinstance(command, str),
                input=json.dumps(check).encode(),
                capture_output=True,
                cwd=self.repository.top,
                env=env,
                timeout=self._seconds(),
            )
        except subprocess.TimeoutExpired:
            raise HooksOff(f"The {event} hook did not answer in time.", "Call again.") from None
        except OSError as error:
            raise HooksOff(f"The {event} hook cannot be started ({error}).") from None
        answer = None
        with suppress(ValueError):
            answer = json.loads(done.stdout)
        if cause := at(answer, ["cause"]):
            remedy = "Mend that; `ama doctor` checks the server."
            raise HooksOff(f"The {event} hook fires, but will deny edits: {cause}", remedy)
        if at(answer, [CHECK]) != "passed":
            said = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
            raise HooksOff(f"The {event} hook gave no answer ({listed(said) or 'nor any error'}).")
