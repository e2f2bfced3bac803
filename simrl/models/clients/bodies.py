"""The bodies of the OpenAI chat API, as servers really send and take them."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field, NonNegativeInt, PositiveInt

from simrl.core.calls import Call, json_or_text
from simrl.models.chat import Completion, Message, ModelSettings

# Only for servers that report no usage, so that a token budget still ends the run.
_CHARACTERS_PER_TOKEN = 4


def sampling_fields(settings: ModelSettings) -> dict[str, Any]:
    fields = settings.model_dump(include={"temperature", "top_p", "top_k", "max_tokens"}, exclude_none=True)
    if settings.thinking is not None:
        fields["chat_template_kwargs"] = {"enable_thinking": settings.thinking}
    return fields | settings.extra_body


def chat_request(
    messages: Sequence[Message],
    seed: int | None,
    tools: Sequence[Mapping[str, Any]] | None,
    json_schema: Mapping[str, Any] | None,
) -> dict[str, Any]:
    body: dict[str, Any] = {"messages": list(messages)}
    if seed is not None:
        body["seed"] = seed % 2**31  # The most that every server takes.
    if tools:
        body["tools"] = list(tools)
    if json_schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": json_schema}}
    return body


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _ToolCall(BaseModel):
    function: _Function


class _Part(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None

    @property
    def text(self) -> str:
        content = self.message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content if part.type == "text")
        return text.encode(errors="replace").decode()  # Half a surrogate pair is valid JSON, but cannot be stored.

    @property
    def thoughts(self) -> str:
        """vLLM sends `reasoning`, and SGLang `reasoning_content`."""
        sent = self.message.reasoning or self.message.reasoning_content
        return sent.encode(errors="replace").decode() if isinstance(sent, str) else ""


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    cached_tokens: NonNegativeInt | None = Field(
        None, validation_alias=AliasPath("prompt_tokens_details", "cached_tokens")
    )


class ChatReply(BaseModel):
    choices: Annotated[list[Choice], Field(min_length=1)]
    usage: _Usage | None = None

    def completion(self, messages: Sequence[Message], latency_s: float) -> Completion:
        choice, usage = self.choices[0], self.usage or _Usage()
        functions = [call.function for call in choice.message.tool_calls or ()]
        written = usage.completion_tokens
        return Completion(
            text=choice.text,
            calls=tuple(Call.parse(function.name, function.arguments) for function in functions),
            cut_off=choice.finish_reason == "length",
            prompt_tokens=usage.prompt_tokens or _estimate(list(messages)),
            cached_tokens=usage.cached_tokens or 0,
            completion_tokens=_estimate(choice.message.model_dump(exclude_none=True)) if written is None else written,
            latency_s=latency_s,
            thoughts=choice.thoughts,
        )


def _estimate(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False)) // _CHARACTERS_PER_TOKEN


class ListedModel(BaseModel):
    id: str
    context_length: NonNegativeInt | None = Field(
        None, validation_alias=AliasChoices("max_model_len", "context_length", "context_window")
    )


class ModelList(BaseModel):
    data: list[ListedModel]


class TokenCount(BaseModel):
    count: PositiveInt


def error_message(body: str) -> str:
    """What an error response says, out of whichever envelope the server put it in."""
    value = json_or_text(body)
    while isinstance(value, dict) and (key := next((k for k in ("error", "message", "detail") if value.get(k)), None)):
        value = value[key]
    return value if isinstance(value, str) else body
