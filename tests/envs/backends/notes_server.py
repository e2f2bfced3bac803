"""A small REST API for simrl to start: `notes_server.py PORT DATABASE`. `copy FROM TO` loads or dumps its state."""

import json
import os
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Notes(BaseHTTPRequestHandler):
    checks = 0

    def do_GET(self):
        if self.path == "/health":
            Notes.checks += 1
            return self.answer(200 if Notes.checks > 2 else 503, {})
        if self.path == "/crash":
            print("out of ink", file=sys.stderr, flush=True)
            os._exit(3)
        about = {"pid": os.getpid(), "checks": Notes.checks, "url": f"http://127.0.0.1:{sys.argv[1]}/notes"}
        return self.answer(200, about | {"env": sorted(os.environ)})

    def do_POST(self):
        if self.headers["Authorization"] != os.environ["TOKEN"]:
            return self.answer(401, {})
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
        with sqlite3.connect(sys.argv[2]) as database:
            database.execute("INSERT INTO notes (text) VALUES (?)", [text])
            texts = [text for (text,) in database.execute("SELECT text FROM notes")]
        return self.answer(201, texts)

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if sys.argv[1] == "copy":
    sqlite3.connect(sys.argv[2]).backup(sqlite3.connect(sys.argv[3]))
else:
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Notes).serve_forever()
