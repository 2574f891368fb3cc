"""Calls that queue together share their first reads. A later call never does."""

import time
from concurrent.futures import ThreadPoolExecutor

from agent_mail_adapter.model.clock import Deadline
from agent_mail_adapter.state.locks import turn
from tests.support.team import ends, hold


def test_queued_calls_share_one_read_and_a_later_call_makes_its_own(proxied, proxy):
    team = proxied
    agents = (team.blue, team.green, team.red)
    ends(hold(team.blue, "first.py"))
    with ThreadPoolExecutor(3) as pool:
        with turn(str(team.home), str(team.server.storage_root), Deadline(30)):
            calls = [pool.submit(hold, agent, f"{agent.agent}.py") for agent in agents]
            while len(list(team.home.glob("lock-*/*.ticket"))) < 3:
                assert not any(call.done() for call in calls)
                time.sleep(0.01)
            proxy.calls.clear()
        for call in calls:
            ends(call.result())
    assert proxy.calls.count("tools/list") == 1
    assert sum(name.startswith("project/") for name in proxy.calls) == 1

    team.plain("register_agent", name="PurpleBear", program="p", model="m")
    ends(hold(team.client("PurpleBear"), "new.py"))
    assert len(team.live()) == 5
