"""`simrl bench infer` against a mock that takes 200 ms for each request, beside one request at a time.

The target is 20 times as fast, for the whole command with its start-up. The records are as many as AgentWorldBench's.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

LATENCY_S, TURNS, ALONE = 0.2, 10, 25


def serve_mock(listener):
    async def chat(request):
        await request.read()
        await asyncio.sleep(LATENCY_S)
        return web.json_response({"choices": [{"message": {"content": "[]"}, "finish_reason": "stop"}]})

    app = web.Application(client_max_size=2**28)
    app.router.add_post("/v1/chat/completions", chat)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None)


def write_records(folder, count, kilobytes):
    """Returns the size of the file."""
    folder.mkdir()
    observation = "**Environment Observation:**\n" + "word " * (kilobytes * 200 // TURNS)
    with (folder / "mcp_test.jsonl").open("w") as file:
        for number in range(count):
            prompts = [f"### Turn {turn}\n**Action:**\ncall {number}" for turn in range(1, TURNS + 1)]
            record = {"task": "mcp", "id": number, "system_str": "Simulate.", "turn_idx": TURNS}
            print(json.dumps(record | {"prompt": prompts, "response": [observation] * TURNS}), file=file)
        return file.tell()


def infer(url, count, kilobytes, *flags):
    """The command's seconds, its processor seconds, its peak memory in MB, and the size of its input in MB."""
    with TemporaryDirectory() as scratch:
        data, out = Path(scratch, "data"), Path(scratch, "out")
        size = write_records(data, count, kilobytes)
        paths = [f"--data-dir={data}", f"--output-dir={out}", f"--model-base-url={url}", "--model-name=mock"]
        start = time.monotonic()
        command = subprocess.Popen([sys.executable, "-m", "simrl", "bench", "infer", *paths, *flags])
        _, status, usage = os.wait4(command.pid, 0)
        seconds = time.monotonic() - start
        with (out / "predictions.jsonl").open() as file:
            assert status == 0 and sum(json.loads(line)["gen"] == "[]" for line in file) == count
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3, size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=2170)
    parser.add_argument("--kilobytes", type=int, default=50, help="of each record")
    options = parser.parse_args()

    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve_mock, args=[listener], daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    alone_s, *_ = infer(url, ALONE, options.kilobytes, "--concurrency=1")
    sizes = (options.records // 4, options.records)
    runs = [infer(url, count, options.kilobytes) for count in sizes]

    print(f"one at a time  {ALONE:5} records  {alone_s:5.1f} s; the waits alone are {ALONE * LATENCY_S:.1f} s")
    for count, (seconds, busy_s, peak_mb, size_mb) in zip(sizes, runs, strict=True):
        print(
            f"at once        {count:5} records  {seconds:5.1f} s, {count * LATENCY_S / seconds:.0f} times as fast as"
            f" the waits alone; {busy_s:.1f} s of processor, {peak_mb:.0f} MB of memory for {size_mb:.0f} MB of input"
        )
    print(f"target: 20 times, at {options.records} records; load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
