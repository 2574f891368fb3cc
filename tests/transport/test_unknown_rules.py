from tests.support import proxy as faults
from tests.support.proxy import FaultProxy
from tests.support.team import Team, ends, hold


def reworded(reply):
    for tool in reply["result"]["tools"]:
        tool["description"] = "Of a release that nobody has tested."
    return reply


def test_a_conflict_that_only_an_unknown_server_sees_is_not_ok(shared_servers, tmp_path):
    server = shared_servers("upstream")
    with FaultProxy(server.url) as proxy:
        proxy.inject("tools/list", faults.rewrite(reworded), times=None)
        team = Team(server, tmp_path, url=proxy.url)
        ends(hold(team.blue, "README.md"))
        receipt = ends(hold(team.green, "docs/README.md"), "degraded", "conflict_unexplained")
    assert [lease.path for lease in receipt.left] == ["docs/README.md"]
