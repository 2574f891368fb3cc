import threading
import uuid

from tests.support.proxy import FaultProxy, after, delay_forward, drop_reply
from tests.support.servers import git
from tests.support.team import Team, ends, say


def acquire(client, exclusive=True, ttl="10m", **options):
    return client.call(
        "slot acquire", slot="build", ttl_seconds=ttl, exclusive=exclusive, **options
    )


def renew(client):
    return client.call("slot renew", slot="build", extend_seconds="5m")


def release(client):
    return client.call("slot release", slot="build")


def states(receipt):
    return [(slot.agent, slot.state) for slot in receipt.slots]


def holders(team):
    """Who has a live exclusive lease, as the server tells a newcomer."""
    probe = {"agent_name": "Probe", "slot": "build"}
    found = team.plain("acquire_build_slot", **probe)["conflicts"]
    team.plain("release_build_slot", **probe)
    return sorted(row["agent"] for row in found)


def test_a_product_searches_and_reads_its_projects_only(upstream_pair):
    pair, product = upstream_pair, f"shop-{uuid.uuid4().hex}"
    blue, red = pair.blue, pair.red
    ends(blue.call("product link", product=product), "refused", "unknown_product")
    ends(pair.here.ama("", "product", "ensure", product), code=None)
    ends(red.call("product ensure", product=product), code="already_exists")
    assert len(pair.server.sql("SELECT id FROM products WHERE name = ?", product)) == 1
    near = ends(say(blue, "BlueLake", body="About bd-123.")).message.id
    far = ends(say(red, pair.there.blue.agent, body="bd-123 too", importance="high")).message.id

    def found(operation, **fields):
        receipt = ends(blue.call(operation, product=product, **fields))
        return sorted((m.id, m.project) for m in receipt.messages), receipt.code

    ends(blue.call("product link", product=product), code=None)
    ends(blue.call("product link", product=product), code="already_linked")
    assert found("product search", query="bd-123") == ([(near, pair.here.key)], None)
    linked = ends(red.call("product link", product=product)).product
    assert linked.projects == (pair.here.key, pair.there.key)
    both = [(near, pair.here.key), (far, pair.there.key)]
    assert found("product search", query="bd-123") == found("product inbox") == (both, None)
    assert found("product inbox", urgent=True) == (both[1:], None)
    assert found("product inbox", limit=1) == (both[1:], "more_mail")
    ends(blue.call("product search", product=product, query="(a"), "invalid")


def test_status_looks_for_a_product_write_that_got_no_reply(shared_servers, tmp_path):
    server, product = shared_servers("upstream"), f"shop-{uuid.uuid4().hex}"
    with FaultProxy(server.url) as proxy:
        blue = Team(server, tmp_path, url=proxy.url).blue
        for operation, tool in [("ensure", "ensure_product"), ("link", "products_link")]:
            go = threading.Event()
            proxy.inject(tool, late := delay_forward(go))
            ends(blue.call(f"product {operation}", product=product), "degraded")
            assert [write.operation for write in blue.status().unresolved] == [
                f"product {operation}"
            ]
            go.set()
            assert late.landed.wait(30)
            assert ends(blue.status()).unresolved == ()
        ends(blue.call("product link", product=product), code="already_linked")


def test_a_server_without_them_refuses_by_name(shared_servers, tmp_path):
    blue = Team(shared_servers("fork"), tmp_path).blue
    for verb, fields in [("ensure", {}), ("link", {}), ("search", {"query": "a"}), ("inbox", {})]:
        receipt = blue.call(f"product {verb}", product="shop", **fields)
        assert "product bus" in ends(receipt, "refused", "unsupported").summary
    for operation in (acquire, renew, release):
        assert "build slots" in ends(operation(blue), "refused", "unsupported").summary


def test_a_slot_has_one_holder_and_the_loser_is_told_what_it_left(one_team):
    team, blue, green = one_team, one_team.blue, one_team.green
    ends(renew(blue), "not_held")
    assert holders(team) == []
    [first] = ends(
        team.ama("BlueLake", "slot", "acquire", "build", "--ttl=1h", "--exclusive")
    ).slots
    lost = ends(acquire(green), "conflict", "slot_taken")
    assert states(lost) == [("BlueLake", "in_the_way"), ("GreenCastle", "beaten")]
    assert holders(team) == ["BlueLake", "GreenCastle"]
    ends(renew(green), "not_held")
    ends(acquire(blue, ttl="1m"))
    [renewed] = ends(renew(blue)).slots
    assert abs((renewed.expires_at - first.expires_at).total_seconds() - 300) < 30
    ends(release(green))
    ends(acquire(green, withdraw_if_beaten=True), "conflict")
    assert holders(team) == ["BlueLake"]
    assert states(ends(release(blue))) == [("BlueLake", "released")]
    ends(release(blue), code="already_released")
    assert holders(team) == []
    ends(acquire(green))


def test_what_the_server_cannot_prove_is_not_ok(one_team):
    team, blue, green = one_team, one_team.blue, one_team.green
    ends(release(blue), "degraded", "not_released")
    ends(acquire(green, exclusive=False), "degraded", "slot_unproven")
    ends(release(blue), "degraded", "slot_unproven")
    ends(acquire(blue), "conflict")
    ends(acquire(green), "refused", "other_exclusivity")
    ends(release(green))
    ends(acquire(blue))
    ends(acquire(green, exclusive=False), "conflict")
    team.plain("acquire_build_slot", agent_name="RedStone", slot="build")
    ends(renew(blue), "degraded", "slot_contested")


def test_a_release_on_another_branch_is_not_ok(one_team):
    team, blue = one_team, one_team.blue
    ends(acquire(blue))
    git(team.repo, "switch", "--quiet", "--create", "topic")
    ends(release(blue), "degraded", "branch_changed")
    assert holders(team) == ["BlueLake"]
    git(team.repo, "switch", "--quiet", "main")
    ends(release(blue))
    assert holders(team) == []


def test_a_release_that_leaves_the_slot_under_another_spelling_is_not_ok(one_team):
    team = one_team
    team.plain("acquire_build_slot", agent_name=team.blue.agent.lower(), slot="build")
    ends(acquire(team.blue))
    assert "bluelake" in ends(release(team.blue), "degraded").summary
    assert holders(team) == ["bluelake"]


def test_a_lost_reply_and_a_simultaneous_rival(shared_servers, tmp_path):
    server = shared_servers("upstream")
    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        proxy.inject("acquire_build_slot", drop_reply)
        ends(acquire(team.blue), "degraded")
        assert [write.operation for write in team.blue.status().unresolved] == ["slot acquire"]
        ends(acquire(team.blue))
        assert ends(team.blue.status()).unresolved == ()
        ends(release(team.blue))
        rival = {"agent_name": "RedStone", "slot": "build"}
        proxy.inject("acquire_build_slot", after(lambda: team.plain("acquire_build_slot", **rival)))
        ends(acquire(team.blue), "conflict")
