"""The commands in the skill and the examples in the manual, run as written on a real server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.admin.support import KEY, KEY_VARIABLE, with_operator
from tests.manual.pages import blocks
from tests.serve.support import seen
from tests.support import proxy as faults
from tests.support.proxy import FaultProxy
from tests.support.servers import RealServer, git
from tests.support.team import CHECKOUT, Team, ends, say
from tests.support.workers import Worker

pytestmark = pytest.mark.slow

SKILL = CHECKOUT / "skill" / "agent-mail"


def commands(page):
    script = "".join(blocks(page, "sh"))
    return [command for command in re.split(r"^(?=ama |git )", script, flags=re.M) if command]


def shell(team, script):
    for example, real in {
        "/srv/shop": team.key,
        "/srv/mail": str(team.server.storage_root),
        "http://127.0.0.1:8765/mcp/": team.binding["url"],
    }.items():
        script = script.replace(example, real)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-ec", script], env=os.environ | path, capture_output=True, text=True, timeout=150
    )


@pytest.fixture
def new_server():
    """Examples name the ids that a new server gives out."""
    with RealServer("fork") as server:
        yield server


def without_hooks(command):
    """As `references/without-hooks.md` says."""
    if command.startswith("git "):
        return f"AGENT_NAME=BlueLake {command}"
    if "--agent" in command:
        return command
    return re.sub(r"(?= -- )|$", " --project /srv/shop --agent BlueLake", command.strip(), count=1)


@pytest.mark.parametrize("has_hooks", [True, False])
def test_every_command_of_the_skill(new_server, tmp_path, monkeypatch, has_hooks):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.invalid")
    with FaultProxy(new_server.url) as proxy:
        team = with_operator(new_server, tmp_path, url=proxy.url)
        ends(team.admin.do("guard-install"))
        peer = team.green
        monkeypatch.chdir(team.repo)

        def agree_and_ask():
            ends(peer.ack(thread="bd-42", message=1))
            ends(say(peer, "BlueLake", thread="bd-42", body="Tell me when.", ack_required=True))

        def edit():
            (team.repo / "src/auth").mkdir(parents=True, exist_ok=True)
            (team.repo / "src/auth/login.py").write_text("renamed\n")
            git(team.repo, "add", "src/auth")

        def lose_a_send():
            proxy.inject("send_message", faults.drop_request)
            ends(say(team.client("BlueLake"), peer.agent, key="bd-44-start"), "degraded")

        beforehand = {"ama wait ack": agree_and_ask, "git commit": edit}
        if has_hooks:
            seen(team, "codex:one", name="BlueLake")
            monkeypatch.setenv("CODEX_THREAD_ID", "one")
            script = commands(SKILL / "SKILL.md")
        else:
            beforehand["ama abandon"] = lose_a_send
            first = SKILL / "references/without-hooks.md"
            pages = dict.fromkeys([first, SKILL / "SKILL.md", *sorted(first.parent.iterdir())])
            script = [without_hooks(command) for page in pages for command in commands(page)]
        for command in script:
            for name in [name for name in beforehand if name in command]:
                beforehand.pop(name)()
            done = shell(team, command)
            assert done.returncode == 0, (command, done.stdout, done.stderr)

    assert not beforehand
    assert git(team.repo, "log", "-1", "--format=%s").strip() == "Rename login"
    assert team.acknowledged(2) == {"BlueLake"}
    assert team.live() == []


def test_the_skill_is_short_and_named_for_its_folder():
    text = (SKILL / "SKILL.md").read_text("utf-8")
    header = dict(line.split(": ", 1) for line in text.split("---\n")[1].splitlines())
    assert header["name"] == SKILL.name
    assert all(t in header["description"].lower() for t in ("coordinate writers", "reserve files"))
    assert len(text.splitlines()) <= 80


def test_the_guides_for_binding_and_python(new_server, tmp_path):
    team = Team(new_server, tmp_path, bind=False)
    [binding, *_] = blocks(CHECKOUT / "docs" / "servers.md", "sh")
    done = shell(team, binding)
    assert done.returncode == 0, done.stdout

    peer, names = team.green, {}
    for example in blocks(CHECKOUT / "docs" / "orchestrators.md", "python"):
        exec(example.replace("/srv/shop", team.key), names)
    assert names["held"].receipt.outcome == "ok"
    assert [row["subject"] for row in team.messages("bd-42")] == ["[bd-42] Starting"]

    [request] = blocks(CHECKOUT / "docs" / "orchestrators.md", "json")
    request = json.loads(request.replace("/srv/shop", team.key))
    request["send"]["key"] += "-again"
    [pending] = ends(team.client().coordinate(request), "ack_pending").pending
    assert pending.recipient == peer.agent


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    pages = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), *SKILL.rglob("*.md")]
    links = [
        (page, page.parent / (file or page.name), anchor)
        for page in pages
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    assert len(links) > 20
    assert [
        (page.name, target.name, anchor)
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []
    listed = {target for page, target, _ in links if page == CHECKOUT / "README.md"}
    assert set(CHECKOUT.glob("docs/*.md")) - listed == set()


def test_every_command_and_option_that_the_manual_names_exists():
    reference = (CHECKOUT / "docs" / "reference.md").read_text("utf-8")
    common, *sections = reference.split("\n## ")
    known = {section.partition("\n")[0]: section + common for section in sections}
    pages = {CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), *SKILL.rglob("*.md")}
    pages -= {CHECKOUT / "docs" / f"{name}.md" for name in ("reference", "architecture")}
    text = "".join(page.read_text("utf-8") for page in pages).replace("\\\n", "")
    lines = re.findall(r"(?:`|^|^\$ )(ama(?:-admin)? (?!guard:)[a-z][^`\n#|]*)", text, re.M)
    assert len(lines) > 150
    wrong = []
    for line in lines:
        words = line.partition(" -- ")[0].split()
        names = [" ".join(words[:count]) for count in (3, 2)]
        options = "".join(known.get(name, "") for name in names)
        if not options and not any(name.startswith(names[1] + " ") for name in known):
            wrong.append(line)
        elif options and "grant" not in names[1]:
            wrong += [line for word in words if word[:2] == "--" and f"`{word}" not in options]
    assert wrong == []


def test_the_guide_for_getting_work_back(one_team, monkeypatch):
    team, file = one_team, one_team.repo / "src/auth/login.py"
    Worker(team.blue).write("src/auth/login.py")
    written = file.read_bytes()
    file.unlink()
    for name, value in (team.environment() | {"AGENT_NAME": "BlueLake"}).items():
        monkeypatch.setenv(name, value)
    done = shell(team, "".join(blocks(CHECKOUT / "docs" / "work.md", "sh")))
    assert done.returncode == 0, done.stdout
    assert file.read_bytes() == written
