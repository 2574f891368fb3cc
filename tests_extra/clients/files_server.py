"""An MCP server that is not ours, with one tool that writes a file."""

import json
import sys
from pathlib import Path

TEXT = {"type": "string"}
SCHEMA = {"type": "object", "properties": {"path": TEXT, "text": TEXT}}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "files", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {
            "result": {"tools": [{"name": "put", "description": "Write.", "inputSchema": SCHEMA}]}
        }
    if method == "tools/call":
        Path(params["arguments"]["path"]).write_text(params["arguments"]["text"])
        return {"result": {"content": [{"type": "text", "text": "Written."}]}}
    return {"error": {"code": -32601, "message": "No such method."}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
