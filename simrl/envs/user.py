"""A model plays the user of a conversation. It reads the agent's answers, and never its calls, prompt or checks."""

from collections.abc import Sequence

from simrl.core.episode import Message
from simrl.core.errors import EnvironmentFailure, RunFailure
from simrl.envs.protocol import Meter
from simrl.models import chat
from simrl.models.replies import ask, inert, restored
from simrl.models.spending import RoleMeter
from simrl.scenario.tasks import Task

END = "[END]"

_INSTRUCTIONS = """\
You are a person who is writing to an assistant for help. You are not the assistant, and you cannot do its work.

What you want: {goal}
{facts}
Write only your next message, in one or two short sentences. Answer what the assistant asks. If you do not know \
something, say so, and never make it up. Once you have what you want, or the assistant has said that it cannot be \
done, write {end} and nothing else."""
_FACTS = "\nWhat you know. Tell each only when you are asked for it:\n"
_GREETING = "Hello. How can I help you?"
"""Many chat templates refuse a conversation that the model begins."""
_SILENCE = "(The assistant says nothing.)"


class UserModel:
    def __init__(self, model: chat.ChatModel, meter: Meter) -> None:
        self._model = model
        self._meter = meter

    def reset(self, task: Task) -> None:
        self._task = task
        self._has_left = False

    async def reply(self, said: Sequence[Message], answer: str) -> str | None:
        """`said` lies between the prompt and this answer. None ends the conversation."""
        if self._has_left:
            return None
        task, spent = self._task, RoleMeter(role="user")
        try:
            text = await ask(
                self._model,
                _as_the_user_sees(task, [*said, Message("assistant", answer)]),
                _some_words,
                key=f"{task.id}/{task.seed}",
                meter=spent,
                role="it",
            )
        except EnvironmentFailure as error:
            raise EnvironmentFailure(f"the user model failed: {error}") from None
        except RunFailure as error:
            raise RunFailure(f"the user model: {error}") from None
        finally:
            self._meter.update(spent)
        # Models write "Yes, go ahead. [END]". The agent hears that, and its next answer is its last.
        words, end, _ = text.partition(END)
        self._has_left = bool(end)
        return words.strip() or None

    async def close(self) -> None:
        await self._model.close()


def _as_the_user_sees(task: Task, said: Sequence[Message]) -> list[chat.Message]:
    """The roles are swapped, since the model writes the user's side."""
    assert task.user is not None
    facts = "".join(f"- {fact}\n" for fact in task.user.facts)
    instructions = _INSTRUCTIONS.format(goal=task.user.goal, facts=facts and _FACTS + facts, end=END)
    messages = [Message("assistant", _GREETING), Message("user", task.prompt), *said]
    return [
        {"role": "system", "content": inert(instructions)},
        *(
            {"role": "assistant" if each.role == "user" else "user", "content": inert(each.text.strip()) or _SILENCE}
            for each in messages
        ),
    ]


def _some_words(text: str) -> str:
    if not text.strip():
        raise ValueError("it said nothing")
    return restored(text)
