"""Whom a message is for, and in which projects it will be stored."""

import re
from collections.abc import Sequence

from agent_mail_adapter.backends.protocol import Draft
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail import consent, finding
from agent_mail_adapter.mail.copies import Parts
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.project.addresses import Party, leads_elsewhere
from agent_mail_adapter.project.visits import parties

_MODEL_WORDS = re.compile("gpt[34]|opus|sonnet|haiku|llama|mistral|codestral")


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
