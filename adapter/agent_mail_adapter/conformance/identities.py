"""Guarantees about projects and names."""

import os
from contextlib import suppress

from agent_mail_adapter import Client, Outcome
from agent_mail_adapter.conformance.stage import PROFILE, Stage, answered, expect, hold, require
from agent_mail_adapter.models.wording import listed


def one_ledger(stage: Stage) -> str:
    worktree, link = stage.folder / "worktree", stage.folder / "link"
    commit = stage.git("commit-tree", "-m", "Empty", stage.git("mktree"))
    stage.git("worktree", "add", "--detach", "--no-checkout", str(worktree), commit)
    spellings = {"a trailing slash": f"{stage.project}{os.sep}", "a worktree": str(worktree)}
    with suppress(OSError):  # Windows keeps symlinks for the privileged.
        link.symlink_to(stage.project, target_is_directory=True)
        spellings["a symlink"] = str(link)
    lease = hold(stage.one, "ledger/a.py")
    for number, (spelling, project) in enumerate(spellings.items()):
        home = stage.folder / "state" / f"spelling-{number}"
        client = Client(project=project, timeout=stage.timeout, home=home)
        key = expect(client.bind(**stage.binding)).project
        require(key == str(stage.project), f"Binding through {spelling} gave the ledger {key}.")
        ids = [row.id for row in expect(client.reservations()).reservations]
        require(lease.id in ids, f"A reservation is not seen through {spelling}.")
    return f"The same ledger and reservation were reached through {listed(spellings)}."


def exact_name(stage: Stage) -> str:
    before = stage.names()
    again = expect(stage.one.register(**PROFILE)).agent
    require(again == stage.one.agent, f"Registering {stage.one.agent} again gave {again}.")
    require(again in before, f"{again} is not among the project's agents.")
    require(stage.names() == before, "Registering again changed who is in the project.")
    name = f"Conformance{stage.word}"
    receipt = answered(stage.host("one", name).register(**PROFILE))
    if receipt.outcome is Outcome.REFUSED:
        return "A name was kept; one that the server does not accept was refused."
    expect(receipt)
    require(name in stage.names(), f"{name} was registered, but is not in the project.")
    return "Names were kept, also one that is not an adjective and a noun."
