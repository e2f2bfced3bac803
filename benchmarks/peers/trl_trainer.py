"""TRL's GRPOTrainer as examples/trl_grpo.py sets it up, made to draw the tokens that simrl drew."""

import sys
import time
from collections import defaultdict, deque
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measuring import Cost, measured
from transformers import LogitsProcessorList, PrinterCallback, TrainerCallback
from trl import GRPOTrainer

from simrl.rollout.policy_format import PolicyFormat

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import trl_grpo as example


class Dictation:
    """Leaves one token possible at each draw. Every forward pass and draw still happens."""

    def __init__(self, tokenizer, tools):
        self.spent_s = 0.0
        self._tokenizer, self._parse = tokenizer, tokenizer.parse_response
        self._chat, self._tools = PolicyFormat(tokenizer), tools
        self._turns_after = defaultdict(deque)
        self._readings = {}

    def expect(self, rollouts):
        started = time.process_time()
        for _, tokens in rollouts:
            start = 0
            for sampled, run in groupby(tokens.mask):
                ids = tokens.ids[start : start + len(list(run))]
                if sampled:
                    self._turns_after[tuple(tokens.ids[:start])].append(ids)
                    self._readings[tuple(ids)] = self._chat.read(ids[:-1], self._tools, is_first=False)
                start += len(ids)
        self.spent_s += time.process_time() - started

    def parse(self, ids):
        """TRL parses the turn, and then gets simrl's reading, since the two differ on malformed calls."""
        with suppress(ValueError, TypeError):
            self._parse(ids)
        reading = self._readings.get(tuple(ids))  # A turn that ran out of tokens has none.
        if reading is None or not reading.calls:
            return {"role": "assistant", "content": reading.answer if reading else ""}
        functions = [{"name": "close_issues", "arguments": {"ids": call}} for call in reading.calls]
        return {"role": "assistant", "tool_calls": [{"type": "function", "function": f} for f in functions]}

    def generate(self, generate, input_ids, attention_mask, **options):
        started = time.process_time()
        contexts = (
            tuple(ids[-size:]) for ids, size in zip(input_ids.tolist(), attention_mask.sum(1).tolist(), strict=True)
        )
        # An episode that has left simrl's path ends at once.
        turns = [iter(waiting.popleft() if (waiting := self._turns_after[context]) else ()) for context in contexts]
        self.spent_s += time.process_time() - started
        dictate = LogitsProcessorList([lambda _, scores: self._only_the_next(turns, scores)])
        return generate(input_ids=input_ids, attention_mask=attention_mask, logits_processor=dictate, **options)

    def _only_the_next(self, turns, scores):
        started = time.process_time()
        tokens = torch.tensor([[next(turn, self._tokenizer.eos_token_id)] for turn in turns])
        scores = torch.full_like(scores, -torch.inf).scatter_(1, tokens, 0)
        self.spent_s += time.process_time() - started
        return scores


class RecordingTrainer(GRPOTrainer):
    def _generate(self, prompts):
        result = super()._generate(prompts)
        self.written = result[:3]
        return result


def train(policy, tasks, expected, micro_batch, *, untimed, lora=None):
    """The cost of the steps after the `untimed` ones, less the dictation's, and each step's ids, masks and rewards."""
    tokenizer = example.load_tokenizer(policy)
    dictation, outcomes, timing = Dictation(tokenizer, tasks[0].tools), [], ExitStack()
    tokenizer.parse_response = dictation.parse
    drawn = {(task.id, task.seed): task for task in tasks}

    class Tracker(example.Tracker):
        def reset(self, task, seed, **_):
            self._begin(drawn[task, seed])  # Drawing tasks is outside the measure on both sides.

        def _call(self, name, ids):
            return example.wait(self._environment.step(ids)).observation  # `Dictation.parse` put a whole call there.

    def reward(**arguments):
        rewards = example.reward(**arguments)
        episodes = zip(*trainer.written, rewards, strict=True)
        outcomes.append([(prompt + ids, [0] * len(prompt) + mask, score) for prompt, ids, mask, score in episodes])
        return rewards

    class Steps(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == untimed:
                dictation.spent_s, self.cost = 0.0, timing.enter_context(measured())
            dictation.expect(expected[state.global_step])

        def on_step_end(self, args, state, control, **_):
            if state.global_step == len(expected):
                timing.close()

    with TemporaryDirectory() as output:
        settings = example.configure(
            output,
            len(expected),
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=len(expected[0]) // micro_batch,
            shuffle_dataset=False,
            logging_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            model_init_kwargs={"dtype": "float32"},
        )
        trainer = RecordingTrainer(
            policy,
            reward_funcs=reward,
            args=settings,
            train_dataset=example.as_dataset(tasks),
            processing_class=tokenizer,
            environment_factory=Tracker,
            callbacks=[steps := Steps()],
            peft_config=lora,
        )
        # The scenario's own words for its tools, in place of those from the example's docstrings.
        trainer._env_tools = {name: [tool.as_function() for tool in tasks[0].tools] for name in trainer._env_tools}
        trainer.remove_callback(PrinterCallback)
        trainer.model.generate = partial(dictation.generate, trainer.model.generate)
        trainer.train()
    return Cost(steps.cost.wall_s - dictation.spent_s, steps.cost.cpu_s - dictation.spent_s), outcomes
