"""A REST API on loopback for tests, which keeps each request as it arrived."""

import json
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(request := Received(self.command, self.path, self.headers, body))
        if (reply := self.server.script(request)) is None:
            return  # It hangs up.
        status, content, headers = (*reply, {})[:3]
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


@contextmanager
def running(script):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.received, server.url = script, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def api():
    """api(script) is a running server. `script(request)` gives a status, a body and, if it likes, headers."""
    with ExitStack() as servers:
        yield lambda script=lambda _: (200, {}): servers.enter_context(running(script))
