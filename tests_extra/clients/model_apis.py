"""Reads the requests and writes the answers of Anthropic Messages, OpenAI Responses and Gemini."""

import json

from tests_extra.clients.steps import Call

_ERROR = {"type": "invalid_request_error", "code": 400, "message": "The model refuses."}
REFUSAL = "application/json", json.dumps({"type": "error", "error": _ERROR})


def _messages(body):
    return body.get("messages") or body.get("input") or body.get("contents") or []


def offers_tools(body):
    if "format" in body.get("text", {}):  # Codex asks for a title, with tools that it won't run.
        return False
    return bool(body.get("tools")) or '"additional_tools"' in json.dumps(body.get("input"))


def texts(value):
    """Every string in a request, or in a part of one."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts(part)


def prompts(body):
    """What the user, or a parent agent, said."""
    for message in _messages(body):
        if message.get("role") == "user" or message.get("type") == "agent_message":
            parts = message.get("content") or message.get("parts") or []
            for part in [{"text": parts}] if isinstance(parts, str) else parts:
                yield part.get("text") or part.get("encrypted_content") or ""


def results(body):
    """Each tool result in a request, as (call id, text)."""
    for message in _messages(body):
        parts = message.get("content") or message.get("parts")
        for part in parts if isinstance(parts, list) else [message]:
            if part.get("type") == "tool_result":
                yield part["tool_use_id"], _text(part.get("content"))
            elif str(part.get("type")).endswith("_output"):
                yield part["call_id"], _text(part.get("output", part.get("tools")))
            elif response := part.get("functionResponse"):
                yield response.get("id"), _text(response["response"])


def _text(value):
    if isinstance(value, list) and all("text" in part for part in value):
        return "".join(part["text"] for part in value)
    return value if isinstance(value, str) else json.dumps(value)


def anthropic(step, ident):
    if isinstance(step, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
    else:
        block = {"type": "tool_use", "id": f"toolu_{ident}", "name": step.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    usage = {"input_tokens": getattr(step, "tokens", 10), "output_tokens": 1}
    message = {"id": f"msg_{ident}", "type": "message", "role": "assistant", "model": "mock"}
    stop = "end_turn" if isinstance(step, str) else "tool_use"
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(step, ident):
    if isinstance(step, str):
        content = [{"type": "output_text", "text": step}]
        item = {"type": "message", "role": "assistant", "id": f"msg_{ident}", "content": content}
    elif isinstance(step.arguments, str):
        item = {"type": "custom_tool_call", "name": step.name, "input": step.arguments}
    elif step.name == "tool_search":
        item = {"type": "tool_search_call", "execution": "client", "arguments": step.arguments}
    else:
        item = {"type": "function_call", "name": step.name, "arguments": json.dumps(step.arguments)}
    if isinstance(step, Call):
        item |= {"call_id": f"call_{ident}"} | (
            {"namespace": step.namespace} if step.namespace else {}
        )
    tokens = getattr(step, "tokens", 10)
    usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
    whole = {"id": f"resp_{ident}", "output": [item], "usage": usage}
    return [
        {"type": "response.created", "response": {"id": f"resp_{ident}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": whole},
    ]


def gemini(step, ident):
    if isinstance(step, str):
        part = {"text": step}
    else:
        part = {"functionCall": {"id": f"call_{ident}", "name": step.name, "args": step.arguments}}
    tokens = getattr(step, "tokens", 10)
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 1, "totalTokenCount": tokens + 1}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage}]


def reply(path, step, ident):
    """The content type and the body that answer a request for `path` with a text or a call."""
    api = anthropic if "/messages" in path else responses if "/responses" in path else gemini
    events = api(step, ident)
    if ":generateContent" in path:
        return "application/json", json.dumps(events[0])
    return "text/event-stream", "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    )
