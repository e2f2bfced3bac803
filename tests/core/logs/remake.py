"""Writes the samples beside it: one conversation, as the real SDKs, instrumentations and exporters save it.

The model is a script behind a mock transport, so nothing is sent. In an environment of its own:

    pip install httpx openai anthropic opentelemetry-exporter-otlp-json-file opentelemetry-instrumentation-anthropic \
        opentelemetry-instrumentation-openai-v2 opentelemetry-util-genai==0.4b0
    python remake.py SAMPLE

`otel_flat` needs opentelemetry-instrumentation-anthropic 0.40, which numbers its attributes.
"""

import json
import os
import sys
from pathlib import Path

import anthropic
import httpx2
import openai

SYSTEM = "You work for a bike shop."
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOL = {"name": "get_order", "description": "One order."}
SAYS = ["Where is my order?", "It is 17."]
STEPS = ["Which order?", {"id": 17}, {"id": 17}, "It has shipped."]
REPLIES = ["503 Service Unavailable", '{"status": "shipped"}']


def client(kind, wrap):
    steps = iter(enumerate(STEPS))
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=wrap(*next(steps))))
    return kind(api_key="none", base_url="http://localhost", http_client=httpx2.Client(transport=transport))


def call_id(number):
    return f"call_Zq81mfTb0xkLw3Hd{number}"


def openai_chat(save, run_tool):
    def wrap(number, step):
        call = {"name": TOOL["name"], "arguments": json.dumps(step)}
        calls = [{"id": call_id(number), "type": "function", "function": call}]
        message = {"role": "assistant"} | ({"content": step} if isinstance(step, str) else {"tool_calls": calls})
        choice = {"index": 0, "message": message, "finish_reason": "stop" if isinstance(step, str) else "tool_calls"}
        head = {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": 1_800_000_000 + 10 * number}
        return head | {"model": "m", "choices": [choice]}

    api, messages = client(openai.OpenAI, wrap), [{"role": "system", "content": SYSTEM}]
    for said in SAYS:
        messages.append({"role": "user", "content": said})
        while messages[-1]["role"] != "assistant" or messages[-1].get("tool_calls"):
            tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
            request = {"model": "m", "messages": messages, "tools": tools}
            save(request, response := api.chat.completions.create(**request))
            messages.append(response.choices[0].message.model_dump(exclude_none=True))
            for call in response.choices[0].message.tool_calls or ():
                messages.append({"role": "tool", "tool_call_id": call.id, "content": run_tool(call.id)})


def openai_responses(save, run_tool):
    def wrap(number, step):
        text = [{"type": "output_text", "text": step, "annotations": []}]
        said = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": text}
        call = {"type": "function_call", "id": f"fc_{number}", "call_id": call_id(number), "name": TOOL["name"]}
        thought = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
        output = [thought, said if isinstance(step, str) else call | {"arguments": json.dumps(step)}]
        head = {"id": f"resp_{number}", "object": "response", "created_at": 1_800_000_000 + 10 * number}
        return head | {"model": "m", "output": output, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}

    api, earlier = client(openai.OpenAI, wrap), {}
    for new in SAYS:
        while new:
            tools = [{"type": "function", **TOOL, "parameters": SCHEMA}]
            request = {"model": "m", "instructions": SYSTEM, "input": new, "tools": tools} | earlier
            save(request, response := api.responses.create(**request))
            earlier = {"previous_response_id": response.id}
            calls = [item.call_id for item in response.output if item.type == "function_call"]
            new = [{"type": "function_call_output", "call_id": id, "output": run_tool(id)} for id in calls]


def anthropic_messages(save, run_tool):
    def wrap(number, step):
        call = {"type": "tool_use", "id": call_id(number), "name": TOOL["name"], "input": step}
        block, stop = ({"type": "text", "text": step}, "end_turn") if isinstance(step, str) else (call, "tool_use")
        head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "m", "stop_reason": stop}
        return head | {"content": [block], "usage": {"input_tokens": 1, "output_tokens": 1}}

    api, messages = client(anthropic.Anthropic, wrap), []
    system = [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}]
    for new in SAYS:
        while new:
            messages.append({"role": "user", "content": new})
            tools = [TOOL | {"input_schema": SCHEMA}]
            request = {"model": "m", "max_tokens": 99, "system": system, "messages": messages, "tools": tools}
            save(request, response := api.messages.create(**request))
            messages.append({"role": "assistant", "content": [block.model_dump() for block in response.content]})
            results = [(block.id, run_tool(block.id)) for block in response.content if block.type == "tool_use"]
            new = [
                {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": text == REPLIES[0]}
                for id, text in results
            ]


def pairs(file, agent):
    def save(request, response):
        print(json.dumps({"request": request, "response": response.model_dump(mode="json")}), file=file)

    replies = iter(REPLIES)
    agent(save, lambda id: next(replies))


def telemetry(file, agent, capture, *, latest=False, console=False, tool_spans=False):
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = capture
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental" if latest else ""
    from opentelemetry.exporter.otlp.json.file._log_exporter import FileLogExporter
    from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    from opentelemetry.util.genai.handler import TelemetryHandler

    if agent is anthropic_messages:
        from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor as Instrumentor
    else:
        from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor as Instrumentor

    spans, logs = TracerProvider(), LoggerProvider()
    spans.add_span_processor(
        SimpleSpanProcessor(ConsoleSpanExporter(out=file) if console else FileSpanExporter(stream=file))
    )
    logs.add_log_record_processor(
        SimpleLogRecordProcessor(ConsoleLogRecordExporter(out=file) if console else FileLogExporter(stream=file))
    )
    Instrumentor().instrument(tracer_provider=spans, logger_provider=logs, skip_dep_check=True)
    replies, handler = iter(REPLIES), TelemetryHandler(tracer_provider=spans, logger_provider=logs)

    def run_tool(id):
        reply = next(replies)
        if tool_spans:
            invocation = handler.start_tool(TOOL["name"])
            invocation.tool_call_id, invocation.arguments = id, STEPS[1]
            if reply == REPLIES[0]:
                invocation.fail(ConnectionError(reply))
            else:
                invocation.tool_result = reply
                invocation.stop()
        return reply

    with spans.get_tracer("shop").start_as_current_span("support"):
        agent(lambda request, response: None, run_tool)


SAMPLES = {
    "openai_chat.jsonl": lambda file: pairs(file, openai_chat),
    "openai_responses.jsonl": lambda file: pairs(file, openai_responses),
    "anthropic.jsonl": lambda file: pairs(file, anthropic_messages),
    "otel_spans.jsonl": lambda file: telemetry(file, openai_chat, "span_only", latest=True, tool_spans=True),
    "otel_details.jsonl": lambda file: telemetry(file, openai_chat, "event_only", latest=True),
    "otel_events.jsonl": lambda file: telemetry(file, openai_chat, "true"),
    "otel_console.json": lambda file: telemetry(file, openai_chat, "true", console=True),
    "otel_no_content.jsonl": lambda file: telemetry(file, openai_chat, "", latest=True),
    "otel_anthropic.jsonl": lambda file: telemetry(file, anthropic_messages, "true"),
    "otel_flat.jsonl": lambda file: telemetry(file, anthropic_messages, "true"),
}

if __name__ == "__main__":
    (name,) = (name for name in SAMPLES if name.startswith(f"{sys.argv[1]}."))
    with Path(__file__).with_name(name).open("w") as out:
        SAMPLES[name](out)
