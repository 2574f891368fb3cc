"""`ama completion`: static scripts, so that Tab never starts Python."""

import argparse
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.engine.run import record
from agent_mail_adapter.models.outcome import invalid, ok

_FILE_METAVARS = {"ABS", "COMMAND", "DIR", "F", "FILE", "PATH"}


class _Value(NamedTuple):
    """What may follow an option, or stand alone. With neither field, it is free text."""

    choices: tuple[str, ...] = ()
    files: bool = False


class _Offer(NamedTuple):
    """What may follow a command, a group of commands, or the program's name."""

    words: dict[str, str]
    """Subcommands, with their summaries."""
    flags: dict[str, str]
    values: dict[str, _Value]
    """By flag, and under "" for positional arguments."""


def _value(action: argparse.Action) -> _Value:
    metavar = str(action.metavar or "")
    choices = action.choices or (metavar.split("|") if "|" in metavar else ())
    return _Value(tuple(map(str, choices)), metavar in _FILE_METAVARS)


def _places(commands: Mapping[str, Command]) -> dict[str, _Offer]:
    """Map each command, each group and "" to what may follow it."""

    def place(name: str) -> _Offer:
        return places.setdefault(name, _Offer({}, {"--help": "Show help."}, {}))

    places: dict[str, _Offer] = {}
    place("").flags["--version"] = "Show the version."
    for name, command in commands.items():
        group, _, word = name.rpartition(" ")
        place(group).words[word] = command.summary
        own = place(name)
        for action in command.parser(command)._actions:
            if action.help == argparse.SUPPRESS:
                continue
            flags = [flag for flag in action.option_strings if flag.startswith("--")]
            own.flags.update(dict.fromkeys(flags, (action.help or "").replace("%%", "%")))
            if action.nargs != 0:
                own.values.update(dict.fromkeys(flags or [""], _value(action)))
    for name, group_place in places.items():
        if name and " " not in name:
            place("").words.setdefault(name, ", ".join(group_place.words))
    return places


def _function(program: str) -> str:
    return "_" + program.replace("-", "_")


def _cases(places: Mapping[str, _Offer], described: Callable[[Mapping[str, str]], str]) -> str:
    """Write the part that bash and zsh share, which finds what is on offer after `previous`."""

    def lines() -> Iterator[str]:
        yield "case $place in"
        for name, place in places.items():
            yield f"  {shlex.quote(name)})"
            yield f"    subcommands=({described(place.words)})"
            yield f"    flags=({described(place.flags)})"
            yield "    case $previous in"
            for flag, value in place.values.items():
                if flag:
                    yield f"      {flag}) subcommands=() flags=(); {_assignment(value)} ;;"
            yield f"      *) {_assignment(place.values.get('', _Value()))} ;;"
            yield "    esac ;;"
        yield "esac"

    return "\n".join(f"  {line}" for line in lines())


def _assignment(value: _Value) -> str:
    return f"choices=({shlex.join(value.choices)}) files={'1' if value.files else ''}"


def _known(places: Mapping[str, _Offer]) -> str:
    return "|".join(shlex.quote(name) for name in places if name)


def _bash(program: str, places: Mapping[str, _Offer]) -> str:
    return f"""\
{_function(program)}() {{
  local current=$2 previous=$3 place= candidate files word
  local -a subcommands flags choices
  # Bash splits --option=value into three words.
  if [[ $previous == = ]]; then previous=${{COMP_WORDS[COMP_CWORD-2]}}; fi
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    candidate=${{place:+$place }}$word
    case $candidate in {_known(places)}) place=$candidate ;; *) break ;; esac
  done
{_cases(places, shlex.join)}
  choices+=("${{subcommands[@]}}")
  if [[ $current == -* || -z $files${{choices[*]}} ]]; then choices=("${{flags[@]}}") files=; fi
  COMPREPLY=()
  for word in "${{choices[@]}}"; do
    if [[ $word == "$current"* ]]; then COMPREPLY+=("$word"); fi
  done
  # Bash 3 has no compopt, and offers files wherever nothing else fits.
  if [[ -z $files ]]; then compopt +o default 2>/dev/null; fi
  return 0
}}
complete -o default -F {_function(program)} {program}
"""


def _zsh(program: str, places: Mapping[str, _Offer]) -> str:
    def described(words: Mapping[str, str]) -> str:
        return shlex.join(f"{word}:{text}" for word, text in words.items())

    function = _function(program)
    return f"""\
#compdef {program}
{function}() {{
  local previous=${{words[CURRENT-1]}} place= candidate files word
  local -a subcommands flags choices
  if compset -P 1 '--*='; then previous=${{words[CURRENT]%%=*}}; fi
  for word in "${{(@)words[2,CURRENT-1]}}"; do
    candidate=${{place:+$place }}$word
    case $candidate in {_known(places)}) place=$candidate ;; *) break ;; esac
  done
{_cases(places, described)}
  choices+=("${{subcommands[@]}}")
  if [[ $PREFIX == -* || -z $files${{choices[*]}} ]]; then
    _describe option flags
  elif [[ -n $files ]]; then
    _files
  else
    _describe argument choices
  fi
}}
if [[ ${{zsh_eval_context[-1]}} == loadautofunc ]]; then
  {function} "$@"
else
  compdef {function} {program}
fi
"""


def _fish(program: str, places: Mapping[str, _Offer]) -> str:
    def quoted(text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def offer(value: _Value) -> str:
        return "-F" if value.files else f"-f -a {quoted(' '.join(value.choices))}"

    at = f"_{_function(program)}_at"
    lines = [
        f"function {at} -a wanted",
        "    set -l place",
        "    for word in (commandline -opc)[2..]",
        f'        contains -- (string join " " -- $place $word) {" ".join(map(quoted, places))}',
        "        or break",
        "        set -a place $word",
        "    end",
        '    test "$place" = "$wanted"',
        "end",
        f"complete -c {program} -e",
        f"complete -c {program} -f",
    ]
    for name, place in places.items():
        rule = f"complete -c {program} -n {quoted(f'{at} {quoted(name)}')}"
        lines += [f"{rule} -a {word} -d {quoted(text)}" for word, text in place.words.items()]
        for flag, text in place.flags.items():
            value = f" -r {offer(place.values[flag])}" if flag in place.values else ""
            lines.append(f"{rule} -l {flag.removeprefix('--')}{value} -d {quoted(text)}")
        if "" in place.values:
            lines.append(f"{rule} {offer(place.values[''])}")
    return "\n".join(lines) + "\n"


_WRITERS = {"bash": _bash, "zsh": _zsh, "fish": _fish}


def script(shell: str, program: str, commands: Mapping[str, Command]) -> str:
    return _WRITERS[shell](program, _places(commands))


def command_for(program: str, commands: Mapping[str, Command]) -> Command:
    return Command(
        "completion",
        "Print a completion script for bash, zsh or fish.",
        f"{program} completion bash",
        partial(_parser, program),
        partial(_main, program, commands),
    )


def _parser(program: str, command: Command) -> Parser:
    summary = f"""{command.summary} Save it, and again after an upgrade:

  {program} completion bash > ~/.local/share/bash-completion/completions/{program}
  {program} completion zsh > ~/.zfunc/_{program}    # a folder in $fpath
  {program} completion fish > ~/.config/fish/completions/{program}.fish"""
    built = Parser(f"{program} {command.name}", summary, command.example)
    built.add_argument("shell", nargs="?", metavar="|".join(_WRITERS), help="Required.")
    return built


def _main(
    program: str, commands: Mapping[str, Command], command: Command, arguments: Sequence[str]
) -> int:
    shell = _parser(program, command).fields(arguments).get("shell", "").strip().lower()
    if shell not in _WRITERS:
        raise invalid("shell", f"must be one of {', '.join(_WRITERS)}")
    sys.stdout.write(script(shell, program, commands))
    record(command.name, ok(f"Printed the {shell} completion script of {program}."))
    return 0
