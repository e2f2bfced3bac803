"""What is known of a starting policy without loading its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from simrl.core.errors import InputError
from simrl.learn.settings import PolicySettings
from simrl.models.policy import weights_sha256
from simrl.rollout.chat_format import ChatFormat
from simrl.rollout.token_policy import TokenLimits
from simrl.scenario.tasks import Task

TURN_TOKENS = 1024


@dataclass(frozen=True)
class Start:
    source: str
    """A folder, or a name on the hub."""
    config: Any
    tokenizer: Any
    chat: ChatFormat
    limits: TokenLimits

    @classmethod
    def of(cls, source: str, settings: PolicySettings) -> Self:
        if Path(source).is_absolute() and not Path(source, "config.json").is_file():
            raise InputError(f"cannot load the policy {source!r}: this is not a folder with a config.json")
        try:
            config, tokenizer = AutoConfig.from_pretrained(source), AutoTokenizer.from_pretrained(source)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load the policy {source!r}: {str(error).splitlines()[0]}") from None
        longest = getattr(config.get_text_config(), "max_position_embeddings", settings.context)
        usual = TURN_TOKENS if settings.model else GenerationConfig.from_pretrained(source).max_new_tokens
        limits = TokenLimits(min(settings.context, longest), settings.turn_tokens or usual)
        return cls(source, config, tokenizer, ChatFormat(tokenizer, settings.template), limits)

    def identity(self) -> str:
        """A hash of its weights, or its name and commit."""
        folder = Path(self.source)
        return weights_sha256(folder) if folder.is_dir() else f"{self.source}@{self.config._commit_hash}"

    def prompt_tokens(self, task: Task) -> int:
        """Raises InputError if they leave no room."""
        if (needed := len(self.chat.prompt(task.prompt, task.tools))) >= self.limits.context:
            raise InputError(
                f"the prompt and tools of task {task.id!r} take {needed} tokens, and the policy's context is "
                f"{self.limits.context}; raise policy.context, or narrow the task's tools"
            )
        return needed
