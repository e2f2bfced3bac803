"""Runs the commands that docs/walkthrough.md holds, against the official memory server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

ROOT = Path(__file__).parents[1]
SERVERS = ROOT / ".tools/node_modules/.bin"
STEP = re.compile(r"```sh\n(.*?)```(?:\s*```text\n(.*?)```)?", re.DOTALL)


@pytest.mark.slow
@pytest.mark.skipif(not (SERVERS / "mcp-server-memory").exists(), reason="the memory server is not in .tools")
async def test_the_walkthrough_does_what_it_says(tmp_path):
    env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), str(SERVERS), os.environ["PATH"]])}

    def shell(command):
        done = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    *steps, (serve, _) = STEP.findall((ROOT / "docs/walkthrough.md").read_text(encoding="utf-8"))
    assert len(steps) + 1 <= 5
    for command, shown in steps:
        printed = shell(command)
        assert [line for line in shown.splitlines() if line not in printed] == [], printed

    *first_call, _retry, answer, end = steps[-1][0].splitlines()
    assert "done, reward 0" in shell("\n".join([*first_call, answer, end]))

    people = [{"name": name, "entityType": "person", "observations": []} for name in ("Ada", "Grace")]
    async with Client(
        StdioServerParameters(command="sh", args=["-c", f"exec {serve}"], cwd=tmp_path, env=env)
    ) as client:
        assert len((await client.list_tools()).tools) == 9
        created = await client.call_tool("create_entities", {"entities": people})
    assert json.loads(created.content[0].text) == {"result": people[1:], "failed": people[:1]}
