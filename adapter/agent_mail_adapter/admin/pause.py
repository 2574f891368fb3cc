"""Lifting a repository's hooks and guard for a time. It asks no server."""

from functools import partial
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.admin.plan import Options, Plan
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.clock import spoken_span
from agent_mail_adapter.models.outcome import Verdict, ok
from agent_mail_adapter.models.request import Option, Seconds
from agent_mail_adapter.state import pauses
from agent_mail_adapter.state.locks import turn


class PauseOptions(Options):
    duration: Annotated[Seconds, Option(metavar="DURATION", positional=True)] = Field(
        description="For how long, such as 10m; at most a day. It replaces an earlier pause."
    )


def _set_pause(local: LocalContext, seconds: float) -> Verdict:
    home, repository = local.call.home, local.binding.repository
    with turn(home, pauses.FILE, local.call.deadline):
        pauses.store(home, repository, seconds)
    if end := pauses.until(home, repository):
        return ok(f"{pauses.sentence(end)} `ama-admin resume` ends that sooner.")
    return ok(f"{local.binding.checkout} is not paused now.")


def plan_pause(local: LocalContext, options: PauseOptions) -> Plan:
    touches = [
        f"let every edit, command, commit and push pass for {spoken_span(options.duration)}, in "
        "all worktrees on this host, whoever holds the files.",
        "keep every reservation, and go on saving the work that the hooks see.",
    ]
    return Plan(touches, partial(_set_pause, local, options.duration))


def plan_resume(local: LocalContext, options: Options) -> Plan:
    is_paused = pauses.until(local.call.home, local.binding.repository)
    touch = "end the pause now." if is_paused else "change nothing, as there is no pause."
    return Plan([touch], partial(_set_pause, local, 0))
