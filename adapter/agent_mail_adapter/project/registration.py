"""Registers an agent under exactly the name that was asked for, and takes over a token."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import (
    RETIRED,
    NameRefused,
    Profile,
    Rejected,
    Unsupported,
)
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext, refuse_stand_in
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.project import gone_agents, name_rules
from agent_mail_adapter.project.worktrees import named_worktree, record_writer
from agent_mail_adapter.state.writes import Write


class Registration(NamedTuple):
    """What an agent asks to be registered as."""

    agent: str | None
    """None lets the server pick a name."""
    program: str
    model: str
    task: str | None = None
    """None keeps the task that the agent has."""
    worktree: str | None = None


@dataclass
class Register(Intent[ServerContext]):
    operation = "register"
    doubled_by = ("register",)
    lapses = "when_overdue"

    profile: tuple[str, str, str]
    known: list[str] | None
    """The agents from before, unless it registers one of them again."""

    def newcomers(self, context: ServerContext) -> list[Profile]:
        """List the new agents with this profile that no answered registration accounts for."""
        return [
            agent
            for agent in context.roster().agents
            if self.known is not None
            and agent.name not in self.known
            and (agent.program, agent.model, agent.task) == self.profile
            and not name_rules.was_registered_here(context.state, agent.name)
        ]

    def landed(self, context: ServerContext, write: Write) -> bool | None:
        if agent := context.roster().agent(write.agent):
            return (agent.program, agent.model, agent.task) == self.profile
        found = self.newcomers(context)
        return None if found[1:] else bool(found)


def register(context: ServerContext, asked: Registration) -> Verdict:
    worktree = asked.worktree and named_worktree(context, asked.worktree)
    with context.writes.turn():
        made = _from_lost_reply(context, asked) or _register(context, asked)
    context.call.agent = made.name
    gone_agents.registered_again(context, made)
    where = ""
    if worktree:
        earlier = record_writer(context, worktree, made.name)
        where = f" as the writer in {worktree}" + (f", in place of {earlier}" if earlier else "")
    return ok(f"{made.name} is registered{where}.", agents=receipt_parts.agents([made]))


def _replaced(context: ServerContext, asked: str, made: Profile) -> Verdict:
    if context.roster().agent(asked):
        advice = f"as it does with {name_rules.ALWAYS_AUTO}; go on as {asked}, unchanged"
    else:
        advice = (
            f"so use that name; it keeps only an adjective and noun such as BlueLake, and with "
            f"{name_rules.ALWAYS_AUTO} no name at all"
        )
    return refused(
        "name_replaced",
        f"The server replaced the name {asked} with {made.name}, {advice}.",
        agents=receipt_parts.agents([made]),
    )


def _register(context: ServerContext, asked: Registration) -> Profile:
    name, roster = asked.agent, context.roster()
    existing = roster.agent(name) if name else None
    task = existing.task if existing and asked.task is None else asked.task or ""
    task = task.removeprefix(RETIRED).lstrip() if task.startswith(RETIRED) else task
    profile = (asked.program, asked.model, task)
    if name:
        refuse_stand_in(roster, name)
    if existing and existing.program == gone_agents.PERSON:
        raise refused("name_in_use", f"{existing.name} is a person's mailbox; choose another name.")
    if existing and name_rules.would_double(context, existing):
        return _unchanged(existing, profile)
    if name and not existing:
        if earlier := roster.agent(name_rules.replacement_of(context.state, name) or ""):
            raise _replaced(context, name, earlier)
        _refuse_harmful_name(context, name)
    # Only a try that may make a new name needs to be told from the agents before it.
    known = None if existing else [agent.name for agent in roster.agents]
    attachments = existing.attachments if existing else "auto"
    try:
        with context.writing(Register(profile, known)):
            made = context.backend.register(
                existing.name if existing else name, *profile, attachments
            )
    except NameRefused as failure:
        raise refused(
            "name_refused",
            f"The server takes only names of its own kind ({name_rules.SETTING}=strict), so {name} "
            "was not registered; ask for an adjective and noun such as BlueLake, or use "
            f"{context.call.named('generate_name')}.",
            observed=[failure.summary],
        ) from None
    return _as_asked(context, name, made)


def _as_asked(context: ServerContext, name: str | None, made: Profile) -> Profile:
    """Note a registration, and refuse if the server gave another name than the one asked for."""
    is_replaced = name and not name_rules.learn(context, name, made.name)
    name_rules.note_registered(context.state, made.name)
    if name and is_replaced:
        if context.roster().agent(name):
            name_rules.write_note(context)  # So that no other host finds out in the same way.
        raise _replaced(context, name, made)
    return made


def _unchanged(agent: Profile, profile: tuple[str, str, str]) -> Profile:
    if profile != (agent.program, agent.model, agent.task):
        raise refused(
            "profile_fixed",
            f"{agent.name} is registered, but its program, model and task cannot change: the "
            f"server would make another agent, as it does with {name_rules.ALWAYS_AUTO}.",
            agents=receipt_parts.agents([agent]),
        )
    return agent


def _refuse_harmful_name(context: ServerContext, name: str) -> None:
    if name_rules.is_set_to_pick(context):
        raise refused(
            "name_replaced",
            f"The server picks every name itself ({name_rules.ALWAYS_AUTO}), so {name} was not "
            f"registered; use {context.call.named('generate_name')}, and work under the name that "
            "it gives.",
        )
    capabilities = context.backend.capabilities
    plain = re.sub("[^A-Za-z0-9]", "", name)
    # Sending it would overwrite the profile of whoever has the plain name.
    if plain != name and (capabilities.strips_names or context.roster().agent(plain)):
        raise refused(
            "name_replaced",
            f"The server turns the name {name} into {plain}, so nothing was registered; ask for "
            "a name of letters and digits.",
        )
    if capabilities.one_project_per_name and (home := context.backend.home_of(name)):
        raise refused(
            "name_in_use",
            f"{name} is registered in {home}, and this server would retire it there and drop its "
            "reservations; choose another name.",
        )


def _from_lost_reply(context: ServerContext, asked: Registration) -> Profile | None:
    """Find the agent that an unanswered try made, so that this try makes no second one."""
    for attempt in context.writes.attempts(Register, asked.agent or "", ("unknown", "landed")):
        write, intent = attempt
        if intent.known is None or context.roster().agent(asked.agent or ""):
            context.writes.settle(write, "done")
        elif intent.profile == (asked.program, asked.model, asked.task or ""):
            if len(made := intent.newcomers(context)) == 1:
                context.writes.settle(write, "done")
                return _usable(context, _as_asked(context, asked.agent, made[0]))
            if write.state == "landed":
                context.writes.settle(write, "done")
            elif context.settle_unknown([attempt]):
                raise context.writes.still_unknown(attempt)
    return None


def _usable(context: ServerContext, made: Profile) -> Profile:
    if context.backend.wants_agent_tokens() and not context.backend.token(made.name):
        raise degraded(
            "agent_token_lost",
            f"{made.name} was registered, but its token was lost with the server's reply; register "
            "another name, or get the token from the server's operator for `ama agent-token`.",
            agents=receipt_parts.agents([made]),
        )
    return made


def _is_let_in(context: ServerContext, agent: str, token: str | None) -> bool:
    """Try to read as the agent with this token. The stored one stays as it is."""
    try:
        with context.backend.presenting(agent, token):
            context.backend.inbox(agent, 1, bodies=False)
            with suppress(Unsupported):
                context.backend.unacknowledged(agent, 1)
    except Rejected as refusal:
        if refusal.code != "agent_token_needed":
            raise
        return False
    return True


def agent_token(context: ServerContext, token: str) -> Verdict:
    """Keep the token of an agent that another client registered, unless it proves wrong."""
    name = context.me().name
    if not _is_let_in(context, name, token):
        return refused(
            "wrong_agent_token", f"The server does not take that token for {name}; it was not kept."
        )
    is_checked = not _is_let_in(context, name, None)
    if not is_checked and context.backend.token(name) not in (None, token):
        return refused(
            "wrong_agent_token",
            f"This host has another token for {name}, and the server asks for none on reads, so "
            "the two cannot be told apart; the one that it has was kept.",
        )
    context.backend.keep_token(name, token)
    if not is_checked:
        context.call.not_observed.append(
            "That the token is right: this server asks for none on reads."
        )
    return ok(f"This host keeps {name}'s token, and will present it wherever the server takes one.")
