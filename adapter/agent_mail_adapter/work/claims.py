"""Claims, and whose work a command would take. Each answer comes from a look at the disk."""

import hashlib
import os
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import FIRST_CLAIM_ID
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.wording import listed, quoted
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.work import records, stashes, watching
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.disk import Checkout, File, by_worktree
from agent_mail_adapter.work.notices import untold
from agent_mail_adapter.work.steps import OpenSteps, Stashed


def id_of(file: File) -> int:
    """Give the id that any claim on this file has."""
    return FIRST_CLAIM_ID + zlib.crc32(os.fsencode(file.absolute)) % FIRST_CLAIM_ID


class Claim(NamedTuple):
    file: File
    session: str
    agent: str
    until: float
    """When it lapses without another event, by this host's clock."""

    @property
    def id(self) -> int:
        return id_of(self.file)


class Part(NamedTuple):
    """An agent's uncommitted part in a file."""

    file: File
    session: str
    digest: str


def candidates(local: LocalContext, agents: Agents) -> set[File]:
    """Find the files that can have a claim, without looking at the disk."""
    authors = (each for key in agents.claiming() for each in agents.authors_owned_by(key))
    return {*records.files_of(local, authors), *OpenSteps(local, agents).held()}


def candidates_named(
    local: LocalContext, agents: Agents, worktree: str, names: Iterable[str]
) -> set[File]:
    """Find such files by name, in any spelling, without reading every agent's work."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    wanted, held = set(map(folded, names)), OpenSteps(local, agents).held()
    paths = (
        *records.watched_paths(local, worktree),
        *(f.path for f in held if f.worktree == worktree),
    )
    return {File(worktree, path) for path in paths if folded(path) in wanted}


def current(
    local: LocalContext, agents: Agents, files: Iterable[File] | None = None
) -> list[Claim]:
    """List the claims on these files, or on any file of this host's checkouts."""
    return against(local, agents, candidates(local, agents) if files is None else files, None)


def against(
    local: LocalContext, agents: Agents, files: Iterable[File], name: str | None
) -> list[Claim]:
    """List the claims on these files that stop the agent with this name."""
    files, own = sorted(set(files)), agents.named(name)
    watching.try_refresh(local, files)
    steps, found, only_held = OpenSteps(local, agents), [], []
    for file in files:
        authors = records.work_on(local, file)
        claimant = records.claimant(file, authors, agents, steps)
        if claimant and not agents.are_related(own, key := claimant[0]):
            found.append(Claim(file, key, agents.display_name(key), claimant[1]))
            only_held += [] if authors else [file]
    # Until its tool ends, nobody has asked git about a file that is only held.
    groups, deadline = by_worktree(only_held).items(), local.call.deadline
    ignored = {file for top, held in groups for file in Checkout(top, deadline).ignored(held)}
    return [claim for claim in found if claim.file not in ignored]


def end(local: LocalContext, claims: Iterable[Claim]) -> None:
    """End claims until their agents edit the files again. The work and its copies stay."""
    with transaction(local.state.connection):
        for claim in claims:
            authors = records.work_on(local, claim.file)
            records.keep(local, (work._replace(claimed=-1) for work in authors if work.claimed))


def others_parts(
    local: LocalContext, agents: Agents, key: str | None, files: Sequence[File], *, commits: bool
) -> list[Part]:
    """List the work in these files that is neither this agent's nor its parent's or sub-agent's.

    An author `commits` with its own work what others' scripts did to the file under its claim.
    """
    watching.try_refresh(local, files)
    parts = []
    for file in files:
        authors = [each for each in records.work_on(local, file) if each.session != NOBODY]
        is_author = any(agents.are_related(key, each.session) for each in authors)
        others = (
            each
            for each in authors
            if each.harm != "lost" and not agents.are_related(key, each.session)
            if not (each.is_doubtful and is_author)  # That is likelier the caller's own.
            if each.claimed or not (commits and is_author)
        )
        parts += [Part(file, agents.owner(each.session), each.digest) for each in others]
    return parts


def stashed_parts(
    local: LocalContext, agents: Agents, key: str, versions: Iterable[Stashed]
) -> list[Part]:
    """List the work of others among the versions of files that a stash has."""
    return [
        Part(version.file, agents.owner(copy.session), version.digest)
        for version in versions
        for copy in stashes.others_copies(local, agents, key, version)
    ]


def not_yet_warned(local: LocalContext, who: str, action: str, parts: Iterable[Part]) -> list[Part]:
    """Pick the parts over which this action has not been stopped yet. From now on it has."""

    def subject(part: Part) -> str:
        return hashlib.sha256(ascii((who, action, part)).encode()).hexdigest()[:32]

    by_subject = {subject(part): part for part in parts}
    return [by_subject[each] for each in untold(local.state, by_subject)]


def describe(agents: Agents, parts: Iterable[Part]) -> str:
    """Say whose work these parts are."""
    paths: dict[str, dict[str, None]] = {}
    for part in parts:
        paths.setdefault(agents.display_name(part.session), {})[quoted(part.file.path)] = None
    whose = "; ".join(f"{name} in {listed(own)}" for name, own in paths.items())
    return f"the uncommitted work of {whose}"
