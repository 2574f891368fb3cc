"""Tells whether everything that a thread asks for is acknowledged, in any project."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.backends.protocol import Mail, Project, Rejected
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.mail import addressing, consent, copies, lookup
from agent_mail_adapter.mail.acks import still_owed
from agent_mail_adapter.mail.lookup import USE_EXPECT, addressees, message_in, whole_thread
from agent_mail_adapter.mail.pending import with_stand_ins
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.project.other_projects import Party, other_projects, project_at
from agent_mail_adapter.reservations.waiting import wait

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


class Expected(NamedTuple):
    """An acknowledgement that the caller names."""

    message: int
    recipient: str


class Owed(NamedTuple):
    """One acknowledgement that a message asks for."""

    place: ServerContext
    """The call's own project, or the recipient's."""
    mail: Mail
    recipient: str

    def shown(self, context: ServerContext) -> "typed.Pending":
        where = "" if self.place is context else f"@{self.place.binding.project_key}"
        return {"message": self.mail.id, "recipient": self.recipient + where}


def pending_in(context: ServerContext, owed: Sequence[Owed]) -> "list[typed.Pending]":
    """List those of the acknowledgements that are still missing, with one look for each agent."""
    by_agent: dict[tuple[ServerContext, str], dict[int, Owed]] = {}
    for each in owed:
        by_agent.setdefault((each.place, name_key(each.recipient)), {})[each.mail.id] = each
    pending = {}
    for (place, key), asked in by_agent.items():
        name = next(iter(asked.values())).recipient
        for mail in still_owed(place, name, [each.mail for each in asked.values()]):
            pending[mail.id, key] = asked[mail.id].shown(context)
    return [pending[pair] for pair in sorted(pending)]


def _may_be_asked(context: ServerContext, project: Project, thread: str) -> bool:
    """Say whether an acknowledgement may be asked for on this thread of another project."""
    try:
        messages, whole = context.elsewhere(project).backend.thread(thread, bodies=False)
    except Rejected as error:
        raise degraded(
            "proof_incomplete",
            f"Thread {thread} cannot be read in {project.key}, where mail from here may wait; "
            f"{USE_EXPECT}. {error.summary}",
        ) from None
    return not whole or any(mail.ack_required for mail in messages)


def _projects_written_to(context: ServerContext, thread: str, senders: set[str]) -> set[str]:
    """Return the keys of the other projects that may have mail from here on this thread."""
    keys = copies.projects_written_to(context, thread)
    here = Project(context.binding.project_key, context.binding.slug, context.binding.fingerprint)
    if context.binding.mode != "mcp":
        return keys - {here.key}
    is_all = True
    if not context.backend.capabilities.keeps_copy_of_mail_abroad:
        others, is_all = other_projects(context)
        if not is_all:  # Then only some agent's link can lead to a hidden project.
            senders = senders | {agent.name for agent in context.roster().agents}
        keys |= {project.key for project in others if _may_be_asked(context, project, thread)}
    for name in senders:
        try:
            for link in consent.links_if_any(context, name):
                keys.add(consent.split_reason(link, Party(name, here))[1] or here.key)
        except Rejected as error:
            # The caller of a gate need not be registered.
            if not is_all and context.roster().agent(name):
                raise degraded(
                    "proof_incomplete",
                    f"{name} may have written to another project, and its contacts cannot be "
                    f"read; {USE_EXPECT}. {error.summary}",
                ) from None
    return keys - {here.key}


def owed_on(context: ServerContext, thread: str, messages: Sequence[Mail]) -> list[Owed]:
    """List what the messages ask for, and those that went from here to other projects."""
    here = lookup.with_recipients(context, [mail for mail in messages if mail.ack_required])
    asking = [(context, mail) for mail in here]
    unaddressed = [mail for mail in here if not addressees(mail)]
    not_journaled = (mail for mail in here if not copies.is_journaled(context, mail))
    senders = {
        *filter(None, [context.call.agent]),
        *(m.sender for m in (*not_journaled, *unaddressed)),
    }
    for there, real_names in with_stand_ins(
        context, _projects_written_to(context, thread, senders)
    ):
        sent = [m for m in whole_thread(there, thread) if m.ack_required and m.sender in real_names]
        for mail in lookup.with_recipients(there, sent):
            asking.append((there, mail))
            # The fork keeps a copy without recipients, just before the one that has them.
            own = (real_names[mail.sender], mail.subject)
            twins = [m for m in unaddressed if (m.sender, m.subject) == own and m.id < mail.id]
            unaddressed = [m for m in unaddressed if m not in twins[-1:]]
    if unaddressed:
        raise degraded(
            "recipients_unknown",
            f"Message {listed(mail.id for mail in unaddressed)} has no recipient in this project, "
            "and no copy was found in another; name pairs with --expect N:NAME@/abs/project.",
        )
    return [Owed(place, mail, name) for place, mail in asking for name in addressees(mail).values()]


def _expected(context: ServerContext, thread: str, expect: Sequence[Expected]) -> list[Owed]:
    places = {"": context}
    messages: dict[tuple[str, int], Mail] = {}
    owed = []
    for pair in expect:
        name, _, path = pair.recipient.partition("@")
        if path not in places:
            places[path] = context.elsewhere(project_at(context, path))
        if (path, pair.message) not in messages:
            messages[path, pair.message] = message_in(places[path], thread, pair.message)
        owed.append(Owed(places[path], messages[path, pair.message], name))
    if plain := sorted(mail.id for mail in messages.values() if not mail.ack_required):
        raise _nothing_asked(f"Message {listed(plain)} asks no acknowledgement")
    return owed


def _all_owed(context: ServerContext, thread: str) -> list[Owed]:
    messages = whole_thread(context, thread)
    if owed := owed_on(context, thread, messages):
        return owed
    if not messages and not copies.projects_written_to(context, thread):
        raise refused("unknown_thread", f"Thread {thread} has no messages; see `ama threads`.")
    raise _nothing_asked(f"No message on thread {thread} asks an acknowledgement")


def _nothing_asked(cause: str) -> Verdict:
    return refused("no_ack_required", f"{cause}; to ask for one, use `ama send --ack-required`.")


def gate(context: ServerContext, thread: str, expect: Sequence[Expected]) -> Verdict:
    context.verify_mailbox()
    owed = _expected(context, thread, expect) if expect else _all_owed(context, thread)
    if pending := pending_in(context, owed):
        waiting = listed(f"{pair['recipient']} (message {pair['message']})" for pair in pending)
        summary = f"Thread {thread} still waits for {waiting}; ask again later, or do other work."
        awaited = ((each.place, each.recipient) for each in owed if each.shown(context) in pending)
        absent = addressing.absent_among(context, awaited)
        summary += absent.warning
        return Verdict(
            Outcome.ACK_PENDING, "not_acknowledged", summary, pending=pending, absent=absent.shown
        )
    return ok(
        f"Thread {thread} has {counted(len(owed), 'acknowledgement')}, and none is pending"
        f"{' among those named' if expect else ''}.",
        acknowledged=[entry.shown(context) for entry in owed],
    )


def wait_ack(
    local: LocalContext, seconds: float, thread: str, expect: Sequence[Expected]
) -> Verdict:
    return wait(
        local,
        seconds,
        lambda context: gate(context, thread, expect),
        lambda verdict: verdict.outcome is not Outcome.ACK_PENDING,
    )
