"""`--other-servers`: other settings, later releases, and the marked tests on those."""

from tests.support.scripted import PROFILES

OWN_SUITE = "tests/other_servers/"
MARKER = "other_servers"

LEFT_OUT = {
    "it is about a shortcut, and only the tested releases get one": {
        "test_remembered_listing.py",
        "test_shared_reads.py",
    },
    "it takes half a minute, and `later-python` reads the same slow inbox": {
        "test_mail_beyond_the_inbox_cap_is_not_reported_absent[february]",
    },
    "a script is no Agent Mail process, so nothing shows which root it serves": {
        "test_a_root_that_is_not_the_servers_is_refused_before_anything_is_made",
    },
    "the answer differs for a reported reason, and tests/other_servers has its counterpart": {
        "test_a_replaced_name_is_refused_and_a_second_try_makes_no_second_agent[rust]",
        "test_a_late_reserve_is_not_repeated_and_loses_to_one_that_passed_it[rust]",
        "test_register_with_a_generated_name[later-python]",
        "test_a_late_registration_with_a_generated_name_makes_one_agent[later-python]",
    },
}


def _profile_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    name = params.get("server") or params.get("team")
    return name if isinstance(name, str) and name in PROFILES else None


def is_run(item, *, is_chosen):
    if item.nodeid.startswith(OWN_SUITE):
        return is_chosen
    if (profile := _profile_of(item)) is None:
        return not is_chosen
    names = {item.originalname, item.path.name, f"{item.originalname}[{profile}]"}
    is_left_out = any(names & left_out for left_out in LEFT_OUT.values())
    return is_chosen and item.get_closest_marker(MARKER) is not None and not is_left_out
