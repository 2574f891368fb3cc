"""The commands that hooks run."""

from agent_mail_adapter.cli.command import Command

HOOK = Command(
    "hook",
    "hooks.command",
    "Block an agent's edit of a reserved file, as a client's hook; fails closed.",
    "ama hook --client claude --require unclaimed < event.json",
)
EVENT = Command(
    "hook event",
    "hooks.command",
    "Handle one event of a client's session, as `ama-admin setup` installs it.",
    "ama hook event --client claude < event.json",
)
ROWS = (
    HOOK,
    EVENT,
    Command(
        "hook settings",
        "hooks.settings",
        "Print the settings that turn the edit hook on in a client.",
        "ama hook settings --client claude --require unclaimed",
    ),
    Command(
        "guard",
        "hooks.guard",
        "Check a commit or a push from a git hook; fails closed.",
        "ama guard commit --project /srv/shop",
    ),
)
