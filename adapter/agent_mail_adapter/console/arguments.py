"""Turns a command line into a request's fields, with options derived from the request's model."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from agent_mail_adapter.console.caller import ENVIRONMENT
from agent_mail_adapter.engine.operation import AgentRole
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.request import MAX_REQUEST_BYTES, Option, Request
from agent_mail_adapter.models.wording import counted, listed

_FILE_SUFFIX = ":file"


class _Once(argparse.Action):
    """Argparse would keep the last of two values, and `ok` would seem to cover both."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if flag and getattr(namespace, self.dest, self.default) not in (self.default, value):
            parser.error(f"{flag} takes one value, but is given twice")
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Usage errors become `invalid` receipts."""

    def __init__(self, program: str, summary: str, example: str) -> None:
        super().__init__(
            prog=program,
            description=summary,
            epilog=f"example:\n  {example}",
            # Each option makes a formatter, and asking for the terminal's width is slow.
            formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        self.names: dict[str, str] = {}
        """What errors call each field, once `fields` has read a line."""
        self.register("action", None, _Once)
        self.add_argument("--json", action="store_true", help="Print the receipt as JSON.")

    def format_help(self) -> str:
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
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
        """Whatever else is wrong with the line; but not after `--`, nor in a value's place."""
        known, is_value = self._option_string_actions, False
        for word in arguments:
            if word == "--":
                break
            if word in ("-h", "--help") and not is_value:
                return True
            is_value = word in known and known[word].nargs != 0
        return False

    def fields(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The values given, with files read. Options may come between positional arguments."""
        if self.asks_for_help(arguments):
            sys.stdout.write(self.format_help())  # Argparse would hide a failure to write.
            self.exit()
        options, rest = list(arguments), []
        if "--" in options:
            cut = options.index("--")
            options, rest = options[:cut], options[cut:]
        options = self._with_dashed_values_joined(options)
        parse = self.parse_known_args if rest else self.parse_known_intermixed_args
        usage, self.usage = self.usage, ""  # Or argparse would word one, which no error shows.
        try:
            parsed, strays = parse(options + rest)
        finally:
            self.usage = usage
        if strays:
            # Only flags are repeated: the other words may be a token, or part of a body.
            flags = [word.partition("=")[0] for word in strays if word.startswith("--")]
            stray_words = f"{counted(len(strays), 'word')} too many; quote text that has spaces"
            self.error(f"there is no option {listed(flags)}" if flags else stray_words)
        fields = {name: value for name, value in vars(parsed).items() if value != []}
        fields.pop("json", None)
        self._name_fields({word.partition("=")[0] for word in options})
        for name in [name for name in fields if name.endswith(_FILE_SUFFIX)]:
            field = name.removesuffix(_FILE_SUFFIX)
            fields[field] = read_text(field, fields.pop(name))
        return fields

    def _name_fields(self, typed: set[str]) -> None:
        """By the option that was typed, else the variable that is set, else all that would do."""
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
        """`--subject -x` is a subject, though argparse would take `-x` for an option."""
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


def choices_of(field: FieldInfo) -> tuple[str, ...]:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def _add_field(
    parser: argparse._ActionsContainer, name: str, field: FieldInfo, variable: str | None
) -> None:
    option = option_of(name, field)
    text = (field.description or "").replace("%", "%%")
    text += " Required." if field.is_required() else ""
    text += f" Or ${variable}." if variable else ""
    many = get_origin(field.annotation) is tuple
    metavar = option.metavar or "|".join(choices_of(field)) or "TEXT"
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
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(MAX_REQUEST_BYTES + 1)
    except OSError as error:
        raise invalid(field, f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_REQUEST_BYTES:
        raise invalid(field, f"{path} is over the 4 MiB that a file may have")
    return content


def read_text(field: str, path: str) -> str:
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
    try:
        request = json.loads(read_bytes("file", path), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise invalid("file", f"{path} is not JSON in a Unicode encoding: {error}") from None
    if not isinstance(request, dict):
        raise invalid("file", f"{path} must hold one JSON object")
    return {name: value for name, value in request.items() if value is not None}
