"""Projects, their agents, and what tells one mailbox from another."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from agent_mail_adapter.backends.access import bearer_token
from agent_mail_adapter.backends.capabilities import Need
from agent_mail_adapter.backends.mcp import changes
from agent_mail_adapter.backends.mcp.resources import PROBE, is_thread
from agent_mail_adapter.backends.mcp.rpc import ServerError
from agent_mail_adapter.backends.mcp.session import McpSession
from agent_mail_adapter.backends.protocol import (
    UNSHOWN,
    Profile,
    Project,
    Rejected,
    Unsupported,
    slug_of,
)
from agent_mail_adapter.backends.shapes import (
    as_epoch,
    as_rows,
    as_text,
    fingerprint_of,
    rows_in,
    typed_refusals,
    understood,
)
from agent_mail_adapter.models.clock import Instant
from agent_mail_adapter.state.tables import Table

_WITNESSES = 5
# None is one of the server's own words, which people also choose for their agents.
_ADJECTIVES = "Amber Bold Brisk Calm Coral Golden Hazel Ivory Jade Keen Misty Olive Quiet Rusty"
_NOUNS = "Badger Brook Cedar Crane Falcon Fern Heron Lynx Maple Otter Raven Ridge Willow Wren"


class _Known(NamedTuple):
    """A project as this host saw it. While one of those agents is there, it is the same mailbox."""

    key: str
    fingerprint: str
    witnesses: list[str]

    @property
    def is_unshown(self) -> bool:
        return self.fingerprint.startswith(UNSHOWN)


class _KnownSlug(NamedTuple):
    slug: str
    project: _Known


_PROJECTS = Table("server_projects", _KnownSlug)


def _witnesses(agents: list[Any]) -> list[str]:
    oldest_first = sorted(agents, key=lambda row: as_epoch(row["inception_ts"]))
    return [
        fingerprint_of((row.get("project_id"), row.get("id"), row["name"]), row["inception_ts"])
        for row in oldest_first
    ]


def _fingerprint(row: Any) -> str:
    is_shown = row.get("id") is not None and row.get("created_at")
    return fingerprint_of(row["id"], row["created_at"]) if is_shown else UNSHOWN


class McpProjects(McpSession):
    def _profile(self, row: dict[str, Any]) -> Profile:
        return Profile(
            as_text(row["name"]),
            as_text(row["program"]),
            as_text(row["model"]),
            as_text(row.get("task_description") or ""),
            self.time_of(row["inception_ts"]),
            self.time_of(row["last_active_ts"]),
            row.get("attachments_policy") or "auto",
        )

    @understood
    def database(self) -> str | None:
        if not self.tools.has("health_check"):
            return None
        url = self.tools.call("health_check", {}).get("database_url") or ""
        scheme, _, path = url.partition(":///")
        return path.partition("?")[0] if scheme.startswith("sqlite") else None

    @understood
    def projects(self) -> list[Project]:
        for name in ("projects", "tooling/projects"):
            with suppress(Unsupported):
                return [
                    Project(as_text(row["human_key"]), as_text(row["slug"]), _fingerprint(row))
                    for row in rows_in(self.resources.read(name), "projects")
                ]
        return []

    @understood
    def project(self, key: str) -> Project | None:
        slug = slug_of(key)
        try:
            shown, agents = self.first(
                Need.AGENTS,
                lambda: self._from_project_resource(slug),
                lambda: self._from_agents_resource(slug),
                lambda: self._from_agents_tool(key),
            )
            known = self._identified(key, shown, agents)
        except ServerError as error:
            if error.lacks("project"):
                return None
            raise
        profiles = tuple(map(self._profile, agents))
        return known and Project(known.key, slug, known.fingerprint, profiles)

    def _from_project_resource(self, slug: str) -> tuple[Any, list[Any]]:
        row = self.resources.read("project", slug)
        if "agents" not in row and "human_key" in row:
            raise Unsupported("It shows no agents.")
        return row, as_rows(row["agents"])

    def _from_agents_resource(self, slug: str) -> tuple[Any, list[Any]]:
        reply = self.resources.read("agents", slug)
        return reply.get("project") or {}, as_rows(reply["agents"])

    def _from_agents_tool(self, key: str) -> tuple[Any, list[Any]]:
        return {}, rows_in(self.tools.call("list_agents", {"project_key": key}), "agents")

    def _identified(self, key: str, shown: Any, agents: list[Any]) -> _Known | None:
        """Work out which mailbox this is, by its id and age or else by its oldest agents."""
        slug, witnesses = slug_of(key), _witnesses(agents)
        kept = self.learned[_PROJECTS].get(slug=slug)
        before = kept.project if kept else None
        same = before if before and {*before.witnesses} & {*witnesses} else None
        bound = self.binding.fingerprint if slug == self.binding.slug else None
        is_enough = same and (same.is_unshown or _fingerprint(shown) == UNSHOWN)
        if same and is_enough and bound in (None, same.fingerprint):
            found = same  # That spares the requests which would name the project.
        elif named := self._named(key, shown, before, has_agents=bool(agents)):
            found = named
        else:
            return None
        if before and not same and (before.is_unshown or found.is_unshown):
            # No id or key comes from a ledger without agents, so none can be mistaken.
            is_other = before.witnesses or before.key != found.key
            found = (
                found._replace(fingerprint=UNSHOWN + os.urandom(8).hex()) if is_other else before
            )
        elif same and found.is_unshown:
            found = same
        found = found._replace(witnesses=witnesses[:_WITNESSES])
        if found != before and found.key != slug:  # A slug only stands in for a key not shown.
            self.learned[_PROJECTS].put(_KnownSlug(slug, found))
        return found

    def _named(
        self, asked: str, shown: Any, before: _Known | None, *, has_agents: bool
    ) -> _Known | None:
        """Find the project's key and fingerprint in whichever source shows them."""
        if _fingerprint(shown) != UNSHOWN:
            return _Known(as_text(shown["human_key"]), _fingerprint(shown), [])
        slug, is_bound = slug_of(asked), asked == self.binding.project_key
        listed = next((project for project in self.projects() if project.slug == slug), None)
        if listed and listed.fingerprint != UNSHOWN:
            return _Known(listed.key, listed.fingerprint, [])
        key = listed.key if listed else shown.get("human_key") or self._key_in_a_thread(slug)
        if not (key or has_agents or is_bound):
            return None
        key = as_text(key or asked)
        is_ours = is_bound or (before is not None and not before.is_unshown)
        if not (is_ours and os.path.isabs(key) and self.tools.has("ensure_project")):
            return _Known(key, UNSHOWN, [])
        # The project was seen to exist, so this makes nothing.
        return _Known(key, _fingerprint(self.tools.call("ensure_project", {"human_key": key})), [])

    def _key_in_a_thread(self, slug: str) -> str | None:
        """Read the project's key from a thread, as even an empty one names it."""
        with suppress(Unsupported):
            reply = self.resources.read("thread", PROBE, {"project": slug})
            if is_thread(reply, PROBE, slug) and reply["project"] != slug:
                return as_text(reply["project"])
        return None

    def roster(self, since: Instant | None) -> Project | None:
        if since is None:
            return self.project(self.binding.project_key)
        reads = changes.SharedReads(
            self.tools, self.state, self.binding.storage_root, bearer_token(self.binding)
        )
        if shared := reads.adopt(since):
            return shared
        if project := self.project(self.binding.project_key):
            reads.share(project)
        return project

    @understood
    def ensure_project(self, key: str) -> None:
        # The reply is no evidence: with worktrees enabled, upstream echoes the key that was asked.
        self.tools.call("ensure_project", {"human_key": key})
        self.binding = self.binding._replace(project_key=key)  # So it is known to exist.

    @understood
    def home_of(self, name: str) -> str | None:
        try:
            return str(self.read_as("views/ack-required", name, {"limit": 1})["project"])
        except (Rejected, Unsupported) as error:
            is_sure = "project parameter is required" in error.summary
            if is_sure or not self.capabilities.one_project_per_name:
                return None
            raise

    def _unused_name(self) -> str:
        """Draw a name that no agent of the server has. Each miss adds a digit."""
        import random

        name = random.choice(_ADJECTIVES.split()) + random.choice(_NOUNS.split())
        while self.home_of(name):
            name += random.choice("123456789")
        return name

    @understood
    @typed_refusals()
    def register(
        self, name: str | None, program: str, model: str, task: str, attachments: str
    ) -> Profile:
        if not name and self.capabilities.runs_out_of_names:
            name = self._unused_name()
        arguments = {"name": name, "program": program, "model": model, "task_description": task}
        changes.forget(self.state)
        row = self.act("register_agent", name or "", arguments, attachments_policy=attachments)
        if token := as_text(row.get("registration_token") or ""):
            self.tools.rpc.secrets.add(token)
            self.keep_token(row["name"], token)
        self._learn_zone(as_epoch(row["last_active_ts"]))
        return self._profile(row)
