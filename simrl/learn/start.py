"""What is known of a starting policy without loading its weights."""

from dataclasses import dataclass
from typing import Self

from simrl.core.errors import InputError
from simrl.learn.settings import PolicySettings
from simrl.models.local.policy import Pretrained, read_pretrained
from simrl.rollout.policy_format import PolicyFormat
from simrl.rollout.token_policy import TokenLimits
from simrl.scenario.tasks import Task

TURN_TOKENS = 1024


@dataclass(frozen=True)
class Start(Pretrained):
    chat: PolicyFormat
    limits: TokenLimits

    @classmethod
    def of(cls, source: str, settings: PolicySettings) -> Self:
        model = read_pretrained(source)
        default = TURN_TOKENS if settings.model else model.generation_config.max_new_tokens
        limits = TokenLimits(model.context(settings.context), settings.turn_tokens or default)
        return cls(**vars(model), chat=PolicyFormat(model.tokenizer, settings.template), limits=limits)

    def prompt_tokens(self, task: Task) -> int:
        """Raises InputError if they leave no room."""
        if (needed := len(self.chat.prompt(task.prompt, task.tools, task.system))) >= self.limits.context:
            raise InputError(
                f"the prompt and tools of task {task.id!r} take {needed} tokens, and the policy's context is "
                f"{self.limits.context}; raise policy.context, or narrow the task's tools"
            )
        return needed
