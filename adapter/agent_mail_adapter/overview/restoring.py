"""Putting a saved copy back on disk, without losing what is there."""

import os
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import enter
from agent_mail_adapter.models.outcome import Verdict, degraded, refused
from agent_mail_adapter.reservations.check import check_files
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.repository import Repository, same_folder
from agent_mail_adapter.work import records, saved, steps, watching
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.disk import Checkout, Content, File, content_of
from agent_mail_adapter.work.saved import Copy


def restore(local: LocalContext, copy: Copy, to: str | None) -> tuple[File, Copy | None]:
    """Write a copy to its own place or another. Return where, and the copy of what was there."""
    version = Content(copy.digest, saved.content(local, copy.digest), copy.mode)
    if version.data is None:
        cause = f"The content of saved copy {copy.id} is missing or damaged in {local.call.home}."
        raise refused("damaged_state", cause)
    if to is None:
        there = _checkout_for(local, copy)
        file = File(there.repository.top, copy.file.path)
        return file, _edit(there, file, version, copy)
    folder, name = os.path.split(to)
    file = File(os.path.realpath(folder), name)
    if any(e.is_symlink() and _checkout_around(local, str(e.parent)) for e in Path(to).parents):
        raise _cannot(File(folder, name), "lies behind a symbolic link")
    if around := _checkout_around(local, file.worktree):
        top = around.repository.top
        file = File(top, os.path.relpath(file.absolute, top).replace(os.sep, "/"))
        return file, _edit(around, file, version, None)
    _require_plain_place(file)
    os.makedirs(file.worktree, exist_ok=True)
    try:
        open(file.absolute, "xb").close()  # Takes the name, so that nothing is overwritten.
    except FileExistsError:
        raise _cannot(file, "exists, and outside a checkout nothing is overwritten") from None
    _write(local, file, version)
    return file, None


def _cannot(file: File, why: str) -> Verdict:
    return refused("cannot_restore", f"{file.absolute} {why}; nothing was restored.")


def _checkout_around(local: LocalContext, folder: str) -> LocalContext | None:
    """Find the innermost checkout of a bound repository that holds a folder."""
    while (repository := Repository(folder)).common_dir:
        if binding := bindings.find(local.bindings, repository):
            return LocalContext(local.call, Repository(repository.top), binding, local.bindings)
        if (folder := os.path.dirname(repository.top)) == repository.top:
            break
    return None


def _checkout_for(local: LocalContext, copy: Copy) -> LocalContext:
    """Find the copy's worktree or, if that is gone, the caller's checkout of the same files."""
    own = next(each for each in local.paths.sharers if each.repository == copy.repository)
    found = _checkout_around(local, copy.file.worktree)
    if found and found.binding == own and same_folder(found.repository.top, copy.file.worktree):
        return found
    if own.prefix != local.binding.prefix:
        raise _cannot(copy.file, f"has lost its worktree, so call from {own.checkout}")
    return local


def _require_plain_place(file: File) -> None:
    """Refuse a place in git's own folder, behind a symbolic link, or that no file can take."""
    path, folder = file.absolute, os.path.dirname(file.absolute)
    git_folder = Repository(folder).common_dir
    parts = {*file.path.lower().split("/"), *file.worktree.lower().split(os.sep)[-1:]}
    if ".git" in parts or (git_folder and path.startswith(git_folder + os.sep)):
        raise _cannot(file, "is in git's own folder")
    if os.path.realpath(folder) != folder:
        raise _cannot(file, "lies behind a symbolic link")
    if os.path.lexists(path) and not (os.path.islink(path) or os.path.isfile(path)):
        raise _cannot(file, "is a folder or a special file")


def _edit(local: LocalContext, file: File, version: Content, origin: Copy | None) -> Copy | None:
    """Write a file as an edit would. With an `origin`, the result is that copy's author's work."""
    _require_plain_place(file)
    context, session = enter(local), Agents(local).named(local.call.agent)
    step = steps.announce(local, session, local.call.id, [file], ()) if session else None
    try:
        checked = check_files(context, [file.path], "unclaimed", [file.path])
        if origin and origin.file == file and _gives_back_claimed_work(local, origin):
            reserved = [each for each in checked.clashes if not each.reservation.is_claim]
            checked = checked._replace(clashes=reserved)
        if not checked.passes:
            raise checked.verdict(context)
        replaced = _save_what_is_there(local, file, version)
        if origin and origin.file != file:  # By this, a look knows whose work has come back.
            saved.save(local, file, version, origin.session, origin.agent, "replaced")
        if step:  # A change that a step foresaw would be the caller's own work.
            steps.begin(local, step._replace(files=(), taken=(file,)))
        _require_plain_place(file)  # The server may have taken a while.
        _write(local, file, version)
        try:
            watching.save_first(local, [file])
        except (OSError, Verdict) as error:
            local.call.not_observed.append(f"Whose work the file now is ({error}).")
        return replaced
    finally:
        if step:
            steps.close(local, step)


def _gives_back_claimed_work(local: LocalContext, copy: Copy) -> bool:
    """Tell whether a copy is the latest version of the file's latest author."""
    latest = max(records.work_on(local, copy.file), key=lambda work: work.claimed, default=None)
    return latest is not None and (latest.session, latest.digest) == (copy.session, copy.digest)


def _save_what_is_there(local: LocalContext, file: File, version: Content) -> Copy | None:
    """Return a copy of what the version would replace, or refuse if none can be made."""
    watching.save_first(local, [file])
    present = content_of(file)
    if present.digest in ("", version.digest):
        return None
    if present.data is None:
        raise _cannot(file, "is too large to be saved first, or unreadable, so move it away")
    if Checkout(file.worktree, local.call.deadline).ignored([file]):
        raise _cannot(file, "is ignored by git and so cannot be saved first, so move it away")
    # Git also calls a file clean when it was told to overlook its changes.
    is_listed = saved.of_file(local, file, digest=present.digest)
    if not (is_listed and saved.content(local, present.digest)):
        saved.save(local, file, present, NOBODY, None, "replaced")
    return saved.of_file(local, file, digest=present.digest)[0]


def _write(local: LocalContext, file: File, version: Content) -> None:
    """Replace a file whole or not at all, and read it back."""
    folder, data = os.path.dirname(file.absolute), version.data or b""
    draft = os.path.join(folder, f".ama-{local.call.id}")
    os.makedirs(folder, exist_ok=True)
    try:
        if stat.S_ISLNK(version.mode):
            os.symlink(data, os.fsencode(draft))
        else:
            with open(draft, "xb", opener=partial(os.open, mode=0o600)) as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            os.chmod(draft, stat.S_IMODE(version.mode))
        os.replace(draft, file.absolute)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
    local.call.wrote = True
    if content_of(file) != version:
        cause = f"{file.absolute} was written, but does not read back as the copy; restore again."
        raise degraded("local_failure", cause)
