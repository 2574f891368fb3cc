"""What agents have yet to hear about changes to their work, and their changes to others'."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.wording import listed, quoted
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import State, Table
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.disk import LARGEST_FILE, File

MOST_NEW_FILES = 200
_MOST_NAMED = 5

Kind = Literal[
    "lost",
    "lost_meanwhile",
    "doubtful_lost",
    "you_lost",
    "may_have_lost",
    "changed",
    "you_changed",
    "moved",
    "unstashed",
    "evicted",
    "ignored",
    "large",
    "many",
    "conflict",
    "merge",
]
_WORDS: dict[Kind, str] = {
    "lost": "Your uncommitted changes to {files} were overwritten or removed {by}.",
    "lost_meanwhile": "While your command ran, your uncommitted changes to {files} were "
    "overwritten or removed, perhaps by that command.",
    "doubtful_lost": "Changes to {files} that were made while one of your commands ran, perhaps by "
    "the user, are gone.",
    "you_lost": "You overwrote or removed {whose} in {files}.",
    "may_have_lost": "While your command ran, {whose} in {files} were overwritten or removed.",
    "changed": "{files} changed {by}. Your lines are still there; read before you edit again.",
    "you_changed": "{files} also has {whose}, which are still there.",
    "moved": "Your uncommitted changes are now in {files}, after a rename.",
    "unstashed": "The stash with your changes to {files} was popped or dropped {by}.",
    "evicted": "An operator ended your claim on {files}, with the note {note}. Your changes stay; "
    "stop editing there, as another agent may have taken over.",
    "ignored": "Git now ignores {files}, so your changes there are no longer saved or claimed.",
    "large": f"No copy of {{files}} was saved: the limit is {LARGEST_FILE >> 20} MiB for a file.",
    "many": f"One step made over {MOST_NEW_FILES} new files, such as {{files}}. They are neither "
    "saved nor claimed; commit them, or have git ignore them.",
    "conflict": "{texts}",
    "merge": "{texts}",
}
_FOR_PERSON: dict[Kind, str] = {
    "lost": "This agent's uncommitted work in {files} was overwritten {by}.",
    "lost_meanwhile": "This agent's uncommitted work in {files} was overwritten.",
    "doubtful_lost": "Uncommitted changes to {files}, perhaps yours, were overwritten.",
    "you_lost": "This agent overwrote {whose} in {files}.",
    "may_have_lost": "While this agent's command ran, {whose} in {files} were overwritten.",
    "conflict": "In a merge, {files} would conflict with {work}; `ama conflicts` shows where.",
}


class Notice(NamedTuple):
    session: str
    """Who is to hear it."""
    file: File
    kind: Kind
    other: str = NOBODY
    """The agent that made the change, or whose work it was."""
    copy: int | None = None
    """The id of the saved copy that has the lost work."""
    text: str = ""
    """A notice that was worded when it was made, an operator's note, or the part that was lost."""


class _Told(NamedTuple):
    subject: str


_NOTICES = Table("notices", Notice)
_TOLD = Table("told", _Told)


def was_told(state: State, subject: str) -> bool:
    return state[_TOLD].get(subject=subject) is not None


def untold(state: State, subjects: Iterable[str]) -> list[str]:
    """Return the subjects that are new, which from now on count as told. Each names its agent."""

    def new(candidates: Iterable[str]) -> list[str]:
        return [each for each in candidates if not was_told(state, each)]

    if found := new(subjects):
        with transaction(state.connection):  # Parallel tool calls fire hooks at the same time.
            state[_TOLD].put_all(map(_Told, found := new(found)))
    return found


def add(local: LocalContext, *notices: Notice) -> None:
    local.state[_NOTICES].put_all(each for each in notices if each.session != NOBODY)


def withdraw(local: LocalContext, session: str, copy: int) -> None:
    """Take back what an author has yet to hear of work that has come back."""
    local.state[_NOTICES].delete(session=session, copy=copy)


def take(local: LocalContext, agents: Agents, key: str) -> str:
    """Word all that an agent has yet to hear, which then counts as told, and its person's part."""
    rows, found = local.state[_NOTICES], list[Notice]()
    for session in agents.authors_owned_by(key):
        if rows.get(session=session):
            with transaction(local.state.connection):  # Parallel tools fire hooks at one time.
                found += rows.all(session=session)
                rows.delete(session=session)

    def subject(notice: Notice) -> tuple[int, str]:
        return list(_WORDS).index(notice.kind), notice.other

    groups = (list(group) for _, group in groupby(sorted(found, key=subject), subject))
    return "\n".join(_worded(local, agents, group) for group in groups)


def _worded(local: LocalContext, agents: Agents, group: Sequence[Notice]) -> str:
    def shown(notice: Notice) -> str:
        file = notice.file
        name = quoted(file.path if file.worktree == local.repository.top else file.absolute)
        part = f"only {notice.text}; " if notice.text else ""
        return f"{name} ({part}saved copy {notice.copy})" if notice.copy else name

    kind, other = group[0].kind, group[0].other
    name = agents.display_name(other)
    words = {
        "texts": "\n".join(notice.text for notice in group),
        "note": listed(dict.fromkeys(quoted(notice.text) for notice in group)),
        "by": f"by {name}" if other else "by a person, a program or a command that ran meanwhile",
        "whose": f"{name}'s uncommitted changes" if other else "uncommitted changes of no agent",
        "work": f"{name}'s work" if other else "another branch or checkout",
    }
    text = _WORDS[kind].format(files=listed(map(shown, group), _MOST_NAMED), **words)
    ids = [notice.copy for notice in group if notice.copy]
    if sentence := _FOR_PERSON.get(kind):
        files = listed(dict.fromkeys(quoted(notice.file.path) for notice in group), 1)
        local.call.for_person.append(sentence.format(files=files, **words))
        if ids:
            local.call.for_person.append(f"`ama saved restore --id {ids[0]}` puts a copy back.")
    if not ids:
        return text
    rest = ", and `saved list` has them all" if len(group) > _MOST_NAMED else ""
    unless = "If you did not mean that" if kind == "you_lost" else "Unless that was meant"
    return (
        f"{text} {unless}, the `ama` tool `saved_restore`, or `ama saved restore --id {ids[0]}`, "
        f"puts a copy back and first saves what is there{rest}."
    )
