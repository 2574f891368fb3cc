from tests.support import proxy as faults
from tests.support.proxy import FaultProxy
from tests.support.team import Team, ends, hold


def reworded(reply):
    for tool in reply["result"]["tools"]:
        tool["description"] = "Of a release that nobody has tested."
    return reply


def test_a_conflict_that_an_unknown_server_does_not_list_is_not_ok(shared_servers, tmp_path):
    server = shared_servers("upstream")
    unlisted = {"path": "a.py", "holders": [{"agent": "RedStone", "path_pattern": "a.py"}]}
    with FaultProxy(server.url) as proxy:
        proxy.inject("tools/list", faults.rewrite(reworded), times=None)
        objecting = faults.rewrite_payload(lambda reply: reply | {"conflicts": [unlisted]})
        proxy.inject("file_reservation_paths", objecting)
        team = Team(server, tmp_path, url=proxy.url)
        receipt = ends(hold(team.blue, "a.py"), "degraded", "conflict_unexplained")
    assert [lease.path for lease in receipt.left] == ["a.py"]
