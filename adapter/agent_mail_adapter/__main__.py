"""`python -m agent_mail_adapter` is `ama`."""

from agent_mail_adapter.commands.main import main

main()
