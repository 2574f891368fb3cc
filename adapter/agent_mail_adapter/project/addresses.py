"""`NAME@/abs/project`, and the stand-ins that a server makes for senders from other projects."""

import os
import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from agent_mail_adapter.backends.protocol import Project
from agent_mail_adapter.engine.visit import stands_for
from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.request import NAME_PATTERN, one_line

_MAX_NAME = 128


def _address(text: str) -> str:
    name, at, project = text.strip().partition("@")
    if len(name) > _MAX_NAME or not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            f"must be a name of at most {_MAX_NAME} ASCII letters and digits (and . _ - after the "
            f"first), or NAME@/abs/project, not {text[:200]!r}"
        )
    if at and not os.path.isabs(one_line(project)):
        raise ValueError(f"must have an absolute project path after the @, not {project!r}")
    return name + at + project


Address = Annotated[Plain, Field(min_length=1, max_length=4224), AfterValidator(_address)]


class Party(NamedTuple):
    """A registered agent, in the server's spelling."""

    name: str
    project: Project

    @property
    def address(self) -> str:
        return f"{self.name}@{self.project.key}"

    def seen_from(self, project_key: str) -> str:
        return self.name if self.project.key == project_key else self.address


def suffix_in(project: Project) -> str:
    """What the fork appends to a sender's name, to name its stand-in in this project."""
    return project.slug.replace("-", "")


def suffixed(name: str, project: Project) -> str:
    return (name + suffix_in(project))[:_MAX_NAME]


def leads_elsewhere(project: Project, name: str) -> bool:
    """Whether mail to this name may be meant for another project."""
    return "@" in name or bool(stands_for(project, name)) or name.endswith(suffix_in(project))
