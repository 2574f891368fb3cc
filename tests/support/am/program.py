"""One run of the stand-in: log it, parse it, and do it or misbehave."""

import os
import sys
import time

import quick_json as json
from dialects import Syntax, UsageError

LOGGED = ("STORAGE_ROOT", "DATABASE_URL", "HTTP_", "TMPDIR", "AGENT_", "AMA_")


def main(folder, arguments):
    with open(os.path.join(folder, "settings.json")) as file:
        settings = json.loads(file.read())
    env = {name: value for name, value in os.environ.items() if name.startswith(LOGGED)}
    with open(os.path.join(folder, "calls.jsonl"), "a") as log:
        log.write(json.dumps({"arguments": arguments, "env": env, "cwd": os.getcwd()}) + "\n")
    sys.stdout.reconfigure(encoding="utf-8", newline="")

    syntax = Syntax(settings["dialect"], settings["without"])
    words, rest = syntax.split(arguments)
    if not arguments or words == "serve-http":
        return "error: the real `am` would have started a server, and killed what has the port"
    if arguments == ["--version"]:
        return print("am 0.0.0")
    if rest == ["--help"]:
        return print(syntax.help(words), end="")
    try:
        values = syntax.parse(words, rest)
    except UsageError as error:
        print(f"error: {error}\n\nUsage: am {words} [OPTIONS]", file=sys.stderr)
        return 2
    if words == "capabilities":
        return print(json.dumps({"schema": "am.capabilities.v1", "commands": syntax.described()}))

    def work():
        from backend import Backend

        as_json = values.pop("json", False) or values.pop("format", "") == "json"
        answer = getattr(Backend(settings), syntax.commands[words][0])(**values)
        if isinstance(answer, str):
            return answer
        return json.dumps(answer) if as_json or words.endswith("reserve") else "Done."

    if fault := settings["faults"].get(words):
        return misbehave(folder, work, **fault)
    return print(work())


def misbehave(
    folder, work, *, done=False, out="", err="", status=1, hang=False, linked_tmp_only=False
):
    """Do the work or not, then hang beside a child, or print this and exit with that status."""
    temporary = os.environ.get("TMPDIR", "")
    if linked_tmp_only and os.path.realpath(temporary) == temporary:
        return print(work())
    if done:
        work()
    if hang:
        if child := os.fork():
            with open(os.path.join(folder, "hanging"), "w") as file:
                file.write(f"{os.getpid()} {child}")
        time.sleep(60)
    print(out)
    print(err.replace("$TOKEN", os.environ.get("AGENT_MAIL_SENDER_TOKEN", "")), file=sys.stderr)
    return status
