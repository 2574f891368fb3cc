"""Projects, agents and reservations through `am`."""

import json
import time
from collections import Counter
from collections.abc import Sequence

from agent_mail_adapter.backends import base
from agent_mail_adapter.backends.am import output
from agent_mail_adapter.backends.am.commands import Am, Value
from agent_mail_adapter.backends.protocol import (
    AWAITED,
    Objection,
    Profile,
    Project,
    Reservation,
    Unknown,
    lacks,
    slug_of,
)
from agent_mail_adapter.backends.shapes import (
    as_flag,
    as_objections,
    as_rows,
    as_text,
    reading_back,
    typed_refusals,
    understood,
)
from agent_mail_adapter.models.clock import Instant
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.tables import State

_LISTING_TRIES = 3


class AmLedger(base.BackendBase):
    def __init__(self, am: Am, binding: Binding, state: State) -> None:
        self.am = am
        self.binding = binding
        self.state = state
        self.is_unmade = False
        """The last look at the projects showed that the awaited ledger does not exist yet."""

    @understood
    def projects(self) -> list[Project]:
        job = self.am.job("projects")
        found = list(map(output.project, output.rows(self.am.read(job, job.as_json()), "projects")))
        return self._with_awaited(found) if self.binding.fingerprint.startswith(AWAITED) else found

    def _with_awaited(self, found: list[Project]) -> list[Project]:
        """Take the first ledger seen under the bound key as the bound one, and as empty before."""
        binding, first = self.binding, self.facts.first_seen
        made = next((project for project in found if project.slug == binding.slug), None)
        self.is_unmade = not made and not first
        if made and not first and made.key == binding.project_key:
            self.learn(first_seen=(first := made.fingerprint))
        if self.is_unmade or (made and made.fingerprint == first):
            bound = Project(binding.project_key, binding.slug, binding.fingerprint)
            return [bound, *(project for project in found if project is not made)]
        return found

    @understood
    def project(self, key: str) -> Project | None:
        found = next((p for p in self.projects() if p.slug == slug_of(key)), None)
        if not found or (self.is_unmade and found.slug == self.binding.slug):
            return found
        return found._replace(agents=self.agents(found.key))

    def roster(self, since: Instant | None) -> Project | None:
        return self.project(self.binding.project_key)

    def agents(self, key: str) -> tuple[Profile, ...]:
        job = self.am.job("agents")
        text = self.am.read(job, {"project": key, **job.as_json()})
        return tuple(map(output.profile, output.rows(text, "agents")))

    def ensure_project(self, key: str) -> None:
        raise lacks("way to make a project but registering an agent in it")

    @understood
    @typed_refusals()
    def register(
        self, name: str | None, program: str, model: str, task: str, attachments: str
    ) -> Profile:
        job = self.am.job("register")
        values: dict[str, Value] = {
            "project": self.binding.project_key,
            "name": name,
            "program": program,
            "model": model,
            **({"task": task} if task else job.offered(task="")),
            "attachments_policy": None if attachments == "auto" else attachments,
        }
        reply = json.loads(self.am.write(job, values | job.as_json(), self.token(name or "")).text)
        row = reply.get("agent", reply)
        if token := row.get("registration_token") or reply.get("registration_token"):
            self.keep_token(row["name"], as_text(token))
        if self.is_unmade:
            with reading_back():
                self.projects()  # Notes which ledger this made, so that a later one is told apart.
        return output.profile(row)

    @understood
    def reservations(self, *, ended_too: bool = False) -> list[Reservation]:
        if self.is_unmade:
            self.projects()
        if self.is_unmade:
            return []
        for _ in range(_LISTING_TRIES):
            if (live := self._live()) is not None:
                ended = self._table(ended_too=True) if ended_too else []
                return sorted({each.id: each for each in (*ended, *live)}.values())
        raise Unknown(
            "listings_differ",
            "The reservations kept changing while `am` listed them, or its two listings disagree; "
            "call again.",
        )

    def _live(self) -> list[Reservation] | None:
        """Join the listing that may lack ids with the one that lacks exclusivity, if they match."""
        job = self.am.job("reservations")
        text = self.am.read(job, {"project": self.binding.slug, "all": True, **job.as_json()})
        rows = output.rows(text, "all_active", "reservations")
        rows = [row for row in rows if not row.get("released_ts")]
        if rows and all("id" in row for row in rows):
            return [each for each in map(output.reservation, rows) if each.expires > time.time()]
        # An empty answer is checked too: `am` gives one for a project that it does not recognise.
        table = [reservation for reservation in self._table() if reservation.expires > time.time()]
        held = [(as_text(row["agent"]), output.pattern(row)) for row in rows]
        if Counter(held) != Counter((reservation.agent, reservation.path) for reservation in table):
            return None
        exclusive = {key for key, row in zip(held, rows, strict=True) if as_flag(row["exclusive"])}
        return [row._replace(exclusive=(row.agent, row.path) in exclusive) for row in table]

    def _table(self, *, ended_too: bool = False) -> list[Reservation]:
        job = self.am.job("reservation_table")
        scope = job.offered(all=ended_too, active_only=not ended_too)
        return output.reservation_table(self.am.read(job, {"project": self.binding.slug, **scope}))

    def _change(self, job: str, agent: str, **values: Value) -> str:
        values = {"project": self.binding.slug, "agent": agent, **values}
        return self.am.write(self.am.job(job), values, self.token(agent)).text

    @understood
    def reserve(
        self, agent: str, paths: Sequence[str], ttl: int, exclusive: bool, reason: str
    ) -> tuple[list[Reservation], list[Objection]]:
        kind = {"exclusive": exclusive, "shared": not exclusive}
        terms = {**kind, **self.am.job("reserve").offered(json=True)}
        text = self._change("reserve", agent, paths=paths, ttl=ttl, reason=reason, **terms)
        reply = json.loads(text)
        granted = ({"agent": agent, "reason": reason} | row for row in as_rows(reply["granted"]))
        return list(map(output.reservation, granted)), as_objections(reply["conflicts"])

    def _by_ids(self, job: str, agent: str, ids: Sequence[int], **more: int) -> None:
        if not ids:  # To `am`, no ids means all of them.
            raise AssertionError(f"{job} needs ids")
        self._change(job, agent, ids=ids, **more)

    # What these print is no evidence (the count released is always 0), so they claim nothing, and
    # the rules look at the ledger.

    def renew(self, agent: str, ids: Sequence[int], seconds: int) -> dict[int, float]:
        self._by_ids("renew", agent, ids, extend_seconds=seconds)
        return {}

    def release(self, agent: str, ids: Sequence[int]) -> int:
        self._by_ids("release", agent, ids)
        return 0

    @typed_refusals()
    def force_release(self, agent: str, reservation_id: int, note: str) -> None:
        self._change("force_release", agent, id=reservation_id, note=note)
