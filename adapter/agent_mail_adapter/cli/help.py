"""The help of `ama`, and the answer to a line that names no command.

The first page is written out, so that showing it loads no command. A test keeps it complete.
"""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from itertools import groupby
from textwrap import fill
from typing import TYPE_CHECKING

from agent_mail_adapter.models.outcome import Outcome, Verdict, invalid

if TYPE_CHECKING:
    from agent_mail_adapter.console.command import Command

PAGE = """\
Let several coding agents share one git repository. To begin, run `ama-admin setup` in it.

every day:
  status           Show who is at work, and on which files. --watch keeps it live.
  conflicts        Show where the worktrees would conflict in a merge.
  saved list       List the saved copies of uncommitted work.
  saved restore    Put a saved copy back.
  doctor           Check that the agents are protected, and say what to mend.
  post             Write to the agents, as a person.
  inbox            Read an agent's mail.
  send             Write to an agent, as another agent.
  reserve          Keep other agents off some paths, ahead of time.
  release          End a reservation.

more, by job:
  agents           whoami, agents, register, retire, agent-token
  reservations     reservations, check, renew, run, wait free, force-release
  saved copies     saved forget
  mail             threads, thread, reply, search, pickup, wait mail
  acknowledging    ack, gate, wait ack
  history          audit list|report|export|verify
  orchestrators    coordinate, abandon, serve
  other projects   contact request|respond|list|policy, product ensure|link|search|inbox
  build slots      slot acquire|renew|release
  real email       email inboxes|list|read|thread|draft|send|reply|abandon
  set-up by hand   bind, hook, hook event|settings, guard, resident start|stop|status, completion
  trying it out    demo, sandbox, conformance

A command prints a table on a terminal, and one line of JSON elsewhere or with --json. Outside a
repository that was set up, give --project ABS or $AMA_PROJECT. To act as an agent, give --agent
NAME or $AGENT_NAME."""
HELP_FLAGS = {"-h", "--help"}
_LOOKED_FOR_IN_THE_OTHER = {
    "ama": ("ama-admin", ("setup", "pause", "resume", "evict", "unbind", "guard-install")),
    "ama-admin": ("ama", ("status", "doctor", "conflicts", "saved", "bind", "demo")),
}


def first_page(program: str, page: str) -> str:
    """Return the text of `PROGRAM --help`, of which `page` is the program's own part."""
    by_status = groupby(Outcome, lambda outcome: outcome.exit_status)
    statuses = ", ".join(f"{status} {' or '.join(outcomes)}" for status, outcomes in by_status)
    return (
        f"usage: {program} COMMAND [options]\n\n{page}\n\n"
        f"`{program} COMMAND --help` has options and an example. "
        f"`{program} help all` describes every command.\n\n" + fill(f"exit status: {statuses}", 95)
    )


def listing(program: str, commands: Iterable["Command"]) -> str:
    """Return a page that describes each of these commands in one line."""
    summaries = {command.name: command.summary for command in commands}
    width = max(map(len, summaries)) + 2
    rows = "\n".join(f"  {name:<{width}}{summary}" for name, summary in summaries.items())
    return (
        f"usage: {program} COMMAND [options]\n\n{rows}\n\n"
        f"`{program} COMMAND --help` has options and an example."
    )


def help_topic(arguments: Sequence[str]) -> list[str] | None:
    """Return the words that a line without a command asks for help on, or None if it asks none."""
    words, is_value = [], False
    for word in arguments:
        if word == "--":
            break
        if not is_value:
            words.append(word)
        is_value = word.startswith("--") and "=" not in word and word not in ("--json", *HELP_FLAGS)
    if words[:1] != ["help"] and HELP_FLAGS.isdisjoint(words):
        return None
    return [word for word in words if word != "help" and not word.startswith("-")]


def group_of(words: Sequence[str], names: Collection[str]) -> list[str]:
    """Return the commands of two words that start with the first of these."""
    return [name for name in names if words and name.startswith(f"{words[0]} ")]


def no_such_command(program: str, arguments: Sequence[str], names: Collection[str]) -> Verdict:
    """Say what was probably meant. No typed word is repeated, since it may be a token."""
    see = f"`{program} --help` lists the commands"
    other, its_commands = _LOOKED_FOR_IN_THE_OTHER[program]
    if arguments[:1] and arguments[0].lower() in ("-v", "version"):
        return invalid("command", f"is not known; did you mean `{program} --version`?")
    if not arguments or arguments[0].startswith("-"):
        return invalid("command", f"is missing, and goes before any option; {see}")
    first, pair = arguments[0].lower(), " ".join(arguments[:2]).lower()
    if group := group_of(arguments, names):
        second_words = ", ".join(name.split()[1] for name in group)
        return invalid("command", f"`{program} {first}` needs one of these next: {second_words}")
    if first in its_commands:
        return invalid("command", f"belongs to the other program; run `{other} {first}`")
    meant = get_close_matches(pair, [name for name in names if " " in name], 1, 0.85)
    meant = meant or get_close_matches(first, {*names, *(n.split()[0] for n in names)}, 1, 0.7)
    hint = f"did you mean `{program} {meant[0]}`? " if meant else ""
    return invalid("command", f"is not known; {hint}{see}")
