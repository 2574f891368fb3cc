"""Asking for contact, answering, and choosing who may write."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from agent_mail_adapter.backends.mcp import contacts as server
from agent_mail_adapter.backends.protocol import Rejected, Unknown
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.unknown_writes import is_overdue, still_unknown
from agent_mail_adapter.mail import consent
from agent_mail_adapter.mail.consent import Answer, Standing
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid, ok, refused
from agent_mail_adapter.models.request import DAY, AgentRequest, Flag, Option, Reason, seconds
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.project import visits
from agent_mail_adapter.project.addresses import Address, Party
from agent_mail_adapter.project.visits import parties, visit
from agent_mail_adapter.reservations.promises import keep_promises
from agent_mail_adapter.storage.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_FEATURE = "contacts"


def _policy_word(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


LinkSeconds = Annotated[
    int, Field(ge=60, le=365 * DAY), BeforeValidator(lambda value: round(seconds(value)))
]
Policy = Annotated[
    Literal["open", "auto", "contacts_only", "block_all"], BeforeValidator(_policy_word)
]


class ContactRequest(AgentRequest):
    to: Annotated[Address, Option(metavar="NAME[@PROJECT]")] = Field(
        description="Whom you want to write to."
    )
    reason: Reason = Field(description="Why. The other agent reads it.")
    ttl_seconds: Annotated[LinkSeconds, Option("--ttl", "D")] = Field(
        description="How long the request stands, such as 7d."
    )


class RespondRequest(AgentRequest):
    requester: Annotated[Address, Option("--from", "NAME[@PROJECT]")] = Field(
        description="Who asked."
    )
    accept: Annotated[Flag, Option(opposite="--deny")] = Field(description="Let it write to you.")
    ttl_seconds: Annotated[LinkSeconds | None, Option("--ttl", "D")] = Field(
        None, description="How long an approval lasts, such as 30d. Required to accept."
    )

    @model_validator(mode="after")
    def _only_approvals_expire(self) -> Self:
        if self.accept != (self.ttl_seconds is not None):
            raise ValueError("accepting needs a ttl, such as 30d, and denying takes none")
        return self


class ListRequest(AgentRequest):
    pass


class PolicyRequest(AgentRequest):
    policy: Annotated[Policy, Option(positional=True)] = Field(description="Who may write to you.")


def _shown(call: Call, sender: Party, to: str, found: Standing) -> "typed.Contact":
    link = found.link
    return {
        "sender": sender.seen_from(call.binding.project_key),
        "to": to,
        "status": found.status,
        "reason": link and consent.unsigned(link, sender)[0],
        "expires_at": moment(link.expires) if link and link.expires else None,
    }


def _other(call: Call, field: str, address: str) -> tuple[Party, Party]:
    visits.mcp_backend(call, _FEATURE)
    me, [other] = consent.caller(call), parties(call, (address,))
    if other.address == me.address:
        raise invalid(field, "must be another agent than the caller")
    return me, other


def _standing(call: Call, sender: Party, target: Party) -> Standing:
    links = consent.links_of(visit(call, sender.project), sender.name)
    return consent.standing(call, links, sender, target)


def _unanswered(call: Call, operation: str, other: Party) -> list[Write]:
    unknown = call.writes.in_state("unknown", agent=call.agent)
    return [w for w in unknown if w.operation == operation and w.detail["with"] == other.address]


def request(call: Call, request: ContactRequest) -> Verdict:
    me, target = _other(call, "to", request.to)
    name = target.seen_from(call.binding.project_key)
    with call.turn():
        found = _standing(call, me, target)
        # A new request would turn a denial, or an approval, back into a pending one.
        consent.refuse_if_shut_out(call, target, found.status)
        is_new = found.status not in ("approved", "pending")
        if is_new:
            found = _ask(call, me, target, request)
        for write in _unanswered(call, "contact request", target):
            call.settle(write, "done")
    contacts = [_shown(call, me, name, found)]
    if found.status == "approved":
        return ok(f"{name} has approved {me.name}.", code="already_approved", contacts=contacts)
    return ok(
        f"{name} was {'' if is_new else 'already '}asked, and can answer with `ama contact respond "
        f"--from {me.seen_from(target.project.key)} --accept --ttl D`; `ama contact list` will "
        "show the answer.",
        code=None if is_new else "already_pending",
        contacts=contacts,
    )


def _ask(call: Call, me: Party, target: Party, request: ContactRequest) -> Standing:
    for write in _unanswered(call, "contact request", target):
        if not is_overdue(write):
            raise still_unknown(call, write)
        call.settle(write, "failed")
    keep_promises(visit(call, target.project))  # The request is a message there.
    backend, reason = (
        visits.mcp_backend(call, _FEATURE),
        consent.signed(request.reason, me, target),
    )
    failure: Verdict = degraded("not_observed", "The server took the request, but shows no link.")
    try:
        with call.writing("contact request", {"with": target.address}):
            whom = (me.name, target.name, target.project.key)
            server.request(backend, *whom, reason, request.ttl_seconds)
    except (Unknown, Rejected) as error:
        failure = error
        call.not_observed.append(f"That {target.name} was told of the request.")
    found = _standing(call, me, target)
    if found.status not in ("pending", "approved"):
        raise failure
    return found


def respond(call: Call, request: RespondRequest) -> Verdict:
    me, asker = _other(call, "requester", request.requester)
    name, backend = asker.seen_from(call.binding.project_key), visits.mcp_backend(call, _FEATURE)
    with call.turn():
        links = consent.links_of(visit(call, asker.project), asker.name)
        asked = consent.candidates(links, asker, me)[0]
        if request.accept and not asked:
            return _accept_unasked(call, asker, me)
        if not request.accept:  # Kept first: it must hold even if the server never hears of it.
            consent.keep_answer(call, asker, me, Answer(False, backend.now()))
        with call.writing("contact respond", {"with": asker.address, "accept": request.accept}):
            whom = (me.name, asker.name, asker.project.key)
            stored = server.respond(backend, *whom, request.accept, request.ttl_seconds)
        if stored:
            consent.keep_answer(call, asker, me, Answer(request.accept, backend.now()))
        for write in _unanswered(call, "contact respond", asker):
            call.settle(write, "done")
        found = _standing(call, asker, me)
    contacts = [_shown(call, asker, me.name, found)]
    if found.status != ("approved" if request.accept else "denied"):
        summary = f"The server took the answer, but {name}'s link is {found.status}."
        return degraded("not_observed", summary, contacts=contacts)
    if request.accept:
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


def _accept_unasked(call: Call, asker: Party, me: Party) -> Verdict:
    """The server is not told: the fork would store a link from the wrong project."""
    name, answer = asker.seen_from(me.project.key), consent.answer_to(call, asker, me)
    if answer is None or answer.accepted:
        return refused("no_request", f"{name} has not asked {me.name} for contact.")
    consent.keep_answer(call, asker, me, None)
    return ok(f"{name} is no longer denied, and may ask for contact.", code="denial_lifted")


def list_(call: Call, request: ListRequest) -> Verdict:
    visits.mcp_backend(call, _FEATURE)
    me = consent.caller(call)
    links, contacts = consent.links_of(call, me.name), []
    projects = {me.project.key: me.project}
    for link in links:
        key = consent.unsigned(link, me)[1] or (call.roster().agent(link.to) and me.project.key)
        if key and key not in projects and (project := call.backend.project(key)):
            projects[key] = project
        if key in projects:
            target = Party(link.to, projects[key])
            found = consent.standing(call, [link], me, target)
            contacts.append(_shown(call, me, target.seen_from(me.project.key), found))
        else:
            call.not_observed.append(f"Which project {link.to} is in.")
            contacts.append(
                _shown(call, me, link.to, Standing(consent.status_of(call, link), link))
            )
    policy = consent.policy_of(call, me)
    return ok(
        f"{me.name} has {counted(len(contacts), 'outgoing link')}"
        f"{f', and set its policy to {policy} on this host' if policy else ''}; requests from "
        "others arrive in the inbox.",
        contacts=contacts,
    )


def policy(call: Call, request: PolicyRequest) -> Verdict:
    backend, me = visits.mcp_backend(call, _FEATURE), consent.caller(call)
    with call.writing("contact policy", {"policy": request.policy}):
        stored = server.set_policy(backend, me.name, request.policy)
        consent.keep_policy(call, me, stored)
    if stored != request.policy:
        return degraded("policy_replaced", f"The server stored {stored}, not {request.policy}.")
    return ok(
        f"{me.name}'s contact policy is {stored}.",
        not_observed=["That senders on other hosts keep to it: the server shows it to nobody."],
    )
