"""`python -m agent_mail_adapter` is `ama`."""

from agent_mail_adapter.cli.start import main

main()
