"""Single calls: the project's targets, and every operation through every interface."""

import os
import tempfile
from contextlib import contextmanager
from functools import partial

from agent_mail_adapter.patterns import PatternSet, Tree
from agent_mail_adapter.serve.offer import default_tools, optional_tools, tool_name
from tests.benchmarks import jobs, rare_jobs
from tests.benchmarks.interfaces import command_line, interfaces, is_for_operators
from tests.benchmarks.journal import peak_megabytes
from tests.benchmarks.scenes import LARGE_FILES, Size, add_agents, header, medians, ms, row, scene
from tests.support.servers import KINDS

SIZES = (
    Size(False, 10, 100),
    Size(False, 100, 10_000),
    Size(True, 10, 100),
    Size(False, 1000, 100),
    Size(True, 100, 10_000),
)
ADAPTER = ("library", "async_library", "mcp_server", "cli")
UNCHECKED = ("sdk_script", "mcporter")


def _ways_for(job):
    if is_for_operators(job):
        names = ["library", "cli"]
    elif tool_name(job.operation) in (*default_tools(), *optional_tools()):
        names = list(ADAPTER)
    else:
        names = [name for name in ADAPTER if name != "mcp_server"]
    names += ["bare"] if job.bare else []
    names += ["hook"] if job.operation == "check" else []
    return names + list(UNCHECKED if job.is_plain_too else ())


def _cell(times, name):
    if name not in times:
        return ""
    has_ratio = "bare" in times and name != "bare"
    return ms(times[name]) + (f" ({times[name] / times['bare']:.2f})" if has_ratio else "")


def matrix(sizes=SIZES, kinds=KINDS, columns=("bare", *ADAPTER, "hook", *UNCHECKED)):
    """One sample for each cell: a map of where the gaps are. `targets` measures closely."""
    for size in sizes:
        for kind in kinds:
            header(f"{kind}: {size}", "operation", *columns)
            with scene(kind, size) as team, rare_jobs.prepared(team), interfaces(team) as ways:
                for job_of in (*jobs.JOBS, *rare_jobs.JOBS):
                    with job_of(team) as job:
                        names = [name for name in _ways_for(job) if name in columns]
                        if size == sizes[0]:  # This loads the operation's code.
                            ways.library(job)
                    times = medians(ways.contenders(job_of, *names), 1, warm_up=False)
                    row(job_of.__name__, *(_cell(times, name) for name in columns))


def quick_matrix():
    sizes = (Size(False, 10, 100), Size(True, 40, 10_000))
    matrix(sizes, ["upstream"], ("bare", "library", "mcp_server", "cli", "hook"))


def _result(case, kind, target, measured, met):
    row(case, kind, target, measured, "yes" if met else "no")


def _cold_reserve(kind, ways):
    t = medians(ways.contenders(jobs.reserve, "cli", *UNCHECKED), 7)
    for other, factor in (("mcporter", 2), ("sdk_script", 6)):
        ratio = t[other] / t["cli"]
        measured = f"{ratio:.1f}x ({ms(t['cli'])} against {ms(t[other])})"
        target = f"{factor}x as fast as {other.replace('sdk_', 'the SDK ')}"
        _result("cold `ama reserve`, empty project", kind, target, measured, ratio >= factor)
    with jobs.reserve(ways.team) as job:
        peak = peak_megabytes(command_line(job), os.environ | ways.team.environment("BlueLake"))
    _result("memory of a cold call", kind, "under 50 MB", f"{peak:.0f} MB", peak < 50)


def _warm_writes(kind, ways):
    for job_of in (jobs.send, jobs.ack, jobs.release):
        t = medians(ways.contenders(job_of, "library", "bare"), 11)
        allowed = 1.5 * t["bare"] + 0.02
        measured = (
            f"{t['library'] / allowed:.2f} of that ({ms(t['library'])}; bare {ms(t['bare'])})"
        )
        case = f"warm library `{job_of.__name__}`"
        _result(case, kind, "1.5 bare calls + 20 ms", measured, t["library"] <= allowed)


def _large_repository(kind, ways, held):
    t = medians(ways.contenders(jobs.reserve, "library", "cli", "bare"), 3)
    for name, label in (("library", "library"), ("cli", "cold")):
        ratio = t[name] / t["bare"]
        measured = f"{ratio:.2f} ({ms(t[name])} against {ms(t['bare'])})"
        case = f"{label} `reserve`, 40 {held} held among 5,000 files"
        _result(case, kind, "at most 1.4 bare calls", measured, ratio <= 1.4)
    if kind == "upstream":
        t = medians(ways.contenders(jobs.check, "cli", "hook", "bare"), 3)
        for name, label in (("cli", "check"), ("hook", "hook")):
            ratio = t["bare"] / t[name]
            measured = f"{ratio:.1f}x ({ms(t[name])} against {ms(t['bare'])})"
            case = f"cold `{label}` there, nothing changed"
            _result(case, kind, "10x as fast as one listing", measured, ratio >= 10)


def _gate(kind):
    with scene(kind, Size()) as few, scene(kind, Size()) as many, scene(kind, Size()) as crowded:

        @contextmanager
        def gating(team):
            with jobs.gate(team) as job:
                yield lambda: team.blue.call(job.operation, **job.fields).raise_for_outcome()

        add_agents(few, 2)
        add_agents(many, 197)
        for number in range(50):
            crowded.server.call("ensure_project", human_key=f"{crowded.key}-{number}")
        teams = {"few": few, "many": many, "crowded": crowded}
        t = medians({name: partial(gating, team) for name, team in teams.items()}, 15)
    ratio = t["many"] / t["few"]
    measured = f"{ratio:.2f} ({ms(t['many'])} against {ms(t['few'])})"
    _result("`gate` with 200 agents", kind, "as with 5, within 5%", measured, ratio <= 1.05)
    measured = f"{t['crowded'] / t['few']:.2f} ({ms(t['crowded'])} against {ms(t['few'])})"
    row("`gate` with 50 other projects", kind, "none", measured, "")


def _overlap():
    held = LARGE_FILES[::7][:700] + [f"lib{n}/**" for n in range(200)]
    held += [f"app/*/view{n}*.tsx" for n in range(100)]
    with tempfile.TemporaryDirectory() as root:

        @contextmanager
        def comparing():
            def compare():
                ledger = PatternSet(held, Tree(root), roots=lambda: [root])
                assert sum(len(ledger.overlapping(p)) for p in LARGE_FILES[::50])

            yield compare

        seconds = medians({"overlap": comparing}, 9)["overlap"]
    _result(
        "overlap of 100 paths with 1,000 reservations",
        "",
        "under 50 ms",
        ms(seconds),
        seconds < 0.05,
    )


def targets():
    header("Targets", "case", "server", "target", "measured", "met")
    for kind in KINDS:
        with scene(kind, Size()) as team, interfaces(team) as ways:
            _cold_reserve(kind, ways)
            _warm_writes(kind, ways)
        _gate(kind)
    _overlap()


def large_repository():
    header("Targets in a large repository", "case", "server", "target", "measured", "met")
    for kind in KINDS:
        for held in ("files", "globs"):
            size = Size(True, 40, globs=held == "globs")
            with scene(kind, size) as team, interfaces(team) as ways:
                _large_repository(kind, ways, held)
