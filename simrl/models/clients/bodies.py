"""The bodies of the OpenAI chat API, as servers really send and take them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field, NonNegativeInt, PositiveInt

from simrl.core.calls import Call
from simrl.core.text import encodable
from simrl.models.chat import Completion, Message, ModelSettings

# Only for servers that report no usage, so that a token budget still ends the run.
_CHARACTERS_PER_TOKEN = 4
_OUT_OF_TOKENS = ("length", "max_tokens", "MAX_TOKENS", "model_length", "model_context_window_exceeded")
_BROKEN_OFF = ("abort", "error", "content_filter", "insufficient_system_resource", "network_error")
_BAD_CALL = re.compile(r"malformed_(function_call|tool_use)|unexpected_tool_call", re.IGNORECASE)


def sampling_fields(settings: ModelSettings) -> dict[str, Any]:
    fields = settings.model_dump(include={"temperature", "top_p", "top_k", "max_tokens"}, exclude_none=True)
    fields |= settings.extra_body
    if settings.thinking is not None:
        given = fields.get("chat_template_kwargs") or {}
        fields["chat_template_kwargs"] = {"enable_thinking": settings.thinking, **given}
    return fields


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


class _Kept(BaseModel, extra="allow"):
    """A part of the model's message, which is sent back with any fields that only its provider knows."""


class _Function(_Kept):
    name: str | None = None
    arguments: Any = None


class _ToolCall(_Kept):
    function: _Function


class _Part(_Kept):
    type: str
    text: str = ""


class _Message(_Kept):
    content: str | list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    """OpenRouter's name for what its provider said."""

    @property
    def is_broken_off(self) -> bool:
        is_blank = "message" not in self.model_fields_set and self.finish_reason not in _OUT_OF_TOKENS
        return is_blank or self.finish_reason in _BROKEN_OFF

    @property
    def refused_call(self) -> str:
        """Gemini answers 200, and says here that it could not read the model's call."""
        reasons = (self.finish_reason or "", self.native_finish_reason or "")
        return next((reason for reason in reasons if _BAD_CALL.search(reason)), "")

    @property
    def text(self) -> str:
        content = self.message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content if part.type == "text")
        return encodable(text)

    @property
    def thoughts(self) -> str:
        """vLLM sends `reasoning`, and SGLang `reasoning_content`."""
        sent = self.message.reasoning or self.message.reasoning_content
        return encodable(sent) if isinstance(sent, str) else ""


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    cached_tokens: NonNegativeInt | None = Field(
        None, validation_alias=AliasPath("prompt_tokens_details", "cached_tokens")
    )


class ChatReply(BaseModel):
    choices: Annotated[list[Choice], Field(min_length=1)]
    usage: _Usage | None = None

    @classmethod
    def saying(cls, text: str) -> "ChatReply":
        return cls(choices=[Choice(message=_Message(content=text))])

    def completion(self, messages: Sequence[Message], latency_s: float) -> Completion:
        choice, usage = self.choices[0], self.usage or _Usage()
        functions = [call.function for call in choice.message.tool_calls or ()]
        written = usage.completion_tokens
        return Completion(
            text=choice.text,
            calls=tuple(Call.parse(function.name or "", function.arguments) for function in functions),
            cut_off=choice.finish_reason in _OUT_OF_TOKENS,
            prompt_tokens=usage.prompt_tokens or _estimate(list(messages)),
            cached_tokens=usage.cached_tokens or 0,
            completion_tokens=_estimate(choice.message.model_dump(exclude_none=True)) if written is None else written,
            latency_s=latency_s,
            thoughts=choice.thoughts,
            message=choice.message.model_dump(exclude_unset=True),
        )


def with_refused_call(completion: Completion, reason: str) -> Completion:
    """The model's mistake, as any other server would have passed it on: a call that cannot be read."""
    message = {"role": "assistant", "content": completion.text or "(a tool call that could not be read)"}
    return replace(completion, calls=(Call("", completion.text),), message=message, refused_call=reason)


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
