"""Gives a client two tools of a test's Agent Mail server: python mail_relay.py URL"""

import json
import sys
from urllib.request import Request, urlopen

HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
TOOLS = ("register_agent", "file_reservation_paths")

if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in json.loads(line):
            with urlopen(Request(sys.argv[1], line.encode(), HEADERS)) as reply:
                answer = json.load(reply)
            if tools := answer.get("result", {}).get("tools"):
                tools[:] = [tool for tool in tools if tool["name"] in TOOLS]
            print(json.dumps(answer), flush=True)
