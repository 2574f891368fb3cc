"""Jobs of operators, jobs across projects, and others that are not part of every task."""

import itertools
import os
from contextlib import contextmanager
from datetime import datetime
from unittest.mock import patch

from agent_mail_adapter.admin import operator_key
from tests.admin.support import KEY, KEY_VARIABLE, Operator
from tests.benchmarks.jobs import Job
from tests.support.pairs import answer, ask
from tests.support.team import Team, ends, hold

_numbers = itertools.count()
_OF_CLIENTS = ("XDG_", "CLAUDE", "CODEX", "COPILOT", "GEMINI", "OPENCODE")


@contextmanager
def prepared(team):
    """The team gets an operator, and a linked project whose agent is PinkPond."""
    with patch.dict(os.environ, {KEY_VARIABLE: KEY}):
        team.admin = Operator(project=team.repo, home=team.home)
        with patch.object(operator_key.terminal, "confirm"):
            ends(team.admin.set_key(key_env=KEY_VARIABLE))
        team.there = Team(team.server, team.folder / "there")
        team.far = f"{team.there.agent('PinkPond').agent}@{team.there.key}"
        _link(team)
        yield


def _link(team):
    ends(ask(team.blue, team.far))
    ends(answer(team.there.agent("PinkPond"), f"BlueLake@{team.key}"))


@contextmanager
def bind(team):
    """Again, as it stands."""
    fields = {name: str(value) for name, value in team.binding.items()}
    yield Job("bind", fields, "ensure_project", {"human_key": team.key})


@contextmanager
def doctor(team):
    yield Job("doctor", {})


@contextmanager
def audit_list(team):
    yield Job("audit list", {"path": "new/feature.py"})


@contextmanager
def retire(team):
    profile = {"program": "pytest", "model": "none"}
    yield Job(
        "retire", {}, "register_agent", {"project_key": team.key, "name": "BlueLake", **profile}
    )
    ends(team.blue.register(**profile))


@contextmanager
def _left_behind(team):
    """By an agent without mail, which would count as activity."""
    [made] = ends(hold(team.agent("PurpleBear"), f"left/{next(_numbers)}.py")).made
    yield made
    team.plain("release_file_reservations", agent_name="PurpleBear")


@contextmanager
def force_release(team):
    with _left_behind(team) as made:
        team.idle(team.agent("PurpleBear"), 31)
        bare = {"project_key": team.key, "agent_name": "BlueLake", "file_reservation_id": made}
        fields = {"id": made, "holder": "PurpleBear", "note": "Silent"}
        yield Job("force-release", fields, "force_release_file_reservation", bare)
    ends(team.agent("PurpleBear").register(program="pytest", model="none"))


@contextmanager
def contact_list(team):
    bare = {"project_key": team.key, "agent_name": "BlueLake"}
    yield Job("contact list", {}, "list_contacts", bare)


@contextmanager
def send_across(team):
    letter = {"thread": f"far-{next(_numbers)}", "subject": "Hello", "body": "Taking auth."}
    yield Job("send", letter | {"to": [team.far]})


def _stranger(team):
    """A new agent of the other project, and its address."""
    client = team.there.client()
    name = ends(client.register(program="pytest", model="none", generate_name=True)).agent
    return team.there.client(name), f"{name}@{team.there.key}"


@contextmanager
def contact_request(team):
    terms = {"to": _stranger(team)[1], "reason": "API change", "ttl_seconds": 3600}
    yield Job("contact request", terms)


@contextmanager
def contact_respond(team):
    stranger, address = _stranger(team)
    ends(ask(stranger, f"BlueLake@{team.key}"))
    yield Job("contact respond", {"requester": address, "accept": True, "ttl_seconds": 3600})


def _granted(team, operation, **terms):
    return terms | {"grant": team.admin.token(operation, **terms)}


@contextmanager
def evict(team):
    with _left_behind(team) as made:
        fields = _granted(team, "evict", holder="PurpleBear", ids=[made], note="Gone")
        bare = {
            "project_key": team.key,
            "agent_name": "PurpleBear",
            "file_reservation_ids": [made],
        }
        yield Job("evict", fields, "release_file_reservations", bare)


@contextmanager
def prune(team):
    """Of twenty entries, but for the first time in a scene."""
    for _ in range(20):
        ends(team.blue.audit_list(limit=1))
    to, now = team.folder / f"moved-{next(_numbers)}.jsonl", datetime.now().astimezone()
    yield Job("prune", _granted(team, "prune", before=now.isoformat(), to=str(to)))


@contextmanager
def setup(team):
    """For one client, in a home folder of its own."""
    home = team.folder / "home"
    home.mkdir(exist_ok=True)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_OF_CLIENTS)}
    with patch.dict(os.environ, kept | {"HOME": str(home)}, clear=True):
        yield Job("setup", {"clients": ["claude"], "yes": True, "no_resident": True})
        team.admin.do("setup", undo=True)


JOBS = (bind, doctor, audit_list, retire, force_release, contact_list, send_across)
JOBS += (contact_request, contact_respond, evict, prune, setup)
