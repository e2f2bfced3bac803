"""An episode as an MCP server on stdio. The client takes the agent's seat, and the episode ends when it leaves."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, redirect_stdout
from dataclasses import replace
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from simrl.core.calls import Call, json_or_text
from simrl.core.episode import Episode, Turn
from simrl.envs.protocol import Environment
from simrl.rollout.episode import Action
from simrl.rollout.seat import OVER, SUBMIT_ANSWER, Seat, may_submit, submitted
from simrl.scenario.builtin_tools import EPISODE_IS_OVER
from simrl.scenario.dialects import validator, violation
from simrl.scenario.tasks import Task


async def serve(name: str, environment: Environment, task: Task, on_turn: Callable[[Turn], object]) -> Episode:
    """Serve until standard input closes. If the environment cannot start, nothing is served."""
    # A client has its own budget, and would take a server that stops at the fiftieth call for a broken one.
    task = replace(task, limits=task.limits.model_copy(update={"calls": sys.maxsize}))
    with redirect_stdout(sys.stderr):
        seat = Seat(environment, task)
        await seat.ready()
    if not seat.episode.done():
        server = _server(name, task, seat, on_turn)
        async with stdio_server() as wire, _answering_before_leaving(*wire) as (requests, replies):
            with redirect_stdout(sys.stderr):
                await server.run(requests, replies, server.create_initialization_options())
                while not seat.episode.done():  # A client that has left answers each of the user's turns with nothing.
                    await seat.take(Action())
    return seat.episode.result()


def tool_result(turn: Turn, output_schema: dict[str, Any] | None) -> types.CallToolResult:
    """A client refuses a reply without `structuredContent` from a tool that has an output schema."""
    result = types.CallToolResult(content=[types.TextContent(text=turn.observation)], is_error=turn.is_error)
    if output_schema and not turn.is_error:
        parsed = json_or_text(turn.observation)
        # SDKs wrap a list or a text in an object of one key, and a twin answers with what is inside.
        wrapped = [{key: value} for key in output_schema.get("properties", ()) for value in (parsed, turn.observation)]
        readings = [reading for reading in (turn.structured, parsed, *wrapped) if isinstance(reading, dict)]
        schema = validator(output_schema)
        result.structured_content = next((reading for reading in readings if not violation(schema, reading)), None)
    return result


def _server(name: str, task: Task, seat: Seat, on_turn: Callable[[Turn], object]) -> Server[Any]:
    # To most clients, a schema of anything but an object spoils the whole list of tools.
    output_schemas = {t.name: t.output_schema for t in task.tools if (t.output_schema or {}).get("type") == "object"}
    # MCP has no way for a client to answer, which a user who has more to say waits for.
    is_conversation = task.user is not None and may_submit(task.tools)

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema={"type": "object"} | tool.parameters,  # MCP insists on the type.
                    output_schema=output_schemas.get(tool.name),
                )
                for tool in (*task.tools, *[SUBMIT_ANSWER] * is_conversation)
            ]
        )

    async def call_tool(_: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        call = Call(request.name, request.arguments or {})
        if is_conversation and call.name == SUBMIT_ANSWER.name:
            reply = await seat.take(Action(answer=submitted(call)))
        else:
            reply = await seat.take(Action((call,)))
        if isinstance(reply, Turn):
            on_turn(reply)
            return tool_result(reply, output_schemas.get(call.name))
        if reply is None and (failure := seat.episode.result().failure):
            # Not a tool's error, which an agent would take for one of the scenario's faults.
            raise MCPError(types.INTERNAL_ERROR, f"The environment failed: {failure}")
        gave_up = reply is None and any(turn.ends_episode for turn in seat.episode.result().turns)
        text = EPISODE_IS_OVER if gave_up else OVER if reply is None else reply
        return tool_result(Turn(call.name, call.arguments, text, is_error=gave_up), None)

    async def list_prompts(*_: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[types.Prompt(name=task.id, description="The task to carry out.")])

    async def get_prompt(_: object, request: types.GetPromptRequestParams) -> types.GetPromptResult:
        if request.name != task.id:
            raise MCPError(types.INVALID_PARAMS, f"The only prompt is {task.id!r}.")
        message = types.PromptMessage(role="user", content=types.TextContent(text=task.prompt))
        return types.GetPromptResult(messages=[message])

    return Server(
        name,
        instructions=task.system or None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
    )


@asynccontextmanager
async def _answering_before_leaving(wire_in: Any, wire_out: Any) -> AsyncIterator[tuple[Any, Any]]:
    """The SDK drops the requests in hand when input ends, so a piped file would get no replies. Hold the end back."""
    to_server, requests = anyio.create_memory_object_stream[SessionMessage | Exception]()
    replies, from_server = anyio.create_memory_object_stream[SessionMessage]()
    unanswered: set[str] = set()
    progress = asyncio.Event()

    async def pass_in() -> None:
        async with wire_in, to_server:
            async for item in wire_in:
                match getattr(item, "message", None):
                    case types.JSONRPCRequest(id=request):
                        unanswered.add(str(request))
                    case types.JSONRPCNotification(method="notifications/cancelled", params={"requestId": request}):
                        unanswered.discard(str(request))
                await to_server.send(item)
            while unanswered:
                progress.clear()
                await progress.wait()

    async def pass_out() -> None:
        async with from_server, wire_out:
            async for item in from_server:
                await wire_out.send(item)
                if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
                    unanswered.discard(str(item.message.id))
                    progress.set()

    async with anyio.create_task_group() as relays, replies:
        relays.start_soon(pass_in)
        relays.start_soon(pass_out)
        yield requests, replies
