"""A rate limit and a reduced choice of tools, on real servers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.proxy import FaultProxy
from tests.support.servers import KINDS, RealServer, ToolError
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.slow


def use_up(server, *request):
    with pytest.raises(ToolError, match="429"):
        for _ in range(1000):
            server.rpc(*request)


@pytest.mark.parametrize("kind", KINDS)
def test_calls_and_waits_outlast_the_rate_limit(kind, tmp_path):
    with RealServer(kind, env={"HTTP_RATE_LIMIT_ENABLED": "true"}) as server:
        team = Team(server, tmp_path)
        [lease] = ends(hold(team.green, "src/a.py")).made
        message = ends(say(team.blue, "GreenCastle", ack_required=True)).message
        use_up(server, "resources/list", {})
        with ThreadPoolExecutor() as pool:
            impatient = team.client("BlueLake", timeout=3)
            waiting = pool.submit(impatient.wait_free, ["src/a.py"], for_="1m")
            ends(team.green.release([lease]))
            ends(team.green.ack(thread="bd-1", message=message.id))
            ends(waiting.result())
        assert (team.live(), team.acknowledged(message.id)) == ([], {"GreenCastle"})


@pytest.mark.parametrize("server", KINDS, indirect=True)
def test_a_check_of_a_remembered_listing_does_not_ask_for_the_tools(proxied, proxy):
    ends(hold(proxied.green, "src/a.py"))
    blue = proxied.blue
    proxy.calls.clear()
    ends(blue.check(["docs/guide.md"], require="unclaimed"))
    assert [name.partition("/")[0] for name in proxy.calls] == ["project", "tooling"]


def test_a_reduced_profile_stops_only_what_it_hides(tmp_path):
    settings = {"TOOLS_FILTER_ENABLED": "true", "TOOLS_FILTER_PROFILE": "minimal"}
    with RealServer("upstream", env=settings) as server, FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        [jobs] = [c for c in ends(team.blue.doctor(), "degraded").checks if c.result == "failed"]
        assert "These do not: reserve, renew, release," in jobs.detail
        assert "file_reservation_paths" in ends(hold(team.blue, "a.py"), "refused").summary
        message = ends(say(team.blue, team.green.agent, ack_required=True)).message
        ends(team.blue.gate(thread="bd-1"), "ack_pending")
        ends(team.green.ack(thread="bd-1", message=message.id))
        ends(team.blue.gate(thread="bd-1"))
