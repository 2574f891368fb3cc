"""Checks each edited file under the checkout that it really lies in."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.omissions import MOST_LISTED, omitted
from agent_mail_adapter.engine.polling import another_visit
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.hooks.events import Edit
from agent_mail_adapter.models.outcome import Outcome, Verdict, ok, refused
from agent_mail_adapter.models.receipt import Omitted, Plain
from agent_mail_adapter.models.request import Option, Request, Seconds
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.patterns import as_typed
from agent_mail_adapter.project.clients.records import DEFAULT_SECONDS
from agent_mail_adapter.project.worktrees import checkout_of, writer_in
from agent_mail_adapter.reservations.check import Requirement, check_files
from agent_mail_adapter.reservations.listings import look

_MOST_ADVISED = 20


class HookRequest(Request):
    client: Literal["claude", "codex", "gemini"] = Field(description="Whose event this reads.")
    require: Requirement = Field(
        description="held: the agent must hold the file. "
        "unclaimed: no other agent may hold it exclusively."
    )
    timeout_seconds: Annotated[Seconds, Option("--timeout", "SECONDS")] = Field(
        DEFAULT_SECONDS, description="Deny after this long. Keep it under the client's own limit."
    )


Files = dict[tuple[str, Requirement], list[str]]
"""Relative names, by their checkout and what is required of them."""


class JournaledEdit(Request):
    """The request as the journal keeps it, so that an audit by path finds the edit."""

    client: Plain | None = None
    require: Plain | None = None
    paths: tuple[Plain, ...]
    more_paths: Omitted | None = None

    @classmethod
    def of(cls, request: Request, files: Files) -> "JournaledEdit":
        paths = tuple(printable(name) for group in files.values() for name in group)
        rest = Omitted.model_validate(omitted(cut)) if (cut := paths[MOST_LISTED:]) else None
        return cls.model_construct(**dict(request), paths=paths[:MOST_LISTED], more_paths=rest)


def _touched(edit: Edit, require: Requirement) -> Iterator[tuple[str, Requirement]]:
    # A client may drop `x/..` before the system follows the link `x`, or not.
    for path in dict.fromkeys((edit.path, os.path.normpath(edit.path))):
        folder, name = os.path.split(path)
        entry = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        target = entry if edit.removes else os.path.realpath(entry)
        yield target, require if edit.is_likely else "unclaimed"
        if target != entry:  # Saving by rename replaces the link itself.
            yield entry, "unclaimed"


def files_of(site: Site, edits: Sequence[Edit], require: Requirement) -> Files:
    files: Files = {}
    for path, need in dict.fromkeys(pair for edit in edits for pair in _touched(edit, require)):
        if top := checkout_of(site, os.path.dirname(path)):
            files.setdefault((top, need), []).append(
                os.path.relpath(path, top).replace(os.sep, "/")
            )
    return files


def pattern_for(visit: Visit, name: str, folder: object) -> str:
    """The pattern for this file that a claim takes, or a denial tells the agent to ask for."""
    pattern, path = as_typed(name), visit.paths.on_ledger(name)
    if visit.paths.tree().exists(path):
        return pattern
    if visit.paths.tree().may_be_folder(path):
        # A new `NOTICE` could be a folder, which `**/*.py` is in the way of. `NOTIC[E]` cannot.
        ledger = look(visit, lambda _: ())
        asked = ledger.in_the_way(visit.paths.on_ledger(pattern), visit.call.agent, exclusive=True)
        if any(clash.witness != path for clash in asked):
            pattern = re.sub(r"([A-Za-z0-9])([^A-Za-z0-9/]*)\Z", r"[\1]\2", pattern)
    # From another folder, a new name may be refused as a mistake for one that exists there.
    return pattern if folder == visit.repository.top else f":/{pattern}"


def judge(
    call: Call,
    asked: Request,
    files: Files,
    folder: object,
    then: Callable[[Visit], Verdict | None] = lambda _: None,
) -> tuple[Verdict, str, list[str]]:
    """The verdict that counts, with the checkout and the patterns that it is about.

    `folder` is where the agent runs its commands. `then` follows each check that passes, and may
    give a failure in its place.
    """
    worst = ok("The event edits no file of this project.", code="outside"), "", list[str]()
    for (top, require), names in files.items():
        with another_visit(call, top, asked.agent) as visit:
            visit.call.agent = asked.agent or writer_in(visit, top)
            if visit.call.agent is None:
                raise refused(
                    "no_identity",
                    f"AGENT_NAME is unset and nobody is recorded as writing in {top}; run `ama "
                    "register --project DIR --worktree DIR --program P --model M` with that folder "
                    "as DIR, and with --agent and your own name or with --generate-name.",
                )
            agent = visit.me().name
            links = [name for name in names if os.path.islink(os.path.join(top, name))]
            checked = check_files(visit, names, require, removed=links)  # Their targets are listed.
            verdict = checked.verdict(visit)
            if verdict.outcome is Outcome.OK:
                verdict = then(visit) or verdict
            denied = [] if verdict.outcome is Outcome.OK else names
            patterns = [pattern_for(visit, name, folder) for name in denied[:_MOST_ADVISED]]
        if verdict.outcome is Outcome.CONFLICT or worst[0].outcome is Outcome.OK:
            worst, call.agent = (verdict, top, patterns), agent
        if verdict.outcome is Outcome.CONFLICT:
            break
    return worst
