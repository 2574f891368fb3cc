"""The entry point of `ama-admin`: a separate executable, so that allowing `ama` never allows it."""

from agent_mail_adapter.cli.import_path import prefer_installed_modules


def main() -> None:
    prefer_installed_modules()

    from agent_mail_adapter.admin import command

    command.main()
