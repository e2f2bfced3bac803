"""What clients send and are sent. `/schema` is written from these."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel

from simrl.core.episode import Status
from simrl.scenario.perturbation import Split

Code = Literal[
    "INVALID_JSON", "UNKNOWN_TYPE", "VALIDATION_ERROR", "EXECUTION_ERROR", "CAPACITY_REACHED", "SESSION_ERROR"
]


class Refusal(Exception):
    """An error reply, which OpenEnv's clients raise. It has no reward, and no policy should read it."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    metadata: dict[str, Any] = Field(default_factory=dict, description="Ignored.")


class Reset(_Request):
    seed: Annotated[int, Field(ge=0, lt=2**64)] | None = None
    episode_id: Annotated[str, Field(max_length=255)] | None = None
    task: str | None = None
    split: Split | None = None


class ListTools(_Request):
    type: Literal["list_tools"]


class CallTool(_Request):
    type: Literal["call_tool"]
    tool_name: str
    arguments: Any = Field(default_factory=dict, description="An object, or the JSON text of one.")


class Answer(_Request):
    """The agent's words to the user. They end the episode, unless the user has more to say."""

    type: Literal["answer"]
    text: str = ""


class Step(RootModel[Annotated[ListTools | CallTool | Answer, Field(discriminator="type")]]):
    pass


class ChatMessage(BaseModel):
    role: Literal["system", "user"]
    content: str


class Opening(BaseModel):
    """It lists no tools, since `MCPToolClient` would take it for a list of tools and drop the rest."""

    prompt: str
    messages: list[ChatMessage] = Field(description="The system prompt, if any, and the prompt.")


class ListedTool(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]


class Tools(BaseModel):
    tools: list[ListedTool]


class ToolResult(BaseModel):
    """As OpenEnv's own MCP environments give it."""

    data: str
    content: list[dict[str, str]]
    is_error: bool
    structured_content: dict[str, Any] | None


class ToolReply(BaseModel):
    tool_name: str
    result: ToolResult
    error: None = Field(None, description="A tool's error, injected or not, is a result that the policy should read.")

    @classmethod
    def of(cls, name: str, text: str, is_error: bool = False, structured: dict[str, Any] | None = None) -> "ToolReply":
        content = [{"type": "text", "text": text}]
        result = ToolResult(data=text, content=content, is_error=is_error, structured_content=structured)
        return cls(tool_name=name, result=result, error=None)


class UserReply(BaseModel):
    messages: list[ChatMessage] = Field(description="What the user says next. Empty once the episode is over.")


Observation = Opening | Tools | ToolReply | UserReply


class SessionState(BaseModel):
    """For the trainer. The policy should not see it, since it names the faults and the checks."""

    episode_id: str | None = None
    step_count: int = 0
    task: str | None = None
    task_seed: int | None = Field(None, description="With `task`, what `simrl play` takes to play the same episode.")
    status: Status | None = Field(None, description="Null until the episode is over.")
    reward: float | None = None
    success: bool | None = None
    failed_checks: tuple[str, ...] = ()
    perturbations: tuple[str, ...] = ()
    failure: str | None = None
