"""A pytest plugin that decides from its markers on which servers and surfaces a test runs.

A test's first run is on Agent Mail 0.2.1, over MCP, with no resident. Each further one is marked
`repeat`, which the quick run leaves out as it does `slow`. The summary says how many those are.
"""

from collections import Counter

import pytest

from tests.support.am import DIALECTS
from tests.support.over_am import AM
from tests.support.scripted import PROFILES

_left_out = Counter()


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("with_resident"):
        metafunc.parametrize("way", ["alone", "resident"], indirect=True)


def _variant(item):
    """Return the server or surface of a test's run, and whether a resident takes part."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    return given.get("server") or given.get("team") or "upstream", given.get("way") == "resident"


def _applies(item):
    server, has_resident = _variant(item)
    unsuited = {name for marker in item.iter_markers("not_on") for name in marker.args}
    if has_resident:  # It knows of no server, so one will do.
        return server == "upstream"
    if server in AM:
        dialects = item.get_closest_marker("am_dialects")
        return "am" not in unsuited and AM[server] in (dialects.args if dialects else DIALECTS[:1])
    if server in PROFILES:
        is_wanted = item.get_closest_marker("other_servers")
        return is_wanted and not unsuited & {server, "scripted"}
    return True


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the markers.
def pytest_collection_modifyitems(items):
    items[:] = filter(_applies, items)
    for item in items:
        if _variant(item) != ("upstream", False):
            item.add_marker("repeat")


def pytest_deselected(items):
    for item in items:
        _left_out.update([next((m for m in ("repeat", "slow") if item.get_closest_marker(m)), "")])


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["left_out"] = dict(_left_out)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    if not _left_out:  # Every worker has collected the same.
        _left_out.update(getattr(node, "workeroutput", {}).get("left_out", {}))


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr and (_left_out["slow"] or _left_out["repeat"]):
        terminalreporter.write_line(
            f"Left to CI: {_left_out['slow']} slow tests, and {_left_out['repeat']} repeats on the "
            "second server, scripted servers, `am` and the resident. "
            "`python3 scripts/test.py tests` runs them too."
        )
