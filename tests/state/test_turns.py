import os
import signal
import threading
from functools import partial

import pytest

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import locks
from agent_mail_adapter.state.locks import turn
from tests.support.doomed import start, take_turn
from tests.support.faults import RELEASE, RESERVE, SEND, together, until
from tests.support.proxy import FaultProxy
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.other_servers


class Queue:
    def __init__(self, folder):
        self.home, self.log = folder / "state", folder / "order"
        self.log.touch()
        self.started = []

    def held(self):
        return turn(str(self.home), "root", Deadline(20))

    def tickets(self):
        return set(self.home.glob("lock-*/*.ticket"))

    def join(self, name, *, thread=False):
        before, arguments = self.tickets(), (self.home, self.log, name)
        if thread:
            waiter = threading.Thread(target=take_turn, args=arguments)
            waiter.start()
        else:
            waiter = start(take_turn, *arguments)
            self.started.append(waiter)
        until(lambda: self.tickets() - before)
        return waiter

    def order(self):
        return self.log.read_text().split()


@pytest.fixture
def queue(tmp_path):
    queue = Queue(tmp_path)
    yield queue
    for process in queue.started:
        process.kill()


def test_processes_and_threads_are_served_in_order_and_a_newcomer_goes_last(queue):
    with queue.held():
        for place in range(8):
            queue.join(place, thread=place % 2 == 1)
    with queue.held():
        assert queue.order() == list("01234567")
    assert queue.tickets() == set()


def test_killed_waiters_leave_nothing_behind(queue):
    with queue.held():
        doomed = [queue.join("killed") for _ in range(3)]
        queue.join("alive")
        for waiter in doomed:
            waiter.kill()
            waiter.join()
    with queue.held():
        assert queue.order() == ["alive"]
    assert [file.name for file in queue.home.glob("lock-*/*")] == ["lock"]


def test_a_killed_holder_leaves_no_lock(queue):
    holder = start(take_turn, queue.home, queue.log, "holder", True)
    queue.started.append(holder)
    until(queue.order)
    waiter = queue.join("next")
    assert queue.order() == ["holder"]
    holder.kill()
    waiter.join(20)
    assert queue.order() == ["holder", "next"]


def test_a_suspended_waiter_is_passed_and_served_when_it_wakes(queue):
    with queue.held():
        sleeper = queue.join("sleeper")
        queue.join("awake")  # By now the sleeper only reads the queue, and tries no lock.
        os.kill(sleeper.pid, signal.SIGSTOP)
    with queue.held():
        assert queue.order() == ["awake"]
        os.kill(sleeper.pid, signal.SIGCONT)
    sleeper.join(20)
    assert queue.order() == ["awake", "sleeper"]


def test_the_next_waiter_is_woken_and_need_not_poll(queue, monkeypatch):
    for pause in ("_POLL_AT_HEAD", "_POLL_PER_PLACE", "_LONGEST_POLL"):
        monkeypatch.setattr(locks, pause, 60)
    with queue.held():
        waiters = [queue.join(place, thread=True) for place in range(3)]
    waiters[-1].join(20)
    assert queue.order() == list("012")


def test_turns_work_on_a_file_system_without_pipes(queue, monkeypatch):
    def unsupported(*_):
        raise PermissionError

    monkeypatch.setattr(os, "mkfifo", unsupported)
    with queue.held():
        waiters = [queue.join(place, thread=True) for place in range(3)]
    waiters[-1].join(20)
    assert queue.order() == list("012")


def test_a_stray_file_is_no_waiter(queue):
    with queue.held():
        [folder] = queue.home.glob("lock-*")
        (folder / ".DS_Store").touch()
    take_turn(queue.home, queue.log, "served")
    assert queue.order() == ["served"]


def test_running_out_of_time_in_the_queue_sends_nothing(one_team):
    team, to = one_team, one_team.green.agent
    [lease] = ends(hold(team.blue, "lib/a.py")).made
    message = ends(say(team.green, "BlueLake", ack_required=True)).message.id
    hasty = team.client("BlueLake", timeout=1)
    with turn(str(team.home), str(team.server.storage_root), Deadline(1)):
        receipts = together(
            lambda: hold(hasty, "lib/b.py"),
            lambda: hasty.renew([lease], extend=60),
            lambda: hasty.release([lease]),
            lambda: say(hasty, to),
            lambda: hasty.ack(thread="bd-1", message=message),
        )
        ends(team.blue.status())  # Reads do not wait.
    for receipt in receipts:
        assert ends(receipt, "degraded", "nothing_sent").unresolved == ()
    assert team.live() == [("BlueLake", "lib/a.py")]
    assert len(team.messages()) == 1
    assert team.acknowledged(message) == set()


def test_ten_writers_in_two_projects_reach_the_root_one_at_a_time(shared_servers, tmp_path):
    server, writing, overlaps = shared_servers("upstream"), threading.Lock(), []

    def alone(exchange):
        overlaps.append(writing.locked())
        with writing:
            reply = exchange.forward()
        exchange.send(reply)

    def work(client, number):
        made = ends(hold(client, f"lib/{number}.py")).made
        ends(say(client, client.agent))
        ends(client.release(made))

    with FaultProxy(server.url) as proxy:
        teams = [Team(server, tmp_path / name, url=proxy.url, bind=False) for name in "ab"]
        for team in teams:
            team.home = tmp_path / "state"
            ends(team.client().bind(**team.binding))
        clients = [team.blue for team in teams] * 5
        for tool in (RESERVE, SEND, RELEASE):
            proxy.inject(tool, alone, times=None)
        together(*(partial(work, client, number) for number, client in enumerate(clients)))
    assert overlaps == [False] * 30
    # Identical sends that are made together are still separate messages.
    assert [(team.live(), len(team.messages())) for team in teams] == [([], 5)] * 2
