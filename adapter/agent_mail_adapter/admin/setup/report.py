"""How set-up ends: the offer of the git guard, the checks, and the receipt as a person reads it."""

import os
import shlex
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.text import Text

from agent_mail_adapter.admin import guard, terminal
from agent_mail_adapter.admin.plan import SET_OUT, WOULD
from agent_mail_adapter.admin.setup.changes import Changes
from agent_mail_adapter.admin.setup.clients import titles
from agent_mail_adapter.admin.terminal import shortened, wrapped
from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.coding_clients.base import HooksOff, Unconfirmed
from agent_mail_adapter.coding_clients.protection import Protection, meaning_of_claims
from agent_mail_adapter.console.render import headline
from agent_mail_adapter.console.widgets import Table, console, text
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.outcome import Code, Outcome, Verdict
from agent_mail_adapter.models.receipt import Check, Receipt
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.project import installed_guard
from agent_mail_adapter.state import copies, pauses
from agent_mail_adapter.state.repository import Repository

_GUARD = "The git guard stops a commit of files that another agent holds."
_RESTART = "Restart each client that is running, let it edit a file, and run `ama doctor`."


def _guard_limits(clients: Sequence[str]) -> list[str]:
    """Word what the git guard cannot do in these clients."""
    sandboxed = [name for name in clients if CLIENTS[name].sandbox_variables]
    hookless = [name for name in clients if not CLIENTS[name].runs_git_hooks]
    limits = {
        "In the sandbox of {} it passes only a plain commit that the hook has checked.": sandboxed,
        "The shell of {} runs no git hooks, so there only a plain commit is checked.": hookless,
    }
    return [limit.format(titles(those)) for limit, those in limits.items() if those]


def _lacks_guard(repository: Repository) -> bool:
    """Look for the guard. Its scripts count too, as in some clients' shells git knows no hooks."""
    return not (
        installed_guard.installed_scripts(repository)
        or installed_guard.guarded_hooks(repository.top)
    )


def offer_guard(call: Call, repository: Repository, clients: Sequence[str]) -> None:
    """Offer the git guard, which then shows its own plan and asks, as it would by hand."""
    offer = [_GUARD, *_guard_limits(clients), "Type y to see its plan, or press Enter: "]
    if not (_lacks_guard(repository) and terminal.accepts(offer, call)):
        return
    receipt = execute(guard.INSTALL[0], {"project": repository.top}, home=call.home)
    call.observed.append(receipt.summary)


def _check(name: str, result: str, detail: str, remedy: str | None = None) -> Check:
    fields = {"detail": printable(detail), "remedy": remedy and printable(remedy)}
    return Check.model_validate({"name": name, "result": result, **fields})


def left_alone(changes: Changes) -> list[Check]:
    """Make a check of each file that could not be changed, and each entry that is the user's."""
    files = {file: why for each in changes.unusable.values() for file, why in each.items()}
    checks = [
        _check(
            "settings",
            "failed",
            f"{file} {why}; it is left alone.",
            f"{'Stop tracking' if 'tracked in' in why else 'Mend'} {file}, and call again.",
        )
        for file, why in files.items()
    ]
    return checks + [_check("yours", "unknown", note) for note in changes.theirs]


def _steps(repository: Repository, clients: Sequence[str], is_changed: bool) -> list[Check]:
    """List what remains for the person to do."""
    steps: list[Check] = []
    if is_changed:
        own = (step for client in clients for step in CLIENTS[client].steps_after_set_up)
        steps += (_check(step.name, "unknown", step.detail, step.remedy) for step in own)
        detail = "A client reads its settings when it starts."
        steps.append(_check("restart", "unknown", detail, _RESTART))
    if _lacks_guard(repository):
        project = f"--project {shlex.quote(repository.top)}"
        offer = f"If you want the git guard, run `ama-admin guard-install {project}`."
        remedy = " ".join([offer, *_guard_limits(clients)])
        steps.append(_check("guard", "unknown", f"{_GUARD} It is not installed.", remedy))
    return steps


def verdict(
    call: Call,
    repository: Repository,
    clients: Sequence[str],
    changes: Changes,
    *,
    is_changed: bool,
    claims: bool,
) -> Verdict:
    """Examine each client's protection, and say what was seen."""
    checks, off = [], dict[str, HooksOff]()
    for client in clients:
        protection = Protection(CLIENTS[client], repository, call.home, call.deadline)
        if client in changes.hooked:
            protection.sightings.note_new_hooks(are_first=changes.hooked[client])
        try:
            checks.append(_check(client, "passed", protection.examine()))
        except HooksOff as why:
            off[client] = why
            is_open = isinstance(why, Unconfirmed) or why.code == "awaits_approval"
            result = "unknown" if is_open else "failed"
            # After a change, one step restarts all clients, and `doctor` has the usual causes.
            is_new = is_changed and is_open and why.code != "awaits_approval"
            is_explained = is_new or (client in changes.unusable and result == "failed")
            checks.append(_check(client, result, why.cause, None if is_explained else why.remedy))
    checks += left_alone(changes)
    if changes.theirs:
        remedy = "To get set-up's version of what is yours, remove yours, and call again."
        checks[-1] = checks[-1].model_copy(update={"remedy": remedy})
    checks += _steps(repository, clients, is_changed)

    waiting = [client for client, why in off.items() if why.code == "awaits_approval"]
    unseen = [c for c, why in off.items() if isinstance(why, Unconfirmed) and c not in waiting]
    broken = [client for client in off if client not in (*waiting, *unseen)]
    paused = pauses.note(call.home, repository.identity)
    is_on = "Protection is on for {}." if claims and not paused else "The hooks are on for {}."
    states = {
        is_on: [client for client in clients if client not in off],
        "The hooks are installed for {}, and not yet confirmed.": unseen,
        "{} is protected only once you approve its hooks.": waiting,
        "The check failed for {}.": broken,
    }
    sentences = [f"{repository.main} {'is' if is_changed else 'was already'} set up."]
    code: Code | None = "awaits_approval" if waiting else None if is_changed else "already_set_up"
    outcome = Outcome.OK
    if broken or changes.unusable:
        outcome, code = Outcome.DEGRADED, "settings_left" if changes.unusable else "protection_off"
        sentences = [f"The set-up of {repository.main} is not complete."]
        call.not_observed.append("That every client has its hooks, its MCP server and the skill.")
    sentences += [text.format(titles(those)) for text, those in states.items() if those]
    sentences += [
        f"Claims are {'on' if claims else 'off'}: {meaning_of_claims(claims)}.",
        f"Uncommitted work is copied to {os.path.join(call.home, copies.FOLDER)} as it is made.",
    ]
    binding = call.binding.info() if call.binding else None
    return Verdict(outcome, code, " ".join(sentences) + paused, binding=binding, checks=checks)


_STYLES = {"passed": "green", "failed": "bold red", "unknown": "yellow"}
_ONLY_REMEDIES = ("trust", "restart", "guard")


def display(receipt: Receipt, stream: TextIO) -> None:
    """Show set-up's receipt: what was done, what was seen, and what remains."""
    screen = console(stream)
    screen.print(headline(receipt.model_copy(update={"summary": shortened(receipt.summary)})))

    def section(title: str, rows: Iterable[tuple[Text, str]]) -> None:
        if listed := list(rows):
            screen.line()
            screen.print(Table(title, ("", ""), ((a, shortened(b)) for a, b in listed)))

    notes = list(receipt.observed)
    for opening in (WOULD, SET_OUT):
        own = [note for note in notes if note.startswith(opening)]
        section(opening.strip(), ((text("-"), note.removeprefix(opening)) for note in own))
        notes = [note for note in notes if note not in own]
    notes += [f"Not observed: {note}" for note in receipt.not_observed]
    section("Notes", ((text("-"), note) for note in notes))
    checks = (check for check in receipt.checks if check.name not in _ONLY_REMEDIES)
    section("Checks", ((text(c.name, _STYLES[c.result]), c.detail) for c in checks))
    if remedies := dict.fromkeys(check.remedy for check in receipt.checks if check.remedy):
        screen.print(text("\nWhat remains for you", "bold"))
    for number, remedy in enumerate(remedies, 1):
        screen.print(text(wrapped(f"  {number}. {remedy}", screen.width)), soft_wrap=True)
