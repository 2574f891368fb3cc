"""`ama doctor`: finds what keeps the agents from working or from being protected.

Each check is one function and one row of `CHECKS`. It returns what it saw, or raises `Fault` or
`Undecided`.
"""

import os
import shlex
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from typing import Literal, NamedTuple
from urllib.parse import urljoin

from agent_mail_adapter.backends.access import bearer_token, token_source
from agent_mail_adapter.backends.capabilities import JOBS, MAIN_JOBS
from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.backends.ownership import require_unowned
from agent_mail_adapter.backends.protocol import NotSent, Rejected, Unsupported
from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.coding_clients.base import CodingClient, HooksOff, Unconfirmed
from agent_mail_adapter.coding_clients.parts import is_installed
from agent_mail_adapter.coding_clients.protection import Protection
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.kept_server import KeptServer
from agent_mail_adapter.engine.local_context import local_context_of, repository_at
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.server_context import enter
from agent_mail_adapter.models.clock import spoken_span
from agent_mail_adapter.models.outcome import Code, Fields, Outcome, Verdict, degraded, ok
from agent_mail_adapter.models.receipt import Check
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.models.wording import counted, listed, printable
from agent_mail_adapter.project import clones, local_servers, other_ledgers, versions
from agent_mail_adapter.project.installed_guard import guard_check
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.state import (
    bindings,
    database,
    gaps,
    ledger_notes,
    locks,
    pauses,
    setups,
    suspended,
    tokens,
    unfinished,
)
from agent_mail_adapter.state.cache import FILE as CACHE_FILE
from agent_mail_adapter.state.repository import Repository, same_folder

_USUAL_PATHS = ("/mcp/", "/api/")
_PATH_FAULTS = ("wrong_endpoint", "redirected", "bad_reply")
_TOKEN_FAULTS = ("no_token", "plain_text_token", "unauthorized", "forbidden")
_NOTABLE_SKEW = 5
_REBIND = "`ama-admin rebind`"
_REMEDIES = {
    "unreachable": f"Start the server, or if its address has changed, run {_REBIND} with --url.",
    "tls_failed": f"Check the certificate and the URL; {_REBIND} takes a private CA's --ca-file.",
    "timeout": "See in the server's log why it does not answer, or raise --timeout.",
    "rate_limited": "Wait, or raise the server's rate limit.",
    "mailbox_changed": f"Start the server on its earlier database, or accept this with {_REBIND}.",
    "no_am": f"Install `am` there, or run {_REBIND} with its path.",
    "other_owner": f"Stop that process, or run {_REBIND} with its --url.",
    "plain_text_token": f"Serve https, and run {_REBIND} with that --url.",
}
_OTHERWISE = "Mend that, and run `ama doctor` again."
_NOT_CHECKED = "Not checked, as"
_PRIVATE_FILES = (database.FILE, bindings.FILE, tokens.FILE, CACHE_FILE)

_Result = Literal["passed", "failed", "unknown"]


class DoctorRequest(Request):
    pass


class Fault(Verdict):
    """A check failed. The first failure gives the call its outcome and code."""

    def __init__(
        self, code: Code, detail: str, remedy: str, outcome: Outcome = Outcome.DEGRADED
    ) -> None:
        super().__init__(outcome, code, detail)
        self.remedy = remedy


class Undecided(Exception):
    """A check's result is `unknown`, as what it needs cannot be seen from here."""

    def __init__(self, detail: str, remedy: str | None = None) -> None:
        super().__init__(detail)
        self.remedy = remedy


class Exam:
    """What the checks examine.

    The binding and the server are opened when a check first needs them, so the failure is its own.
    """

    def __init__(self, call: Call, repository: Repository) -> None:
        self.call, self.repository = call, repository
        self.local = cache(lambda: local_context_of(call, repository))
        self.context = cache(lambda: enter(self.local()))


def check_binding(exam: Exam) -> str:
    try:
        binding = exam.local().binding
    except Verdict as failure:
        if failure.code != "not_bound":
            raise
        command = f"ama bind --project {shlex.quote(exam.repository.main)}"
        running = listed(
            f"pid {server.pid} on port {server.ports[0]} (root {server.storage_root or 'unknown'})"
            for server in local_servers.listeners()
        )
        hint = f"; Agent Mail runs here as {running}" if running else ""
        remedy = f"Run `ama-admin setup`, or `{command} --storage-root DIR --url URL`{hint}."
        raise Fault(
            "not_bound", f"{exam.repository.main} is not set up.", remedy, failure.outcome
        ) from None
    return f"This is the project {binding.project_key} at {binding.url or binding.am}."


def check_state(exam: Exam) -> str:
    home = exam.call.home
    locked = locks.taken_turns(home)
    try:
        with database.transaction(exam.call.database()):
            pass
    except sqlite3.OperationalError:
        if not suspended.using(journal := os.path.join(home, database.FILE)):
            raise
        locked.append(journal)
    if advice := next(filter(None, map(suspended.advice, locked)), None):
        raise Fault("held_up", "Calls and edits on this host must wait.", advice.strip())
    files = (os.path.join(home, name) for name in _PRIVATE_FILES)
    exposed = [path for path in files if os.path.exists(path) and os.stat(path).st_mode & 0o077]
    if exposed and os.name == "posix":
        remedy = f"Run `chmod 600 {shlex.join(exposed)}`."
        raise Fault("state_exposed", f"Other users have access to {listed(exposed)}.", remedy)
    return f"The journal in {home} opens, and is private."


def check_finished(exam: Exam) -> str:
    root = exam.local().binding.storage_root
    if work := unfinished.load(root):
        remedy = f"If the {work.operation} is not running, an operator {unfinished.remedy(work)}."
        raise Fault("mailbox_unfinished", f"A {work.operation} of {root} has not finished.", remedy)
    if folders := unfinished.abandoned(root, exam.local().binding.database):
        raise Fault(
            "mailbox_unfinished",
            f"A restore or reset was killed, and left the earlier files in {listed(folders)}.",
            "Run it again, unless that was done, and then delete those folders.",
        )
    return "No restore, reset or repair was left unfinished."


def check_kept_server(exam: Exam) -> str:
    """Start the server that set-up keeps, as any call would, and name its log."""
    kept = KeptServer(exam.call.home)
    unfinished.require_none(str(kept.storage_root))
    try:
        url = kept.await_ready(exam.call.deadline)
    except NotSent as down:
        remedy = f"Read {kept.log}, mend what it names, and run `ama-admin setup` again."
        raise Fault("unreachable", down.summary, remedy, down.outcome) from None
    return (
        f"The server that set-up keeps runs at {url}. Its log is {kept.log}. If it hangs, end "
        f"process {kept.pid()}, and the next call starts a new one."
    )


def check_endpoint(exam: Exam) -> str:
    binding = exam.local().binding
    try:
        exam.context().backend.projects()
    except Verdict as failure:
        if failure.code in ("no_token", "plain_text_token"):
            raise Undecided("Not asked, as there is no token to send.") from None
        if failure.code in _TOKEN_FAULTS:
            return f"{binding.url} answers, though it turns this caller away."
        if failure.code not in _PATH_FAULTS or not binding.url:
            raise
        remedy = _remedy_for_wrong_path(exam, binding.url)
        raise Fault(failure.code, failure.summary, remedy, failure.outcome) from None
    return f"Agent Mail answers at {binding.url or binding.am}."


def _remedy_for_wrong_path(exam: Exam, url: str) -> str:
    """Try the usual paths on the same host, and name one that answers."""
    local = exam.local()
    others = [other for path in _USUAL_PATHS if (other := urljoin(url, path)) != url]
    for other in others:
        # The token is for the bound endpoint alone.
        probe = local.binding._replace(url=other, token_env=None, token_file=None)
        with closing(
            open_backend(probe, exam.call.deadline, local.state, local.bindings)
        ) as backend:
            try:
                backend.projects()
            except Verdict:
                continue
        return f"Agent Mail answers at {other}; run {_REBIND} with that --url."
    return f"Check the server's HTTP_PATH: it may be {' or '.join(others)}; then run {_REBIND}."


def check_token(exam: Exam) -> str:
    binding = exam.local().binding
    source = token_source(binding)
    try:
        bearer_token(binding)
        if not binding.url:
            return "`am` needs no token."
        exam.context().backend.projects()
    except Verdict as failure:
        if failure.code not in _TOKEN_FAULTS:
            raise Undecided("The server did not answer.") from None
        if not source:
            remedy = f"Run {_REBIND} with --token-env VAR or --token-file FILE."
        elif source == binding.token_file:
            remedy = f"Put the server's bearer token in {source}."
        else:
            remedy = f"Set {source} to the server's bearer token."
        remedy = _REMEDIES.get(failure.code, remedy)
        raise Fault(failure.code, failure.summary, remedy, failure.outcome) from None
    given = f"the token in {source}" if source else "no token"
    return f"The server allows reads with {given}; only a write can show that it allows writes."


def check_mailbox(exam: Exam) -> str:
    agents = exam.context().roster().agents
    return f"The server has this project, with {counted(len(agents), 'agent')}."


def check_root(exam: Exam) -> str:
    binding = exam.local().binding
    root = binding.storage_root
    server = local_servers.listener(binding.url) if binding.url else None
    if server and server.storage_root and not same_folder(server.storage_root, root):
        raise Fault(
            "wrong_root",
            f"The server (pid {server.pid}) keeps its data in {server.storage_root}, not {root}.",
            f"Restart it with STORAGE_ROOT={shlex.quote(root)}, or run {_REBIND}.",
        )
    if local_servers.has_archive(root, binding.slug):
        return f"The server keeps this project's files in {root}."
    if local_servers.is_unmade(exam.local()):
        return f"`am` will make this project in {root} when the first agent registers."
    if server or not binding.url:
        raise Fault(
            "archive_missing",
            f"The server's files for this project are not in {root}.",
            f"Restore that folder from a backup, or name the right one with {_REBIND}.",
        )
    raise Undecided(f"{root} has no files of this project here, as with a remote server.")


def check_owner(exam: Exam) -> str:
    binding = exam.local().binding
    if not binding.url:
        require_unowned(binding.storage_root, binding.database, exam.call.deadline, beside_am=True)
        return f"No server that you can see uses the data in {binding.storage_root}."
    servers = list(local_servers.listeners())
    own = local_servers.serving(binding.url, servers)
    on_root = [
        server
        for server in servers
        if server.storage_root and same_folder(server.storage_root, binding.storage_root)
    ]
    # A lone server on the root may be the bound one, behind a proxy.
    rivals = [server for server in on_root if not own or server.ports != own.ports]
    if rivals and (own or len({server.ports for server in rivals}) > 1):
        named = listed(f"pid {server.pid} on port {server.ports[0]}" for server in rivals)
        raise Fault(
            "second_owner",
            f"More than one server uses the data in {binding.storage_root}: {named}.",
            f"Stop each server on that folder but the one at {binding.url}.",
            Outcome.OWNERSHIP_CONFLICT,
        )
    if own and own in on_root:
        return f"Of the servers that you can see, only pid {own.pid} uses this data folder."
    raise Undecided(
        "The server's process is not seen here, so a second one on its data would not be."
    )


def check_ledgers(exam: Exam) -> str:
    key = exam.local().binding.project_key
    left, spellings = ledger_notes.history(exam.repository).apart, other_ledgers.of(exam.context())
    if others := [each.key for each in spellings if each.is_own and each.key not in left]:
        raise Fault(
            "split_ledgers",
            f"The server also has this repository as the project {listed(others)}. Its "
            f"reservations are respected, but its agents see no reservation or mail of {key}.",
            f"Have the agents there use `ama`, or the project key {key}.",
        )
    backend = exam.context().backend
    found = clones.candidates(exam.call, exam.repository, backend, exam.local().bindings)
    found = [each for each in found if clones.still_matters(backend, each)]
    remedy = (
        "If that is this repository, move one side with `ama-admin rebind --project-key KEY`. "
        "If it is not, or is no longer used, say so with `ama-admin setup --project-key "
        f"{shlex.quote(key)}`, or `ama bind` with that option."
    )
    if likely := [str(each) for each in found if each.sign != "not seen here"]:
        detail = (
            f"Agents of the project {listed(likely)} can hold the same files as those of {key}."
        )
        raise Fault("split_ledgers", detail, remedy)
    if found:
        unseen = listed(each.key for each in found)
        raise Undecided(f"The server has the project {unseen}, whose folder is not here.", remedy)
    return "The server has no other project in use for this repository, unless one kept apart."


def check_jobs(exam: Exam) -> str:
    needs = {need for needed in JOBS.values() for need in needed}
    lacking = {need for need in needs if not exam.context().backend.sources(need)}
    can = [job for job, needed in JOBS.items() if lacking.isdisjoint(needed)]
    cannot = [job for job in JOBS if job not in can]
    detail = f"These work here: {listed(can, 20) or 'none'}."
    if cannot:
        causes = " or to ".join(sorted(need.value for need in lacking))
        detail += f" These do not: {listed(cannot, 20)}. There is no way to {causes}."
    if MAIN_JOBS.keys() & cannot:
        remedy = (
            "Offer those tools (see TOOLS_FILTER_PROFILE), or report the server with "
            "`ama conformance --report FILE`."
        )
        raise Fault("jobs_missing", detail, remedy)
    return detail


def check_reservations(exam: Exam) -> str:
    ledger = look(
        exam.context(), lambda ledger: [*ledger.not_understood(), *ledger.failing_the_server()]
    )
    harms = {
        "cannot be understood, and so overlaps everything": ledger.not_understood(),
        "makes the server fail other agents' reservations": ledger.failing_the_server(),
    }
    for harm, reservations in harms.items():
        if reservations:
            named = listed(f"{e.path!r} ({e.agent}, id {e.id})" for e in reservations)
            remedy = (
                "Have its holder release it and reserve through `ama`, or run `ama-admin evict`."
            )
            raise Fault("harmful_pattern", f"The pattern {named} {harm}.", remedy)
    return f"The server lists {counted(len(ledger.reservations), 'reservation')}, all understood."


def check_agent_tokens(exam: Exam) -> str:
    closed = []
    for agent in exam.context().roster().agents:
        try:
            exam.context().backend.unacknowledged(agent.name, 1)
        except Unsupported as lack:
            raise Undecided(lack.summary) from None
        except Rejected as refusal:
            if refusal.code != "agent_token_needed":
                raise
            closed.append(agent.name)
        else:
            if not exam.context().backend.token(agent.name):
                return "The server shows acknowledgements without an agent's token."
    if closed:
        raise Undecided(
            f"The acknowledgements of {listed(closed)} cannot be read without their tokens.",
            "`ama agent-token` hands one over.",
        )
    return "This host can read every agent's acknowledgements."


def check_clock(exam: Exam) -> str:
    skew = exam.context().backend.now() - time.time()
    if abs(skew) < _NOTABLE_SKEW:
        return "The server shows no clock that differs from this host's."
    way = "ahead" if skew > 0 else "behind"
    return f"The server's clock is {spoken_span(abs(skew))} {way}; reservations are timed by it."


def check_versions(exam: Exam) -> str:
    top, is_in_git = exam.repository.top, exam.repository.common_dir
    git = versions.of_git(top, exam.call.deadline.remaining()) if is_in_git else ""
    if versions.is_older(git, versions.OLDEST_GIT):
        raise Fault(
            "old_git",
            f"With git {git}, no merge conflict is found or told.",
            f"Install git {versions.OLDEST_GIT} or later.",
        )
    if old := versions.old_clients(exam.call.home):
        raise Undecided(f"{listed(old)}. Its hooks may miss edits.", "Update it.")
    of_git = f"Git {git} is new enough" if git else "This folder needs no git"
    return f"{of_git}, and no client was seen to be older than the tested one."


def check_guard(exam: Exam) -> str:
    check = guard_check(exam.repository)
    if check.result == "failed":
        raise Fault("guard_broken", check.detail, check.remedy or _OTHERWISE)
    return check.detail + pauses.note(exam.call.home, exam.repository.identity)


def _find_gap(exam: Exam) -> gaps.Gap | None:
    """Find why the hooks cannot act where the caller stands, as in a jj workspace."""
    folder = exam.repository.top
    with suppress(OSError):
        folder = here.path if (here := Repository(os.getcwd())).top == folder else folder
    return gaps.around(exam.call.home, folder)


def check_gap(gap: gaps.Gap, exam: Exam) -> str:
    raise Fault("protection_off", f"Nothing is protected here. {gap.cause}", gap.remedy)


def check_client(client: str, exam: Exam) -> str:
    try:
        call = exam.call
        return Protection(CLIENTS[client], exam.repository, call.home, call.deadline).examine()
    except Unconfirmed as why:
        raise Undecided(why.cause, why.remedy) from None
    except HooksOff as off:
        raise Fault(off.code, off.cause, off.remedy) from None


class Step(NamedTuple):
    name: str
    run: Callable[[Exam], str]
    needs: tuple[str, ...] = ()
    """Earlier checks that must have passed, where they apply."""


CHECKS = (
    Step("binding", check_binding),
    Step("state", check_state),
    Step("versions", check_versions),
    Step("finished", check_finished, ("binding",)),
    Step("owner", check_owner, ("binding",)),
    Step("endpoint", check_endpoint, ("binding", "finished", "server")),
    Step("token", check_token, ("binding", "finished", "server")),
    Step("mailbox", check_mailbox, ("endpoint", "token")),
    Step("jobs", check_jobs, ("mailbox",)),
    Step("reservations", check_reservations, ("mailbox",)),
    Step("agent-tokens", check_agent_tokens, ("mailbox",)),
    Step("root", check_root, ("binding", "finished")),
    Step("ledgers", check_ledgers, ("endpoint", "token")),
    Step("clock", check_clock, ("endpoint", "token")),
    Step("guard", check_guard),
)


def _steps(exam: Exam, set_up: Sequence[str]) -> Iterator[Step]:
    """List the checks that apply here, in the order in which their failures rank."""
    if gap := _find_gap(exam):
        yield Step("set-up", partial(check_gap, gap))
    with suppress(Verdict, OSError, sqlite3.Error):  # The other checks tell why.
        if exam.local().kept_server():
            yield Step("server", check_kept_server)
    yield from CHECKS
    yield from (Step(client, partial(check_client, client), ("binding",)) for client in set_up)


def _run(exam: Exam, step: Step, earlier: Mapping[str, Check]) -> tuple[Check, Verdict | None]:
    """Run one check. Return its result, and its failure if it has one."""

    def check(result: _Result, detail: str, remedy: str | None = None) -> Check:
        detail = printable(detail.replace("; run `ama doctor`", ""))
        remedy = remedy and printable(remedy)
        return Check(name=step.name, result=result, detail=detail, remedy=remedy)

    for need in step.needs:
        if need in earlier and earlier[need].result != "passed":
            cause = earlier[need].detail
            own = f"{_NOT_CHECKED} the {need} check did not pass."
            return check("unknown", cause if cause.startswith(_NOT_CHECKED) else own), None
    try:
        return check("passed", step.run(exam)), None
    except Undecided as reason:
        return check("unknown", str(reason), reason.remedy), None
    except Fault as fault:
        return check("failed", fault.summary, fault.remedy), fault
    except (Verdict, OSError, sqlite3.Error) as error:
        failure = error if isinstance(error, Verdict) else degraded("local_failure", f"{error}.")
        remedy = _REMEDIES.get(failure.code or "", _OTHERWISE)
        return check("failed", failure.summary, remedy), failure


def _not_set_up(client: CodingClient) -> Check:
    detail = f"{client.title} is installed, but not set up for this repository."
    remedy = f"`ama-admin setup --client {client.name}` turns its protection on."
    return Check(name=client.name, result="unknown", detail=detail, remedy=remedy)


def doctor(call: Call, request: DoctorRequest) -> Verdict:
    """Run every check. The summary has the first failure's cause and remedy."""
    exam = Exam(call, repository_at(request.project))
    found = setups.around(setups.load(call.home), exam.repository.top)
    set_up = [client for client in CLIENTS if found and client in found[0].clients]
    checks: dict[str, Check] = {}
    failures: dict[str, Verdict] = {}
    for step in _steps(exam, set_up):
        checks[step.name], failure = _run(exam, step, checks)
        if failure:
            failures[step.name] = failure
    left_out = [c for c in CLIENTS.values() if c.name not in set_up and is_installed(c)]
    fields: Fields = {
        "checks": [*checks.values(), *map(_not_set_up, left_out)],
        "binding": exam.local().binding.info() if checks["binding"].result == "passed" else None,
    }
    paused = pauses.note(call.home, exam.repository.identity)
    if failures:
        name, *others = failures
        first, whose = failures[name], f"{CLIENTS[name].title}: " if name in set_up else ""
        also = f" These checks failed too: {listed(others, 10)}." if others else ""
        summary = f"{whose}{checks[name].detail} {checks[name].remedy}{also}{paused}"
        call.not_observed.append("That agents can work here, and are protected.")
        return Verdict(first.outcome, first.code, summary, **first.fields | fields)
    unknown = [check.name for check in checks.values() if check.result == "unknown"]
    parts = [f"{counted(len(checks) - len(unknown), 'check')} passed"]
    if unseen := [name for name in unknown if name not in set_up]:
        parts.append(f"{listed(unseen)} could not be checked from here")
    if unconfirmed := [CLIENTS[name].title for name in unknown if name in set_up]:
        parts.append(f"not yet confirmed: the hooks of {listed(unconfirmed)}")
    if left_out:
        parts.append(f"not set up here: {listed(client.title for client in left_out)}")
    return ok(f"{'; '.join(parts)}.{paused}", **fields)


DOCTOR = Operation(
    "doctor",
    DoctorRequest,
    doctor,
    "Check the server, the set-up and each client's hooks, and say what to do.",
    "ama doctor",
    effect="read",
)
