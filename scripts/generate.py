"""Rewrites the files that are generated from the models: python scripts/generate.py"""

import json
from importlib import import_module
from pathlib import Path

from agent_mail_adapter.admin import command as admin_command
from agent_mail_adapter.admin import table as admin_table
from agent_mail_adapter.commands.table import COMMANDS
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.models.schemas import schema_of
from agent_mail_adapter.table import OPERATIONS

CHECKOUT = Path(__file__).resolve().parents[1]
COMMON_OPTIONS = ("project", "agent", "timeout_seconds", "json")
PROGRAMS = {"ama": COMMANDS, "ama-admin": admin_command.COMMANDS}


def schemas():
    rows = OPERATIONS | {f"admin {name}": row for name, row in admin_table.OPERATIONS.items()}
    models = {f"{name.replace(' ', '-')}.request": row.load()[0] for name, row in rows.items()}
    return {
        f"schemas/{name}.json": json.dumps(schema_of(model), indent=2) + "\n"
        for name, model in {"receipt": Receipt, **models}.items()
    }


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def option_rows(parser, *, common):
    for action in parser._actions:
        if (action.dest in COMMON_OPTIONS) is common and action.dest != "help":
            value = action.metavar or "|".join(action.choices or ()) if action.nargs != 0 else ""
            repeats = "..." if action.nargs in ("+", "*") else ""
            spelling = f"{' '.join(action.option_strings[-1:])} {value}{repeats}".strip()
            yield f"| `{cell(spelling)}` | {cell(action.help or '').replace('%%', '%')} |"


def option_table(parser, *, common=False):
    rows = list(option_rows(parser, common=common))
    return ["", "| option | meaning |", "|---|---|", *rows] if rows else []


def parser_of(command):
    return import_module(f"agent_mail_adapter.{command.module}").parser(command)


def reference():
    lines = [
        "# Reference",
        "",
        "Generated from the operation table by `scripts/generate.py`.",
        "",
        "Durations read `1.5`, `900`, `15m` or `2h`. List options repeat (`--id 3 --id 4`). A",
        "command that works on a project also takes these:",
        *option_table(parser_of(COMMANDS["status"]), common=True),
    ]
    for program, commands in PROGRAMS.items():
        for command in commands.values():
            lines += ["", f"## {program} {command.name}", "", command.summary]
            lines += ["", "```text", command.example, "```", *option_table(parser_of(command))]
    lines += ["", "## Receipt fields", "", "| field | type | notes |", "|---|---|---|"]
    receipt = schema_of(Receipt)["$defs"]
    for name, field in receipt["Receipt"]["properties"].items():
        lines.append(
            f"| `{name}` | {type_of(field, receipt)} | {cell(field.get('description', ''))} |"
        )
    return {"docs/reference.md": "\n".join(lines) + "\n"}


def type_of(field, definitions):
    if "items" in field:
        return f"list of {type_of(field['items'], definitions)}"
    name = field.get("$ref", "").rpartition("/")[2]
    if name in ("", "Receipt", "Outcome"):
        return name.lower() or field.get("format") or field.get("type", "any")
    return f"`{{{', '.join(definitions[name]['properties'])}}}`"


def generated():
    return schemas() | reference()


if __name__ == "__main__":
    for stale in CHECKOUT.glob("schemas/*.json"):
        stale.unlink()
    for name, content in generated().items():
        (CHECKOUT / name).write_text(content, encoding="utf-8")
