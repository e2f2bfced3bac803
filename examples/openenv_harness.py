"""Sessions for OpenEnv's harness, which TRL's AsyncGRPO adapter drives. It needs `openenv`, and no simrl.

Start `simrl serve SCENARIO --openenv`, and pass `harness_session_factory=lambda: SimrlSessions(URL)` and
`harness_adapter=MCPHarnessAdapter()`. TRL gives a group's rollouts one seed, and so one task and one fault schedule.
"""

from openenv.core.env_server.mcp_types import Tool
from openenv.core.generic_client import GenericEnvClient
from openenv.core.harness import ResourceSession, ResourceSessionFactory, ToolResult, VerifyResult


class SimrlSession(ResourceSession):
    def __init__(self, url: str, seed: int | None, episode_id: str | None) -> None:
        self._client = GenericEnvClient(base_url=url).sync()
        try:
            self._opening = self._client.reset(seed=seed, episode_id=episode_id).observation
        except Exception:
            self.close()
            raise

    def initial_messages(self) -> list[dict]:
        return self._opening["messages"]

    def list_tools(self) -> list[Tool]:
        return [Tool(**tool) for tool in self._client.step({"type": "list_tools"}).observation["tools"]]

    def call_tool(self, name: str, arguments: dict) -> ToolResult:
        step = self._client.step({"type": "call_tool", "tool_name": name, "arguments": arguments})
        result = step.observation["result"]
        return ToolResult(data=result["data"], done=step.done, error=result["data"] if result["is_error"] else None)

    def verify(self, transcript: list[dict], final_state: object = None) -> VerifyResult:
        """The harness stops at the first message with no call, or when it runs out of turns."""
        last = transcript[-1]
        step = self._client.step({"type": "answer", "text": (last["role"] == "assistant" and last["content"]) or ""})
        while not step.done:  # The user had more to say, and gets no answer.
            step = self._client.step({"type": "answer"})
        return VerifyResult(env_reward=step.reward, done=True)

    def close(self) -> None:
        self._client.close()


class SimrlSessions(ResourceSessionFactory):
    def __init__(self, url: str) -> None:
        self._url = url

    def create(self, task: object, seed: int | None = None, episode_id: str | None = None) -> SimrlSession:
        """The seed picks the task, so the dataset's own prompts are not used."""
        return SimrlSession(self._url, seed, episode_id)
