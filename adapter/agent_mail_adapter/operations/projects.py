"""Finding all of a server's projects. Its list leaves out such keys as /testbed, or is missing."""

from collections.abc import Sequence

from agent_mail_adapter.surfaces import archive
from agent_mail_adapter.surfaces.protocol import Project, Surface


def every_project(
    surface: Surface, root: str, listed: Sequence[Project], own_slug: str = ""
) -> tuple[list[Project], bool]:
    """Those listed and those that only the archive shows, and whether that is known to be all."""
    known = {own_slug, *(project.slug for project in listed)} - {""}
    archived = archive.slugs(root)
    hidden = filter(None, map(surface.project, sorted(archived - known)))
    return [*listed, *hidden], archived >= known
