"""Trial merges by git itself, in a scratch repository that borrows the real ones' objects.

It has none of their configuration, so no merge driver or hook can run, and all that git writes
goes to the scratch folder.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import islice, takewhile
from typing import NamedTuple

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.git_reader import ABSENT, Git, narrowed_to, read_objects
from agent_mail_adapter.project.history.commits import History
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work.disk import LARGEST_FILE, between_git_commands
from agent_mail_adapter.work.merges.hunks import Hunk, hunks_of

_APART = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_NO_LAZY_FETCH": "1"}
_CARRIED = r"^(merge\.|diff\.(rename|algorithm)|core\.(attributesfile|autocrlf|eol|filemode)$)"
_FIXED = ("merge.conflictStyle=merge", "core.fsync=none", "fastimport.unpackLimit=0")
# Git LFS would store the file in the repository. Either way, two changes to it conflict.
_NO_LFS = ("filter.lfs.clean=", "filter.lfs.process=", "filter.lfs.required=false")
_FILE, _PROGRAM, _LINK = "100644", "100755", "120000"
_SHA256 = b"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
# It borrows nothing: git renews the date of a borrowed object's file when it writes that object.
_HASHED = "hashed"
_KEEPS_CRLF = r"i/(crlf|mixed) .* attr/(?!text( |$))"


class Entry(NamedTuple):
    """A file in a commit."""

    mode: str
    blob: str


class Conflict(NamedTuple):
    path: str
    hunks: Sequence[Hunk]
    """Empty if it is about the whole file: a binary one, or a deletion or rename of it."""


class Merge(NamedTuple):
    ours: str
    theirs: str
    tree: str
    """The result, with conflict markers."""
    stages: dict[str, dict[int, str]]
    """For each file in conflict, its blob in the base (1), on our side (2) and on theirs (3)."""


def _settings(settings: Iterable[str]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def _spelled(path: str) -> bytes:
    """Quote a path for git's line-based input."""
    return b'"%s"' % re.sub(rb'["\\\x00-\x1f]', lambda m: b"\\%03o" % m[0][0], os.fsencode(path))


def _read(path: str, most: int = -1) -> bytes:
    with suppress(FileNotFoundError), open(path, "rb") as stream:
        return stream.read(most)
    return b""


def _make_repository(folder: str, files: dict[str, bytes]) -> None:
    for name in ("refs", "info", "objects/info", "objects/pack", _HASHED):
        os.makedirs(f"{folder}/{name}")
    for name, content in ({"HEAD": b"ref: refs/heads/none\n"} | files).items():
        if content:
            with open(f"{folder}/{name}", "wb") as stream:
                stream.write(content)


class Trial:
    """A scratch repository. It takes commits by id, and the attributes of one real checkout."""

    def __init__(self, folder: str, repository: Repository, deadline: Deadline) -> None:
        self._folder, self._top, self._deadline = folder, repository.top, deadline
        self._repository, self._real_git = repository, Git(repository.top, deadline)
        self._in_scratch = {"GIT_DIR": folder, "GIT_WORK_TREE": repository.top}
        self.merge = cache(self._merge)
        self._objects: dict[str, bytes | None] = {}

    def _run(self, *arguments: str, given: bytes = b"", may_fail: bool = False) -> bytes:
        git = Git(self._top, self._deadline, _APART | self._in_scratch)
        fine = (0, 1) if may_fail else (0,)
        return git.run(*_settings(_FIXED), *arguments, given=given, fine=fine)

    def ask(self, *arguments: str) -> str:
        """Ask git about commits. The answer "there is none" is empty."""
        return os.fsdecode(self._run(*arguments, may_fail=True))

    def apart(self, blobs: Iterable[str]) -> "Trial":
        """Open a scratch repository that has copies of some blobs, and borrows nothing."""
        folder = os.path.join(self._folder, os.urandom(8).hex())
        _make_repository(folder, {"config": _read(f"{self._folder}/config")})
        pack, given = os.path.join(folder, "objects/pack/pack"), "\n".join([*blobs, ""]).encode()
        self._run("pack-objects", "--quiet", "--window=0", pack, given=given)
        return Trial(folder, self._repository, self._deadline)

    def ids(self, names: Sequence[str]) -> list[str | None]:
        """Resolve names such as `COMMIT:PATH`."""
        usable = [name for name in names if "\n" not in name]
        given = os.fsencode("".join(f"{name}\n" for name in usable))
        found = self._run("cat-file", "--batch-check=%(objectname)", given=given).split(b"\n")
        ids = {
            name: id_.decode() for name, id_ in zip(usable, found, strict=False) if id_.isalnum()
        }
        return [ids.get(name) for name in names]

    def read(self, *names: str) -> list[bytes | None]:
        """Read blobs, by their ids or as `COMMIT:PATH`."""
        if new := [n for n in dict.fromkeys(names) if n not in self._objects and "\n" not in n]:
            self._objects |= read_objects(self._run, new)
        return [self._objects.get(name) for name in names]

    def changed(self, old: str, new: str) -> dict[str, str]:
        """List the files that differ, each with git's letter: A is added and D deleted."""
        fields = self.ask("diff-tree", "-r", "-z", "--name-status", old, new).split("\0")
        return dict(zip(fields[1::2], fields[::2], strict=False))

    def _hashed(self, top: str, *arguments: str, given: bytes) -> list[str]:
        """Store files as that checkout's git would, with its line endings and filters."""
        command = (*_settings((*_FIXED, *_NO_LFS, "core.safecrlf=false")), "hash-object", "-w")
        variables = {"GIT_OBJECT_DIRECTORY": os.path.join(self._folder, _HASHED)}
        git = Git(top, self._deadline, variables)
        return git.run(*command, *arguments, given=given).decode().split()

    def _keeping_crlf(self, top: str, paths: Collection[str]) -> set[str]:
        """Pick the files that were committed with CRLF, which `git add` leaves as they are."""
        asked = ("ls-files", "--eol", "-z", "--", *narrowed_to(paths))
        listed = Git(top, self._deadline).fields(*asked) if paths else []
        entries = (entry.split("\t", 1) for entry in listed)
        kept = (path for facts, path in entries if re.match(_KEEPS_CRLF, facts))
        return set(paths).intersection(kept)

    def entry(self, top: str, path: str, data: bytes, mode: int) -> Entry:
        """Store what a file of a checkout once held."""
        is_link = stat.S_ISLNK(mode)
        is_raw = is_link or (b"\r\n" in data and self._keeping_crlf(top, [path]))
        [blob] = self._hashed(top, "--stdin", *([] if is_raw else [f"--path={path}"]), given=data)
        return Entry(_LINK if is_link else _PROGRAM if mode & stat.S_IXUSR else _FILE, blob)

    def uncommitted(
        self, top: str, paths: Collection[str] | None = None
    ) -> dict[str, Entry | None]:
        """Store a checkout's changes to these files, or to all. A deleted file has no entry."""
        history = History(top, narrowed_to(paths or ()), self._deadline)
        entries: dict[str, Entry | None] = {}
        modes = {}
        for path, (old, new) in history.uncommitted().items():
            if new == ABSENT or new.object:
                entries[path] = Entry(new.mode, new.object) if new.object else None
            elif os.path.islink(new.on_disk):
                target = os.fsencode(os.readlink(new.on_disk))
                entries[path] = self.entry(top, path, target, stat.S_IFLNK)
            elif os.path.isfile(new.on_disk):
                is_program = old == (ABSENT,) and self._is_program(new.on_disk)
                modes[path] = _PROGRAM if is_program else new.mode
        with_crlf = [path for path in modes if b"\r\n" in _read(f"{top}/{path}", LARGEST_FILE)]
        raw = self._keeping_crlf(top, with_crlf)
        for options, names in (((), modes.keys() - raw), (("--no-filters",), raw)):
            if given := b"\n".join(map(_spelled, ordered := sorted(names))):
                blobs = self._hashed(top, "--stdin-paths", *options, given=given)
                entries |= {p: Entry(modes[p], b) for p, b in zip(ordered, blobs, strict=True)}
        return entries

    def uncommitted_elsewhere(
        self, top: str, paths: Collection[str] | None = None
    ) -> dict[str, Entry | None]:
        """Store the changes of a checkout in which git may be running."""
        return between_git_commands(top, self._deadline, lambda: self.uncommitted(top, paths))

    def _is_program(self, file: str) -> bool:
        """Tell whether `git add` would make a new file executable. `git status` does not say."""
        is_set = bool(os.stat(file).st_mode & stat.S_IXUSR)
        return is_set and self._configured.get("core.filemode") != "false"

    def commit(self, parent: str, entries: dict[str, Entry | None]) -> str:
        """Make the commit that these changes would give. An empty `parent` starts a history."""
        if not entries:
            return parent
        script = [
            b"commit refs/trial\nmark :1\ncommitter <> now\ndata 0",
            *([f"from {parent}".encode()] if parent else []),
        ]
        for path, entry in sorted(entries.items(), key=lambda each: bool(each[1])):
            script.append(f"{'M ' + ' '.join(entry) if entry else 'D'} ".encode() + _spelled(path))
        given = b"\n".join([*script, b"\nget-mark :1\nreset refs/trial\n"])
        made = self._run("fast-import", "--quiet", "--date-format=now", given=given)
        return made.decode().strip()

    @cached_property
    def _configured(self) -> dict[str, str]:
        found = self._real_git.fields("config", "-z", "--get-regexp", _CARRIED, fine=(0, 1))
        pairs = (entry.partition("\n") for entry in found)
        return {name: value if has_value else "true" for name, has_value, value in pairs}

    def with_drivers(self, paths: Collection[str]) -> set[str]:
        """Pick the files that a program of the user's would merge, which is never run."""
        configured = self._configured
        drivers = {name[6:-7] for name in configured if re.fullmatch(r"merge\..+\.driver", name)}
        if not (drivers and paths):
            return set()
        asked = ("check-attr", "-z", "--stdin", "merge")
        fields = self._real_git.fields(*asked, given="\0".join(paths))
        drivers |= {"unspecified"} if configured.get("merge.default") in drivers else set()
        return {p for p, value in zip(fields[::3], fields[2::3], strict=False) if value in drivers}

    def _merge(self, ours: str, theirs: str) -> Merge:
        carried = (
            f"{name}={value}"
            for name, value in self._configured.items()
            if name.count(".") == 1 and name != "merge.conflictstyle"
        )
        asked = (*_settings(carried), "merge-tree", "--write-tree", "-z", "--messages")
        try:
            files, _, messages = self.ask(*asked, ours, theirs).partition("\0\0")
        except OSError as error:
            if "--write-tree" in str(error) or "usage:" in str(error):
                raise OSError("a trial merge needs git 2.38 or later") from None
            raise
        tree, *entries = files.split("\0")
        if not tree:
            raise OSError(f"git could not merge {ours} and {theirs}")
        stages: dict[str, dict[int, str]] = {}
        for facts, path in (entry.split("\t", 1) for entry in entries if entry):
            _, blob, stage = facts.split()
            # Git moves a file that is in a folder's way to `PATH~SIDE`.
            stages.setdefault(re.sub(f"~({ours}|{theirs})$", "", path), {})[int(stage)] = blob
        # Git lists no file for a folder that was split while the other side added to it.
        fields = iter(messages.split("\0"))
        for count in takewhile(str.isdecimal, fields):
            *paths, kind, _ = islice(fields, int(count) + 2)
            is_split = "directory rename" in kind and "CONFLICT" in kind
            if is_split and stages.keys().isdisjoint(paths):
                stages[paths[0]] = {}
        return Merge(ours, theirs, tree, stages)

    def _texts(self, merge: Merge, path: str) -> list[str]:
        stages = merge.stages[path]
        return [f"{merge.tree}:{path}", stages[2], stages[3]] if {2, 3} <= set(stages) else []

    def conflicts(self, merge: Merge) -> list[Conflict]:
        """List a merge's conflicts. Those in a file with a merge driver are not known."""
        paths = merge.stages.keys() - self.with_drivers(merge.stages)
        texts = {path: self._texts(merge, path) for path in paths}
        self.read(*(name for names in texts.values() for name in names))
        found = []
        for path, names in sorted(texts.items()):
            marked, ours, theirs = (each or b"" for each in self.read(*names) or [None] * 3)
            found.append(Conflict(path, hunks_of(marked, ours, theirs, merge.ours)))
        return found


@contextmanager
def trial_in(
    repository: Repository, others: Iterable[Repository | str], deadline: Deadline
) -> Iterator[Trial]:
    """Open a scratch repository that sees the objects of a checkout and of other clones.

    A clone may also be given as its git folder.
    """
    import tempfile  # Every hook loads this module, and few of them merge.

    named = (each if isinstance(each, str) else each.common_dir for each in (repository, *others))
    common_dirs = [each for each in dict.fromkeys(named) if each and os.path.isdir(each)]
    own = repository.common_dir
    is_sha256 = re.search(rb"(?i)objectformat\s*=\s*sha256", _read(f"{own}/config"))
    borrowed = [f"../{_HASHED}", *(f"{each}/objects" for each in common_dirs)]
    files = {
        "config": _SHA256 if is_sha256 else b"",
        "shallow": b"".join(_read(f"{each}/shallow") for each in common_dirs),
        "info/attributes": _read(f"{own}/info/attributes"),
        "objects/info/alternates": b"\n".join(map(_spelled, borrowed)),
    }
    with tempfile.TemporaryDirectory(prefix="ama-merge-") as folder:
        _make_repository(folder, files)
        yield Trial(folder, repository, deadline)
