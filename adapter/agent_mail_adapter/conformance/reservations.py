"""Guarantees about reservations. Each check has a folder of its own in the scratch project."""

from concurrent.futures import ThreadPoolExecutor

from agent_mail_adapter import Outcome
from agent_mail_adapter.conformance.stage import (
    LEASE_SECONDS,
    Stage,
    answered,
    expect,
    hold,
    require,
    reserve,
)

# Few, because contending writers make the Python servers leak descriptors.
RACES = 3
_TOLERANCE = 60
_EXTENSION = 300
_OVERLAPPING = ("overlap/src/a.py", "overlap/src", "overlap/**/*.py", "./overlap/{src,lib}/a*")


def overlap_conflicts(stage: Stage) -> str:
    lease = hold(stage.one, "overlap/src/a.py")
    for pattern in _OVERLAPPING:
        conflicts = expect(reserve(stage.two, pattern), Outcome.CONFLICT).conflicts
        named = [(conflict.reservation.id, conflict.reservation.agent) for conflict in conflicts]
        require((lease.id, lease.agent) in named, f"The conflict of {pattern} names no holder.")
    expect(stage.two.check([lease.path]), Outcome.CONFLICT)
    hold(stage.two, "overlap/src/b.py")
    return f"{len(_OVERLAPPING)} overlapping patterns were conflicts; the file beside was free."


def conflict_writes_nothing(stage: Stage) -> str:
    hold(stage.one, "batch/taken.py")
    before = stage.live().keys()
    expect(reserve(stage.two, "batch/free.py", "batch/taken.py"), Outcome.CONFLICT)
    require(stage.live().keys() == before, "A call that ended in a conflict changed the ledger.")
    return "A call for a free path and a taken one reserved neither."


def one_winner(stage: Stage) -> str:
    racers = (stage.one, stage.two)
    for number in range(RACES):
        path = f"race/{number}.py"
        with ThreadPoolExecutor(len(racers)) as pool:
            receipts = list(map(answered, pool.map(reserve, racers, [path] * len(racers))))
        winners = [receipt for receipt in receipts if receipt.outcome is Outcome.OK]
        require(len(winners) == 1, f"A race for one path had {len(winners)} winners.")
        for racer, receipt in zip(racers, receipts, strict=True):
            outcome = Outcome.OK if receipt in winners else Outcome.CONFLICT
            expect(receipt, outcome)
            expect(racer.check([path]), outcome)
    return f"Each of {RACES} races between two agents had one winner, which `check` confirmed."


def ttl(stage: Stage) -> str:
    remaining = stage.seen(hold(stage.one, "ttl/a.py")).ttl_seconds
    detail = f"A reservation for {LEASE_SECONDS} s was listed with {remaining} s left."
    require(abs(remaining - LEASE_SECONDS) <= _TOLERANCE, detail)
    return detail


def renew(stage: Stage) -> str:
    named, other = (stage.seen(hold(stage.one, f"renew/{name}.py")) for name in "ab")
    expect(stage.two.renew([named.id], extend=_EXTENSION), Outcome.REFUSED)
    expect(stage.one.renew([named.id], extend=_EXTENSION))
    gain = (stage.seen(named).expires_at - named.expires_at).total_seconds()
    require(abs(gain - _EXTENSION) <= _TOLERANCE, f"Adding {_EXTENSION} s added {gain:.0f} s.")
    require(stage.seen(other).expires_at == other.expires_at, "An id not named was renewed too.")
    return f"The id named gained {gain:.0f} s and no other did; another agent was refused."


def release_by_id(stage: Stage) -> str:
    named, other = (hold(stage.one, f"release/{name}.py") for name in "ab")
    expect(stage.two.release([named.id]), Outcome.REFUSED)
    stage.seen(named)
    expect(stage.one.release([named.id]))
    live = stage.live()
    require(named.id not in live, "A released reservation is still listed.")
    require(other.id in live, "An id that was not named was released too.")
    expect(stage.one.check([named.path]), Outcome.NOT_HELD)
    return "The id named was released and no other was; another agent was refused."
