"""A message to other projects is stored once in each, under an id of its own."""

from collections.abc import Iterator

from agent_mail_adapter.operations import recipients, sent
from agent_mail_adapter.operations.across import stand_ins
from agent_mail_adapter.operations.across.visits import project_at, visit
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.state.writes import Write
from agent_mail_adapter.surfaces.protocol import Draft, Mail

Copies = dict[str, Mail]
"""By project key, in the order that the server stores them."""
Parts = list[tuple[str, dict[str, str]]]
"""Each project's key, and the fingerprint of its copy."""


def _places(
    call: Call, sender: str, parts: Parts
) -> Iterator[tuple[str, Call, str, dict[str, str]]]:
    """Each project that may have a copy: its key, a visit, the sender's name there, its part."""
    for key, content in parts:
        project = project_at(call, key)
        if key == call.binding.project_key or stand_ins.is_for(call, sender, project):
            yield key, visit(call, project), stand_ins.name_in(call, sender, project), content


def under_key(call: Call, draft: Draft, key: str, parts: Parts) -> Copies:
    return {
        project: mail
        for project, there, name, content in _places(call, call.me.name, parts)
        if (mail := sent.under_key(there, name, draft, key, content))
    }


def _search(call: Call, write: Write) -> Copies:
    found: Copies = {}
    for key, there, name, content in _places(call, write.agent, write.detail["parts"]):
        after = max((mail.id for mail in found.values()), default=0)
        if mail := sent.find(there, name, write, content, after=after):
            found[key] = mail
    return found


def keep(call: Call, write: Write, copies: Copies) -> Mail:
    """Remember where a whole delivery lies, and return the copy that stands for it."""
    call.memory.set("copies", [(key, mail.id) for key, mail in copies.items()], write.id)
    sent.remember(call, write, copies.values())
    return addressed(call, *next(iter(copies.items())))


def of_write(call: Call, write: Write) -> Copies:
    """The copies that exist now."""
    if (known := call.memory.get("copies", write.id)) is None:
        return _search(call, write)
    found: Copies = {}
    for key, message_id in known:
        there = visit(call, project_at(call, key))
        if (mail := there.surface.message(message_id)) and sent.is_of(call, write, mail):
            [found[key]] = recipients.with_recipients(there, [mail])
    is_renumbered = not found and write.detail.get("key_mark")
    return _search(call, write) if is_renumbered else found


def find_whole(call: Call, write: Write) -> Mail | None:
    copies = of_write(call, write)
    return keep(call, write, copies) if len(copies) == len(write.detail["parts"]) else None


def addressed(call: Call, key: str, mail: Mail) -> Mail:
    """The copy with its recipients as this project names them."""
    if key == call.binding.project_key:
        return mail
    to, cc = (tuple(f"{name}@{key}" for name in names) for names in (mail.to or (), mail.cc))
    return mail._replace(to=to, cc=cc)
