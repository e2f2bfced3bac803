"""An MCP server on stdio that misbehaves on request. It uses no SDK, so it starts at once and can break the rules."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

remembered = []
database = sqlite3.connect(os.environ["DATABASE"], isolation_level=None) if "DATABASE" in os.environ else None


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def be_stubborn():
    """Start a child, and ignore SIGTERM in both."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return subprocess.Popen(["sleep", "300"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL).pid


def call(name, arguments):
    match name:
        case "say":
            return {"result": arguments["result"]}
        case "refuse":
            return {"error": {"code": -32602, "message": arguments["message"]}}
        case "hang":
            print("stuck on a lock", file=sys.stderr, flush=True)
            Path(arguments["note"]).write_text(json.dumps(eval(arguments.get("code", "None"))))
            time.sleep(300)
        case "crash":
            sys.exit(f"out of memory, with the token {os.environ.get('TOKEN')}")
        case "run":
            return {"result": text(eval(arguments["code"]))}
        case "sql":
            return {"result": text(database.execute(arguments["sql"]).fetchall())}
    return {"result": text(f"Unknown tool {name}") | {"isError": True}}


def answer(method, params):
    if "MODERN_ONLY" in os.environ and method != "tools/call":
        versions = ["2026-07-28"]
        if method == "server/discover":
            cache = {"ttlMs": 0, "cacheScope": "public"}
            return {"result": {"supportedVersions": versions, "capabilities": {}, "resultType": "complete"} | cache}
        return {"error": {"code": -32022, "message": "No handshake here", "data": {"supported": versions}}}
    if method == "initialize":
        about = {"serverInfo": {"name": "wayward", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": about | {"protocolVersion": params["protocolVersion"]}}
    if method == "tools/list":
        page = int(params.get("cursor", 0))
        schema = {"type": "object", "properties": {"n": {"type": "integer", "default": None, "x-unit": "ms"}}}
        more = {"nextCursor": str(page + 1)} if page < 2 else {}
        return {"result": {"tools": [{"name": f"tool_{page}", "inputSchema": schema}]} | more}
    Path(os.environ.get("CALL_LOG", os.devnull)).write_text(method)
    return call(params["name"], params.get("arguments"))


print("Listening on stdio!", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
