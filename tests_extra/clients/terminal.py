"""Drives the installed clients at their interactive prompts, in tmux, as a person would."""

import re
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil

from tests_extra import programs
from tests_extra.clients.mock_model import Model, Script
from tests_extra.clients.steps import WAIT_SECONDS

_QUESTION = "Do you want to|Would you like to|Allow once"
_KEY_SECONDS = 0.3  # A key that follows text sooner counts as part of a paste.
_AGAIN_SECONDS = 3


class Desk:
    """One person's terminals with one client. They share a model, as Codex's share a server."""

    def __init__(self, client):
        self.client, self.model = client, Model(client.kind, [])
        client.kind.prepare_prompt(client.home, client.trusted, self.model.url)
        self._sockets = tempfile.TemporaryDirectory()  # A test's own folder has too long a path.
        self._terminals = []

    def open(self, folder):
        """Start the client in a new terminal."""
        socket = f"{self._sockets.name}/{len(self._terminals)}"
        self._terminals.append(terminal := Terminal(self.client, self.model, folder, socket))
        if self.client.name == "codex" and len(self._terminals) == 1:
            terminal.wait("Hooks need review")
            terminal.press("Down", "Enter")  # "Trust all", for the test's own hooks.
            config = self.client.home / ".codex/config.toml"
            terminal.until(lambda: "trusted_hash" in config.read_text(), "trust the hooks")
        terminal.wait(self.client.kind.ready_words)
        return terminal

    def close(self):
        """End tmux, the clients and their background servers. Only these have the client's home."""
        while started := [each for each in psutil.process_iter() if self._has_started(each)]:
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.model.close()
        self._sockets.cleanup()

    def _has_started(self, process):
        with suppress(psutil.Error):
            return process.environ().get("HOME") == str(self.client.home)
        return False


class Terminal:
    def __init__(self, client, model, folder, socket):
        self.kind, self.model = client.kind, model
        self._command = ["tmux", "-S", socket, "-f", "/dev/null"]
        self._env = client.env | self.kind.environment_at_prompt(model.url)
        program = ["env", "-u", "TMUX", "TERM=xterm-256color", programs.NPM_PROGRAMS / client.name]
        self._tmux("new-session", "-d", "-x", "140", "-y", "50", "-c", folder, *program)

    def _tmux(self, *words):
        return subprocess.check_output([*self._command, *words], env=self._env, text=True)

    @property
    def screen(self):
        return re.sub(r"\n\s*\n+", "\n", self._tmux("capture-pane", "-p"))

    def until(self, is_so, what, nudge=None):
        """Wait for a condition. `nudge` repeats a key that a busy client may have dropped."""
        began = nudged = time.monotonic()
        while not is_so():
            if self.model.errors:
                raise self.model.errors[0]
            assert time.monotonic() < began + WAIT_SECONDS, f"It did not {what}:\n{self.screen}"
            if nudge and time.monotonic() > nudged + _AGAIN_SECONDS:
                self.press(nudge)
                nudged = time.monotonic()
            time.sleep(0.1)

    def wait(self, pattern):
        self.until(lambda: re.search(pattern, self.screen), f"show {pattern!r}")

    def shows(self, words):
        """Wait for words, wherever the client breaks their line. It may drop backticks."""

        def squeezed(text):
            return re.sub(r"[\s`]", "", text)

        def has_them():
            screen = self.screen
            if self.kind.name == "opencode":  # A toast lies over other text, between two bars.
                screen = "".join(re.findall(r"(?m)┃([^┃\n]*)┃[^┃\n]*$", screen))
            return squeezed(words) in squeezed(screen)

        self.until(has_them, f"show {words!r}")

    def press(self, *keys):
        for key in keys:
            time.sleep(_KEY_SECONDS)
            self._tmux("send-keys", key)

    def enter(self, text):
        """Type a prompt or a command of the client's own."""
        self._tmux("send-keys", "-l", text)
        self.wait(re.escape(text))
        self.press("Enter")

    def begin(self, *steps):
        """Prompt for a turn in which the model takes `steps`, and return its script."""
        script = Script(steps, None)
        prompt = self.model.prompt_for(script)
        script.ending = prompt.replace("Follow SCRIPT:", "Ended ")
        self.enter(prompt)
        self.until(lambda: script.requests, "ask the model", nudge="Enter")
        return script

    def finish(self, script):
        """Wait for the end of a turn."""
        self.wait(script.ending)
        self.wait_until_idle()
        return script

    def turn(self, *steps):
        return self.finish(self.begin(*steps))

    def result(self, step):
        return self.model.result(step)

    def wait_until_idle(self, nudge=None):
        busy = "(?i)esc (again )?(to )?(interrupt|cancel)|running.* hook|executing hook"
        self.until(lambda: not re.search(busy, self.screen), "end its turn", nudge)

    def _answer(self, key):
        self.wait(_QUESTION)
        self.press(key)
        self.until(lambda: not re.search(_QUESTION, self.screen), "take the answer", nudge=key)

    def accept(self):
        self._answer("Enter")

    def decline(self):
        self._answer("Escape")
        self.wait_until_idle()

    def interrupt(self):
        if self.kind.name == "opencode":  # When busy, it can take the two keys for one.
            self.press("Escape", "Escape")
            self.wait_until_idle(nudge="Escape")
        elif self.kind.name == "copilot":
            self.press("Escape", "Escape")
            self.wait_until_idle()
            self.press("C-u")  # It may put the prompt back.
        else:
            self.press("Escape")
            self.wait_until_idle()

    def stop_sub_agents(self):
        if self.kind.name == "copilot":  # They outlast the turn that is interrupted.
            self.interrupt()
            self.wait("stop agents")
        if self.kind.name != "claude":
            return self.interrupt()
        self.press("C-x", "C-k", "C-x", "C-k")
        return self.wait("(?i)stopped|killed")

    def start_anew(self):
        """Begin a new session in this terminal."""
        last = re.findall(r"SCRIPT:\d+|Ended \d+", self.screen)[-1]
        self.enter(self.kind.new_session)
        if self.kind.name == "codex":
            self.wait("Use current Git worktree")
            self.press("Enter")
        self.until(lambda: last not in self.screen, "begin a new session")
