"""Speaks ACP as Gemini CLI does, in ways that the official SDK has no words for."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


model = "auto"
for line in sys.stdin:
    request = json.loads(line)
    id, params = request.get("id"), request["params"]
    match request["method"]:
        case "initialize":
            send(id=id, result={"protocolVersion": 1})
        case "session/new":
            models = {"currentModelId": model, "availableModels": [{"modelId": "small", "name": "Small"}]}
            send(id=id, result={"sessionId": "s", "models": models})
        case "session/set_model":
            model = params["modelId"]
            send(id=id, result={})
        case "session/prompt" if params["prompt"][-1]["text"] == "busy":
            send(id=id, error={"code": 429, "message": "Rate limit exceeded. Try again later."})
        case "session/prompt":
            chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": model}}
            send(method="session/update", params={"sessionId": "s", "update": chunk})
            quota = {"token_count": {"input_tokens": 7, "output_tokens": 2}}
            send(id=id, result={"stopReason": "max_tokens", "_meta": {"quota": quota}})
