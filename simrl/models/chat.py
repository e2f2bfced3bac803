"""A chat model, on OpenAI-compatible servers or in process: its settings, and what its users may ask of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Protocol, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from simrl.core.calls import Call
from simrl.core.errors import EnvironmentFailure
from simrl.core.files import is_file
from simrl.core.validation import Model, Name, Operational

Message = Mapping[str, Any]


class LaunchSettings(Model):
    """vLLM replicas that a run starts on its Ray cluster, and stops at its end."""

    model: Name
    """A name on the model hub, or a folder that every node can read."""
    replicas: Operational[PositiveInt] = 1
    gpus: Operational[NonNegativeInt] = 1
    """For each replica, and so its tensor-parallel size. 0 is for a CPU build of vLLM."""
    executable: Operational[Name] = "vllm"
    arguments: tuple[Name, ...] = ()
    """Further arguments of `vllm serve`."""
    env: Operational[dict[str, Name]] = Field(default_factory=dict)
    startup_timeout_s: Operational[PositiveFloat] = 1800


class ModelSettings(Model):
    """Where a model is and how to sample it. A sampling setting left at None is the server's to choose."""

    urls: Operational[tuple[str, ...]] = ()
    """The base URL of each replica. With any, nothing is launched."""
    path: Name | None = None
    """A Hugging Face folder, which each process that asks the model loads and runs itself."""
    name: Name | None = None
    """By default, the one that `/models` lists."""
    api_key_env: Operational[str | None] = None
    """The environment variable that holds the key."""

    temperature: NonNegativeFloat | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    thinking: bool | None = None
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Further fields of every request, for what only one provider knows."""

    timeout_s: Operational[PositiveFloat] = 600
    """For one request, not counting its wait for a turn."""
    retries: Operational[NonNegativeInt] = 5
    backoff_s: Operational[NonNegativeFloat] = 0.25
    """The wait before the first retry, which doubles with each further one."""
    concurrency: Operational[PositiveInt] = 256
    """Requests in flight to each replica, from each process."""
    token_budget: Operational[PositiveInt | None] = None
    """Prompt and completion tokens together."""
    context_length: PositiveInt | None = None
    """By default, what the server reports."""
    launch: LaunchSettings | None = None

    @property
    def configured(self) -> bool:
        return bool(self.urls or self.path or self.launch)

    @field_validator("urls", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str) else value

    @field_validator("urls")
    @classmethod
    def _base_urls(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(_base_url, urls)))

    @field_validator("extra_body", mode="before")
    @classmethod
    def _further_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            raise ValueError('expected an object of request fields, such as {"reasoning_effort": "low"}')
        if fields.get("stream"):
            raise ValueError("simrl reads whole replies, so `stream` must stay off")
        if not isinstance(fields.get("chat_template_kwargs"), Mapping | None):
            raise ValueError("`chat_template_kwargs` is an object")
        return fields

    @field_validator("path")
    @classmethod
    def _model_folder(cls, path: str | None) -> str | None:
        if path is None:
            return None
        folder = Path(path).expanduser()
        if not is_file(folder / "config.json"):
            raise ValueError(
                "expected a Hugging Face folder, which holds config.json, "
                f"or a base URL such as http://localhost:8000/v1, not {path.rpartition('@')[2].partition('?')[0]!r}"
            )
        return str(folder.resolve())

    @model_validator(mode="after")
    def _in_one_place(self) -> Self:
        if self.path and (self.urls or self.launch):
            raise ValueError("a model with a `path` runs in process, so it takes no `urls` and no `launch`")
        return self

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        # The value is not quoted, since the likely mistake is to give the key itself.
        if name is not None and not (name.isidentifier() and name.isascii() and name.isupper()):
            raise ValueError("expected the name of an environment variable, such as MY_API_KEY, and not the key")
        return name


def _base_url(url: str) -> str:
    url = url.strip()
    if any(mark in url for mark in "@?#"):
        raise ValueError("a URL may hold no user, password or query; name the key's variable in api_key_env")
    parts = urlsplit(url)
    is_one_url = url.isprintable() and not set(url) & set(" ,")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not is_one_url:
        raise ValueError(f"expected a base URL such as http://localhost:8000/v1, not {url!r}")
    return url.rstrip("/").removesuffix("/chat/completions")


@dataclass(frozen=True)
class Completion:
    text: str
    """Without the thoughts that the server sent apart. An inline `<think>` block is still there."""
    calls: tuple[Call, ...] = ()
    cut_off: bool = False
    """The reply ran out of tokens, so its text and calls are incomplete."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    latency_s: float = 0.0
    thoughts: str = ""
    """What the server sent apart as the model's reasoning."""
    message: Message = field(default_factory=dict)
    """As the server sent it, with every field. Some need their signatures and reasoning back in the history."""
    refused_call: str = ""
    """Why the server would not pass on a call that the model wrote. `calls` then holds one that has no name."""


class ContextOverflow(EnvironmentFailure):
    """The messages do not fit the model's context."""


class ChatModel(Protocol):
    """Any method may raise `EnvironmentFailure` once its retries are spent, or `RunFailure` when none could help."""

    async def complete(
        self,
        messages: Sequence[Message],
        *,
        key: str,
        seed: int | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        json_schema: Mapping[str, Any] | None = None,
        meter: Counter[str] | None = None,
    ) -> Completion:
        """Requests with one `key` go to one replica, from every process, so that they share its prefix cache.

        `tools` are in the shape of `Tool.as_function`. What is spent, on failed tries too, is added to `meter`.
        Null content is retried, unless the reply is cut off or `tools` were offered.
        """

    async def name(self) -> str: ...

    async def context_length(self) -> int | None:
        """None where neither the settings nor the server say."""

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        """None where the server cannot tell."""

    async def close(self) -> None: ...
