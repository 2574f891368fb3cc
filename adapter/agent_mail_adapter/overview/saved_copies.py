"""`ama saved`: lists, restores and forgets the saved copies of uncommitted work."""

import os
from collections.abc import Iterable, Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.omissions import MOST_LISTED
from agent_mail_adapter.engine.operation import Operation, WithRepository
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.models.receipt import SavedCopy
from agent_mail_adapter.models.request import (
    AbsolutePath,
    FieldsDisagree,
    Id,
    Ids,
    Limit,
    Name,
    Option,
    Patterns,
    Request,
)
from agent_mail_adapter.models.wording import listed, printable, quoted
from agent_mail_adapter.overview import restoring
from agent_mail_adapter.patterns import Entry
from agent_mail_adapter.work import records, saved, watching
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.saved import Copy


def _absolute(path: object) -> object:
    if not isinstance(path, str | os.PathLike):
        return path
    path = os.path.expanduser(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _names_a_file(path: str) -> str:
    if os.path.basename(path) in ("", ".", ".."):
        raise ValueError("must name a file, not a folder")
    return path


_Paths = Annotated[Patterns, Option("--path", "P")]
_Output = Annotated[AbsolutePath, BeforeValidator(_absolute), AfterValidator(_names_a_file)]


class SavedListRequest(Request):
    paths: _Paths = Field((), description="Only these files.")
    by: Annotated[Name | None, Option(metavar="NAME")] = Field(
        None, description="Only this agent's work."
    )
    limit: Limit = Field(MOST_LISTED, description="The most to list.")


class SavedRestoreRequest(Request):
    id: Annotated[Id, Option(metavar="N")] = Field(description="The copy's id.")
    to_file: Annotated[_Output | None, Option("--to", "FILE")] = Field(
        None, description="Write it here. Outside a checkout, the file must be new."
    )


class SavedForgetRequest(Request):
    ids: Annotated[Ids, Option("--id", "N")] = Field((), description="The copies' ids.")
    paths: _Paths = Field((), description="Every copy of the files that these patterns cover.")

    @model_validator(mode="after")
    def _names_some(self) -> Self:
        if not (self.ids or self.paths):
            raise FieldsDisagree("give $ids or $paths")
        return self


def _shown(local: LocalContext, copies: Iterable[Copy]) -> list[SavedCopy]:
    agents = Agents(local)
    return [
        SavedCopy(
            id=copy.id,
            path=printable(copy.file.path),
            worktree=printable(copy.file.worktree),
            agent=agents.name(copy.session) or copy.agent,
            at=moment(copy.at),
            size=copy.size,
        )
        for copy in copies
    ]


def _counted(copies: Sequence[Copy]) -> str:
    return f"{len(copies):,} saved {'copy' if len(copies) == 1 else 'copies'}"


def _by_pattern(local: LocalContext, copies: Sequence[Copy]) -> dict[str, set[Copy]]:
    """Find the copies that each of the request's patterns covers."""
    if not local.paths.asked:
        return {}
    prefixes = {each.repository: f"{each.prefix or ''}/" for each in local.paths.sharers}
    by_name: dict[str, list[Copy]] = {}
    for copy in copies:
        name = f"{prefixes[copy.repository]}{copy.file.path}".lstrip("/")
        by_name.setdefault(name, []).append(copy)
    files, groups = local.paths.pattern_set(map(Entry, by_name)), list(by_name.values())
    return {
        pattern: {copy for index, _ in files.overlapping(pattern) for copy in groups[index]}
        for pattern in local.paths.asked
    }


def _with_id(local: LocalContext, id_: int) -> Copy:
    if not (found := saved.of_project(local, id=id_)):
        summary = f"This project has no saved copy {id_}; `ama saved list` shows those it has."
        raise refused("unknown_copy", summary)
    return found[0]


def list_copies(local: LocalContext, request: SavedListRequest) -> Verdict:
    """List the copies, after a look at the files, which may save a newer version."""
    try:
        watching.refresh(local, [each.file for each in records.watched(local)])
    except (OSError, Verdict) as error:
        local.call.not_observed.append(printable(f"Changes since the last look ({error})."))
    found = every = saved.of_project(local)
    if request.paths:
        covered = set[Copy]().union(*_by_pattern(local, found).values())
        found = [copy for copy in found if copy in covered]
    if by := request.by:
        present = Agents(local).name
        found = [
            c for c in found if any(same_name(n or "", by) for n in (c.agent, present(c.session)))
        ]
    summary = f"Found {_counted(found)}"
    if every and not found:
        summary += f" that match; `ama saved list` alone shows the project's {_counted(every)}"
    if len(found) > request.limit:
        narrower = f"{local.call.named('paths')} or {local.call.named('by')}"
        summary += f", of which the newest {request.limit} are listed; narrow it with {narrower}"
    return ok(f"{summary}.", saved=_shown(local, found[: request.limit]) or None)


def restore_copy(local: LocalContext, request: SavedRestoreRequest) -> Verdict:
    copy = _with_id(local, request.id)
    file, replaced = restoring.restore(local, copy, request.to_file)
    name = quoted(file.path if file.worktree == local.repository.top else file.absolute)
    kept = f" What was there is saved copy {replaced.id}." if replaced else ""
    return ok(f"{name} now holds saved copy {copy.id}.{kept}", saved=_shown(local, [copy]))


def forget_copies(local: LocalContext, request: SavedForgetRequest) -> Verdict:
    """Remove the named copies and all of the same version, and check that the content is gone."""
    copies = saved.of_project(local)
    named = {_with_id(local, id_) for id_ in request.ids}
    for pattern, covered in _by_pattern(local, copies).items():
        if not covered:
            summary = f"No saved copy is of {quoted(pattern)}, so nothing was removed."
            raise refused("unknown_copy", summary)
        named |= covered
    versions = {(copy.repository, copy.file.path, copy.digest) for copy in named}
    chosen = [c for c in copies if (c.repository, c.file.path, c.digest) in versions]
    saved.forget(local, chosen)
    digests = {copy.digest for copy in chosen}
    left = {digest for digest in digests if saved.content(local, digest) is not None}
    shown, summary = _shown(local, chosen[:MOST_LISTED]), f"Removed {_counted(chosen)}"
    if not left:
        return ok(f"{summary}, and the content is gone from the state folder.", saved=shown)
    if not (others := saved.with_content(local, left)):
        summary += f", but the content is still in {local.call.home}."
        return degraded("local_failure", summary)
    where = listed(f"{copy.id} of {quoted(copy.file.absolute)}" for copy in others)
    summary += f", but the same content is still in saved copy {where}."
    return ok(summary, code="still_saved", saved=shown)


OPERATIONS = (
    Operation(
        "saved list",
        SavedListRequest,
        WithRepository(list_copies),
        "List saved copies of uncommitted work.",
        "ama saved list --path src/auth.py",
        effect="read",
        agent="incidental",
        tool="default",
    ),
    Operation(
        "saved restore",
        SavedRestoreRequest,
        WithRepository(restore_copy),
        "Put a saved copy back, saving what is there.",
        "ama saved restore --id 7",
        is_repeatable=True,
        agent="needed",
        tool="default",
    ),
    Operation(
        "saved forget",
        SavedForgetRequest,
        WithRepository(forget_copies),
        "Remove saved copies for good.",
        "ama saved forget --path secrets.txt",
        agent="incidental",
    ),
)
