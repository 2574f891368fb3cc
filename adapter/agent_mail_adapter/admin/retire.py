"""Retiring a dead agent, on the operator's record."""

from functools import partial
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.admin.evict import enter_as_operator
from agent_mail_adapter.admin.plan import Plan, Terms
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import refuse_stand_in
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.models.request import Name, Option, Reason
from agent_mail_adapter.overview.handover import retire_agent


class RetireTerms(Terms):
    name: Annotated[Name, Option(metavar="NAME")] = Field(description="The agent to retire.")
    note: Reason = Field(description="Why, for the journal.")


def plan_retire(site: Site, terms: RetireTerms) -> Plan:
    visit = enter_as_operator(site)
    if not (agent := visit.roster().agent(terms.name)):
        raise refused("not_registered", f"{terms.name} is not registered in this project.")
    refuse_stand_in(visit.roster(), agent.name)
    touches = [f"retire {agent.name}, and leave its reservations and mail as they are."]
    return Plan(touches, partial(retire_agent, visit, agent.name))
