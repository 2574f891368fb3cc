"""Evicting a dead or hung agent from its files, and retiring it, on the operator's record."""

from functools import partial
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from agent_mail_adapter.admin.plan import Options, Plan
from agent_mail_adapter.backends.protocol import FIRST_CLAIM_ID, Rejected, Reservation, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.operation import local_context_for
from agent_mail_adapter.engine.server_context import ServerContext, enter, refuse_stand_in
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, ok, refused
from agent_mail_adapter.models.request import (
    MAX_PATHS,
    FieldsDisagree,
    Id,
    Name,
    Option,
    Pattern,
    Reason,
)
from agent_mail_adapter.models.wording import counted, listed, quoted
from agent_mail_adapter.overview.handover import retire_agent
from agent_mail_adapter.reservations import claim_rows, handover, notices, tracked, writes
from agent_mail_adapter.reservations.ledger import Ledger, spoken
from agent_mail_adapter.reservations.listings import fresh_look
from agent_mail_adapter.reservations.release import still_listed
from agent_mail_adapter.reservations.selection import live_and_ended
from agent_mail_adapter.work import claims as work_claims
from agent_mail_adapter.work import notices as work_notices
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.claims import Claim


def _one_or_more(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


class EvictOptions(Options):
    ids: Annotated[tuple[Id, ...], Option("--id", "N")] = Field(
        (), max_length=MAX_PATHS, description="The reservations or claims with these ids."
    )
    paths: Annotated[tuple[Pattern, ...], Option("--path", "PATTERN")] = Field(
        (), max_length=MAX_PATHS, description="All that overlap these, each as a whole."
    )
    holder: Annotated[tuple[Name, ...], BeforeValidator(_one_or_more), Option(metavar="NAME")] = (
        Field((), description="Only what these agents hold. Alone, all that they hold.")
    )
    note: Reason = Field("No reason was given", description="Why, for the holder and the journal.")

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.ids or self.paths or self.holder):
            raise FieldsDisagree("give $ids, $paths or $holder")
        return self

    def local(self, call: Call) -> LocalContext:
        return local_context_for(call, self)

    def allows(self, agent: str) -> bool:
        return not self.holder or any(same_name(agent, name) for name in self.holder)


class _Targets(NamedTuple):
    """What an eviction's ids, paths and holders stand for."""

    live: list[Reservation]
    ended: list[Reservation]
    claims: list[Claim]
    lapsed: list[int]
    """Ids that only a claim can have, and that none has now."""


def _enter_as_operator(local: LocalContext) -> ServerContext:
    """Open the backend as nobody, whatever `AGENT_NAME` the operator's shell has."""
    local.call.agent = None
    return enter(local)


def _by_id(context: ServerContext, ledger: Ledger, options: EvictOptions) -> _Targets:
    claims = claim_rows.with_ids(context, options.ids)
    on_server = sorted({id_ for id_ in options.ids if id_ < FIRST_CLAIM_ID})
    only_holder = options.holder[0] if len(options.holder) == 1 else None
    live, ended = live_and_ended(context, ledger, on_server, only_holder)
    for each in (*live, *ended, *claim_rows.as_rows(context, claims)):
        if not options.allows(each.agent):
            raise refused(
                "other_holder",
                f"{spoken([each])} is {each.agent}'s, not {listed(options.holder)}'s; nothing was "
                "changed.",
            )
    lapsed = sorted({*options.ids} - {*on_server} - {each.id for each in claims})
    return _Targets(live, ended, claims, lapsed)


def _by_path_or_holder(
    context: ServerContext, ledger: Ledger, options: EvictOptions
) -> tuple[list[Reservation], list[Claim]]:
    claims = work_claims.current(context, Agents(context))
    known = {each.agent for each in (*ledger.rows, *claim_rows.as_rows(context, claims))}
    for name in options.holder:
        if not (context.roster().agent(name) or any(same_name(name, each) for each in known)):
            raise refused("not_registered", f"{name} is not registered in this project.")

    def is_named(row: Reservation) -> bool:
        overlaps = map(context.paths.pattern_set([row.path]).overlapping, context.paths.asked)
        return options.allows(row.agent) and (not options.paths or any(overlaps))

    if abroad := list(filter(is_named, claim_rows.of_other_hosts(context, ledger))):
        context.call.not_observed.append(
            f"The end of the claims on {spoken(abroad)}: only their own host can end them."
        )
    live = ledger.touching(*context.paths.asked) if options.paths else ledger.reservations
    rows = zip(claims, claim_rows.as_rows(context, claims), strict=True)
    return [r for r in live if options.allows(r.agent)], [c for c, row in rows if is_named(row)]


def plan_evict(local: LocalContext, options: EvictOptions) -> Plan:
    context = _enter_as_operator(local)
    ledger = fresh_look(context)
    targets, found_claims = _by_id(context, ledger, options), list[Claim]()
    if options.paths or not options.ids:
        found, found_claims = _by_path_or_holder(context, ledger, options)
        targets = targets._replace(
            live=sorted({*targets.live, *found}),
            claims=list({each.id: each for each in (*targets.claims, *found_claims)}.values()),
        )
    live, ended, claims, lapsed = targets
    touches = [f"release {each.agent}'s {spoken([each])}." for each in live]
    touches += [
        f"end {each.agent}'s claim on {quoted(each.file.absolute)}, and keep its work."
        for each in claims
    ]
    touches += [f"pass over {spoken([each])}, which has ended." for each in ended]
    touches += [f"pass over id {id_}, which no claim has now." for id_ in lapsed]
    subject: list[object] = [*sorted(each.identity for each in (*live, *ended))]
    subject += [(each.id, each.session) for each in found_claims]
    return Plan(
        touches or ["change nothing, as this host finds nothing of that to evict."],
        partial(_evict, context, targets, options),
        subject=repr(subject),
    )


def _end_claims(context: ServerContext, claims: list[Claim], note: str) -> list[Reservation]:
    """End claims, tell their agents, and return those that are then gone."""

    def lasting() -> list[Claim]:
        now = claim_rows.with_ids(context, [each.id for each in claims])
        holders = {each.id: each.session for each in now}
        return [each for each in claims if holders.get(each.id) == each.session]

    work_claims.end(context, lasting())
    left = lasting()
    gone = [each for each in claims if each not in left]
    told = (work_notices.Notice(each.session, each.file, "evicted", text=note) for each in gone)
    work_notices.add(context, *told)
    return claim_rows.as_rows(context, gone)


def _release(
    context: ServerContext, live: list[Reservation], note: str
) -> tuple[Ledger, Verdict | None]:
    """Release reservations of one holder, and return the ledger as it then is."""
    failure = None
    handover.note_release(context, live)
    notices.note_eviction(context, live, note)  # First, so that no call finds the loss without it.
    try:
        with context.writing(writes.ForceRelease(live, note)):
            context.backend.release(live[0].agent, [each.id for each in live])
    except (Unknown, Rejected) as error:
        failure = error
    finally:
        if not context.call.wrote:
            notices.note_eviction(context, live, None)
    ledger = fresh_look(context)
    if not isinstance(failure, Unknown):
        notices.note_eviction(context, set(live) - set(ledger.lacks(live)), None)
    return ledger, failure


def _evict(context: ServerContext, targets: _Targets, options: EvictOptions) -> Verdict:
    """Evict what the plan named, and nothing that has come since."""
    with context.writes.turn():
        ledger, failure = fresh_look(context), None
        ended = [*targets.ended, *ledger.lacks(targets.live)]
        live = [each for each in targets.live if each not in ended]
        abroad = {each.agent for each in live if not tracked.one(context, each.agent, each.id)}
        for holder in sorted({each.agent for each in live}):
            ledger, failure = _release(
                context, [r for r in live if r.agent == holder], options.note
            )
            if failure:
                break
        gone = ledger.lacks(live)
        writes.settle(context, ledger, writes.unknown_of(context, ""))
        tracked.note_losses(context, tracked.now_known(context, gone))
    unclaimed = _end_claims(context, targets.claims, options.note)
    holders = sorted({each.agent for each in (*live, *ended, *unclaimed)}) or options.holder
    rest = [each for each in ledger.reservations if any(map(each.of, holders))]
    fields: Fields = {
        "released": receipt_parts.reservations(context, [*gone, *unclaimed], ended=True),
        "reservations": receipt_parts.reservations(context, rest),
    }
    if len(gone) < len(live):
        return still_listed(failure, fields)
    if len(unclaimed) < len(targets.claims):
        summary = "A tool is about to write a claimed file; evict again in a moment."
        return degraded("not_released", summary, **fields)
    context.call.not_observed += (
        f"That {holder} gets the note: it reserved through another host or client, where it "
        "finds only the loss."
        for holder in sorted(abroad)
    )
    done = [f"evicted from {spoken(gone)}"] if gone else []
    done += [f"the claim on {spoken(unclaimed)} ended, and the work stays"] if unclaimed else []
    done += [f"no claim has id {listed(targets.lapsed)} now"] if targets.lapsed else []
    done += [f"{spoken(ended)} had already ended"] if ended else []
    done = done or ["there was nothing to evict"]
    done += [f"{counted(len(rest), 'reservation')} left"] if holders else []
    return ok(
        f"{listed(holders) or listed(options.paths) or 'Nobody'}: {'; '.join(done)}.",
        code="already_released" if ended or targets.lapsed or not (gone or unclaimed) else None,
        **fields,
    )


class RetireOptions(Options):
    name: Annotated[Name, Option(metavar="NAME")] = Field(description="The agent to retire.")
    note: Reason = Field(description="Why, for the journal.")


def plan_retire(local: LocalContext, options: RetireOptions) -> Plan:
    context = _enter_as_operator(local)
    if not (agent := context.roster().agent(options.name)):
        raise refused("not_registered", f"{options.name} is not registered in this project.")
    refuse_stand_in(context.roster(), agent.name)
    touches = [f"retire {agent.name}, and leave its reservations and mail as they are."]
    return Plan(touches, partial(retire_agent, context, agent.name))
