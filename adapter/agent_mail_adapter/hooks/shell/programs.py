"""Predicts what each well-known program writes, given its expanded arguments."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

UNKNOWN = "\0"
"""Stands in a word for a part that only running the command would tell."""
MAX_NAMES = 10_000
"""How many names on the disk one glob or one copied folder may look at."""


class ShellEdit(NamedTuple):
    path: str
    removes: bool = False
    """The name itself is taken away or replaced, so a symbolic link is not followed."""
    whole_folder: bool = False
    """Everything below it is affected."""


class GitCall(NamedTuple):
    folder: str
    action: str
    words: list[str]
    settings: list[str]
    """The values of its `-c` options."""


class Removal(NamedTuple):
    """A step after which the content of a file, or of all below a folder, is gone."""

    path: str


class Disk(NamedTuple):
    """The disk as seen from a folder, with what the command has made so far."""

    folder: str
    edits: dict[ShellEdit, None]
    made: dict[str, bool]
    """Whether each new name is a folder."""
    steps: list[GitCall | Removal]
    """What may take uncommitted changes, in order."""
    folders: dict[str, None]
    """Those that the command has entered."""

    def path(self, word: str) -> str:
        """Make a word an absolute path, or else UNKNOWN."""
        if os.name == "nt":  # Elsewhere no command pays for loading the patterns.
            from agent_mail_adapter.patterns import windows

            word = windows.plain(word)
        whole = os.path.join(self.folder, word)
        if not word or UNKNOWN in whole or len(whole) > 4096 or not os.path.isabs(whole):
            return UNKNOWN
        before, dots, after = (whole + "/").rpartition("/../")
        real = dots and os.path.realpath(before + dots)
        if real and real != os.path.realpath(os.path.normpath(before + dots)):
            whole = os.path.join(real, after)
        return os.path.normpath(whole)

    def inside(self, word: str) -> "Disk":
        if not self.is_folder(word):
            return self._replace(folder=UNKNOWN)
        self.folders[folder := self.path(word)] = None
        return self._replace(folder=folder)

    def exists(self, word: str) -> bool:
        return (path := self.path(word)) in self.made or os.path.lexists(path)

    def is_folder(self, word: str) -> bool:
        return self.made.get(path := self.path(word), False) or os.path.isdir(path)

    def is_tree(self, word: str) -> bool:
        """Tell whether a word names a folder itself, and not a link to one."""
        return self.is_folder(word) and (word.endswith("/") or not os.path.islink(self.path(word)))

    def files_below(self, word: str) -> Iterator[str]:
        top = self.path(word)
        names = (
            os.path.join(folder, name) if name else ""
            for folder, _, files in os.walk(top)
            for name in ("", *files)
        )
        return (name[len(top) :].lstrip(os.sep) for name in islice(names, MAX_NAMES) if name)

    def write(self, word: str, *, removes: bool = False, whole_folder: bool = False) -> None:
        path = self.path(word)
        # Ordinary files are kept in /dev/shm.
        if path == UNKNOWN or re.match("/dev/(?!shm/)|/proc/", word) or _is_device(path):
            return
        if whole_folder or not (self.is_tree(word) if removes else self.is_folder(word)):
            self.edits[ShellEdit(path, removes, whole_folder)] = None
            self.made[path] = whole_folder

    def wipe(self, word: str, *, removes: bool = True, whole_folder: bool = False) -> None:
        """Write so that nothing is left of what was there."""
        self.write(word, removes=removes, whole_folder=whole_folder)
        path = self.path(word)
        if ShellEdit(path, removes, whole_folder) in self.edits and os.path.lexists(path):
            folder, name = os.path.split(path) if removes and not whole_folder else (path, "")
            self.steps.append(Removal(os.path.normpath(f"{os.path.realpath(folder)}/{name}")))


def _is_device(path: str) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


class Arguments:
    """Reads options as GNU programs do, but passes over those that it was not told of."""

    def __init__(
        self, words: list[str], valued: str = "", attached: str = "", *, in_order: bool = False
    ) -> None:
        """`valued` options take a value; `attached` ones only the rest of their own word."""
        self.options: list[tuple[str, str]] = []
        self.operands: list[str] = []
        self.before_dashes: int | None = None
        takes_value, rest = valued.split(), iter(words)
        for word in rest:
            if word == "--":
                self.before_dashes = len(self.operands)
                self.operands += rest
            elif word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                is_apart = name in takes_value and not equals
                self.options.append((name, next(rest, "") if is_apart else value))
            elif word.startswith("-") and word != "-":
                for end, letter in enumerate(word[1:], 2):
                    if letter in takes_value or letter in attached:
                        value = word[end:] or ("" if letter in attached else next(rest, ""))
                        self.options.append((letter, value))
                        break
                    self.options.append((letter, ""))
            else:
                self.operands += [word, *rest] if in_order else [word]
        if self.has("help version"):
            self.options, self.operands = [("help", "")], []

    def values(self, names: str) -> list[str]:
        wanted = names.split()
        return [value for name, value in self.options if name in wanted]

    def value(self, names: str) -> str | None:
        return next(reversed(self.values(names)), None)

    def has(self, names: str) -> bool:
        return self.value(names) is not None


def _in_place(disk: Disk, files: list[str], backup: str, *, removes: bool = True) -> None:
    for file in filter(disk.exists, files):
        disk.write(file, removes=removes)
        if backup:
            disk.write(backup.replace("*", file) if "*" in backup else file + backup, removes=True)


def _sed(disk: Disk, words: list[str]) -> None:
    given = Arguments(words, "e f l expression file line-length", "i")
    if (backup := given.value("i in-place")) is not None:
        scripts = 0 if given.has("e f expression file") else 1
        # BSD's suffix is a word of its own, and then the script is one more name that is no file.
        _in_place(disk, given.operands[scripts:], backup, removes=not given.has("follow-symlinks"))


def _perl(disk: Disk, words: list[str]) -> None:
    given = Arguments(words, "e E I", "iMmFCDdx", in_order=True)
    if given.has("i") and given.has("p n a F") and not given.has("c v h"):
        _in_place(disk, given.operands[0 if given.has("e E") else 1 :], given.values("i")[-1])


def _each(disk: Disk, words: list[str], valued: str = "") -> None:
    given = Arguments(words, valued)
    for file in given.operands:
        if disk.exists(file) or not given.has("c no-create"):
            disk.write(file)


def _remove(disk: Disk, words: list[str]) -> None:
    given = Arguments(words)
    for name in filter(disk.exists, given.operands):
        is_whole = given.has("r R recursive") and disk.is_tree(name)
        disk.wipe(name, whole_folder=is_whole)


def _mkdir(disk: Disk, words: list[str]) -> None:
    for name in Arguments(words, "m mode").operands:
        path = disk.path(name)
        while path != UNKNOWN and not disk.exists(path):
            disk.made[path] = True
            path = os.path.dirname(path)


_PLACING = "t S target-directory suffix"


def _placed(disk: Disk, given: Arguments, *, into_links: bool = True) -> Iterator[tuple[str, str]]:
    """Yield each source of `cp` and the like, with the name that it gets."""
    sources, target = given.operands, given.value("t target-directory")
    if target is None:
        if len(sources) < 2:
            return
        *sources, target = sources
        is_folder = disk.is_folder(target) if into_links else disk.is_tree(target)
        if given.has("T no-target-directory") or not (is_folder or UNKNOWN in target):
            if len(sources) == 1 and (not target.endswith("/") or disk.is_folder(sources[0])):
                yield sources[0], target
            if not target.endswith("/") or disk.is_folder(sources[0]):
                return
    for source in sources:
        name = source if given.has("parents") else os.path.basename(source.rstrip("/"))
        yield source, f"{target}/{UNKNOWN if UNKNOWN in source else name}"


def _keeps_existing(given: Arguments) -> bool:
    return given.has("n no-clobber") or given.value("update") == "none"


def _copy(disk: Disk, words: list[str]) -> None:
    given = Arguments(words, _PLACING)
    for source, target in _placed(disk, given):
        targets = [target]
        if disk.is_folder(source):
            if not given.has("r R a recursive archive"):
                continue
            if not disk.exists(target):
                disk.write(target, whole_folder=True)
                continue
            # The other files of a folder that is there already stay as they are.
            targets = [f"{target}/{name}" for name in disk.files_below(source)]
        for name in targets:
            if not (_keeps_existing(given) and disk.exists(name)):
                disk.wipe(name, removes=given.has("remove-destination"))


def _move(disk: Disk, words: list[str]) -> None:
    given = Arguments(words, _PLACING)
    for source, target in _placed(disk, given):
        if not (_keeps_existing(given) and disk.exists(target)):
            is_whole = disk.is_tree(source)
            disk.write(source, removes=True, whole_folder=is_whole)
            (disk.write if is_whole else disk.wipe)(target, removes=True, whole_folder=is_whole)


def _install(disk: Disk, words: list[str]) -> None:
    given = Arguments(words, f"{_PLACING} m o g mode owner group")
    if given.has("d directory"):
        _mkdir(disk, ["--", *given.operands])
        return
    for _, target in _placed(disk, given):
        disk.wipe(target)


def _link(disk: Disk, words: list[str]) -> None:
    given = Arguments(words, _PLACING)
    if len(given.operands) == 1 and not given.has("t target-directory"):
        given.operands.append(".")
    for _, target in _placed(disk, given, into_links=not given.has("n h no-dereference")):
        if given.has("f force") or not disk.exists(target):
            disk.wipe(target)


def _dd(disk: Disk, words: list[str]) -> None:
    for word in Arguments(words).operands:
        if word.startswith("of="):
            disk.write(word[3:])


def _sort(disk: Disk, words: list[str]) -> None:
    disk.write(Arguments(words, "o k t S T output").value("o output") or "")


def _patch(disk: Disk, words: list[str]) -> None:
    given = Arguments(
        words, "p i o d r F B D V Y z g strip input output directory reject-file fuzz suffix prefix"
    )
    if given.has("dry-run C check v"):
        return
    disk = disk.inside(given.value("d directory") or ".")
    file = given.value("o output") or next(iter(given.operands), "-")
    if file != "-":
        disk.write(file, removes=True)


def _git(disk: Disk, words: list[str]) -> None:
    settings = []
    while words and words[0].startswith("-"):
        if words[0] == "-C" and words[1:]:
            disk = disk.inside(words[1])
        elif words[0] == "-c":
            settings += words[1:2]
        elif words[0] not in ("-P", "--no-pager", "--no-optional-locks"):
            return
        words = words[2 if words[0] in ("-C", "-c") else 1 :]
    if words[:1] == ["mv"]:
        if not (given := Arguments(words[1:])).has("h n dry-run"):
            _move(disk, [*([] if given.has("f force") else ["-n"]), "--", *given.operands])
    elif words and disk.folder != UNKNOWN:
        disk.steps.append(GitCall(disk.folder, words[0], words[1:], settings))


PROGRAMS: dict[str, Callable[[Disk, list[str]], None]] = {
    "cp": _copy,
    "dd": _dd,
    "git": _git,
    "gsed": _sed,
    "install": _install,
    "ln": _link,
    "mkdir": _mkdir,
    "mv": _move,
    "patch": _patch,
    "perl": _perl,
    "rm": _remove,
    "sed": _sed,
    "sort": _sort,
    "tee": _each,
    "touch": partial(_each, valued="d r t date reference time"),
    "truncate": partial(_each, valued="s r size reference"),
    "unlink": _remove,
}


class Wrapper(NamedTuple):
    """A program that runs the command in its arguments."""

    valued: str = ""
    unjudged: str = ""
    """With these options it runs nothing, or runs it in a way that is not followed."""
    changes_folder: str = ""
    own_operands: int = 0
    is_builtin: bool = False


WRAPPERS = {
    "builtin": Wrapper(is_builtin=True),
    "command": Wrapper(unjudged="v V", is_builtin=True),
    "env": Wrapper("u C unset chdir", "S split-string", "C chdir"),
    "exec": Wrapper("a"),
    "nice": Wrapper("n adjustment"),
    "nohup": Wrapper(),
    "stdbuf": Wrapper("i o e input output error"),
    "sudo": Wrapper(
        "u g p C D T user group prompt chdir", "l v V e i h K R list edit login", "D chdir"
    ),
    "time": Wrapper("f o format output", is_builtin=True),
    "timeout": Wrapper("s k signal kill-after", own_operands=1),
}
