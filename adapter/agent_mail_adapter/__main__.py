"""`python -m agent_mail_adapter` is `ama`."""

from agent_mail_adapter.commands.start import main

main()
