"""Train on a scenario with TRL's GRPOTrainer: `python examples/trl_grpo.py MODEL OUTPUT [STEPS]`.

It needs `pip install trl jmespath`. MODEL is a chat model that calls tools, such as Qwen/Qwen3-0.6B, or the tiny policy
in the `start` folder of any run on `mcp_perturb`. TRL samples and learns; simrl draws the tasks and their faults,
answers the calls and grades. TRL reports its use to Hugging Face unless HF_HUB_DISABLE_TELEMETRY=1 is set.
"""

import asyncio
import sys
from contextlib import AsyncExitStack
from itertools import count, islice

import torch
from datasets import Dataset
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import add_response_schema

import simrl

GROUPS, GROUP_SIZE = 8, 8
SCENARIO = simrl.load_scenario("mcp_perturb")

# An Environment is asynchronous, and TRL's `reset` is not.
wait = asyncio.new_event_loop().run_until_complete
environments = AsyncExitStack()


class Tracker:
    """TRL makes one for each rollout, and offers its public methods to the policy as tools."""

    def __init__(self) -> None:
        self._environment = wait(environments.enter_async_context(simrl.EnvironmentSpec(SCENARIO).opened()))

    def reset(self, task: str, seed: int, **_: object) -> None:
        self._begin(simrl.make_task(SCENARIO, task, seed))

    def list_issues(self, label: str, cursor: str | None = None) -> str:
        """List the open issues that carry a label, lowest id first.

        Args:
            label: The label.
            cursor: To continue a paged reply, the cursor that it gave.
        """
        return self._call("list_issues", label=label, cursor=cursor)

    def close_issues(self, ids: list[int]) -> str:
        """Close issues. Answers with the ones that were closed.

        Args:
            ids: The issues.
        """
        return self._call("close_issues", ids=ids)

    def assign_issues(self, ids: list[int], assignee: str) -> str:
        """Assign issues to a member of the team. Answers with the ones that were assigned.

        Args:
            ids: The issues.
            assignee: The member.
        """
        return self._call("assign_issues", ids=ids, assignee=assignee)

    def _begin(self, task: simrl.Task) -> None:
        self._has_failed = False
        wait(self._environment.reset(task))

    def _call(self, name: str, **arguments: object) -> str:
        try:
            return wait(self._environment.step(simrl.Call(name, arguments))).observation
        except simrl.EnvironmentFailure:
            self._has_failed = True  # TRL shows any exception to the policy, and goes on.
            raise

    def _reward(self, answer: str) -> float | None:
        """None keeps an episode whose environment broke out of its group's baseline."""
        return None if self._has_failed else wait(self._environment.grade(answer)).reward


def reward(environments: list[Tracker], completions: list[list[dict]], **_: object) -> list[float | None]:
    answers = [messages[-1]["content"] for messages in completions]
    return [tracker._reward(answer) for tracker, answer in zip(environments, answers, strict=True)]


def as_dataset(tasks: list[simrl.Task]) -> Dataset:
    """The rollouts of a group share a row, and so a seed, a state and a fault schedule."""
    return Dataset.from_list(
        [{"prompt": [{"role": "user", "content": task.prompt}], "task": task.id, "seed": task.seed} for task in tasks]
    )


def load_tokenizer(model: str):
    tokenizer = AutoTokenizer.from_pretrained(model)
    try:
        return add_response_schema(tokenizer)
    except ValueError:  # TRL does not know this chat template, so it is told how to read Hermes-style calls.
        call = {"x-parser": "json", "x-parser-args": {"transform": "{type: 'function', function: @}"}, "type": "any"}
        tokenizer.response_schema = {
            "x-regex": r"^(?P<content>.*?)(?P<tool_calls><tool_call>.*)?$",
            "type": "object",
            "properties": {
                "role": {"const": "assistant"},
                "content": {"type": "string"},
                "tool_calls": {"type": "array", "x-regex-iterator": r"<tool_call>(.*?)</tool_call>", "items": call},
            },
        }
        return tokenizer


def configure(output: str, steps: int, **changes: object) -> GRPOConfig:
    has_gpu = torch.cuda.is_available()
    settings = {
        "per_device_train_batch_size": GROUP_SIZE,
        "gradient_accumulation_steps": GROUPS,
        "num_generations": GROUP_SIZE,
        "max_tool_calling_iterations": SCENARIO.limits.calls,
        "max_completion_length": 1024,
        "learning_rate": 3e-4,  # For the tiny policy. A pretrained model wants about 1e-6.
        "use_cpu": not has_gpu,
        "bf16": has_gpu,
        "gradient_checkpointing": has_gpu,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }
    return GRPOConfig(output, max_steps=steps, **settings | changes)


def main(model: str, output: str, steps: int, **changes: object) -> list[dict]:
    drawn = (simrl.make_task(SCENARIO, task.id, seed) for seed in count() for task in SCENARIO.tasks)
    tasks = list(islice((task for task in drawn if task.split == "train"), steps * GROUPS))
    trainer = GRPOTrainer(
        model,
        reward_funcs=reward,
        args=configure(output, steps, **changes),
        train_dataset=as_dataset(tasks),
        processing_class=load_tokenizer(model),
        environment_factory=Tracker,
    )
    try:
        trainer.train()
    finally:
        wait(environments.aclose())
    trainer.save_model()
    return trainer.state.log_history


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 120)
