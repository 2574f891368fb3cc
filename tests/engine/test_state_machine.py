"""Random histories, checked against the database: agents on two hosts and a plain client through
faults, and waiters through kills and evictions."""

import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from graphlib import TopologicalSorter
from itertools import combinations, count
from types import SimpleNamespace

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from tests.admin.support import KEY, KEY_VARIABLE, with_operator
from tests.support import proxy as faults
from tests.support import seeds
from tests.support.faults import (
    ACK,
    RELEASE,
    RENEW,
    RESERVE,
    SEND,
    as_error,
    postpone,
    together,
)
from tests.support.running import eventually
from tests.support.team import Team, as_glob, ends, hold, say
from tests.support.waiters import Waiters, waiting

pytestmark = [pytest.mark.slow, pytest.mark.other_servers]

# What each pattern covers, written out so that the adapter's own overlap is not the judge.
COVERS = {
    "lib/a.py": {"a"},
    "lib/b.py": {"b"},
    "lib/*.py": {"a", "b"},
    "lib/**": {"a", "b", "c"},
    "lib/c.txt": {"c"},
    "notes.txt": {"notes"},
    "other.txt": {"other"},
}
FAULTS = {
    "request lost": faults.drop_request,
    "reply lost": faults.drop_reply,
    "reply cut": faults.cut_reply,
    "500 after": faults.status(500, forward=True),
    "error after": faults.rewrite(as_error),
    "429": faults.rate_limit(3600),
}
NAMES = ("BlueLake", "GreenCastle", "RedStone")
agents = st.sampled_from(NAMES)
patterns = st.sampled_from(sorted(COVERS))
COVERS["spare.txt"] = {"spare"}  # Free at the start, so that its write is sure to be made.
picks = st.integers(0, 11)
real_troubles = st.tuples(st.sampled_from(["late", *FAULTS]), st.booleans())
troubles = real_troubles | st.just((None, False))


def clash(one, other):
    return (
        one["agent_id"] != other["agent_id"]
        and (one["exclusive"] or other["exclusive"])
        and COVERS[as_glob(one["path_pattern"])] & COVERS[as_glob(other["path_pattern"])]
    )


class Project(RuleBasedStateMachine):
    def __init__(self, team, proxy, seen):
        super().__init__()
        self.team, self.proxy, self.seen = team, proxy, seen
        self.clients = {name: team.agent(name) for name in NAMES}
        self.clients["RedStone"] = team.other_host("RedStone")
        self.plain = team.agent("PurpleBear")
        self.late = []
        self.promised = set()
        self.named = set()
        self.sent = {}

    def through(self, tool, trouble, call):
        """Make the call with a fault on its write and, if blind, on the look that follows."""
        fault, blind = trouble
        sent_before = self.proxy.calls.count(tool)
        land = postpone(self.proxy, tool) if fault == "late" else None

        def failing(exchange):
            if blind:
                self.proxy.inject("", faults.drop_request)
            FAULTS[fault](exchange)

        if fault in FAULTS:
            self.proxy.inject(tool, failing)
        receipt = call()
        self.proxy.clear()
        if land and self.proxy.calls.count(tool) > sent_before:
            self.late.append(land)
        self.seen[receipt.operation, receipt.outcome.value] += 1
        self.seen[receipt.code] += 1
        return receipt

    def live(self, agent=None):
        rows = self.team.rows("file_reservations", "released_ts IS NULL")
        if agent is None:
            return rows
        [owner] = self.team.rows("agents", "name = ?", agent)
        return [row for row in rows if row["agent_id"] == owner["id"]]

    def promise(self, receipt):
        if receipt.outcome == "ok":
            live = {row["id"]: row for row in self.live()}
            for lease in receipt.reservations:
                assert not any(
                    row["id"] < lease.id and clash(row, live[lease.id]) for row in live.values()
                )
                self.promised.add(lease.id)

    @rule(
        agent=agents,
        paths=st.lists(patterns, min_size=1, max_size=2, unique=True),
        exclusive=st.sampled_from([True, True, False]),
        withdraw=st.booleans(),
        rival=st.none() | patterns,
        trouble=troubles,
    )
    def reserve(self, agent, paths, exclusive, withdraw, rival, trouble):
        if rival and not trouble[0]:
            self.proxy.inject(RESERVE, faults.before(lambda: self.plain_reserve(rival)))
        terms = {"exclusive": exclusive, "withdraw_if_beaten": withdraw}
        receipt = self.through(RESERVE, trouble, lambda: hold(self.clients[agent], *paths, **terms))
        if withdraw and receipt.code == "beaten":
            self.named.update(receipt.made)
        self.promise(receipt)

    @initialize(ours=patterns, theirs=patterns, trouble=real_troubles)
    def start_in_trouble(self, ours, theirs, trouble):
        self.race("BlueLake", ours, theirs)
        self.reserve("GreenCastle", ["spare.txt"], True, False, None, trouble)
        self.send("RedStone", "a", trouble)

    @rule(agent=st.sampled_from(NAMES[:2]), ours=patterns, theirs=patterns)
    def race(self, agent, ours, theirs):
        """Each host's write waits until the other has looked, and has written or given up."""
        ready = threading.Barrier(2, timeout=30)

        def meet():
            with suppress(threading.BrokenBarrierError):
                ready.wait()

        def run(name, path):
            receipt = hold(self.clients[name], path)
            ready.abort()
            return receipt

        self.proxy.inject(RESERVE, faults.before(meet), times=2)
        receipts = together(partial(run, agent, ours), partial(run, "RedStone", theirs))
        self.proxy.clear()
        for receipt in receipts:
            self.seen[receipt.code] += 1
            self.seen["reserve", receipt.outcome.value] += 1
            self.promise(receipt)

    def plain_reserve(self, path):
        self.team.plain_reserve(self.plain, path)

    @rule()
    def plain_release(self):
        self.named.update(row["id"] for row in self.live(self.plain.agent))
        self.team.plain(RELEASE, agent_name=self.plain.agent)

    @precondition(lambda self: self.live())
    @rule(pick=picks, renew=st.booleans(), trouble=troubles)
    def release_or_renew(self, pick, renew, trouble):
        rows = [(name, row["id"]) for name in NAMES for row in self.live(name)]
        if not rows:
            return
        agent, lease = rows[pick % len(rows)]
        client = self.clients[agent]
        if renew:
            self.promise(self.through(RENEW, trouble, lambda: client.renew([lease], extend=60)))
            return
        self.named.add(lease)
        if self.through(RELEASE, trouble, lambda: client.release([lease])).outcome == "ok":
            assert lease not in [row["id"] for row in self.live()]

    @rule(agent=agents, path=patterns)
    def check_and_status(self, agent, path):
        self.promise(self.clients[agent].check([path]))
        standing = ends(self.clients[agent].status())
        self.promise(standing)
        shown = standing.left or standing.reservations
        assert [row.id for row in shown] == [row["id"] for row in self.live(agent)]
        assert standing.lost == ()

    @rule(agent=st.sampled_from(NAMES[1:]), key=st.sampled_from("abcd"), trouble=troubles)
    def send(self, agent, key, trouble):
        def call():
            terms = {"subject": f"{agent} {key}", "key": key, "ack_required": True}
            return say(self.clients[agent], "BlueLake", **terms)

        receipts = [self.through(SEND, trouble, call)]
        if receipts[0].outcome != "ok":
            receipts.append(call())
        for receipt in receipts:
            if receipt.outcome == "ok":
                assert self.sent.setdefault((agent, key), receipt.message.id) == receipt.message.id
                assert receipt.message.id in [row["id"] for row in self.team.messages()]

    @precondition(lambda self: self.team.messages())
    @rule(pick=picks, trouble=troubles, asker=agents)
    def ack_and_gate(self, pick, trouble, asker):
        messages = [row["id"] for row in self.team.messages()]
        message, blue = messages[pick % len(messages)], self.clients["BlueLake"]
        receipt = self.through(ACK, trouble, lambda: blue.ack(thread="bd-1", message=message))
        assert receipt.outcome != "ok" or self.team.acknowledged(message)
        gate = self.through("", (None, False), lambda: self.clients[asker].gate(thread="bd-1"))
        assert (gate.outcome == "ok") == all(map(self.team.acknowledged, messages)), gate.summary

    @precondition(lambda self: self.late)
    @rule()
    def a_late_request_lands(self):
        self.late.pop()()

    @invariant()
    def never_two_ok_holders(self):
        promised = [row for row in self.live() if row["id"] in self.promised]
        assert not any(clash(*pair) for pair in combinations(promised, 2))

    @invariant()
    def never_a_row_or_a_message_twice(self):
        rows = [(name, row["path_pattern"]) for name in NAMES for row in self.live(name)]
        subjects = [row["subject"] for row in self.team.messages()]
        assert len(set(rows)) == len(rows)
        assert len(set(subjects)) == len(subjects)

    @invariant()
    def never_a_release_that_nobody_named(self):
        ended = self.team.rows("file_reservations", "released_ts IS NOT NULL")
        assert {row["id"] for row in ended} <= self.named

    def teardown(self):
        while self.late:
            self.a_late_request_lands()
        self.never_a_row_or_a_message_twice()
        self.never_a_release_that_nobody_named()


def test_the_promises_hold_through_faults(server, proxy, shared_servers, tmp_path):
    numbers, seen = count(), Counter()

    def project():
        shared_servers(server.kind)  # Frees the agents' names.
        return Project(Team(server, tmp_path / str(next(numbers)), url=proxy.url), proxy, seen)

    is_scripted = hasattr(server, "differences")
    seeds.run_state_machine(
        project, examples=4 if is_scripted else 8, further=0 if is_scripted else 12
    )
    # Or the run proved little.
    assert seen["beaten"]
    for operation in ("reserve", "send"):
        assert seen[operation, "ok"]
        assert seen[operation, "degraded"]


WORKERS = (*NAMES, "PurpleBear")
workers = st.sampled_from(WORKERS)
wishes = st.lists(
    st.sampled_from(["lib/a.py", "lib/b.py", "lib/*.py", "lib/**", "lib/c.txt", "notes.txt"]),
    min_size=1,
    max_size=2,
    unique=True,
)


def files_of(paths):
    return set().union(*(COVERS[path] for path in paths))


def excludes(one, other):
    return (
        one.agent != other.agent
        and (one.exclusive or other.exclusive)
        and files_of(one.paths) & files_of(other.paths)
    )


class Queueing(RuleBasedStateMachine):
    """The model says who holds and who waits, so any overtaking shows as a difference from it."""

    def __init__(self, team, seen):
        super().__init__()
        self.team, self.seen, self.waiters = team, seen, Waiters(team)
        self.clients = {name: team.agent(name) for name in WORKERS}
        self.held, self.queue = [], []

    def holders(self, wish):
        return {each.agent for each in self.held if excludes(each, wish)}

    def waits_for(self, wish, earlier):
        """The holders in its way, and the earlier waiters that are not waiting for it."""
        rivals = (each for each in earlier if excludes(each, wish))
        ahead = {e.agent for e in rivals if wish.agent not in self.needed_by({e.agent}, earlier)}
        return self.holders(wish) | ahead

    def graph(self, queue):
        return {each.agent: self.waits_for(each, queue[:n]) for n, each in enumerate(queue)}

    def needed_by(self, agents, queue):
        graph = self.graph(queue)
        for _ in WORKERS:
            agents = agents.union(*(graph.get(agent, ()) for agent in agents))
        return agents

    def grant(self, wish):
        self.held += [SimpleNamespace(**vars(wish) | {"paths": [path]}) for path in wish.paths]

    def serve_those_whose_turn_it_is(self):
        graph = self.graph(self.queue)
        for wish in [each for each in self.queue if not graph[each.agent]]:
            wish.end()
            self.queue.remove(wish)
            self.grant(wish)
            self.seen["served"] += 1
            return self.serve_those_whose_turn_it_is()
        return None

    @initialize()
    def start_with_each_kind_of_event(self):
        self.ask("BlueLake", ["lib/a.py"], True, None)
        self.ask("RedStone", ["notes.txt"], True, None)
        self.ask("GreenCastle", ["lib/**"], True, "process")
        self.ask("PurpleBear", ["lib/b.py"], True, None)
        self.ask("RedStone", ["lib/b.py"], True, "thread")
        self.ask("BlueLake", ["notes.txt"], True, "thread")
        self.ask("BlueLake", ["lib/c.txt"], True, None)
        self.release_or_evict(0, evict=True)

    @rule(
        agent=workers,
        paths=wishes,
        exclusive=st.sampled_from([True, True, True, False]),
        wait_in=st.sampled_from(["thread", "thread", "process", None]),
    )
    def ask(self, agent, paths, exclusive, wait_in):
        own = files_of(path for each in self.held if each.agent == agent for path in each.paths)
        paths = [path for path in paths if not COVERS[path] & own]
        if not paths or agent in self.graph(self.queue):
            return
        wish = SimpleNamespace(agent=agent, paths=paths, exclusive=exclusive, process=None)
        client, holders = self.clients[agent], self.holders(wish)
        ask = partial(hold, client, *paths, exclusive=exclusive)
        if not self.waits_for(wish, self.queue):
            ends(ask(wait=wait_in and 5))
            self.seen["passed"] += any(excludes(each, wish) for each in self.queue)
            self.grant(wish)
        elif not wait_in:
            self.seen[ends(ask(), "conflict", "overlap" if holders else "queued_behind").code] += 1
        elif agent in self.needed_by(holders, self.queue):
            self.seen[ends(ask(wait=5), "conflict", "deadlock").code] += 1
        elif wait_in == "process":
            wish.process = self.waiters.in_a_process(client, *paths, exclusive=exclusive)
            wish.end = partial(eventually, lambda: wish.process.exitcode == 0)
            self.queue.append(wish)
        else:
            future = self.waiters.reserve(client, *paths, exclusive=exclusive)
            wish.end = lambda: ends(future.result(30))
            self.queue.append(wish)

    @precondition(lambda self: self.held)
    @rule(pick=picks, evict=st.booleans())
    def release_or_evict(self, pick, evict):
        """Even a waiter can be evicted from what it holds."""
        ended = self.held.pop(pick % len(self.held))
        rows = self.team.rows("file_reservations", "released_ts IS NULL")
        ids = [rows[self.team.live().index((ended.agent, ended.paths[0]))]["id"]]
        if evict:
            ends(self.team.admin.do("evict", holder=ended.agent, ids=ids, note="Hung"))
            self.seen["evicted"] += 1
        else:
            ends(self.clients[ended.agent].release(ids))
        self.serve_those_whose_turn_it_is()

    @precondition(lambda self: any(each.process for each in self.queue))
    @rule()
    def kill_a_waiter(self):
        wish = next(each for each in self.queue if each.process)
        wish.process.kill()
        wish.process.join()
        self.queue.remove(wish)
        self.seen["killed"] += 1
        self.serve_those_whose_turn_it_is()

    @invariant()
    def never_two_holders(self):
        rows = self.team.rows("file_reservations", "released_ts IS NULL")
        assert not any(clash(*pair) for pair in combinations(rows, 2))

    @invariant()
    def no_overtaking(self):
        assert sorted(self.team.live()) == sorted((e.agent, e.paths[0]) for e in self.held)
        assert waiting(self.team) == [each.agent for each in self.queue]

    @invariant()
    def no_cycle_left_standing(self):
        present = waiting(self.team)
        graph = self.graph([each for each in self.queue if each.agent in present])
        TopologicalSorter(graph).prepare()

    def teardown(self):
        """Once those that do not wait have finished, every waiter is served."""
        with self.waiters:
            while any(each.process for each in self.queue):
                self.kill_a_waiter()
            while self.queue:
                idle = (n for n, e in enumerate(self.held) if e.agent not in self.graph(self.queue))
                self.release_or_evict(next(idle), evict=True)
                self.no_overtaking()


def test_waiters_keep_their_turn_through_kills_and_evictions(shared_servers, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    numbers, seen = count(), Counter()

    def queueing():
        team = with_operator(shared_servers("upstream"), tmp_path / str(next(numbers)))
        return Queueing(team, seen)

    seeds.run_state_machine(queueing, examples=3, further=6)
    # Or the run proved little.
    for event in ("served", "passed", "queued_behind", "deadlock", "killed", "evicted"):
        assert seen[event], event
