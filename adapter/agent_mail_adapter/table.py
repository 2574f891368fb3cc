"""The one table of operations. It feeds the command line, the MCP tools, schemas and reference.

A row names its module in place of importing it, so that a one-shot call loads one subject only.
"""

from agent_mail_adapter.audit import table as audit
from agent_mail_adapter.hosted_email import table as hosted_email
from agent_mail_adapter.mail import table as mail
from agent_mail_adapter.overview import table as overview
from agent_mail_adapter.products import table as products
from agent_mail_adapter.project import table as project
from agent_mail_adapter.reservations import table as reservations

_SUBJECTS = (project, reservations, mail, overview, audit, products, hosted_email)

# A hook, or a step of some work, is no row here: its receipt may never reach the agent.
OPERATIONS = {
    row.name: row._replace(afterwards="reservations.notices:tell")
    for subject in _SUBJECTS
    for row in subject.ROWS
}
