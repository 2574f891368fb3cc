"""Checks one file as a hook does. As a script, it also says whether that loaded pydantic."""

import sys

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import local_context_of, repository_at
from agent_mail_adapter.engine.quiet import run_quietly
from agent_mail_adapter.engine.server_context import enter
from agent_mail_adapter.reservations.check import check_files


def check(home, project, agent, name):
    def work(call):
        context = enter(local_context_of(call, repository_at(project)))
        checked = check_files(context, [name], "unclaimed")
        context.me()
        return checked.verdict(context)

    request = {"project": project, "agent": agent, "timeout_seconds": 30, "paths": [name]}
    return run_quietly(Call("hook", str(home)), request, work)


if __name__ == "__main__":
    print(check(*sys.argv[1:]), "pydantic" in sys.modules)
