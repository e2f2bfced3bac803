"""A model's chat template, as the tokens that go between the ones that the model samples.

The conversation is never rendered again. So sampled tokens are never encoded again, and a template that
drops earlier thoughts cannot change the context that a token was sampled in.
"""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from simrl.core.calls import Tool, to_json
from simrl.models.chat_format import ASSISTANT, REPLY, USER, ChatFormat, TemplateRefusal
from simrl.rollout.tool_calls import CLOSE, OPEN

_SEAM = "simrl-seam-5f1c9a"

_TOOL_GUIDE = f"""You can use the tools below. To call one, write:
{OPEN}
{{"name": "the tool", "arguments": {{"key": "value"}}}}
{CLOSE}
Its reply comes back in <tool_response> tags. When the task is done, answer without calling a tool.

"""


class PolicyFormat(ChatFormat):
    def __init__(self, tokenizer: Any, template_options: dict[str, Any] | None = None) -> None:
        template = tokenizer.chat_template and tokenizer.get_chat_template(tools=[{}])
        super().__init__(tokenizer, {"chat_template": template} | (template_options or {}))
        self.stop_ids = frozenset({self.end_of_turn})
        """The tokens with which the template ends a turn."""
        # A template with no notion of tools, or another notation for them, is taught Hermes's by a system prompt.
        self._knows_tools = OPEN in template
        first_characters = (f"{re.escape(t[0])}(?={re.escape(t[1:])})" for t in self.added_tokens)
        self._added_token = re.compile("|".join(first_characters) or "(?!)")
        # The rollouts of a group share their prompt, and much of what they read.
        self._render_prompt = lru_cache(maxsize=64)(self._prompt)
        self._render_results = lru_cache(maxsize=1024)(self._results)

    def prompt(self, text: str, tools: Sequence[Tool]) -> list[int]:
        """From the start to the first token that the model writes."""
        return list(self._render_prompt(text, to_json([tool.as_function() for tool in tools])))

    def results(self, observations: Sequence[str]) -> tuple[int, ...]:
        """From the end of the model's text, its end-of-turn token included, to the next token that it writes."""
        return self._render_results(tuple(observations))

    def _prompt(self, text: str, functions_json: str) -> list[int]:
        text, functions = self._inert(text), self._inert(json.loads(functions_json))
        if self._knows_tools:
            return self._encode(self.render([{"role": "user", "content": text}], tools=functions))
        guide = _TOOL_GUIDE + "\n".join(to_json(function["function"]) for function in functions)
        try:
            return self._encode(self.render([{"role": "system", "content": guide}, {"role": "user", "content": text}]))
        except TemplateRefusal:  # It has no system role.
            return self._encode(self.render([{"role": "user", "content": f"{guide}\n\n{text}"}]))

    def _results(self, observations: tuple[str, ...]) -> tuple[int, ...]:
        # The tags around a result are plain text to many tokenizers, so a seam would not hide them.
        texts = [self._inert(re.sub("<(?=/?tool_response>)", "&lt;", text)) for text in observations]
        if self._knows_tools:
            replies = [{"role": "tool", "content": text} for text in texts]
        else:
            replies = [{"role": "user", "content": "\n".join(f"<tool_response>\n{t}\n</tool_response>" for t in texts)}]
        messages = [USER, ASSISTANT, *replies]
        return tuple(self._encode(self.render(messages).partition(REPLY)[2]))

    def _inert(self, value: Any) -> Any:
        """Put a seam inside anything that spells a control token. `_encode` cuts there, so it stays text."""
        if isinstance(value, dict):
            return {self._inert(key): self._inert(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._inert(item) for item in value]
        if isinstance(value, str):
            return self._added_token.sub(lambda match: match[0] + _SEAM, value.encode(errors="replace").decode())
        return value

    def _encode(self, text: str) -> list[int]:
        return [token for part in text.split(_SEAM) for token in self.encode(part)]
