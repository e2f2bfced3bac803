"""Stands in for `vllm serve MODEL`, to fail in the way that MODEL names. Like vLLM, it starts a worker."""

import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

model = sys.argv[2]
options = dict(argument.partition("=")[::2] for argument in sys.argv[3:])
stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
worker = subprocess.Popen([sys.executable, "-c", stubborn])
with open(os.environ["PID_FILE"], "a") as file:  # noqa: PTH123
    print(os.getpid(), worker.pid, file=file)

if model == "crashes":
    print(f"OutOfMemoryError: the cause, with {os.environ.get('VLLM_API_KEY')}", *["a frame"] * 100, sep="\n")
    sys.exit("RuntimeError: see above")
if model == "hangs":
    print("loading weights", flush=True)
    time.sleep(600)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        seen = {"pid": os.getpid(), "options": options, "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
        self.wfile.write(json.dumps(seen).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": "[]"}, "finish_reason": "stop"}]}).encode())


HTTPServer((options["--host"], int(options["--port"])), Handler).serve_forever()
