"""A command, and the parser that reads its line. The options follow from its request's model."""

import argparse
import io
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, NoReturn, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from agent_mail_adapter.console.caller import ENVIRONMENT
from agent_mail_adapter.engine.operation import AgentRole
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.request import MAX_REQUEST_BYTES, Option, Request
from agent_mail_adapter.models.wording import counted, listed

_FILE_SUFFIX = ":file"
_USAGE = "%(prog)s [options]"


class Command(NamedTuple):
    """One command of `ama` or `ama-admin`."""

    name: str
    summary: str
    example: str
    parser: Callable[["Command"], "Parser"]
    main: Callable[["Command", Sequence[str]], int]
    """Runs the words after the name, and returns the exit status."""
    reads_journal: bool = False
    """As in `Operation`: even a usage error begins no journal."""


class _Once(argparse.Action):
    """Refuses a second value. Argparse would keep the last, and `ok` would seem to cover both."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if flag and getattr(namespace, self.dest, self.default) not in (self.default, value):
            parser.error(f"{flag} takes one value, but is given twice")
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Reads one command's line. A usage error is raised as an `invalid` verdict."""

    def __init__(self, program: str, summary: str, example: str) -> None:
        super().__init__(
            prog=program,
            usage=_USAGE,
            description=summary,
            epilog=f"example:\n  {example}",
            # Each option makes a formatter, and asking for the terminal's width is slow.
            formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        self._example = example
        self.names: dict[str, str] = {}
        """What errors call each field, once `fields` has read a line."""
        self.register("action", None, _Once)
        self.add_argument("--json", action="store_true", help="Print the receipt as JSON.")

    def format_help(self) -> str:
        if self.usage == _USAGE:
            words = (each for each in self._actions if not each.option_strings)
            self.usage += "".join(
                f" {word.metavar or word.dest}{'...' * (word.nargs == '*')}" for word in words
            )
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"^argument (\S+): expected .*", r"\1 needs a value", message)
        message = re.sub(r"^argument (\S+): ignored explicit .*", r"\1 takes no value", message)
        message = re.sub(r"^argument (\S+): not allowed with argument", r"\1 excludes", message)
        raise invalid("arguments", f"{message}; see `{self.prog} --help`")

    def add_model(
        self, model: type[BaseModel], *, omit: Sequence[str] = (), agent: AgentRole = "optional"
    ) -> None:
        """Add an option for each of the model's fields."""
        fields = {name: field for name, field in model.model_fields.items() if name not in omit}
        common = self.add_argument_group("common options")
        for name, field in fields.items():
            is_common = name in Request.model_fields and (name, agent) != ("agent", "not_caller")
            variable = ENVIRONMENT.get(name) if is_common else None
            _add_field(common if is_common else self, name, field, variable)

    def asks_for_help(self, arguments: Sequence[str]) -> bool:
        """Tell whether the line has `--help` as an option, whatever else is wrong with it."""
        known, is_value = self._option_string_actions, False
        for word in arguments:
            if word == "--":
                break
            if word in ("-h", "--help") and not is_value:
                return True
            is_value = word in known and known[word].nargs != 0
        return False

    def fields(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Return the values given, with files read. Options may come between other words."""
        if self.asks_for_help(arguments):
            sys.stdout.write(self.format_help())  # Argparse would hide a failure to write.
            self.exit()
        options, rest = list(arguments), []
        if "--" in options:
            cut = options.index("--")
            options, rest = options[:cut], options[cut:]
        options = self._with_dashed_values_joined(options)
        parse = self.parse_known_args if rest else self.parse_known_intermixed_args
        parsed, strays = parse(options + rest)
        if strays:
            self.error(self._about_strays(strays))
        fields = {name: value for name, value in vars(parsed).items() if value != []}
        fields.pop("json", None)
        self._name_fields({word.partition("=")[0] for word in options})
        for name in [name for name in fields if name.endswith(_FILE_SUFFIX)]:
            field = name.removesuffix(_FILE_SUFFIX)
            fields[field] = _read_text(field, fields.pop(name))
        return fields

    def _about_strays(self, strays: Sequence[str]) -> str:
        """Say what is wrong with leftover words. Only flags are repeated: a word may be a token."""
        from difflib import get_close_matches

        flags = [word.partition("=")[0] for word in strays if re.match(r"--\w|-[A-Za-z]$", word)]
        if not flags:
            return (
                f"{counted(len(strays), 'word')} too many; put each value after its option, and "
                f"quote text that has spaces, as in `{self._example}`"
            )
        known = [flag for flag in self._option_string_actions if flag.startswith("--")]
        meant = [flag for flag in known if flag.lstrip("-").startswith(flags[0].lstrip("-"))]
        meant = meant or get_close_matches(flags[0], known, 1, 0.75)
        hint = f" (did you mean {' or '.join(meant)}?)" if meant else ""
        return f"there is no option {listed(flags)}{hint}"

    def _name_fields(self, typed: set[str]) -> None:
        """Name each field by the option typed, else the variable set, else all its options."""
        spellings: dict[str, list[str]] = {}
        for action in self._actions:
            field, shown = action.dest.removesuffix(_FILE_SUFFIX), str(action.metavar or "|")
            positional = field if "|" in shown else shown
            spellings.setdefault(field, []).extend(action.option_strings or [positional])
        for field, options in spellings.items():
            given = [option for option in options if option in typed]
            if not given and os.environ.get(ENVIRONMENT.get(field, "")):
                given = [f"${ENVIRONMENT[field]}"]
            self.names[field] = " or ".join(given or options)

    def _with_dashed_values_joined(self, arguments: Sequence[str]) -> list[str]:
        """Spell `--subject -x` as `--subject=-x`, or argparse would take `-x` for an option."""
        known = self._option_string_actions
        joined: list[str] = []
        for argument in arguments:
            takes_value = joined and joined[-1] in known and known[joined[-1]].nargs is None
            if takes_value and argument.startswith("-") and argument not in known:
                joined[-1] += f"={argument}"
            else:
                joined.append(argument)
        return joined


def option_of(name: str, field: FieldInfo) -> Option:
    option = next((item for item in field.metadata if isinstance(item, Option)), Option())
    return option._replace(flag=option.flag or "--" + name.replace("_", "-"))


def _choices_of(field: FieldInfo) -> tuple[str, ...]:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def _add_field(
    parser: argparse._ActionsContainer, name: str, field: FieldInfo, variable: str | None
) -> None:
    option = option_of(name, field)
    text = (field.description or "").replace("%", "%%")
    if variable:
        text += f" Or ${variable}. After set-up, it can usually be left out."
    elif field.is_required():
        text += " Required."
    many = get_origin(field.annotation) is tuple
    metavar = option.metavar or "|".join(_choices_of(field)) or "TEXT"
    # Whether a field is required is left to the model, which names every missing one at once.
    if option.positional:
        parser.add_argument(name, nargs="*" if many else "?", metavar=metavar, help=text)
        return
    if option.opposite or option.from_file:
        parser = parser.add_mutually_exclusive_group()
    if field.annotation is bool:
        parser.add_argument(option.flag, dest=name, action="store_true", help=text)
    elif many:
        parser.add_argument(
            option.flag, dest=name, nargs="+", action="extend", metavar=metavar, help=text
        )
    elif option.alone:
        parser.add_argument(
            option.flag, dest=name, nargs="?", const=option.alone, metavar=metavar, help=text
        )
    else:
        parser.add_argument(option.flag, dest=name, metavar=metavar, help=text)
    if option.opposite:
        parser.add_argument(
            option.opposite, dest=name, action="store_false", help=f"In place of {option.flag}."
        )
    if option.from_file:
        text = f"Read {option.flag} from a UTF-8 file, or from standard input with -."
        parser.add_argument(option.from_file, dest=name + _FILE_SUFFIX, metavar="F", help=text)


def read_bytes(field: str, path: str) -> bytes:
    """Read the file that a field names, or standard input for `-`."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(MAX_REQUEST_BYTES + 1)
    except OSError as error:
        raise invalid(field, f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_REQUEST_BYTES:
        raise invalid(field, f"{path} is over the 4 MiB that a file may have")
    return content


def _read_text(field: str, path: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(field, path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise invalid(field, f"{path} is not UTF-8 (byte {error.start}); save it so") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"the field {name!r} is given twice")
        result[name] = value
    return result


def read_request(path: str) -> dict[str, Any]:
    """Read a JSON request from a file. A null is taken as left out."""
    try:
        request = json.loads(read_bytes("file", path), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise invalid("file", f"{path} is not JSON in a Unicode encoding: {error}") from None
    if not isinstance(request, dict):
        raise invalid("file", f"{path} must hold one JSON object")
    return {name: value for name, value in request.items() if value is not None}
