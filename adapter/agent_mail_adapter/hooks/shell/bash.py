"""Finds the files that a bash command plainly writes, without running it.

tree-sitter gives the statements. Its grammar cuts some words in two and binds a redirection to a
whole list, so words are read from the source, and lists are flattened before they are followed.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import islice
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from agent_mail_adapter.coding_clients.events import patched
from agent_mail_adapter.hooks.shell.programs import (
    MAX_NAMES,
    PROGRAMS,
    UNKNOWN,
    WRAPPERS,
    Arguments,
    Disk,
    ShellEdit,
)
from agent_mail_adapter.hooks.shell.words import MARK, MAX_WORDS, UNMARK, expand_braces, expand_glob
from agent_mail_adapter.state.repository import Repository

MAX_DEPTH = 40
MAX_STEPS = 10_000
"""How many statements are followed, counting each turn of a loop."""
MAX_SECONDS = 3.0
"""For how much of the processor's time a command is followed."""
MAX_WORD_LENGTH = 8_192
"""For the value of a variable, and for a word whose braces are expanded."""
MAX_PARSED_BYTES = 256 << 10
"""Heredocs do not count."""

_BASH = Language(tree_sitter_bash.language())
_HEREDOC = re.compile(rb"""(?<!<)<<(-?)[ \t]*('[^'\n]+'|"[^"\n]+"|\\?[\w.@%+-]+)""")
_LINE_END = re.compile(rb"(?<!\\)\n")
_PIECE = re.compile(
    r"""'(?P<single>[^']*)'|\$'(?P<ansi>(?:[^'\\]|\\.)*)'|(?P<quote>")|\\(?P<escaped>.)"""
    r"|\$(?P<name>[A-Za-z_]\w*)|\$\{(?P<braced>[A-Za-z_]\w*)\}|(?P<pwd>\$\(pwd\)|`pwd`)"
    r"|(?P<top>(?:\$\(|`)git rev-parse --show-toplevel(?: 2> ?/dev/null)?[)`])"
    r"|(?P<unknown>`|\$[\w({\[@*#?$!-]|[<>]?\()|.",
    re.DOTALL | re.ASCII,
)
_SUBSTITUTION = re.compile(r"\\[$`\\]|\$\(([^()]*)\)|`([^`]*)`")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_BREAK = "\4"
"""Stands where an unquoted variable splits a word."""
_SHARE_FOR_ALL_LOOPS = 0.95
_SHARE_FOR_LOOPS = 2 / 3
_FOLDER_CHANGES = ("cd", "pushd", "popd")
_SHELLS = ("bash", "sh", "zsh", "dash")
_PATCHES = ("apply_patch", "applypatch")
_SETTERS = ("read", "mapfile", "readarray", "getopts", "let")
_FOLLOWED = {*PROGRAMS, *WRAPPERS, *_FOLDER_CHANGES, *_SHELLS, *_PATCHES, *_SETTERS}
_FOLLOWED |= {"eval", "printf"}
"""The arguments of any other program do not matter, and so are not expanded."""
_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command")
_REDIRECTS = ("file_redirect", "herestring_redirect", "heredoc_redirect")
_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
_BLOCKS = ("program", "compound_statement", "do_group", "variable_assignments")
_ALTERNATIVES = ("elif_clause", "else_clause", "case_item")
_QUESTION = re.compile(r"\[|(?:test|grep|false|which|command|cmp|diff)\b")

_Stage = tuple[Node, list[Node]]
"""A command of a pipeline, with the redirections that follow it."""


def followed(command: str, folder: str) -> Disk:
    """Follow a command. A part that cannot be judged does nothing; the other parts still count."""
    disk = Disk(UNKNOWN, {}, {}, [], {})
    variables = {"HOME": os.path.expanduser("~"), "PWD": disk.path(folder)}
    disk.inside(folder)
    _Shell(disk, variables).run(command)
    return disk


def edits_in_command(command: str, folder: str) -> list[ShellEdit]:
    """List what a command plainly writes, with absolute paths."""
    return list(followed(command, folder).edits)


class _Budget:
    """The steps and the time that one command may take, however its loops and globs multiply."""

    def __init__(self) -> None:
        self.steps, self._began = 0, time.thread_time()

    def used(self) -> float:
        """Return the share that is gone."""
        return max(self.steps / MAX_STEPS, (time.thread_time() - self._began) / MAX_SECONDS)


def _parse(source: bytes) -> Node:
    # The grammar lacks `<>` and misreads escapes. Each stand-in has the length of what it hides.
    masked = re.sub(rb"\\[ -&(-~]", b"__", source).replace(b"<>", b">>")
    # Some input makes the parser read the same bytes over and over, so its reading is rationed.
    ration = iter(range(2_000 + len(source) // 32))

    def read(start: int, _: object) -> bytes:
        return b"" if next(ration, None) is None else masked[start : start + 256]

    root = Parser(_BASH).parse(read).root_node
    if next(ration, None) is None:
        raise ValueError("too costly to parse")
    return root


class _Heredoc(NamedTuple):
    text: str
    expands: bool


class _Script:
    """A parsed command, whose heredocs are set aside: the grammar is slow and often wrong there."""

    source: bytes

    def __init__(self, command: str) -> None:
        whole = command.encode(errors="surrogateescape")
        only_text: set[int] = set()
        for _ in range(20):
            starts = self._lift_heredocs(whole, only_text)
            if len(self.source) > MAX_PARSED_BYTES:
                cut = self.source.rfind(b"\n", 0, MAX_PARSED_BYTES) + 1
                self.source = self.source[:cut]
            self.root = _parse(self.source)
            mistaken = [start for at, start in starts.items() if not self._is_redirect(at)]
            if not mistaken:
                return
            only_text.update(mistaken)
        raise ValueError("too many heredocs in quotes")

    def _is_redirect(self, at: int) -> bool:
        node = self.root.descendant_for_byte_range(at, at + 1)
        return at >= len(self.source) or (node is not None and node.type == "<")

    def _lift_heredocs(self, whole: bytes, only_text: set[int]) -> dict[int, int]:
        """Put `<_` for each heredoc, and return where each is now and where it was."""
        self.heredocs: dict[int, _Heredoc] = {}
        source, starts, done, searches = bytearray(), {}, 0, iter(range(200))
        while (first := _HEREDOC.search(whole, done)) and (
            line := _LINE_END.search(whole, first.end())
        ):
            body = line.end()
            for found in _HEREDOC.finditer(whole, first.start(), line.start()):
                if found.start() in only_text or next(searches, None) is None:
                    continue
                word = found[2].strip(b"'\"\\")
                ending = b"\n" + (b"\t*" if found[1] else b"") + re.escape(word) + rb"\r?(\n|\Z)"
                if end := re.compile(ending).search(whole, body - 1):
                    source += whole[done : found.start()]
                    starts[len(source)] = found.start()
                    text = whole[body : end.start() + 1].decode(errors="surrogateescape")
                    self.heredocs[len(source)] = _Heredoc(text, expands=word == found[2])
                    source += b"<_"
                    done, body = found.end(), end.end()
            source += whole[done : line.end()]
            done = body
        self.source = bytes(source) + whole[done:]
        return starts

    def text(self, node: Node) -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="surrogateescape")

    def words(self, nodes: list[Node]) -> list[str]:
        """List words as typed. Nodes that touch are one word, and the 0 of `0>` is none."""
        spans: list[list[int]] = []
        for node in nodes:
            start, end = node.start_byte, node.end_byte
            if spans and not self.source[spans[-1][1] : start].replace(b"\\\n", b""):
                spans[-1][1] = end
            elif start < end and self.source[start : end + 1] not in (b"0>", b"0<"):
                spans.append([start, end])
        return [self.source[start:end].decode(errors="surrogateescape") for start, end in spans]


def _program(word: str) -> str:
    return os.path.basename(word).removesuffix(".exe")


def _pipelines(node: Node) -> list[tuple[str, list[_Stage]]]:
    """Flatten a list into its pipelines, each with the operator before it."""
    pipelines: list[tuple[str, list[_Stage]]] = [("", [])]
    waiting = [node]
    while waiting:
        node, stages = waiting.pop(), pipelines[-1][1]
        if node.type in _CHAINS:
            waiting += reversed(node.children)
        elif node.type in ("&&", "||"):
            pipelines.append((node.type, []))
        elif node.type in _REDIRECTS:
            if not stages:
                stages.append((node, []))
            stages[-1][1].append(node)
        elif node.is_named and node.type != "comment":
            stages.append((node, []))
    return pipelines


class _Shell:
    """What one shell process knows. The working folder is the variable PWD."""

    script: _Script

    def __init__(self, disk: Disk, variables: dict[str, str]) -> None:
        self.shared, self.variables, self.budget = disk, variables, _Budget()
        self.functions: dict[str, tuple[_Script, Node]] = {}
        self.depth = 0

    @property
    def disk(self) -> Disk:
        return self.shared._replace(folder=self.variables.get("PWD", UNKNOWN))

    @contextmanager
    def subshell(self) -> Iterator[None]:
        kept = dict(self.variables), dict(self.functions)
        try:
            yield
        finally:
            self.variables, self.functions = kept

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Follow code that may not run: the variables that it changes are no longer known."""
        before = dict(self.variables)
        try:
            yield
        finally:
            self._keep_what_agrees(before)

    def _keep_what_agrees(self, other: dict[str, str]) -> None:
        pairs = self.variables.items()
        self.variables = {name: own if other.get(name) == own else UNKNOWN for name, own in pairs}

    def run(self, command: str) -> None:
        with suppress(ValueError):
            if not re.search("[\1-\4]", command):
                script = _Script(command.replace(UNKNOWN, "${?}"))
                self._follow_in(script, script.root)

    def _follow_in(self, script: _Script, node: Node) -> None:
        outer, self.script = getattr(self, "script", script), script
        self.follow(node)
        self.script = outer

    def follow(self, node: Node, redirects: list[Node] | None = None) -> None:
        self.budget.steps += 1
        if self.depth >= MAX_DEPTH or self.budget.used() > 1:
            self.variables = {}
            return
        self.depth += 1
        try:
            self._statement(node, redirects or [])
        except (OSError, ValueError, RecursionError, re.error):
            self.variables = {}
        self.depth -= 1

    def _statement(self, node: Node, redirects: list[Node]) -> None:
        kind = node.type
        if kind == "command":
            self._command(node, redirects)
            return
        self._redirect(redirects or ([node] if kind in _REDIRECTS else []))
        if kind in _CHAINS:
            self._chain(node)
        elif kind in _SUBSHELLS:
            with self.subshell():
                self._block(node)
        elif kind in (*_BLOCKS, *_ALTERNATIVES):
            self._block(node)
        elif kind in ("if_statement", "while_statement", "case_statement", "c_style_for_statement"):
            with self.branch():
                self._block(node)
        elif kind == "for_statement":
            self._loop(node)
        elif kind == "function_definition":
            name, body = map(node.child_by_field_name, ("name", "body"))
            if name and body:
                self.functions[self.script.text(name)] = self.script, body
        elif kind == "ERROR":
            self.variables = {}
        elif kind not in _REDIRECTS:
            self._substitutions(node)
            if kind in ("variable_assignment", "declaration_command", "unset_command"):
                self._declare(node)

    def _block(self, node: Node) -> None:
        children, before = node.children, self.variables
        for index, child in enumerate(children):
            if child.type == "then" or (index == 0 and node.type == "case_statement"):
                before = dict(self.variables)
            if child.type == "ERROR":
                # An open quote or heredoc can make the text after it look like commands.
                self.variables = {}
                return
            if not child.is_named or child.type == "comment":
                continue
            if child.type in _ALTERNATIVES:
                other, self.variables = self.variables, dict(before)
                self.follow(child)
                self._keep_what_agrees(other)
            elif index + 1 < len(children) and children[index + 1].type == "&":
                with self.subshell():
                    self.follow(child)
            else:
                self.follow(child)

    def _chain(self, node: Node) -> None:
        """Follow a list. What comes before `&&` is taken to succeed, unless it is a test."""
        with ExitStack() as doubts:
            for operator, stages in _pipelines(node):
                with self.branch() if operator == "||" else nullcontext():
                    self._pipeline(stages)
                if stages and _QUESTION.match(self.script.text(stages[-1][0])):
                    doubts.enter_context(self.branch())

    def _pipeline(self, stages: list[_Stage]) -> None:
        if len(stages) == 1:
            self.follow(*stages[0])
            return
        for stage in stages:
            with self.subshell():
                self.follow(*stage)

    def _loop(self, node: Node) -> None:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        values = node.children_by_field_name("value")
        for value in values:
            self._substitutions(value)
        if name and body:
            left = 1 - self.budget.used()
            limit = min(_SHARE_FOR_ALL_LOOPS, 1 - left * (1 - _SHARE_FOR_LOOPS))
            for word in self._expand(self.script.words(values)) if values else [UNKNOWN]:
                # One last turn stands for the rest, so that what follows the loop is still read.
                is_last = self.budget.used() > limit
                self.variables[self.script.text(name)] = UNKNOWN if is_last else word
                self.follow(body)
                if is_last:
                    break

    def _substitutions(self, node: Node) -> None:
        waiting = [node]
        while waiting:
            node = waiting.pop()
            if node.type in _SUBSHELLS:
                # The grammar can take the arithmetic `$((a > b))` for a subshell.
                if not self.script.source.startswith(b"$((", node.start_byte):
                    self.follow(node)
            elif node.type != "ERROR":
                waiting += reversed(node.named_children)

    def _declare(self, node: Node) -> None:
        words = self.script.words([node] if node.type == "variable_assignment" else node.children)
        is_plain = not any(word.startswith("-") for word in words)
        for word in words:
            if (found := _ASSIGNMENT.fullmatch(word)) and is_plain:
                start = self.variables.get(found[1], UNKNOWN) if found[2] else ""
                value = start + self._unquote(found[3], splits=False).translate(UNMARK)
                self.variables[found[1]] = value if len(value) <= MAX_WORD_LENGTH else UNKNOWN
            elif words[0] != "export" or found:
                self.variables[re.split(r"\W", word)[0]] = UNKNOWN

    def _unquote(self, word: str, *, splits: bool = True) -> str:
        text, is_quoted = "", False
        at = 1 if word == "~" or word.startswith("~/") else 0
        if word.startswith("~"):
            text = self.variables.get("HOME", UNKNOWN) if at else UNKNOWN
        while piece := _PIECE.match(word, at):
            if len(text) > MAX_PARSED_BYTES:
                return UNKNOWN
            kind, at = piece.lastgroup, piece.end()
            value = piece[kind or 0]
            if is_quoted and (kind in ("single", "ansi") or piece[0] in ("(", "<(", ">(")):
                text, at = text + piece[0][0], piece.start() + 1
            elif kind == "unknown" or (kind == "ansi" and "\\" in value):
                return text + UNKNOWN
            elif kind == "quote":
                is_quoted = not is_quoted
            elif kind == "escaped":
                if value != "\n":
                    text += piece[0] if is_quoted and value not in '$`"\\' else value
            elif kind in ("name", "braced", "pwd", "top"):
                value = self.variables.get("PWD" if kind in ("pwd", "top") else value, UNKNOWN)
                if kind == "top" and UNKNOWN not in value:
                    value = found.top if (found := Repository(value)).git_dir else UNKNOWN
                if splits and not is_quoted:
                    value = re.sub("[ \t\n]+", _BREAK, value).translate(MARK)
                    value = UNKNOWN if "IFS" in self.variables else value
                text += value
            else:
                text += value if kind or is_quoted else value.translate(MARK)
        return text

    def _expand(self, typed: list[str]) -> list[str]:
        words: list[str] = []
        for word in typed:
            is_plain = len(word) > MAX_WORD_LENGTH or "$(" in word or "`" in word
            for one in [word] if is_plain else islice(expand_braces(word), MAX_WORDS):
                if len(words) > MAX_NAMES or self.budget.used() > 1:
                    return [*words, UNKNOWN]
                fields = [field for field in self._unquote(one).split(_BREAK) if field]
                for field in fields or ([""] if re.search("['\"]", one) else []):
                    words += expand_glob(self.disk, field)
        return words

    def _redirect(self, redirects: list[Node]) -> tuple[list[str], str | None]:
        """Follow redirections. Return the arguments among them, and any standard input."""
        arguments, given = [], None
        for node in redirects:
            self._substitutions(node)
            operator = next((child for child in node.children if not child.is_named), None)
            if operator is None or node.has_error or node.type == "heredoc_redirect":
                continue
            words = self.script.words(
                [child for child in node.children if child.start_byte >= operator.end_byte]
            )
            is_closing = operator.type.endswith("-")
            arguments += words[0 if is_closing else 1 :]
            if heredoc := self.script.heredocs.get(operator.start_byte):
                given = self._heredoc(heredoc)
            elif operator.type == "<<<" and words:
                given = self._unquote(words[0], splits=False).translate(UNMARK)
            elif ">" in operator.type and not is_closing:
                targets = self._expand(words[:1])
                if len(targets) == 1 and not (
                    operator.type == ">&" and re.fullmatch(r"\d*-?", targets[0])
                ):
                    self.disk.write(targets[0])
        return arguments, given

    def _heredoc(self, heredoc: _Heredoc) -> str:
        """Follow the commands in a heredoc's text. Unless its word is quoted, backticks run."""
        text = heredoc.text if heredoc.expands else ""
        for found in islice(_SUBSTITUTION.finditer(text), MAX_WORDS):
            if command := found[1] or found[2]:
                with self.subshell():
                    self.run(command)
        return heredoc.text

    def _command(self, node: Node, redirects: list[Node]) -> None:
        parts: list[Node] = []
        assignments: list[Node] = []
        own = []
        for child in node.children:
            if child.type in _REDIRECTS:
                own.append(child)
                continue
            if child.type == "ERROR":
                return
            self._substitutions(child)
            (assignments if child.type == "variable_assignment" else parts).append(child)
        typed = self.script.words(parts)
        # Globs are expanded before a redirection makes its file.
        words = self._expand(typed[:1])
        if not words or _program(words[0]) in _FOLLOWED:
            words += self._expand(typed[1:])
        more, given = self._redirect([*own, *redirects])
        words += self._expand(more)
        if not typed:
            for assignment in assignments:
                self._declare(assignment)
        elif words and words[0] in self.functions:
            self._follow_in(*self.functions[words[0]])
        else:
            self._call(words, given)

    def _call(self, words: list[str], given: str | None) -> None:
        if not words:
            return
        name, rest = _program(words[0]), words[1:]
        if "/" in words[0] and not re.match(r"(?:/.*)?/s?bin/|.*:/", words[0]):
            return  # A script of the project, whatever its name.
        if name in PROGRAMS:
            PROGRAMS[name](self.disk, rest)
        elif name in WRAPPERS:
            self._unwrap(name, rest, given)
        elif name in _FOLDER_CHANGES:
            self._change_folder(name, rest)
        elif name in _SHELLS:
            self._inner_shell(rest, given)
        elif name in _PATCHES:
            for path, removes in patched(rest[0] if rest else given or ""):
                self.disk.write(path, removes=removes)
        elif name == "eval":
            self.run(command := " ".join(rest))
            if UNKNOWN in command:  # Such code sets up an environment, and stays in its folder.
                self._keep_only_folders()
        elif name in _SETTERS or (name == "printf" and rest[:1] == ["-v"]):
            self.variables.update({re.split(r"\W", word)[0]: UNKNOWN for word in rest})

    def _keep_only_folders(self) -> None:
        self.variables = {name: self.variables.get(name, UNKNOWN) for name in ("HOME", "PWD")}

    def _unwrap(self, name: str, words: list[str], given: str | None) -> None:
        wrapper = WRAPPERS[name]
        arguments = Arguments(words, wrapper.valued, in_order=True)
        if arguments.has(wrapper.unjudged):
            return
        words = arguments.operands[wrapper.own_operands :]
        while words and (_ASSIGNMENT.match(words[0]) or words[0] == "{"):
            words = words[1:]
        if wrapper.is_builtin:
            self._call(words, given)
            return
        with self.subshell():
            if (folder := arguments.value(wrapper.changes_folder)) is not None:
                self.variables["PWD"] = self.disk.inside(folder).folder
            self._call(words, given)

    def _inner_shell(self, words: list[str], given: str | None) -> None:
        arguments = Arguments(words, "o O rcfile init-file", in_order=True)
        if arguments.has("c"):
            given = next(iter(arguments.operands), None)
        elif arguments.operands:
            return
        if given and not arguments.has("n"):
            with self.subshell():
                self._keep_only_folders()
                self.functions = {}
                self.run(given)

    def _change_folder(self, name: str, words: list[str]) -> None:
        known, arguments = self.variables, Arguments(words)
        here, stack = known.get("PWD", UNKNOWN), known.get("DIRSTACK", UNKNOWN)
        if name == "popd":
            known["DIRSTACK"], _, target = stack.rpartition(_BREAK)
            target = UNKNOWN if words else target
        else:
            home = known.get("HOME", UNKNOWN) if name == "cd" else UNKNOWN
            target = next(iter(arguments.operands), home)
            target = known.get("OLDPWD", UNKNOWN) if target == "-" else target
        if name == "pushd":
            known["DIRSTACK"] = stack + _BREAK + here
        if arguments.has("n") or "CDPATH" in known or UNKNOWN in target or not target:
            target = UNKNOWN
        elif arguments.has("P") and self.disk.is_folder(target):
            target = os.path.realpath(self.disk.path(target))
        elif here != UNKNOWN and not os.path.isabs(target):
            # `cd ..` leaves a linked folder by the way that it was entered.
            target = os.path.normpath(os.path.join(here, target))
        known["OLDPWD"], known["PWD"] = here, self.disk.inside(target).folder
