"""Records in AgentWorldBench's format, and what a scripted judge says of them."""

import json

from simrl.worldmodel.bench.judge import DIMENSIONS


def verdict(*scores):
    """A judge's reply, with five scores or one for all."""
    named = dict(zip(DIMENSIONS, scores * 5 if len(scores) == 1 else scores, strict=True))
    body = json.dumps({"strengths": ["tidy"], "weaknesses": ["wrong id"], "scores": named})
    return f"I compared them.\n<final_evaluation>\n```json\n{body}\n```\n</final_evaluation>"


def record(trajectory, turn=2, task="mcp", **changes):
    """Its trajectory has a turn more than is asked about, which no model may be shown."""
    prompts = [f"### Turn {number}\n**Action:**\ncall {trajectory}.{number}" for number in range(1, turn + 2)]
    return {
        "task": task,
        "id": trajectory,
        "system_str": "Simulate.",
        "prompt": prompts,
        "response": [f"**Environment Observation:**\ntruth {trajectory}.{n}" for n in range(1, turn + 2)],
        "current_prompt": prompts[turn - 1],
        "turn_idx": turn,
        "total_turns": turn + 1,
    } | changes


def save(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path


def load(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line]
