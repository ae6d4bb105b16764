"""An MCP server of protocol 2025-06-18, without an SDK. It has no `ping`, and a result that breaks its own schema."""

import json
import sys

OUTPUT = {"type": "object", "properties": {"count": {"type": "integer"}}}
tools = [
    {"name": name, "inputSchema": {"type": "object"}, "outputSchema": OUTPUT} for name in ("listings", "wrong", "grow")
]
listings = 0


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    match request:
        case {"method": "initialize", "id": id}:
            about = {"serverInfo": {"name": "terse", "version": "1"}, "capabilities": {"tools": {"listChanged": True}}}
            send(id=id, result={"protocolVersion": "2025-06-18", **about})
        case {"method": "tools/list", "id": id}:
            listings += 1
            send(id=id, result={"tools": tools})
        case {"method": "tools/call", "id": id, "params": {"name": name}}:
            if name == "grow":
                tools.append(tools[0] | {"name": "grown"})
                send(method="notifications/tools/list_changed")
            send(id=id, result={"content": [], "structuredContent": {"count": "many" if name == "wrong" else listings}})
        case {"id": id}:
            send(id=id, error={"code": -32601, "message": "Method not found"})
