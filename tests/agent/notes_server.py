"""Somebody else's MCP server over stdio, of the handshake era. It starts fast, and misbehaves on request."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
SIZE = {"type": "object", "properties": {"size": {"type": "integer"}}}
READS = {"annotations": {"readOnlyHint": True}}
TOOLS = [
    {"name": "read", "description": "Read the notes.", "inputSchema": SIZE, **READS},
    {"name": "verify", "description": "Look for a fix.", "inputSchema": {"type": "object"}, **READS},
    {"name": "append", "description": "Add a note.", "inputSchema": TEXT},
]
NOTES = Path("notes.txt")


def misbehave():
    """Do what the file `trouble` says, once for each of its lines."""
    trouble = Path("trouble")
    if trouble.exists() and (lines := trouble.read_text().split()):
        trouble.write_text("\n".join(lines[1:]))
        helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
        Path("pids.new").write_text(f"{os.getpid()} {helper.pid}")
        os.rename("pids.new", "pids")
        os.kill(os.getpid(), signal.SIGKILL) if lines[0] == "die" else signal.pause()


def use(name, arguments):
    if name == "append":
        with NOTES.open("a") as notes:
            notes.write(arguments["text"] + "\n")
    misbehave()
    notes = NOTES.read_text() if NOTES.exists() else ""
    if name == "verify":
        text = "all is well" if "fix" in notes else "the fix is missing"
        return {"content": [{"type": "text", "text": text}], "structuredContent": {"passed": "fix" in notes}}
    return {"content": [{"type": "text", "text": "x" * arguments.get("size", 0) or f"notes: {notes}"}]}


print("A banner, which is not a message.", flush=True)
print("notes are ready", file=sys.stderr, flush=True)
for line in sys.stdin:
    match request := json.loads(line):
        case {"method": "initialize"}:
            about = {"name": "notes", "version": "1"}
            answer = {
                "result": {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": about,
                }
            }
        case {"method": "tools/list"}:
            at = int((request.get("params") or {}).get("cursor", 0))
            more = {"nextCursor": str(at + 1)} if at + 1 < len(TOOLS) or "endless" in sys.argv else {}
            answer = {"result": {"tools": [TOOLS[at % len(TOOLS)]], **more}}
        case {"method": "tools/call", "params": params}:
            answer = {"result": use(params["name"], params.get("arguments", {}))}
        case _:
            answer = {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
