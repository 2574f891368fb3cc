"""Asks for contact, answers a request, lists links, and sets who may write."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import Link, NotSent, Rejected, Unknown
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.mail import consent
from agent_mail_adapter.mail.consent import Answer, LinkState
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid, ok, refused
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.project.other_projects import Party, parties
from agent_mail_adapter.reservations.idle_sweep import keep_holders_active
from agent_mail_adapter.state.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_BY_STRICTNESS = ("open", "auto", "contacts_only", "block_all")
_CLOCK_SLACK = 5.0


def _shown(context: ServerContext, sender: Party, to: str, found: LinkState) -> "typed.Contact":
    link = found.link
    return {
        "sender": sender.seen_from(context.binding.project_key),
        "to": to,
        "status": found.status,
        "reason": link and consent.split_reason(link, sender)[0],
        "expires_at": moment(link.expires) if link and link.expires else None,
    }


def _caller_and(context: ServerContext, field: str, address: str) -> tuple[Party, Party]:
    context.backend.contacts()  # A backend without contacts is the first thing to say.
    me, [other] = consent.caller(context), parties(context, (address,))
    if other.address == me.address:
        raise invalid(field, "must be another agent than the caller")
    return me, other


def _links(context: ServerContext, sender: Party) -> list[Link]:
    return consent.links_of(context.elsewhere(sender.project), sender.name)


def _link_state(context: ServerContext, sender: Party, target: Party) -> LinkState:
    return consent.link_state(context, _links(context, sender), sender, target)


def _parties_to(context: ServerContext, write: Write, address: str) -> tuple[Party, Party]:
    return Party(write.agent, context.roster()), parties(context, (address,))[0]


@dataclass
class Ask(Intent[ServerContext]):
    operation = "contact request"
    doubled_by = ()
    lapses = "when_overdue"

    with_: str

    def landed(self, context: ServerContext, write: Write) -> bool | None:
        return _shows_request(_link_state(context, *_parties_to(context, write, self.with_)))


def _shows_request(found: LinkState) -> bool | None:
    """Say whether a request stands. None for a denial, which hides that."""
    return None if found.status == "denied" else found.status in ("approved", "pending")


@dataclass
class Respond(Intent[ServerContext]):
    operation = "contact respond"
    doubled_by = ()
    lapses = "when_overdue"

    with_: str
    accept: bool

    def landed(self, context: ServerContext, write: Write) -> bool | None:
        me, asker = _parties_to(context, write, self.with_)
        asked, _ = consent.links_to(_links(context, asker), asker, me)
        wanted = "approved" if self.accept else "blocked"
        since = context.by_server_clock(write.started)
        answered = [link.updated for link in asked if link.status == wanted]
        times = [each for each in answered if each >= since]
        if not times and any(each >= since - _CLOCK_SLACK for each in answered):
            return None
        kept = consent.answer_to(context, asker, me)
        if times and self.accept and not (kept and kept.at > max(times)):
            consent.keep_answer(context, asker, me, Answer(True, max(times)))
        return bool(times) if asked else None

    def replaces(self, earlier: "Respond") -> bool:
        return earlier.with_ == self.with_


@dataclass
class SetPolicy(Intent[ServerContext]):
    operation = "contact policy"
    doubled_by = ()
    lapses = "when_overdue"

    policy: str

    def landed(self, context: ServerContext, write: Write) -> None:
        """Leave it open: no server shows a policy."""

    def replaces(self, earlier: "SetPolicy") -> bool:
        return True


def request(context: ServerContext, to: str, reason: str, ttl: int) -> Verdict:
    me, target = _caller_and(context, "to", to)
    name = target.seen_from(context.binding.project_key)
    with context.writes.turn():
        found = _link_state(context, me, target)
        # A new request would turn a denial, or an approval, back into a pending one.
        consent.refuse_if_shut_out(context, target, found.status)
        asks = context.writes.attempts(Ask, me.name)
        earlier = (attempt for attempt in asks if attempt.intent.with_ == target.address)
        for attempt in context.writes.look_for(earlier, lambda _: _shows_request(found)):
            return context.writes.still_unknown(attempt)
        is_new = not _shows_request(found)
        if is_new:
            found = _ask(context, me, target, reason, ttl)
    contacts = [_shown(context, me, name, found)]
    if found.status == "approved":
        return ok(f"{name} has approved {me.name}.", code="already_approved", contacts=contacts)
    return ok(
        f"{name} was {'' if is_new else 'already '}asked, and can answer with `ama contact respond "
        f"--from {me.seen_from(target.project.key)} --accept --ttl D`; `ama contact list` will "
        "show the answer.",
        code=None if is_new else "already_pending",
        contacts=contacts,
    )


def _ask(context: ServerContext, me: Party, target: Party, reason: str, ttl: int) -> LinkState:
    keep_holders_active(context.elsewhere(target.project))  # The request is a message there.
    server, reason = context.backend.contacts(), consent.reason_with_addresses(reason, me, target)
    failure = degraded("not_observed", "The server took the request but shows no link; ask again.")
    try:
        with context.writing(Ask(target.address)) as attempt:
            server.request(me.name, target.name, target.project.key, reason, ttl)
    except (Unknown, Rejected) as error:
        failure = error
        context.call.not_observed.append(f"That {target.name} was told of the request.")
    found = _link_state(context, me, target)
    if not _shows_request(found):
        raise failure
    context.writes.finish(attempt)
    return found


def respond(context: ServerContext, requester: str, accept: bool, ttl: int | None) -> Verdict:
    me, asker = _caller_and(context, "requester", requester)
    name, server = asker.seen_from(context.binding.project_key), context.backend.contacts()
    with context.writes.turn():
        asked, _ = consent.links_to(_links(context, asker), asker, me)
        if accept and not asked:
            return _accept_unasked(context, asker, me)
        if not accept:  # Kept first: it must hold even if the server never hears of it.
            consent.keep_answer(context, asker, me, Answer(False, context.backend.now()))
        with context.writing(Respond(asker.address, accept)):
            stored = server.respond(me.name, asker.name, asker.project.key, accept, ttl)
        if stored:
            consent.keep_answer(context, asker, me, Answer(accept, context.backend.now()))
        found = _link_state(context, asker, me)
    contacts = [_shown(context, asker, me.name, found)]
    if found.status != ("approved" if accept else "denied"):
        summary = f"The server took the answer, but {name}'s link is {found.status}; answer again."
        return degraded("not_observed", summary, contacts=contacts)
    if accept:
        back = "; to write back, ask it in turn" if asker.project.key != me.project.key else ""
        return ok(f"{name} may now write to {me.name}{back}.", contacts=contacts)
    if stored:
        return ok(f"{name} is denied contact with {me.name}.", contacts=contacts)
    return ok(
        f"{name} is denied on this host; it never asked, so the server keeps no denial.",
        code="denied_on_this_host",
        contacts=contacts,
        not_observed=["A denial that other hosts can read."],
    )


def _accept_unasked(context: ServerContext, asker: Party, me: Party) -> Verdict:
    """Lift this host's denial. Told of it, the fork would store a link from the wrong project."""
    name, answer = asker.seen_from(me.project.key), consent.answer_to(context, asker, me)
    if answer is None or answer.accepted:
        summary = f"{name} has not asked {me.name} for contact; it can with `ama contact request`."
        return refused("no_request", summary)
    consent.keep_answer(context, asker, me, None)
    return ok(f"{name} is no longer denied, and may ask for contact.", code="denial_lifted")


def list_links(context: ServerContext) -> Verdict:
    context.backend.contacts()
    me = consent.caller(context)
    links, contacts = consent.links_of(context, me.name), []
    projects = {me.project.key: me.project}
    for link in links:
        key = consent.split_reason(link, me)[1] or (
            context.roster().agent(link.to) and me.project.key
        )
        if key and key not in projects and (project := context.backend.project(key)):
            projects[key] = project
        if key in projects:
            target = Party(link.to, projects[key])
            found = consent.link_state(context, [link], me, target)
            contacts.append(_shown(context, me, target.seen_from(me.project.key), found))
        else:
            context.call.not_observed.append(f"Which project {link.to} is in.")
            contacts.append(
                _shown(context, me, link.to, LinkState(consent.status_of(context, link), link))
            )
    policy = consent.policy_of(context, me)
    return ok(
        f"{me.name} has {counted(len(contacts), 'outgoing link')}"
        f"{f', and set its policy to {policy} on this host' if policy else ''}; requests from "
        "others arrive in the inbox.",
        contacts=contacts,
    )


def set_policy(context: ServerContext, policy: str) -> Verdict:
    server, me = context.backend.contacts(), consent.caller(context)
    with context.writing(SetPolicy(policy)):
        # The reply may be lost, and no later look can tell, so until then the stricter one holds.
        before = consent.policy_of(context, me)
        consent.keep_policy(context, me, max(policy, before or "auto", key=_BY_STRICTNESS.index))
        try:
            stored = server.set_policy(me.name, policy)
        except (NotSent, Rejected) as failure:
            if failure.code == "server_error":  # It may have come after the policy was stored.
                raise Unknown(failure.code, failure.summary) from None
            consent.keep_policy(context, me, before)
            raise
        consent.keep_policy(context, me, stored)
    if stored != policy:
        summary = f"The server stored {stored}, not {policy}; choose a policy that it knows."
        return degraded("policy_replaced", summary)
    return ok(
        f"{me.name}'s contact policy is {stored}.",
        not_observed=["That senders on other hosts keep to it: the server shows it to nobody."],
    )
