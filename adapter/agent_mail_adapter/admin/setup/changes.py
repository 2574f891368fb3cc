"""The changes to users' files that install or remove a client's parts. Only `save` writes."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from agent_mail_adapter.admin.setup.json_text import JsonText
from agent_mail_adapter.admin.setup.toml_text import TomlText
from agent_mail_adapter.admin.setup.user_files import Overtaken, UserFile
from agent_mail_adapter.coding_clients import (
    CLIENTS,
    CodingClient,
    installation,
    launcher,
    parts,
    settings_files,
)
from agent_mail_adapter.coding_clients.base import SKILL, Kind, Part
from agent_mail_adapter.coding_clients.installation import Mark
from agent_mail_adapter.coding_clients.settings_files import BOM, Syntax, Unusable, at
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.patterns import windows
from agent_mail_adapter.state.journal import digest

_NO_FILE = "no file"
_ATTEMPTS = 5
_T = TypeVar("_T")
_NAMES: dict[Kind, str] = {
    "hook": "hooks",
    "server": "MCP server `ama`",
    "permission": "permission to use the MCP tools",
    "wait": "wait of up to 10 s for MCP servers to start",
    "verbosity": "setting `ui.errorVerbosity`, without which a reminder shows as a failure,",
    "status line": "status line `ama status --line`",
    "plugin": "plugin",
    "skill": "skill",
    "launcher": "script that starts `ama`",
}

_REPLACED_WHOLE = ("plugin", "launcher")
"""Their first line says that changes to them are lost."""


class _Theirs(Exception):
    """The user has something of their own in this part's place."""


def afresh(read_and_save: Callable[[], _T]) -> _T:
    """Run a function, and start over if a client has rewritten a file since it was read."""
    for _ in range(_ATTEMPTS):
        try:
            return read_and_save()
        except Overtaken as overtaken:
            file = str(overtaken)
    raise degraded("settings_left", f"{file} keeps changing; close its client, and call again.")


class Changes:
    """The pending changes to the clients' files, with set-up's record of what it wrote."""

    def __init__(self, home: str, deadline: Deadline) -> None:
        self.home, self.deadline = home, deadline
        self._before = installation.load(home)
        self.record = copy.deepcopy(self._before)
        self._files: dict[str, UserFile] = {}
        self.touches: list[str] = []
        self.hooked: dict[str, bool] = {}
        """The clients whose hooks are written, and whether each had none before."""
        self.unusable: dict[str, dict[str, str]] = {}
        """For each client, why each file that had to change was left alone."""
        self.theirs: list[str] = []
        """A sentence on each entry or file that is the user's own, and stays."""

    def install(
        self, coding: CodingClient, program: Sequence[str], tokens: Sequence[str], wakes: bool
    ) -> None:
        """Add or update a client's parts, and remove those that are no longer wanted."""
        client, places = coding.name, coding.user_paths()
        self.record.programs[client] = list(program)
        own_parts = parts.wanted(coding, program, self.home, tokens, wakes)
        wanted = {_place(_mark(client, part)) for part in own_parts}

        def is_outdated(mark: Mark) -> bool:
            # Another folder is another profile of the same client, which keeps its parts.
            is_here = mark.file in places or Path(mark.file).is_relative_to(places.skill)
            return is_here and _place(mark) not in wanted

        def hooks_are_left() -> bool:
            return places.hooks in self.unusable.get(client, {})

        self._remove(client, is_outdated)
        kinds = {mark.kind for mark in self.record.marks if mark.client == client}
        if coding.has_plugin() and kinds.isdisjoint(("hook", "server")):
            self._remove(client, lambda mark: mark.kind == "launcher")
        has_server = True
        for kind, grouped in groupby(own_parts, lambda part: part.kind):
            group = list(grouped)
            if kind in ("permission", "wait") and not has_server:
                continue  # It would be for some other server.
            if kind in ("status line", "verbosity") and hooks_are_left():
                continue
            where = places.skill if kind == "skill" else group[0].file
            verb = "update" if self._marks(kind, group[0].file) else "add"
            touch = f"{verb} the {_NAMES[kind]} for {coding.title} in {where}."
            is_done = False
            with self._together(client, kind, where, touch):
                for part in group:
                    self._put(client, part)
                is_done = True
            if kind in ("hook", "plugin") and touch in self.touches:
                self.hooked[client] = verb == "add"
            has_server = has_server and (is_done or kind != "server")

    def uninstall(self, client: str) -> None:
        self._remove(client, lambda mark: True)
        if client not in self.unusable:
            self.record.programs.pop(client, None)

    def save(self) -> None:
        """Write the files. The record comes first, so that a killed call wrote nothing unknown."""
        changed = [file for file in self._files.values() if file.text != file.before]
        made = (folder for file in changed if file.text for folder in file.missing_folders())
        self.record.folders = sorted({*self.record.folders, *made}, reverse=True)
        if changed:
            both = copy.copy(self.record)
            both.marks = list(dict.fromkeys([*self._before.marks, *both.marks]))
            both.blanks = {
                file: self._before.blanks.get(file, {}) | has for file, has in both.blanks.items()
            }
            installation.store(self.home, both)
        for file in self._files.values():
            file.remove_drafts()
        for file in changed:
            file.save(expected=file.before)
        for folder in self.record.folders:
            with suppress(OSError):  # It is not empty.
                os.rmdir(folder)
        self.record.folders = list(filter(os.path.isdir, self.record.folders))
        self.record.blanks = {file: has for file, has in self.record.blanks.items() if has}
        if changed or self.record != self._before:
            installation.store(self.home, self.record)

    @contextmanager
    def _together(self, client: str, kind: Kind, where: str, touch: str) -> Iterator[None]:
        """Keep all changes of the block, or none."""
        record = copy.deepcopy(self.record)
        texts = {path: file.text for path, file in self._files.items()}
        try:
            yield
            changed = [f for path, f in self._files.items() if f.text != texts.get(path, f.before)]
            for file in changed:
                file.require_writable()
                names_this_machine = kind == "launcher" or windows.IS_HOST
                if names_this_machine and not touch.startswith("remove"):
                    file.require_untracked(self.deadline)
        except (Unusable, _Theirs) as why:
            self.record = record
            for path, file in self._files.items():
                file.text = texts.get(path, file.before)
            if isinstance(why, Unusable):
                self.unusable.setdefault(client, {})[where] = str(why)
            elif (note := f"The {_NAMES[kind]} in {where} {why}.") not in self.theirs:
                self.theirs.append(note)
        else:
            # After an update, the marks of one kind no longer lie together.
            self.touches += [touch] if changed and touch not in self.touches else []

    def _file(self, path: str) -> UserFile:
        if path not in self._files:
            self._files[path] = UserFile(path)
        return self._files[path]

    def _marks(self, kind: Kind, file: str) -> list[Mark]:
        return [mark for mark in self.record.marks if (mark.kind, mark.file) == (kind, file)]

    @contextmanager
    def _editing(self, path: str, syntax: Syntax) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Give an editor of a file, and its settings as they were."""
        file, blanks = self._file(path), self.record.blanks.setdefault(path, {})
        text = file.text or ""
        settings = settings_files.parsed(text, syntax)
        editor = (TomlText if syntax == "toml" else JsonText)(text.removeprefix(BOM), blanks)
        yield editor, settings
        if editor.text == text.removeprefix(BOM):
            return
        settings_files.parsed(editor.text, syntax)
        if file.text is None:
            blanks[_NO_FILE] = None
        file.text = BOM * text.startswith(BOM) + editor.text
        if not file.text and _NO_FILE in blanks:
            file.text = blanks.pop(_NO_FILE)

    def _put(self, client: str, part: Part) -> None:
        mark = _mark(client, part)
        known = [each for each in self.record.marks if _place(each) == _place(mark)]
        if part.keys:
            with self._editing(part.file, part.syntax) as (editor, settings):
                is_own = self._put_entry(client, part, editor, at(settings, part.keys), bool(known))
        else:
            file = self._file(part.file)
            is_own = file.text is None or digest(file.text) in (each.content for each in known)
            if part.kind in _REPLACED_WHOLE:
                is_own = is_own or bool(known) or file.text == part.value
            if part.kind == "launcher":  # Its record may be lost, and its `ama` another.
                is_own = is_own or launcher.state_folder_in(launcher.name(self.home)) == self.home
            if not is_own and file.text != part.value:
                raise _Theirs("is not as set-up wrote it, and stays")
            file.text = part.value
        if is_own:
            clients = dict.fromkeys([*(each.client for each in known), client])
            fresh = [mark._replace(client=name) for name in clients]
            if fresh != known:
                self.record.marks = [m for m in self.record.marks if m not in known] + fresh

    def _put_entry(self, client: str, part: Part, editor: Any, has: Any, is_known: bool) -> bool:
        """Write a part into settings, and tell whether the entry is now set-up's."""
        if part.kind == "hook":
            own = parts.own_hooks(has, CLIENTS[client], self.home)
            if own and part.value in has:
                return True
            beside = [place for group, place in own if group == own[0][0]]
            if own and len(has[own[0][0]]["hooks"]) == len(beside):
                editor.put([*part.keys, own[0][0]], part.value)
                return True
            for place in reversed(beside):  # The user's own share the group, and keep its matcher.
                editor.remove([*part.keys, own[0][0], "hooks", place])
            # Last, because a client may tie each approval to a place in the list.
            editor.append(part.keys, part.value)
        elif part.kind == "permission":
            if isinstance(has, list) and part.value in has:
                return is_known
            editor.append(part.keys, part.value)
        elif has is None:
            editor.put(part.keys, part.value)
        elif part.kind in ("wait", "verbosity"):
            return is_known and bool(has == part.value)
        elif part.kind == "status line":
            if not (is_known and parts.is_own_status_line(has, CLIENTS[client], self.home)):
                return False
            if has["command"] != part.value["command"]:
                editor.put([*part.keys, "command"], part.value["command"])
        elif is_known and parts.is_own_server(has, self.home):
            merged = _merged(has, part.value) | CLIENTS[client].users_choices(has, part.value)
            if merged != has:
                editor.put(part.keys, merged)
        elif has != part.value:
            raise _Theirs("is not the one that set-up writes, and stays")
        return True

    def _remove(self, client: str, is_unwanted: Callable[[Mark], bool]) -> None:
        marks = [m for m in reversed(self.record.marks) if m.client == client and is_unwanted(m)]
        for (kind, where), group in groupby(marks, lambda mark: (mark.kind, _shown(mark))):
            touch = f"remove the {_NAMES[kind]} for {CLIENTS[client].title} from {where}."
            with self._together(client, kind, where, touch):
                for mark in group:
                    self.record.marks.remove(mark)
                    if all(
                        other.client == client
                        for other in self.record.marks
                        if _place(other) == _place(mark)
                    ):
                        self._take_out(mark)

    def _take_out(self, mark: Mark) -> None:
        """Remove a part, as far as it is still what set-up wrote."""
        if not mark.keys:
            file = self._file(mark.file)
            if (
                file.text is None
                or mark.kind in _REPLACED_WHOLE
                or digest(file.text) == mark.content
            ):
                file.text = None
            elif all(digest(file.text) != m.content for m in self._marks(mark.kind, mark.file)):
                self.theirs.append(f"{mark.file} has changes of yours, and stays.")
            return
        with self._editing(mark.file, mark.syntax) as (editor, settings):
            client, has = CLIENTS[mark.client], at(settings, mark.keys)
            is_own_wait = mark.kind in ("wait", "verbosity") and any(
                (part.kind, part.value) == (mark.kind, has) for part in client.server_extras()
            )
            if (
                is_own_wait
                or (mark.kind == "server" and parts.is_own_server(has, self.home))
                or (mark.kind == "status line" and parts.is_own_status_line(has, client, self.home))
            ):
                editor.remove(mark.keys)
            elif mark.kind == "permission" and isinstance(has, list) and mark.content in has:
                editor.remove([*mark.keys, has.index(mark.content)])
            elif mark.kind == "hook":
                for group, place in reversed(parts.own_hooks(has, client, self.home)):
                    # An empty group keeps later ones in their places, and so approved.
                    holds_a_place = client.approval_step and group < len(has) - 1
                    stays = holds_a_place or len(has[group]["hooks"]) > 1
                    editor.remove([*mark.keys, group, *(("hooks", place) if stays else ())])
                    del has[group]["hooks"][place]


def _mark(client: str, part: Part) -> Mark:
    content = part.value if part.kind == "permission" else "" if part.keys else digest(part.value)
    return Mark(client, part.kind, part.file, tuple(part.keys), part.syntax, content)


def _place(mark: Mark) -> tuple[str, ...]:
    """Identify where a part is, whatever its content and its client."""
    return (mark.file, *mark.keys, mark.content if mark.kind == "permission" else "")


def _shown(mark: Mark) -> str:
    folders = (each for each in Path(mark.file).parents if each.name == SKILL)
    return str(next(folders)) if mark.kind == "skill" else mark.file


def _merged(has: Any, wanted: Any) -> Any:
    """Bring an entry up to date, keeping what the user added to it."""
    if not (isinstance(has, dict) and isinstance(wanted, dict)):
        return wanted
    kept = {key: value for key, value in has.items() if key != "AMA_HOME"}  # The launcher has it.
    return kept | {key: _merged(has.get(key), value) for key, value in wanted.items()}
