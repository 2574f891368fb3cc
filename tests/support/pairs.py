from tests.support.team import Team, ends


class Pair:
    """Two projects on one server, each on a host of its own: `blue` here and `red` there."""

    def __init__(self, server, folder, url=None):
        self.server = server
        self.here = Team(server, folder / "a", url=url)
        # Upstream would take this path for part of an email address, or of a model's name.
        self.there = Team(server, folder / "b.claude-x", url=url)
        self.blue, self.red = self.here.blue, self.there.red
        self.to_red, self.to_blue = f"RedStone@{self.there.key}", f"BlueLake@{self.here.key}"

    def linked(self, *, both_ways=False):
        ends(ask(self.blue, self.to_red))
        ends(answer(self.red, self.to_blue))
        if both_ways:
            ends(ask(self.red, self.to_blue))
            ends(answer(self.blue, self.to_red))
        return self


def ask(client, to):
    return client.call("contact request", to=to, reason="API change", ttl_seconds="1h")


def answer(client, requester, accept=True):
    ttl = "1d" if accept else None
    return client.call("contact respond", requester=requester, accept=accept, ttl_seconds=ttl)


def links(team):
    """The status of each link from this project, in the server's database."""
    query = (
        "SELECT status FROM agent_links JOIN projects ON projects.id = a_project_id "
        "WHERE human_key = ? ORDER BY agent_links.id"
    )
    return [row["status"] for row in team.server.sql(query, team.key)]
