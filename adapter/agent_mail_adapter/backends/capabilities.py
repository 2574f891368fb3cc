"""What the rules need of a server, and each way in which servers differ. A rule asks by name."""

from enum import StrEnum
from typing import Literal, NamedTuple

QueryForm = Literal["plain", "encoded"]


class Need(StrEnum):
    """Each value ends the sentence "This Agent Mail has no way to ..."."""

    LEDGER = "make a project"
    PROJECTS = "list its projects"
    IDENTITY = "tell one mailbox from another"
    AGENTS = "list a project's agents"
    REGISTER = "register an agent"
    RESERVATIONS = "list reservations"
    RESERVE = "reserve"
    RENEW = "renew a reservation"
    RELEASE = "release a reservation"
    FORCE_RELEASE = "release another agent's reservation"
    SEND = "send mail"
    INBOX = "read an inbox without marking it read"
    OUTBOX = "read an outbox"
    THREAD = "read a thread"
    MESSAGE = "read a message"
    ACKNOWLEDGE = "acknowledge a message"
    ACKNOWLEDGEMENTS = "show acknowledgements"
    SEARCH = "search mail"
    CONTACTS = "ask for contact"
    PRODUCTS = "group projects into products"
    SLOTS = "take build slots"


MAIN_JOBS = {
    "register": (Need.AGENTS, Need.REGISTER),
    "reserve": (Need.AGENTS, Need.RESERVATIONS, Need.RESERVE),
    "check": (Need.AGENTS, Need.RESERVATIONS),
    "renew": (Need.AGENTS, Need.RESERVATIONS, Need.RENEW),
    "release": (Need.AGENTS, Need.RESERVATIONS, Need.RELEASE),
    "send": (Need.AGENTS, Need.SEND),
    "inbox": (Need.AGENTS, Need.INBOX),
    "thread": (Need.AGENTS, Need.THREAD),
    "ack": (Need.AGENTS, Need.MESSAGE, Need.ACKNOWLEDGE),
    "gate": (Need.AGENTS, Need.THREAD, Need.ACKNOWLEDGEMENTS),
}
"""A team cannot coordinate without these."""

JOBS: dict[str, tuple[Need, ...]] = {
    **MAIN_JOBS,
    "search": (Need.SEARCH,),
    "force-release": (Need.RESERVATIONS, Need.FORCE_RELEASE),
    "contact": (Need.CONTACTS,),
    "product": (Need.PRODUCTS,),
    "slot": (Need.SLOTS,),
}
"""What `doctor` reports on."""


class Capabilities(NamedTuple):
    """What is known of a server. The defaults assume nothing, and so allow no shortcut."""

    query_form: QueryForm | None = None
    """Where it is not known, the server is asked."""
    conflict_rule: Literal["gitignore", "fnmatch"] | None = None
    """How it tells that a reservation covers a mailbox, and so blocks mail."""
    lists_are_whole: bool = False
    """No listing, thread or view is cut, except at the limit asked for and after its filter."""
    inbox_cap: int | None = 1000
    fetching_marks_nothing: bool = False
    ids_rise_by_one: bool = False
    counts_releases: bool = False
    logs_changes: bool = False
    """Its archive and its call counters show each change of a reservation before it replies."""
    shows_every_end: bool = False
    """They also show a reservation that is released or swept."""
    shows_idle_limits: bool = False
    folders_are_cheaper: bool = False
    """It sweeps `pkg/src/**` file by file and `pkg/src/` at once, and both protect the same."""
    shifts_times: bool = False
    """It reads its stored UTC times as local ones."""
    hides_agents: bool = True
    strips_names: bool = False
    """It drops all but letters and digits from a name."""
    one_project_per_name: bool = False
    runs_out_of_names: bool = False
    """It draws from 132 names for all its projects, and frees none."""
    renames_stand_ins: bool = False
    keeps_copy_of_mail_abroad: bool = False
    """Mail that goes only to other projects also shows in the sender's thread."""
    archives_at_once: bool = False
    """A project has its folder in the storage root as soon as it is made."""


_TESTED = Capabilities(
    query_form="encoded",
    lists_are_whole=True,
    fetching_marks_nothing=True,
    ids_rise_by_one=True,
    counts_releases=True,
    logs_changes=True,
    shows_idle_limits=True,
    strips_names=True,
    archives_at_once=True,
)

# Each was checked against the release's database. The key is a digest of some tools' text and
# parameters, so that any other release, however alike, has the defaults.
TESTED = {
    # mcp-agent-mail 0.1.0
    "23cea8ff9a9c7308": _TESTED._replace(
        conflict_rule="fnmatch",
        inbox_cap=None,
        shifts_times=True,
        one_project_per_name=True,
        runs_out_of_names=True,
        renames_stand_ins=True,
        keeps_copy_of_mail_abroad=True,
    ),
    # Upstream 0.2.1
    "5b8648a3b20990b8": _TESTED._replace(
        conflict_rule="gitignore",
        shows_every_end=True,
        folders_are_cheaper=True,
        hides_agents=False,
    ),
}

# How `am` finds conflicts is not known, so the rule of the server that it replaces counts too.
AM = Capabilities(conflict_rule="gitignore", hides_agents=False)
