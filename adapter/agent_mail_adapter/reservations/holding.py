"""Holds reservations for the length of a job: takes them, watches them, and gives them back."""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Self, TypeVar, Unpack

from pydantic import Field, model_validator

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.polling import Backoff, fresh_context
from agent_mail_adapter.engine.run import Names, record, run_step, validated
from agent_mail_adapter.models.clock import Deadline, spoken_span
from agent_mail_adapter.models.outcome import Code, Fields, Outcome, Verdict, ok
from agent_mail_adapter.models.receipt import Behind, OutcomeError, Receipt, Reservation, Waiting
from agent_mail_adapter.models.request import FieldsDisagree, Option, Patterns, Request, Seconds
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.project.sessions import local_context_at
from agent_mail_adapter.reservations import notices
from agent_mail_adapter.reservations.idle_sweep import idle_seconds, keep_active, sweepable_at
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.reservations.operations import (
    RENEW_FOR_JOB,
    RenewRequest,
    ReserveRequest,
    giving_back_for,
    release_of,
    reserving_for,
)

NOTICE_SECONDS = 4.0
"""Work is told to stop this long before the expiry, so that it has stopped by then."""
_SHORTEST_RENEWAL = 60
_LOOKS_PER_IDLE_LIMIT = 5
_CLOCK_CHECK_SECONDS = 0.5
_SIGNS_OF_LOSS = ("mailbox_changed", "not_registered")

_Request = TypeVar("_Request", bound=Request)


class HoldRequest(ReserveRequest):
    paths: Annotated[Patterns, Option("--path", "PATH")] = Field(
        description="Git pathspecs, relative to the project."
    )
    renew_up_to_seconds: Annotated[Seconds | None, Option("--renew-up-to", "D")] = Field(
        None, description="Keep renewing, for at most this long in all. Without it, never renew."
    )
    heartbeat_seconds: Annotated[Seconds | None, Option("--heartbeat", "D")] = Field(
        None, description="Stop and let go if the command leaves $AMA_HEARTBEAT untouched so long."
    )

    @model_validator(mode="after")
    def _bound_is_past_the_ttl(self) -> Self:
        if self.renew_up_to_seconds and self.renew_up_to_seconds <= self.ttl_seconds:
            raise FieldsDisagree("$renew_up_to_seconds must be longer than $ttl_seconds")
        return self


class Holding:
    """What `holding` gives its block. The methods without a docstring are for front ends."""

    def __init__(
        self, operation: str, fields: Mapping[str, Any], home: str, names: Names | None = None
    ) -> None:
        self.lost = threading.Event()
        """Set when the work must stop: the reservation is about to end, or is gone."""
        self.reservations: tuple[Reservation, ...] = ()
        """All that the work relies on, with those that the agent held before."""
        self.behind: tuple[Behind, ...] = ()
        """Earlier holders' work that the worktree lacks."""
        self.taken: Receipt | None = None
        """The receipt of reserving, which also says if git could not show what is behind."""
        self.waiting: tuple[Waiting, ...] = ()
        """The agents on this host that wait for these reservations, as of the last look."""
        self.receipt: Receipt | None = None
        """How it ended, once the block is left."""
        self._operation, self._fields, self._home = operation, fields, home
        self._names = names
        self._job = os.urandom(8).hex()
        self._steps: list[Receipt] = []
        self._refusal: Verdict | None = None
        self._started: float | None = None
        self._loss: Verdict | None = None
        self._gone: Sequence[Reservation] = ()
        self._finished = threading.Event()
        self._calling = threading.RLock()
        self._losing = threading.Lock()
        # Wall-clock times, because a reservation also runs out while this machine sleeps.
        self._ends: dict[int, float] = {}
        self._bound = self._swept = self._unproven_after = self._longest_pause = math.inf
        self._next_beat: Deadline | None = None

    def raise_if_lost(self) -> None:
        """Raise `OutcomeError` if the work must stop. It costs nothing, so call it often."""
        self._mind_the_time()
        if self._loss:
            raise OutcomeError(self._recorded(self._loss))

    def beat(self) -> None:
        """Show that the work is alive, or raise `OutcomeError` if it must stop."""
        self.raise_if_lost()
        self.show_life()

    def show_life(self) -> None:
        if seconds := self._request.heartbeat_seconds:
            self._next_beat = Deadline(seconds)

    def take(self, is_given_up: Callable[[], bool] = lambda: False) -> bool:
        """Reserve the paths, and say whether the job may begin."""
        with self._calling:
            if self._finished.is_set():
                return False
            self._started = time.time()
            try:
                self._request = validated(HoldRequest, self._fields, self._names)
            except Verdict as refusal:
                self._refusal = refusal
                return False
            request = self._request
            step = reserving_for(self._job, lambda: self._finished.is_set() or is_given_up())
            asked = request.model_dump(include=set(ReserveRequest.model_fields))
            asked["withdraw_if_beaten"] = True
            terms = ReserveRequest.model_construct(**asked)
            taken = self._step(step, terms)
            if taken.outcome is not Outcome.OK:
                self._refusal = _verdict_of(taken)
                return False
            self.reservations, self.behind, self.taken = taken.reservations, taken.behind, taken
            self.waiting = taken.waiting
            self._note_ends(taken.reservations)
            if taken.idle_sweep_at:
                # Its expiry ties the server's clock to this one.
                reservation = taken.reservations[0]
                self._swept = (
                    self._ends[reservation.id]
                    - (reservation.expires_at - taken.idle_sweep_at).total_seconds()
                )
            self._bound = time.time() + (request.renew_up_to_seconds or math.inf)
            return True

    def watch(self, on_lost: Callable[[], object] | None = None) -> None:
        """Start the threads that watch the reservations and the clock."""
        self.show_life()
        # Apart, so that a server that hangs cannot hold up the clock.
        for task in (self._keep_looking, lambda: self._keep_time(on_lost)):
            threading.Thread(target=task, name="ama holding", daemon=True).start()

    def finish(self, work: str = "", failure: Verdict | None = None) -> Receipt:
        """Give back what was taken for the work alone, and journal how it all ended.

        `work` says how the work did.
        """
        self._finished.set()
        with self._calling:
            if self.receipt is None:
                self.receipt = self._recorded(
                    self._ending(work, failure), steps=self._steps or None
                )
            return self.receipt

    def _step(self, operation: Operation[_Request], request: _Request) -> Receipt:
        self._steps.append(run_step(operation, request, home=self._home, deadline=None))
        return self._steps[-1]

    def _recorded(self, verdict: Verdict, **fields: Unpack[Fields]) -> Receipt:
        summary = verdict.summary
        if self._steps:
            fields |= {"project": self._steps[0].project, "agent": self._steps[0].agent}
        if self._gone:
            evictions = self._evictions()
            notes = {each.id: {"note": each.note} for each in evictions}
            fields["lost"] = [
                each.model_copy(update={"ttl_seconds": 0, **notes.get(each.id, {})})
                for each in self._gone
            ]
            summary += notices.spoken_evictions(evictions)
        whole = Verdict(verdict.outcome, verdict.code, summary, **verdict.fields | fields)
        return record(
            self._operation, whole, home=self._home, started=self._started, names=self._names
        )

    def _evictions(self) -> list[notices.Eviction]:
        try:
            with local_context_at(self._request.project, self._home) as local:
                return notices.evictions_among(local, ((r.id, r.agent, r.path) for r in self._gone))
        except (Verdict, OSError, sqlite3.Error):  # The loss must be told, with or without a note.
            return []

    def _note_ends(self, reservations: Iterable[Reservation]) -> None:
        self._ends = self._ends | {
            reservation.id: time.time() + reservation.ttl_seconds for reservation in reservations
        }

    def _keep_time(self, on_lost: Callable[[], object] | None) -> None:
        while not (self.lost.wait(_CLOCK_CHECK_SECONDS) or self._finished.is_set()):
            self._mind_the_time()
        if on_lost and not self._finished.is_set():
            on_lost()

    def _mind_the_time(self) -> None:
        """Declare the reservations lost if one of their time limits has passed."""
        now = time.time()
        if now > min(self._ends.values(), default=math.inf) - NOTICE_SECONDS:
            self._lose("lease_ended", "The reservation ran out")
        elif now > self._bound:
            self._lose("renewal_limit", "The time allowed for renewing ran out")
        elif now > self._unproven_after:
            self._lose("lease_unproven", "The server was out of reach past its idle limit")
        elif self._next_beat and not self._next_beat.remaining() and not self._loss:
            silence = spoken_span(self._next_beat.seconds)
            self._lose("heartbeat_missed", f"There was no heartbeat for {silence}")
            # Work that hangs never leaves its block. Other work gets the usual notice.
            letting_go = threading.Timer(NOTICE_SECONDS, self.finish)
            letting_go.daemon = True
            letting_go.start()

    def _lose(
        self, code: Code, cause: str, gone: Sequence[Reservation] = (), **fields: Unpack[Fields]
    ) -> None:
        with self._losing:
            if self._loss or self._finished.is_set():
                return
            self._gone = gone
            self._loss = Verdict(Outcome.NOT_HELD, code, f"{cause} during the work.", **fields)
        self.lost.set()

    def _keep_looking(self) -> None:
        backoff, took = Backoff(), 0.0
        while not self._finished.wait(min(backoff.after(took), self._longest_pause)):
            began = time.monotonic()
            # Until this look succeeds, nothing keeps the agent from the idle sweep.
            self._unproven_after = max(self._swept, time.time() + NOTICE_SECONDS)
            while not self._looked():
                if self._finished.wait(min(backoff.after(0), self._longest_pause)):
                    return
            if self._loss:
                return
            self._unproven_after, took = math.inf, time.monotonic() - began
            self._renew_if_due()

    def _looked(self) -> bool:
        """Ask the server about the reservations, and say whether that gave an answer."""
        request, ids = self._request, self._ends.keys()
        call, deadline = Call(self._operation, self._home), Deadline(request.timeout_seconds)
        call.id = self._steps[0].id
        try:
            with fresh_context(call, request.project, request.agent, deadline) as context:
                keep_active(context)
                held = look(context, lambda ledger: ledger.with_ids(ids)).with_ids(ids)
                self.waiting = tuple(
                    map(Waiting.model_validate, notices.waiting_for(context, held))
                )
                ahead = time.time() - context.backend.now()
                self._swept = sweepable_at(context, context.me()) + ahead
                self._longest_pause = idle_seconds(context) / _LOOKS_PER_IDLE_LIMIT
        except Exception as failure:  # Whatever it was, the reservation stands unproven.
            if isinstance(failure, Verdict) and failure.code in _SIGNS_OF_LOSS:
                self._lose("lease_lost", "The reservation was lost", observed=[failure.summary])
            return self._loss is not None
        self._ends = self._ends | {each.id: each.expires + ahead for each in held}
        if gone := self._missing_from({each.id for each in held}):
            self._lose("lease_lost", _lost(gone), gone)
        return True

    def _missing_from(self, ids: set[int]) -> list[Reservation]:
        return [each for each in self.reservations if each.id not in ids]

    def _renew_if_due(self) -> None:
        if not self._request.renew_up_to_seconds:
            return
        half, last = self._request.ttl_seconds / 2, self._bound + NOTICE_SECONDS
        due = {id_: end for id_, end in self._ends.items() if end < min(time.time() + half, last)}
        with self._calling:
            if due and not self._finished.is_set():
                seconds = max(_SHORTEST_RENEWAL, math.ceil(min(half, last - min(due.values()))))
                caller = self._request.model_dump(include=set(Request.model_fields))
                request = RenewRequest.model_construct(
                    **caller, ids=tuple(due), extend_seconds=seconds
                )
                # Not among the steps: a day of renewals is in the journal, and would swamp them.
                renewed = run_step(RENEW_FOR_JOB, request, home=self._home, deadline=None)
                if renewed.outcome is Outcome.OK:
                    self._note_ends(renewed.reservations)

    def _ending(self, work: str, failure: Verdict | None) -> Verdict:
        """Give the reservations back, and word how the job and they ended."""
        verdict = self._refusal or self._loss or failure
        if not self._steps:
            return verdict or ok("Nothing was reserved.")
        taken = self._steps[0]
        fields: Fields = {"made": taken.made}
        if taken.behind:
            fields |= {"behind": taken.behind, "behind_count": taken.behind_count}
        if taken.not_observed:
            fields["not_observed"] = taken.not_observed
        withdrawn = {reservation.id for reservation in taken.released}
        to_release = [id_ for id_ in taken.made if id_ not in withdrawn]
        if self._refusal and not to_release:
            return self._refusal
        relied_on = [*to_release, *(each.id for each in self.reservations)]
        last = self._step(giving_back_for(self._job), release_of(self._request, relied_on))
        left = last.left
        fields["released"] = (*taken.released, *last.released)
        if last.outcome is Outcome.OK:
            fields["left"] = left
            done = listed(reservation.id for reservation in last.released) or "nothing"
            closing = f"Released {done}; {counted(len(left), 'reservation')} left."
            lasted = {each.id for each in (*last.released, *left)}
            if not verdict and (gone := self._missing_from(lasted)):
                cause = f"{_lost(gone)} before the work was over."
                verdict, self._gone = Verdict(Outcome.NOT_HELD, "lease_lost", cause), gone
            if not verdict and last.code == "already_released":
                cause = "One of the reservations was lost before the work was over."
                verdict = Verdict(Outcome.NOT_HELD, "lease_lost", cause)
        else:
            ids = " ".join(map(str, to_release))
            retry = f"; run `ama release --id {ids}`" if ids else ""
            closing = f"The reservation's end was not observed{retry}."
            fields |= {"observed": [last.summary], "unresolved": last.unresolved or None}
            fields["not_observed"] = ["That the reservation lasted, and what is left of it."]
            verdict = verdict or Verdict(Outcome.DEGRADED, "not_released", "")
        verdict = verdict or ok("")
        summary = " ".join(filter(None, (verdict.summary, work, closing)))
        return Verdict(verdict.outcome, verdict.code, summary, **verdict.fields | fields)


def _lost(reservations: Iterable[Reservation]) -> str:
    return f"The reservation on {listed(reservation.path for reservation in reservations)} was lost"


def _verdict_of(receipt: Receipt) -> Verdict:
    carried = {"errors", "conflicts", "made", "released", "left", "owner", "unresolved"}
    carried |= {"waiting", "observed", "not_observed", "behind", "behind_count"}
    carried.add("more_conflicts")
    fields = {name: getattr(receipt, name) for name in carried & receipt.model_fields_set}
    return Verdict(receipt.outcome, receipt.code, receipt.summary, **fields)
