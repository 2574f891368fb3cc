"""Works out whom a message is for, and which of them may never read it."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.backends import contents
from agent_mail_adapter.backends.protocol import Draft
from agent_mail_adapter.engine.server_context import STAND_IN, ServerContext
from agent_mail_adapter.mail import consent, copies, lookup
from agent_mail_adapter.mail.copies import Parts, Send
from agent_mail_adapter.models.clock import moment, spoken_span
from agent_mail_adapter.models.names import name_key, same_name
from agent_mail_adapter.models.outcome import invalid, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import gone_agents, sessions
from agent_mail_adapter.project.other_projects import Party, leads_elsewhere, parties, real_sender
from agent_mail_adapter.reservations.idle_sweep import idle_seconds
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.tables import Table

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

MAX_RECIPIENTS = 100
# The servers make this agent for mail from their web page. Nobody reads its inbox.
_OVERSEER = "HumanOverseer"
_MODEL_WORDS = re.compile("gpt[34]|opus|sonnet|haiku|llama|mistral|codestral")
_WORDS = {"retired": "is retired", "ended": "has ended its session"}


class _Broadcast(NamedTuple):
    digest: str
    to: tuple[str, ...]


_BROADCASTS = Table("broadcasts", _Broadcast)


def _route(context: ServerContext, party: Party) -> str:
    """Spell the recipient so that the server takes it.

    Upstream reads `NAME@/a.b` as an email address, and refuses whatever has `claude-`, `o1-` or a
    model's name in it, such as /srv/octopus. A bare name follows the one link of that name.
    """
    if party.project.key == context.binding.project_key:
        return party.name
    if _MODEL_WORDS.search(party.project.slug) and not context.roster().agent(party.name):
        links = consent.links_of(context, context.me().name)
        if sum(same_name(link.to, party.name) for link in links) == 1:
            return party.name
    return f"project:{party.project.slug.replace('-', '/')}#{party.name}"


class Envelope:
    """A draft with its recipients. Those of this project alone are the simple case."""

    def __init__(self, context: ServerContext, draft: Draft, *, must_exist: bool = False) -> None:
        """Resolve the recipients. Unless they `must_exist`, those here are taken as named, so that
        a repeat finds its message even if one has gone since."""
        names = (*draft.to, *draft.cc)
        is_local = not any(leads_elsewhere(context.roster(), name) for name in names)
        if is_local and not must_exist:
            self.everyone = [Party(name, context.roster()) for name in names]
        else:
            if not (is_local and all(map(context.roster().agent, names))):
                context.reread_roster()  # They may have registered while this call was queued.
            self.everyone = parties(context, names)
        self.is_checked = must_exist or not is_local
        if len({party.address for party in self.everyone}) < len(self.everyone):
            raise invalid("to", "names one agent twice, in different spellings")
        self._draft, self._here = draft, context.binding.project_key
        home_first = sorted(self.everyone, key=lambda party: party.project.key != self._here)
        self.projects = {party.project.key: party.project for party in home_first}
        self.abroad = [p for key, p in self.projects.items() if key != self._here]

    def _with(self, names: Sequence[str | None]) -> Draft:
        cut = len(self._draft.to)
        to, cc = (tuple(filter(None, part)) for part in (names[:cut], names[cut:]))
        return self._draft._replace(to=to, cc=cc)

    def as_meant(self) -> Draft:
        return self._with([party.seen_from(self._here) for party in self.everyone])

    def as_sent(self, context: ServerContext) -> Draft:
        return self._with([_route(context, party) for party in self.everyone])

    def parts(self) -> Parts:
        def part(key: str) -> Draft:
            return self._with([p.name if p.project.key == key else None for p in self.everyone])

        return [(key, copies.fingerprint(part(key))) for key in self.projects]


def _of_earlier_try(
    context: ServerContext, draft: Draft, key: str | None, name: str
) -> tuple[str, ...]:
    """Return whom an earlier try of this send to all went to, if there was one."""
    me, content = context.me().name, copies.fingerprint(draft)
    is_repeat = (key and context.writes.with_key(me, key)) or any(
        (send.content["heading"], send.content["text"]) == (content["heading"], content["text"])
        for _, send in context.writes.attempts(Send, me, ("unknown", "landed"))
    )
    if is_repeat and (known := context.state[_BROADCASTS].get(digest=name)):
        return known.to
    if key:  # Another host may have sent it.
        mark = contents.mark_of(me, draft.thread, key)
        messages, _ = context.backend.thread(draft.thread, bodies=True)
        for mail in lookup.with_recipients(context, [m for m in messages if m.key_mark == mark]):
            return mail.to or ()
    return ()


def _team(context: ServerContext, draft: Draft) -> tuple[str, ...]:
    left_out = {name_key(name) for name in (context.me().name, _OVERSEER, *draft.cc)}
    names = sorted(
        agent.name
        for agent in gone_agents.present(context)
        if name_key(agent.name) not in left_out
        and agent.program not in (STAND_IN, gone_agents.PERSON)
        if not real_sender(context, Party(agent.name, context.roster()))
    )
    if not names:
        summary = "The project has no other agent, so nothing was sent; send when one has joined."
        raise refused("no_recipients", summary)
    if len(names) + len(draft.cc) > MAX_RECIPIENTS:
        raise refused(
            "too_many_recipients",
            f"The project has {len(names)} other agents, and a message may have {MAX_RECIPIENTS} "
            "recipients, so nothing was sent; name them, or have those that are gone retired.",
        )
    return tuple(names)


def to_everyone(context: ServerContext, draft: Draft, key: str | None) -> Draft:
    """Address the draft to the team. A repeat goes to those of its first try. Needs the turn."""
    name = digest(repr((context.me().name, key, draft)))
    names = _of_earlier_try(context, draft, key, name) or _team(context, draft)
    context.state[_BROADCASTS].put(_Broadcast(name, names))
    return draft._replace(to=names)


class Absent(NamedTuple):
    shown: "list[typed.Absence] | None"
    warning: str


def absent_among(context: ServerContext, names: Iterable[tuple[ServerContext, str]]) -> Absent:
    """Find the recipients that may never answer. Each name comes with its project's context."""
    absent: list[typed.Absence] = []
    phrases = []
    for place, name in dict.fromkeys(names):
        agent = place.roster().agent(name)
        if not agent or agent.program == gone_agents.PERSON:
            continue
        if place is context and agent.name == context.call.agent:
            continue
        gone, idle = gone_agents.why_gone(place, agent), place.backend.now() - agent.active
        is_idle = idle > idle_seconds(place) and place.backend.times_are_sound()
        if gone or (is_idle and not sessions.running_as(place, agent.name)):
            address = agent.name + ("" if place is context else f"@{place.binding.project_key}")
            absent.append(
                {"agent": address, "why": gone or "idle", "last_active_at": moment(agent.active)}
            )
            state = _WORDS[gone] if gone else f"has been idle for {spoken_span(idle)}"
            phrases.append(f"{address} {state}")
    warning = f" An answer may never come: {listed(phrases)}." if phrases else ""
    return Absent(absent or None, warning)
