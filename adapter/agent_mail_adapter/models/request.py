"""The base of every request, and the field types that requests share."""

import math
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from string import Template
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool
from pydantic_core import ErrorDetails

from agent_mail_adapter.models.clock import DAY, DEFAULT_TIMEOUT, spoken_span
from agent_mail_adapter.models.names import LONGEST_NAME, NAME_PATTERN
from agent_mail_adapter.models.receipt import Plain, Private, Value

MAX_PATHS = 200
MAX_BODY_BYTES = 1 << 20
MAX_REQUEST_BYTES = 4 << 20

_AMOUNT = r"[0-9]{1,12}(?:\.[0-9]+)?"
_VARIABLE = "[A-Za-z_][A-Za-z0-9_]{0,127}"
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": DAY}
_T = TypeVar("_T")
_CAUSES = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "tuple_type": "must be a list",
    "model_type": "must be an object",
    "string_type": "must be text",
    "string_too_short": "must not be empty",
    "string_too_long": "must have at most {max_length} characters",
    "too_short": "needs at least {min_length} value",
    "too_long": "takes at most {max_length} values",
    "int_parsing": "must be a whole number",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
}


class Option(NamedTuple):
    """How a field is spelled on the command line, where that is not `--field-name VALUE`."""

    flag: str = ""
    metavar: str = ""
    positional: bool = False
    opposite: str = ""
    """The flag that sets a boolean to false."""
    from_file: str = ""
    """The flag that reads the value from a file."""
    alone: str = ""
    """The value that the flag stands for when it is given none."""


class FieldsDisagree(ValueError):
    """A broken rule between fields. Its cause writes each field that it names as `$field`."""

    def __init__(self, cause: str) -> None:
        self._cause = Template(cause)
        super().__init__(self.spelled({}))

    def spelled(self, names: Mapping[str, str]) -> str:
        """Return the cause, with these names for its fields."""
        fields = self._cause.get_identifiers()
        return self._cause.substitute({field: names.get(field, field) for field in fields})


def cause_of(error: ErrorDetails) -> str:
    """Word one of pydantic's errors as what follows the field's name."""
    if not (cause := _CAUSES.get(error["type"])):
        return re.sub("^Input should", "must", error["msg"].removeprefix("Value error, "))
    limits = error.get("ctx", {})
    if error["loc"] and str(error["loc"][-1]).endswith(("_seconds", "duration")):
        limits = {name: spoken_span(limit) for name, limit in limits.items()}
    return cause.format_map(limits)


def seconds(value: Any) -> Any:
    """Read `1.5`, `900`, `15m`, `1h30m` or a timedelta as seconds."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str):
        text = value.strip().lower()
        if re.fullmatch(rf"{_AMOUNT}|(?:{_AMOUNT} ?[smhd] ?){{1,4}}", text):
            parts = re.findall(rf"({_AMOUNT}) ?([smhd]?)", text)
            return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)
    elif type(value) is int or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError("must be a duration such as 900, 15m or 2h")


def _whole_seconds(value: Any) -> Any:
    return round(seconds(value))


def _stripped(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _absolute(path: str) -> str:
    if not os.path.isabs(path):
        raise ValueError(f"must be an absolute path, not {path!r}")
    return path


def one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("must be one line, without control characters")
    return not_blank(text) if text else text


def not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _body(text: str) -> str:
    if len(text.encode()) > MAX_BODY_BYTES:
        raise ValueError("must be at most 1 MiB")
    if "\0" in text:
        raise ValueError("must be text, but has a NUL character")
    return not_blank(text)


def _distinct(items: tuple[_T, ...]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(items))


def _shaped(pattern: str, shape: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {shape}, not {text!r}")
        return text

    return AfterValidator(check)


def _address(text: str) -> str:
    name, at, project = text.strip().partition("@")
    if len(name) > LONGEST_NAME or not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            f"must be a name of at most {LONGEST_NAME} ASCII letters and digits (and . _ - after "
            f"the first), or NAME@/abs/project, not {text[:200]!r}"
        )
    if at and not os.path.isabs(one_line(project)):
        raise ValueError(f"must have an absolute project path after the @, not {project!r}")
    return name + at + project


def _variable(value: Any) -> Any:
    """Check a variable's name. It is never repeated, since a user may paste the token here."""
    if isinstance(value, str) and not re.fullmatch(_VARIABLE, value.strip()):
        raise ValueError("must be the name of a variable, without $, and not its value")
    return _stripped(value)


_WORD = _shaped(NAME_PATTERN, "ASCII letters and digits (and . _ - after the first)")

Name = Annotated[
    Plain, Field(min_length=1, max_length=LONGEST_NAME), BeforeValidator(_stripped), _WORD
]
Thread = Name
Address = Annotated[Plain, Field(min_length=1, max_length=4224), AfterValidator(_address)]
Id = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_not_boolean)]
Ids = Annotated[
    tuple[Id, ...], Field(min_length=1, max_length=MAX_PATHS), AfterValidator(_distinct)
]
Limit = Annotated[int, Field(ge=1, le=1000), Option(metavar="N")]
Flag = StrictBool
Seconds = Annotated[float, Field(gt=0, le=DAY), BeforeValidator(seconds)]
TtlSeconds = Annotated[int, Field(ge=60, le=DAY), BeforeValidator(_whole_seconds)]
Label = Annotated[Plain, Field(min_length=1, max_length=128), AfterValidator(one_line)]
Reason = Annotated[Plain, Field(min_length=1, max_length=512), AfterValidator(one_line)]
Subject = Annotated[Plain, Field(min_length=1, max_length=200), AfterValidator(one_line)]
Body = Annotated[Private, Field(min_length=1, max_length=MAX_BODY_BYTES), AfterValidator(_body)]
Pattern = Annotated[Plain, Field(min_length=1, max_length=512), BeforeValidator(_path_text)]
Patterns = Annotated[tuple[Pattern, ...], Field(min_length=1, max_length=MAX_PATHS)]
AbsolutePath = Annotated[
    Plain,
    Field(min_length=1, max_length=4096),
    BeforeValidator(_path_text),
    AfterValidator(one_line),
    AfterValidator(_absolute),
]
# The name of a field of this type ends in `_env`, by which the engine knows it.
Variable = Annotated[Plain, Field(pattern=f"^{_VARIABLE}$"), BeforeValidator(_variable)]


class Request(Value):
    project: Annotated[AbsolutePath, Option(metavar="ABS")] = Field(
        description="Absolute path of the project."
    )
    agent: Annotated[Name | None, Option(metavar="NAME")] = Field(
        None, description="The caller's agent name."
    )
    timeout_seconds: Annotated[Seconds, Option("--timeout", "SECONDS")] = Field(
        DEFAULT_TIMEOUT, description="Limit for the whole call, lock waits included."
    )


class AgentRequest(Request):
    agent: Annotated[Name, Option(metavar="NAME")] = Field(description="The caller's agent name.")


class WaitRequest(Request):
    for_seconds: Annotated[Seconds, Option("--for", "D")] = Field(
        description="The longest to wait, up to 24 h. The timeout bounds each look."
    )
