"""A server that speaks Ollama's HTTP API, and answers each chat request with the next step of a script.

A step is a list of what to send: a dict is one line of the stream, and a function is given the handler.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def piece(content="", **more):
    return {"message": {"role": "assistant", "content": content, **more}, "done": False}


def last(reason="stop"):
    return {"message": {"role": "assistant", "content": ""}, "done": True, "done_reason": reason}


def says(text, reason="stop"):
    return [*(piece(text[at : at + 7]) for at in range(0, len(text), 7)), last(reason)]


def says_json(**data):
    return says(json.dumps(data))


def call(name, /, **arguments):
    return {"function": {"name": name, "arguments": arguments}}


def calls(*each):
    return [piece(tool_calls=list(each)), last()]


def uses(name, /, **arguments):
    return calls(call(name, **arguments))


def refuses(status, error):
    return [lambda handler: handler.answer(status, {"error": error})]


def stall(handler):
    """Send nothing until the client hangs up."""
    handler.server.stalled.set()
    handler.rfile.read(1)
    handler.ended = True


def hang_up(handler):
    handler.ended = True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    begun = ended = False

    def do_GET(self):
        tags = {"models": [{"name": name} for name in self.server.models]}
        self.answer(200, tags if self.path == "/api/tags" else {"version": "0.24.0"})

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (name := request["model"]) not in server.models:
            return self.answer(404, {"error": f"model '{name}' not found"})
        if self.path == "/api/show":
            facts = {"general.architecture": "llama", "llama.context_length": server.context_size}
            shown = {"capabilities": server.models[name], "model_info": facts}
            return self.answer(200, shown | server.shown)
        server.requests.append(request)
        self.close_connection = True
        for part in server.script.pop(0) if server.script else refuses(400, "the script has ended"):
            part(self) if callable(part) else self.send_line(json.dumps({"model": name, **part}).encode())
        if not self.ended:
            self.wfile.write(b"0\r\n\r\n")

    def send_line(self, line):
        if not self.begun:
            self.begun = True
            self.send_response(200)
            self.send_header("Content-Type", "application/x-ndjson")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
        self.wfile.write(b"%x\r\n%s\n\r\n" % (len(line) + 1, line))

    def answer(self, status, data):
        self.ended, body = True, json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Scripted(ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = {
            "coder": ["completion", "tools"],
            "spare": ["completion", "tools"],
            "plain": ["completion"],
        }
        self.context_size = 32768
        self.script, self.requests, self.shown = [], [], {}
        self.stalled = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def told(self, request=-1, message=-1):
        """The text of one message of one request."""
        return self.requests[request]["messages"][message]["content"]

    def handle_error(self, *_):
        """A client may hang up at any time."""

    def close(self):
        self.shutdown()
        self.server_close()
