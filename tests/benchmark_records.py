"""Records in AgentWorldBench's format, and what a scripted judge says of them."""

import json

from simrl.worldmodel.bench.judge import DIMENSIONS


def verdict(*scores):
    """A judge's reply, with five scores or one for all."""
    named = dict(zip(DIMENSIONS, scores * 5 if len(scores) == 1 else scores, strict=True))
    body = json.dumps({"strengths": ["tidy"], "weaknesses": ["wrong id"], "scores": named})
    return f"I compared them.\n<final_evaluation>\n```json\n{body}\n```\n</final_evaluation>"
