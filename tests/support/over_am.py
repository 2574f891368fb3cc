"""A file that says `team = over_am.team` also runs over the stand-in `am`, so that one set of tests
holds both surfaces to the same rules. A new test runs in the first dialect."""

import pytest

from tests.support.am import DIALECTS
from tests.support.scripted import PROFILES
from tests.support.servers import KINDS
from tests.support.team import AmTeam, Team

AM = {f"am-{dialect}": dialect for dialect in DIALECTS}

LEFT_OUT = {
    "it is about the server's own endpoint or ledger, and tests/backends/am has its counterpart": {
        "test_a_binding_is_frozen",
        "test_two_projects_that_share_a_slug_are_refused",
    },
    "`am` has no force-release": {"test_force_release_waits_for_the_holder_to_be_idle"},
    "`am` shows no acknowledgement beyond the newest 1000 messages of an inbox": {
        "test_mail_beyond_the_inbox_cap_is_not_reported_absent",
    },
    "it is about what the raw server accepts; the request is invalid before any surface": {
        "test_a_ttl_that_the_server_accepts_is_invalid",
        "test_malformed_patterns_never_reach_the_server",
        "test_what_the_server_would_bend_is_invalid",
    },
    "it is about what the raw server gets wrong, or about the fork alone": {
        "test_overlaps_that_the_server_misses_are_conflicts",
        "test_a_name_is_not_taken_from_another_project",
        "test_a_namesake_in_another_project_does_not_answer_for_the_recipient",
    },
}

# The first dialect cannot be told to leave images alone, so it refuses them.
SECOND_DIALECT_ONLY = {"test_a_markdown_image_does_not_make_the_server_read_its_disk"}

# With that one, these use each command of the second dialect.
BOTH_DIALECTS = {
    "test_a_non_recipient_cannot_acknowledge",
    "test_search_takes_plain_terms_and_fts5",
    "test_release_touches_only_the_ids_named",
    "test_renew_adds_exactly_what_was_asked",
}


@pytest.fixture(params=[*KINDS, *PROFILES, *AM])
def team(request, shared_servers, named_server, tmp_path):
    if request.param in AM:
        return AmTeam(shared_servers("upstream"), tmp_path, AM[request.param])
    return Team(named_server(request.param), tmp_path)


def is_run(item):
    kind = item.callspec.params.get("team") if hasattr(item, "callspec") else None
    if kind not in AM:
        return True
    name, dialect = item.originalname, AM[kind]
    if any(name in names for names in LEFT_OUT.values()):
        return False
    return name in BOTH_DIALECTS or (name in SECOND_DIALECT_ONLY) == (dialect != "help")
