"""A message to other projects is stored once in each, under an id of its own."""

from collections.abc import Iterator

from agent_mail_adapter.operations import recipients, sent
from agent_mail_adapter.operations.across import stand_ins
from agent_mail_adapter.operations.across.visits import project_at, visit
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.state.writes import Write
from agent_mail_adapter.surfaces.protocol import Mail

Copies = dict[str, Mail]
"""By project key, in the order that the server stores them."""
Parts = list[tuple[str, dict[str, str]]]
"""Each project's key, and the fingerprint of its copy."""


def find(call: Call, sender: str, thread: str, parts: Parts, since: float | None) -> Copies:
    def each() -> Iterator[tuple[str, Mail]]:
        after = 0
        for key, content in parts:
            project = project_at(call, key)
            if key != call.binding.project_key and not stand_ins.is_for(call, sender, project):
                continue
            name, there = stand_ins.name_in(call, sender, project), visit(call, project)
            if mail := sent.find(there, name, thread, content, since=since, after=after):
                after = mail.id
                yield key, mail

    return dict(each())


def keep(call: Call, write: Write, copies: Copies) -> Mail:
    """Remember where a whole delivery lies, and return the copy that stands for it."""
    call.memory.set("copies", [(key, mail.id) for key, mail in copies.items()], write.id)
    return addressed(call, *next(iter(copies.items())))


def of_write(call: Call, write: Write) -> Copies:
    """The copies that exist now."""
    if (known := call.memory.get("copies", write.id)) is None:
        detail = write.detail
        return find(call, write.agent, write.thread or "", detail["parts"], detail["since"])
    found: Copies = {}
    for key, message_id in known:
        there = visit(call, project_at(call, key))
        if mail := there.surface.message(message_id):
            [found[key]] = recipients.with_recipients(there, [mail])
    return found


def find_whole(call: Call, write: Write) -> Mail | None:
    copies = of_write(call, write)
    return keep(call, write, copies) if len(copies) == len(write.detail["parts"]) else None


def addressed(call: Call, key: str, mail: Mail) -> Mail:
    """The copy with its recipients as this project names them."""
    if key == call.binding.project_key:
        return mail
    to, cc = (tuple(f"{name}@{key}" for name in names) for names in (mail.to or (), mail.cc))
    return mail._replace(to=to, cc=cc)
