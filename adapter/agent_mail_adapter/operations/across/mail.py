"""Sending once, to recipients in other projects."""

import re
from collections.abc import Sequence
from typing import Any

from agent_mail_adapter.model.outcome import Outcome, Verdict, degraded, invalid, ok, refused
from agent_mail_adapter.model.wording import listed
from agent_mail_adapter.operations import naming, recipients, send, sent, shown
from agent_mail_adapter.operations.across import consent, copies, stand_ins
from agent_mail_adapter.operations.across.addresses import Party
from agent_mail_adapter.operations.across.copies import Copies, Parts
from agent_mail_adapter.operations.across.visits import parties, visit
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.recovery import still_unknown
from agent_mail_adapter.state.writes import Write
from agent_mail_adapter.surfaces.protocol import Blocked, Draft, Project, Rejected, Unknown

_MODEL_WORDS = re.compile("gpt[34]|opus|sonnet|haiku|llama|mistral|codestral")


def _route(call: Call, party: Party) -> str:
    """The recipient, spelled so that the server takes it.

    Upstream reads `NAME@/a.b` as an email address, and refuses whatever has `claude-`, `o1-` or a
    model's name in it, such as /srv/octopus. A bare name follows the one link of that name.
    """
    if party.project.key == call.binding.project_key:
        return party.name
    if _MODEL_WORDS.search(party.project.slug) and not call.roster.agent(party.name):
        links = consent.links_of(call, call.me.name)
        if sum(link.to.lower() == party.name.lower() for link in links) == 1:
            return party.name
    return f"project:{party.project.slug.replace('-', '/')}#{party.name}"


class _Envelope:
    """A draft whose recipients have been found."""

    def __init__(self, call: Call, draft: Draft) -> None:
        self.everyone = parties(call, (*draft.to, *draft.cc))
        if len({party.address for party in self.everyone}) < len(self.everyone):
            raise invalid("to", "names one agent twice, in different spellings")
        self._draft, self._here = draft, call.binding.project_key
        home_first = sorted(self.everyone, key=lambda party: party.project.key != self._here)
        self.projects = {party.project.key: party.project for party in home_first}
        self.abroad = [p for key, p in self.projects.items() if key != self._here]

    def _with(self, names: Sequence[str | None]) -> Draft:
        cut = len(self._draft.to)
        to, cc = (tuple(filter(None, part)) for part in (names[:cut], names[cut:]))
        return self._draft._replace(to=to, cc=cc)

    def as_meant(self) -> Draft:
        return self._with([party.seen_from(self._here) for party in self.everyone])

    def as_sent(self, call: Call) -> Draft:
        return self._with([_route(call, party) for party in self.everyone])

    def parts(self) -> Parts:
        def part(key: str) -> Draft:
            return self._with([p.name if p.project.key == key else None for p in self.everyone])

        return [(key, sent.fingerprint(part(key))) for key in self.projects]


def send_once(call: Call, draft: Draft, key: str | None) -> Verdict:
    with call.turn():
        call.reread_roster()
        envelope = _Envelope(call, draft)
        draft = envelope.as_meant()
        if not envelope.abroad:
            return send.send_here(call, draft, key)
        detail = send.intent(call, draft) | {"parts": envelope.parts()}
        if earlier := send.earlier_try(call, sent.fingerprint(draft), key):
            return _outcome_of(call, earlier, envelope, key)
        if key and (found := copies.under_key(call, draft, key, envelope.parts())):
            _note_thread(call, draft.thread, envelope.abroad)
            if found.keys() != envelope.projects.keys():
                return _partly(call, envelope, found)
            _claim(call, key, found, detail)
            return _delivered(call, found, again=True)
        send.refuse_images(call, draft)
        consent.require(call, envelope.everyone)
        stand_ins.prepare(call, envelope.abroad)
        _note_thread(call, draft.thread, envelope.abroad)
        try:
            return _deliver(call, envelope, detail, key)
        finally:
            _label_stand_ins(call, envelope)


def _label_stand_ins(call: Call, envelope: _Envelope) -> None:
    for project in envelope.abroad:
        stand_ins.label(call, call.me.name, project.key)


def _note_thread(call: Call, thread: str, projects: list[Project]) -> None:
    """So that `gate` and `status` know where to look: this project may keep no copy."""
    known = call.memory.get("thread_abroad", thread) or []
    call.memory.set("thread_abroad", sorted({*known, *(p.key for p in projects)}), thread)


def _claim(call: Call, key: str, found: Copies, detail: dict[str, Any]) -> None:
    with sent.claiming(call, key, next(iter(found.values())), detail) as write:
        sent.record(call, write, copies.keep(call, write, found))


def _outcome_of(call: Call, write: Write, envelope: _Envelope, key: str | None) -> Verdict:
    if write.message is None:
        call.unresolved[write.id] = write
    found = copies.of_write(call, write)
    _label_stand_ins(call, envelope)
    if found.keys() == envelope.projects.keys():
        if key and not write.key:
            _claim(call, key, found, write.detail)
        return _settled(call, write, envelope, found, again=True)
    if write.message is not None:
        return sent.gone(call, write)
    return _partly(call, envelope, found) if found else still_unknown(call, write)


def _deliver(call: Call, envelope: _Envelope, detail: dict[str, Any], key: str | None) -> Verdict:
    draft = envelope.as_sent(call)
    try:
        with call.writing("send", detail, key=key, thread=draft.thread, may_stick=True) as write:
            delivery = call.surface.send(call.me.name, draft, call.id)
            # The fork also keeps a copy without recipients here, which proves nothing.
            found = {k: delivery.copies[k] for k in envelope.projects if k in delivery.copies}
            if found.keys() == envelope.projects.keys():
                return _settled(call, write, envelope, found, again=False)
            if found or not delivery.blocked:
                raise Unknown("bad_reply", "The server's reply leaves out a project.")
            call.settle(write, "failed")
    except (Unknown, Rejected) as failure:
        return _after_failure(call, write, envelope, failure)
    return _blocked(call, envelope, delivery.blocked)


def _after_failure(call: Call, write: Write, envelope: _Envelope, failure: Verdict) -> Verdict:
    try:
        found = copies.of_write(call, write)
    except Verdict:
        return send.may_still_arrive(write, failure)
    if found.keys() == envelope.projects.keys():
        call.observed.append(f"The send failed ({failure.code}), but the message is in the thread.")
        return _settled(call, write, envelope, found, again=False)
    if found:
        return _partly(call, envelope, found)
    if isinstance(failure, Rejected):
        call.settle(write, "failed")
        return failure
    return send.may_still_arrive(write, failure)


def _settled(
    call: Call, write: Write, envelope: _Envelope, found: Copies, *, again: bool
) -> Verdict:
    for key, mail in found.items():
        recipients.remember(visit(call, envelope.projects[key]), [mail])
        if mail.sender != stand_ins.name_in(call, call.me.name, envelope.projects[key]):
            naming.learn(call, call.me.name, mail.sender)
    sent.record(call, write, copies.keep(call, write, found))
    for key, content in envelope.parts():
        if sent.fingerprint(found[key]) != content:
            return send.altered(copies.addressed(call, key, found[key]))
    return _delivered(call, found, again=again)


def _shown(call: Call, found: Copies) -> list[shown.Shown]:
    return [
        shown.message(copies.addressed(call, key, mail))
        | {"sender": call.agent, "project": key, **({"body": None} if index else {})}
        for index, (key, mail) in enumerate(found.items())
    ]


def _where(found: Copies) -> str:
    return listed(f"message {mail.id} in {key}" for key, mail in found.items())


def _delivered(call: Call, found: Copies, *, again: bool) -> Verdict:
    messages, first = _shown(call, found), next(iter(found.values()))
    fields = {"message": messages[0], "messages": messages if len(found) > 1 else None}
    if again:
        summary = f"This was already sent as {_where(found)}, and was not sent again."
        return ok(summary, code="already_sent", **fields)
    gate = "; `gate` will show when it is acknowledged" if first.ack_required else ""
    return ok(f"Sent {_where(found)} on thread {first.thread}{gate}.", code=None, **fields)


def _partly(call: Call, envelope: _Envelope, found: Copies) -> Verdict:
    missing = [key for key in envelope.projects if key not in found]
    return degraded(
        "partly_delivered",
        f"The server stored {_where(found)}, but nothing in {listed(missing)}; the same call again "
        "looks for the rest and sends nothing, so write to those recipients separately.",
        messages=_shown(call, found),
        not_observed=[f"The message in {key}." for key in missing],
    )


def _blocked(call: Call, envelope: _Envelope, blocked: Sequence[Blocked]) -> Verdict:
    where = {(block.holder, block.pattern): block.mailbox_path for block in blocked}
    in_the_way = [
        (where[lease.agent, lease.path], lease._replace(agent=holder))
        for project in envelope.projects.values()
        for lease in visit(call, project).surface.leases()
        if (lease.agent, lease.path) in where
        for holder in [Party(lease.agent, project).seen_from(call.binding.project_key)]
    ]
    if not in_the_way:
        return refused("mail_blocked", "A reservation blocked the send, but has ended; send again.")
    held = listed(f"{lease.agent} holds {lease.path}" for _, lease in in_the_way)
    return Verdict(
        Outcome.CONFLICT,
        "mail_blocked",
        f"{held}; the server blocks mail while that lasts, so nothing was delivered.",
        conflicts=[shown.conflict(call, path, lease, None) for path, lease in in_the_way],
    )
