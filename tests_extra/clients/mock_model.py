"""A scripted model on loopback, for a client's run or its terminals. It records what it is told."""

import http.server
import itertools
import json
import re
import threading
from collections import deque
from contextlib import suppress

from tests_extra.clients import model_apis
from tests_extra.clients.steps import Call, Refusal, SubAgent

# One count for all runs, as a resumed session still holds the ids of its earlier calls.
_numbers = itertools.count(1)


class Script:
    """The steps that one agent or sub-agent has yet to take, and the requests that it made."""

    def __init__(self, steps, ending):
        self.steps, self.ending = deque(steps), ending
        self.requests = []

    @property
    def told(self):
        """Each distinct text that the model was sent."""
        return "\n".join(dict.fromkeys(model_apis.texts(self.requests)))


class Model:
    def __init__(self, client, steps):
        self.client = client
        self.main = Script(steps, "done")
        self.named = {}  # The scripts of sub-agents, and of turns at a prompt.
        self.compactions = 0
        self.errors = []
        self._calls = {}
        model = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, (kind, text) = model.answer(self.path, body)
                with suppress(ConnectionError):  # The client's turn was interrupted.
                    self.send_response(status)
                    self.send_header("Content-Type", kind)
                    self.send_header("Content-Length", str(len(text.encode())))
                    self.end_headers()
                    self.wfile.write(text.encode())

        self._http = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_address[1]}"
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    @property
    def scripts(self):
        return [self.main, *self.named.values()]

    def prompt_for(self, script):
        """The prompt that makes an agent follow `script`."""
        name = f"{next(_numbers):05}"
        self.named[name] = script
        return f"Follow SCRIPT:{name}"

    def answer(self, path, body):
        if "count" in path:
            return 200, ("application/json", '{"input_tokens": 10, "totalTokens": 10}')
        ident = f"{next(_numbers):05}"
        if self.client.asks_for_summary(body):
            self.compactions += 1
            return 200, model_apis.reply(path, "<summary>Some work was done.</summary>", ident)
        if not model_apis.offers_tools(body):  # A title, or a choice of model.
            return 200, model_apis.reply(path, "ok", ident)
        names = re.findall(r"SCRIPT:(\d+)", " ".join(model_apis.prompts(body)))
        script = self.named.get(names[-1], self.main) if names else self.main
        script.requests.append(body)
        try:
            step, action = self._next(script, body)
        except BaseException as error:  # pytest's outcomes too; the test's thread raises it.
            self.errors.append(error)
            step = action = "failed"
        self._calls[ident] = step
        if isinstance(step, Refusal):
            script.ending = step  # For a client that tries again.
            return 400, model_apis.REFUSAL
        return 200, model_apis.reply(path, action, ident)

    def _next(self, script, body):
        """The step that is being taken, and the text or call that takes it."""
        while script.steps:
            step = script.steps.popleft()
            if isinstance(step, tuple):
                return step
            if isinstance(step, str | Call | Refusal):
                return step, step
            if callable(step):
                more = step() or []
                more = more if isinstance(more, list) else [more]
            else:
                more = [(step, call) for call in self._calls_for(step, body)]
            script.steps.extendleft(reversed(more))
        return script.ending, script.ending

    def _calls_for(self, step, body):
        if not isinstance(step, SubAgent):
            return self.client.calls(step, body)
        script = Script(step.steps, self.client.sub_agent_ending)
        return self.client.sub_agent(self.prompt_for(script))

    def result(self, step):
        """What the client answered to the last call that `step` took."""
        answers = {
            str(ident)[-5:]: text
            for script in self.scripts
            for body in script.requests
            for ident, text in model_apis.results(body)
        }
        idents = [ident for ident, taken in self._calls.items() if taken is step]
        assert idents and idents[-1] in answers, f"The client never answered {step}."
        return answers[idents[-1]]
