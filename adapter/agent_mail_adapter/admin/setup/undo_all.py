"""Taking back all that set-up did on this machine, for every repository of the state folder."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from agent_mail_adapter.admin.hooks import plan_uninstall
from agent_mail_adapter.admin.plan import Plan, Terms, bound_sites
from agent_mail_adapter.admin.rebind import forget
from agent_mail_adapter.admin.setup import closing, server
from agent_mail_adapter.admin.setup.changes import Changes, afresh
from agent_mail_adapter.cli import resident
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.kept_server import KeptServer
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict, degraded, ok
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project.installed_guard import installed_scripts
from agent_mail_adapter.sandbox import environment
from agent_mail_adapter.state import bindings, setups
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.process_table import runs_from
from agent_mail_adapter.state.repository import Repository


def site_for(call: Call, project: str) -> Site:
    """Choose whose root the grant is for: the project's, or any bound one, or the kept server's."""
    bound, home = bindings.load(call.home), call.home
    unbound = Binding(home, home, home, str(KeptServer(home).storage_root), "mcp")
    binding = bindings.find(bound, Repository(project)) or next(iter(bound), unbound)
    return Site(call, Repository(binding.checkout), binding, bound)


class _Leaving:
    """Making one changes nothing."""

    def __init__(self, call: Call) -> None:
        self.call, self.kept = call, KeptServer(call.home)
        self.sites = bound_sites(call)
        self.guards = [
            plan_uninstall(site, Terms(project=site.binding.checkout))
            for site in self.sites
            if os.path.isdir(site.binding.checkout) and installed_scripts(site.repository)
        ]
        self.changes = Changes(call.home, call.deadline)
        for client in list(self.changes.record.programs):
            self.changes.uninstall(client)
        files = dict.fromkeys(site.binding.token_file or "" for site in self.sites)
        self.tokens = [file for file in files if server.is_kept_token(call.home, file)]
        name = environment.FORK.name
        self.downloads = sorted(filter(Path.is_dir, environment.downloads().glob(f"{name}-*")))

    def touches(self) -> list[str]:
        touches = [f"turn protection off in {s.repository}." for s in setups.load(self.call.home)]
        touches += self.changes.touches
        touches += [touch for guard in self.guards for touch in guard.touches]
        touches += [
            f"forget that {site.binding.checkout} is bound to {site.binding.storage_root}."
            for site in self.sites
        ]
        touches += [f"delete the copy of the token in {file}." for file in self.tokens]
        if resident.is_there(self.call.home):
            touches.append("stop the resident.")
        if self.kept.url():
            touches.append(f"stop the server, and keep its data in {self.kept.directory}.")
        return touches + [f"delete the download in {each}, if unused." for each in self.downloads]

    def run(self) -> Verdict:
        call = self.call
        self.changes.save()
        setups.store(call.home, [])
        # A guard that stays needs its binding and its server, or it would stop every commit.
        for guard in self.guards:
            if (removal := guard.run()).outcome.exit_status:
                return removal
        for site in self.sites:
            forget(site)
        for file in self.tokens:
            with suppress(FileNotFoundError):
                os.remove(file)
        if (ending := resident.end(call.home)).outcome.exit_status:
            return ending
        self.kept.stop(call.deadline)
        for download in self.downloads:
            if runs_from(str(download)):
                call.observed.append(f"{download} stays, as another server runs from it.")
            else:
                shutil.rmtree(download)
                Path(f"{download}.lock").unlink(missing_ok=True)
        roots = {site.binding.storage_root for site in self.sites}
        roots |= {str(self.kept.storage_root)} if self.kept.storage_root.exists() else set()
        mail = f", and the mail in {listed(sorted(roots), 10)}" if roots else ""
        stays = f"What stays: the journal and the saved copies in {call.home}{mail}."
        checks = closing.left_alone(self.changes) or None
        if self.changes.unusable:
            summary = f"A client's file was left, so call again once it is mended. {stays}"
            return degraded("settings_left", summary, checks=checks)
        return ok(f"Nothing is set up any more. {stays}", checks=checks)


def plan(site: Site) -> Plan:
    def run() -> Verdict:
        with turn(site.call.home, setups.FILE, site.call.deadline):
            return afresh(lambda: _Leaving(site.call).run())

    return Plan(_Leaving(site.call).touches() or ["change nothing."], run)
