"""A message is stored once in each recipient's project, under an id of its own."""

from collections.abc import Iterator

from agent_mail_adapter.backends.protocol import Draft, Mail
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail import finding, recipients, stand_ins
from agent_mail_adapter.project.visits import project_at
from agent_mail_adapter.storage.writes import Write

Copies = dict[str, Mail]
"""By project key, in the order that the server stores them."""
Parts = list[tuple[str, dict[str, str]]]
"""Each project's key, and the fingerprint of its copy."""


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
        visit.memory.set("copies", [(key, mail.id) for key, mail in copies.items()], write.id)
    finding.remember(visit, write, copies.values())
    return addressed(visit, *next(iter(copies.items())))


def of_write(visit: Visit, write: Write) -> Copies:
    """The copies that exist now."""
    known = visit.memory.get("copies", write.id)
    if write.message is not None and "parts" not in write.detail:
        known = [(visit.binding.project_key, write.message)]
    if known is None:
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
