"""`python -m agent_mail_adapter` is `ama`."""

from agent_mail_adapter.frontends.cli.main import main

main()
