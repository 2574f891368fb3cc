"""Whom a message is for, and its copies: one in each recipient's project."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Draft, Mail, Project
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail import consent, finding, recipients, stand_ins
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.project.other_projects import Party, leads_elsewhere, parties, project_at
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.state.writes import Write

Copies = dict[str, Mail]
"""By project key, in the order that the server stores them."""
Parts = list[tuple[str, dict[str, str]]]
"""Each project's key, and the fingerprint of its copy."""
_MODEL_WORDS = re.compile("gpt[34]|opus|sonnet|haiku|llama|mistral|codestral")


class _Copy(NamedTuple):
    write: int
    place: int
    project: str
    message: int


class _ThreadAbroad(NamedTuple):
    thread: str
    project: str


_COPIES = Table("sent_copies", _Copy)
_THREADS_ABROAD = Table("threads_abroad", _ThreadAbroad)


def note_thread(visit: Visit, thread: str, projects: Iterable[Project]) -> None:
    """Tell `gate` and `status` where to look, as this project may keep no copy."""
    visit.state[_THREADS_ABROAD].put_all(_ThreadAbroad(thread, each.key) for each in projects)


def projects_written_to(visit: Visit, thread: str | None = None) -> set[str]:
    """The keys of the other projects that this host has sent mail to, on one thread or on any."""
    rows = visit.state[_THREADS_ABROAD]
    return {each.project for each in (rows.all(thread=thread) if thread else rows.all())}


def _places(
    visit: Visit, sender: str, parts: Parts
) -> Iterator[tuple[str, Visit, str, dict[str, str]]]:
    """Each project that may have a copy: its key, a visit, the sender's name there, its part."""
    for key, content in parts:
        project = project_at(visit, key)
        if key == visit.binding.project_key or stand_ins.is_for(visit, sender, project):
            yield key, visit.elsewhere(project), stand_ins.name_in(visit, sender, project), content


def under_key(visit: Visit, draft: Draft, key: str, parts: Parts) -> Copies:
    return {
        project: mail
        for project, there, name, content in _places(visit, visit.me().name, parts)
        if (mail := finding.under_key(there, name, draft, key, content))
    }


def _parts(visit: Visit, write: Write) -> Parts:
    """A send within this project journals none."""
    return write.detail.get("parts") or [(visit.binding.project_key, write.detail["content"])]


def _search(visit: Visit, write: Write) -> Copies:
    found: Copies = {}
    for key, there, name, content in _places(visit, write.agent, _parts(visit, write)):
        after = max((mail.id for mail in found.values()), default=0)
        if mail := finding.find(there, name, write, content, after=after):
            found[key] = mail
    return found


def keep(visit: Visit, write: Write, copies: Copies) -> Mail:
    """Remember where a whole delivery lies, and return the copy that stands for it."""
    if "parts" in write.detail:
        stored = enumerate(copies.items())
        visit.state[_COPIES].put_all(_Copy(write.id, n, key, mail.id) for n, (key, mail) in stored)
    finding.remember(visit, write, copies.values())
    return addressed(visit, *next(iter(copies.items())))


def of_write(visit: Visit, write: Write) -> Copies:
    """The copies that exist now."""
    stored = sorted(visit.state[_COPIES].all(write=write.id))
    known = [(copy.project, copy.message) for copy in stored]
    if write.message is not None and "parts" not in write.detail:
        known = [(visit.binding.project_key, write.message)]
    if not known:
        return _search(visit, write)
    found: Copies = {}
    for key, message_id in known:
        there = visit.elsewhere(project_at(visit, key))
        if (mail := there.backend.message(message_id, write.thread)) and finding.is_of(
            visit, write, mail
        ):
            [found[key]] = recipients.with_recipients(there, [mail])
    is_renumbered = not found and write.detail.get("key_mark")
    return _search(visit, write) if is_renumbered else found


def settle_if_landed(visit: Visit, write: Write) -> Mail | None:
    """For a caller other than the send itself, whose repeat must still find the message."""
    found = of_write(visit, write)
    if len(found) < len(_parts(visit, write)):
        return None
    mail = keep(visit, write, found)
    finding.record(visit, write, mail, "landed")
    return mail


def addressed(visit: Visit, key: str, mail: Mail) -> Mail:
    """The copy with its recipients as this project names them."""
    if key == visit.binding.project_key:
        return mail
    to, cc = (tuple(f"{name}@{key}" for name in names) for names in (mail.to or (), mail.cc))
    return mail._replace(to=to, cc=cc)


def _route(visit: Visit, party: Party) -> str:
    """The recipient, spelled so that the server takes it.

    Upstream reads `NAME@/a.b` as an email address, and refuses whatever has `claude-`, `o1-` or a
    model's name in it, such as /srv/octopus. A bare name follows the one link of that name.
    """
    if party.project.key == visit.binding.project_key:
        return party.name
    if _MODEL_WORDS.search(party.project.slug) and not visit.roster().agent(party.name):
        links = consent.links_of(visit, visit.me().name)
        if sum(link.to.lower() == party.name.lower() for link in links) == 1:
            return party.name
    return f"project:{party.project.slug.replace('-', '/')}#{party.name}"


class Envelope:
    """A draft with its recipients. Those of this project alone are the simple case."""

    def __init__(self, visit: Visit, draft: Draft, *, must_exist: bool = False) -> None:
        """A repeat finds its message even if a recipient here has gone since, so unless they
        `must_exist`, they are taken as named."""
        names = (*draft.to, *draft.cc)
        is_local = not any(leads_elsewhere(visit.roster(), name) for name in names)
        if is_local and not must_exist:
            self.everyone = [Party(name, visit.roster()) for name in names]
        else:
            if not (is_local and all(map(visit.roster().agent, names))):
                visit.reread_roster()  # They may have registered while this call was in the queue.
            self.everyone = parties(visit, names)
        self.is_checked = must_exist or not is_local
        if len({party.address for party in self.everyone}) < len(self.everyone):
            raise invalid("to", "names one agent twice, in different spellings")
        self._draft, self._here = draft, visit.binding.project_key
        home_first = sorted(self.everyone, key=lambda party: party.project.key != self._here)
        self.projects = {party.project.key: party.project for party in home_first}
        self.abroad = [p for key, p in self.projects.items() if key != self._here]

    def _with(self, names: Sequence[str | None]) -> Draft:
        cut = len(self._draft.to)
        to, cc = (tuple(filter(None, part)) for part in (names[:cut], names[cut:]))
        return self._draft._replace(to=to, cc=cc)

    def as_meant(self) -> Draft:
        return self._with([party.seen_from(self._here) for party in self.everyone])

    def as_sent(self, visit: Visit) -> Draft:
        return self._with([_route(visit, party) for party in self.everyone])

    def parts(self) -> Parts:
        def part(key: str) -> Draft:
            return self._with([p.name if p.project.key == key else None for p in self.everyone])

        return [(key, finding.fingerprint(part(key))) for key in self.projects]
