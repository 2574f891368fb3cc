"""Checks who may write to whom. That comes before a send, which would override a denial."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from agent_mail_adapter.backends.protocol import (
    ContactRequired,
    Link,
    NotSent,
    RecipientBlocksAll,
    Rejected,
)
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import name_rules
from agent_mail_adapter.project.other_projects import Party
from agent_mail_adapter.reservations.idle_sweep import keep_holders_active
from agent_mail_adapter.state.tables import HOST, Table

Status = Literal["none", "pending", "approved", "denied", "expired", "automatic"]
# The reasons of the links that the servers approve by themselves.
_AUTOMATIC = ("auto-handshake by send_message", "auto-cross-project")


class LinkState(NamedTuple):
    status: Status
    link: Link | None = None


class Answer(NamedTuple):
    accepted: bool
    at: float


class _Policy(NamedTuple):
    party: str
    policy: str


class _GivenAnswer(NamedTuple):
    parties: str
    answer: Answer


# Shared by all of this host's projects: one answers, and another sends.
_POLICIES = Table("contact_policies", _Policy)
_ANSWERS = Table("contact_answers", _GivenAnswer)


def caller(context: ServerContext) -> Party:
    return Party(context.me().name, context.roster())


def links_of(context: ServerContext, agent: str) -> list[Link]:
    return context.backend.contacts().links(agent)


def links_if_any(context: ServerContext, agent: str) -> list[Link]:
    """List the agent's links, or none where the server has no contacts."""
    try:
        return links_of(context, agent)
    except NotSent as failure:
        if failure.code != "unsupported":
            raise
        return []


def _readable_links(context: ServerContext, agent: str) -> list[Link]:
    try:
        return links_if_any(context, agent)
    except Rejected as failure:
        context.call.not_observed.append(f"{agent}'s contacts. {failure.summary}")
        return []


def reason_with_addresses(reason: str, sender: Party, target: Party) -> str:
    """Add both addresses to a reason, the only text that the server keeps with a link."""
    return f"{reason} [{sender.address} -> {target.address}]"


def split_reason(link: Link, sender: Party) -> tuple[str, str | None]:
    """Return the reason as given, and the target's project if the adapter asked for the link."""
    ends = re.escape(f" [{sender.address} -> {link.to}@")
    signature = re.fullmatch(rf"(.*)(?i:{ends})(.+)\]", link.reason, re.DOTALL)
    return (signature[1], signature[2]) if signature else (link.reason, None)


def _name(*parties: Party) -> str:
    return " ".join(f"{party.address}#{party.project.fingerprint}" for party in parties)


def policy_of(context: ServerContext, party: Party) -> str | None:
    kept = context.state.of(HOST)[_POLICIES].get(party=_name(party))
    return kept.policy if kept else None


def keep_policy(context: ServerContext, party: Party, policy: str | None) -> None:
    policies = context.state.of(HOST)[_POLICIES]
    if policy:
        policies.put(_Policy(_name(party), policy))
    else:
        policies.delete(party=_name(party))


def answer_to(context: ServerContext, sender: Party, target: Party) -> Answer | None:
    kept = context.state.of(HOST)[_ANSWERS].get(parties=_name(sender, target))
    return kept.answer if kept else None


def keep_answer(
    context: ServerContext, sender: Party, target: Party, answer: Answer | None
) -> None:
    answers, parties = context.state.of(HOST)[_ANSWERS], _name(sender, target)
    if answer:
        answers.put(_GivenAnswer(parties, answer))
    else:
        answers.delete(parties=parties)


def links_to(links: Sequence[Link], sender: Party, target: Party) -> tuple[list[Link], bool]:
    """Find the links that may lead to this target, and say whether their reasons name it."""
    named = [
        (link, split_reason(link, sender)[1]) for link in links if same_name(link.to, target.name)
    ]
    exact = [link for link, project in named if project == target.project.key]
    return exact or [link for link, project in named if project is None], bool(exact)


def link_state(
    context: ServerContext, links: Sequence[Link], sender: Party, target: Party
) -> LinkState:
    """Judge the sender's link to the target, by the server and by the answers given here."""
    found, exact = links_to(links, sender, target)
    answer = answer_to(context, sender, target)
    if blocked := next((link for link in found if link.status == "blocked"), None):
        if answer is None or answer.accepted:  # Any other client's send would erase it.
            keep_answer(context, sender, target, Answer(False, blocked.updated))
        return LinkState("denied", blocked)
    link = max(found, key=lambda link: (link.reason not in _AUTOMATIC, link.updated), default=None)
    accepted = bool(answer and answer.accepted)
    status = status_of(context, link, accepted) if link else "none"
    approved_since = link and answer and status == "approved" and link.updated > answer.at
    if answer and not accepted and not approved_since:
        return LinkState("denied", link)
    is_sure = exact or accepted or sender.project.key == target.project.key
    if status in ("approved", "pending") and not is_sure:
        is_sure = len(found) == 1 and context.backend.home_of(target.name) == target.project.key
    return LinkState(status, link) if is_sure else LinkState("none")


def status_of(context: ServerContext, link: Link, accepted: bool = False) -> Status:
    if link.status not in ("approved", "pending"):
        return "denied"
    if link.reason in _AUTOMATIC and not (accepted and link.status == "approved"):
        return "automatic"
    if link.expires is not None and link.expires <= context.backend.now():
        return "expired"
    return "approved" if link.status == "approved" else "pending"


def refuse_if_shut_out(context: ServerContext, target: Party, status: Status) -> None:
    name = target.seen_from(context.binding.project_key)
    if status == "denied":
        raise refused(
            "contact_denied",
            f"{name} has denied contact from {context.call.agent}, so nothing was sent; only "
            "its own `ama contact respond --accept` changes that.",
        )
    if policy_of(context, target) == "block_all":
        raise _blocks_all(name)
    if target.project.key != context.binding.project_key and name_rules.would_double(
        context, context.me()
    ):
        raise refused(
            "no_stand_in",
            f"Each message to {name} would leave a new agent in that project and come from it, as "
            f"happens with {name_rules.ALWAYS_AUTO}, so nothing was sent; ask whoever runs "
            "the server to change that setting.",
        )


def require(context: ServerContext, targets: Sequence[Party]) -> None:
    """Refuse, unless the caller may write to each of them."""
    me, here = caller(context), context.binding.project_key
    keep_holders_active(context)  # The send that follows makes the server sweep.
    others = [target for target in targets if target.address != me.address]
    if not others:
        return
    all_here = all(target.project.key == here for target in others)
    links = (_readable_links if all_here else links_of)(context, me.name)
    for target in others:
        status = link_state(context, links, me, target).status
        refuse_if_shut_out(context, target, status)
        if status != "approved":
            _require_open(context, target, status)


def _blocks_all(name: str) -> Verdict:
    return refused(
        "contact_blocked",
        f"{name} takes no mail (its policy is block_all), so nothing was sent; only its own "
        "`ama contact policy` changes that.",
    )


def _require_open(context: ServerContext, target: Party, status: Status) -> None:
    """Refuse, unless the target takes mail without an approved link."""
    policy, is_here = policy_of(context, target), target.project.key == context.binding.project_key
    name = target.seen_from(context.binding.project_key)
    if status == "pending" and not (is_here and policy == "open"):
        raise refused(
            "contact_pending",
            f"{name} has not answered {context.call.agent}'s contact request, so nothing was sent; "
            "send again once it has accepted.",
        )
    if is_here and policy != "contacts_only":
        return
    rule = "takes mail from contacts only" if is_here else "is in another project"
    state = {
        "expired": "your link has expired",
        "automatic": "your link was approved only by the server",
    }.get(status, "you have no approved link to it")
    raise refused(
        "contact_expired" if status == "expired" else "contact_required",
        f"{name} {rule}, and {state}, so nothing was sent; ask with "
        f"`ama contact request --to {name} --reason TEXT --ttl D`.",
    )


def explained(context: ServerContext, failure: Rejected) -> Verdict:
    """Add the next step to the server's own refusal of a send for want of consent."""
    if isinstance(failure, RecipientBlocksAll):
        return _blocks_all("A recipient")
    if not isinstance(failure, ContactRequired):
        return failure
    names = failure.recipients
    linked = {
        link.to for link in _readable_links(context, context.me().name) if link.status == "approved"
    }
    if missing := [name for name in names if name not in linked]:
        return refused(
            "contact_required",
            f"The server wants an approved link to {listed(missing)} and makes none itself "
            "(MESSAGING_AUTO_HANDSHAKE_ON_BLOCK=false), so nothing was sent; ask with "
            f"`ama contact request --to {missing[0]} --reason TEXT --ttl D`.",
        )
    return refused(
        "contact_required",
        f"The server has only now linked you to {listed(names)} and does not go on by itself "
        "(CONTACT_AUTO_RETRY_ENABLED=false), so nothing was sent; send again.",
    )
