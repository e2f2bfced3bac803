"""Arguments that several commands share."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from simrl.core.console import warn
from simrl.core.errors import InputError
from simrl.core.validation import validate
from simrl.envs.factory import EnvironmentSpec, Kind, SimulatingModelSettings
from simrl.models.chat import ModelSettings
from simrl.scenario.schema import Condition, Scenario

AGENT_KEY = "SIMRL_AGENT_API_KEY"
WORLD_MODEL_KEY = "SIMRL_WORLD_MODEL_API_KEY"
JUDGE_KEY = "SIMRL_JUDGE_API_KEY"
USER_MODEL_KEY = "SIMRL_USER_MODEL_API_KEY"

ScenarioArgument = Annotated[
    str,
    typer.Argument(metavar="SCENARIO", help="A path, or a name in ./scenarios or among the bundled ones."),
]
Packs = Annotated[
    list[str] | None,
    typer.Option("--perturbations", metavar="PACK", help="Add a pack of perturbations, by path or name. Repeatable."),
]
TaskId = Annotated[str | None, typer.Option("--task", metavar="ID", help="By default, the first task.")]
Seed = Annotated[int, typer.Option("--seed", help="Picks the variables, the state and the faults.")]
Env = Annotated[
    Kind, typer.Option("--env", help="What answers the calls: the scenario's twin, a world model, or its real server.")
]
Under = Annotated[
    Condition,
    typer.Option("--condition", help="Which perturbations are on: none, the training ones, the test ones, or all."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]

_USE_LLM = "For it to write the replies, pass --env llm."
_NAME_HELP = "By default, the one that /models lists."


def _urls(flag: str, whose: str, key_variable: str, *, or_folder: bool = True) -> Any:
    folder = ", or a Hugging Face folder to run in this process" if or_folder else ""
    text = f"{whose} OpenAI-compatible base URL (repeat it for replicas){folder}. A key is read from {key_variable}."
    return typer.Option(flag, metavar="URL|FOLDER" if or_folder else "URL", help=text)


WorldModelUrls = Annotated[list[str] | None, _urls("--world-model", "The world model's", WORLD_MODEL_KEY)]
ModelName = Annotated[str | None, typer.Option(metavar="NAME", help=_NAME_HELP)]
JudgeUrls = Annotated[list[str] | None, _urls("--judge", "If not the world model, the rubric judge's", JUDGE_KEY)]
JudgeName = Annotated[str | None, typer.Option("--judge-name", metavar="NAME", help=_NAME_HELP)]
UserModelUrls = Annotated[
    list[str] | None, _urls("--user-model", "If not the world model, the user model's", USER_MODEL_KEY)
]
AgentUrls = Annotated[list[str] | None, _urls("--agent", "The agent's", AGENT_KEY, or_folder=False)]
AgentName = Annotated[str | None, typer.Option("--agent-name", metavar="NAME", help=_NAME_HELP)]
TokenBudget = Annotated[
    int | None,
    typer.Option("--token-budget", min=1, metavar="N", help="Stop when any one model has spent this many tokens."),
]


_Models = tuple[ModelSettings | None, ModelSettings | None, ModelSettings | None]
"""The world model, the judge and the user model."""


@dataclass(frozen=True)
class WorldModelOptions:
    """For a command under `with_option_groups` that asks a world model and grades nothing."""

    world_model: WorldModelUrls = None
    world_model_name: ModelName = None
    token_budget: TokenBudget = None

    def settings(self) -> ModelSettings | None:
        return model_settings(
            "--world-model", self.world_model, self.world_model_name, WORLD_MODEL_KEY, token_budget=self.token_budget
        )

    def spec(self, scenario: Scenario, env: Kind) -> EnvironmentSpec:
        spec = EnvironmentSpec.of(scenario, env, *self._models())
        if spec.world_model and not spec.models:
            warn(f"nothing asks the world model under --env {env}. {_USE_LLM}")
        return spec

    def _models(self) -> _Models:
        return self.settings(), None, None


@dataclass(frozen=True)
class ModelOptions(WorldModelOptions):
    """For one that runs whole episodes, which may need a judge and a user model too."""

    judge: JudgeUrls = None
    judge_name: JudgeName = None
    user_model: UserModelUrls = None
    user_model_name: ModelName = None
    show_state: Annotated[bool, typer.Option(help="Put the hidden state in the world model's prompt.")] = True
    guards: Annotated[bool, typer.Option(help="Ask the world model again for a reply that a guard objects to.")] = True

    def _models(self) -> _Models:
        if (model := self.settings()) is None and not (self.show_state and self.guards):
            raise InputError(f"{'--no-guards' if self.show_state else '--no-show-state'} needs --world-model URL")
        return (
            model and SimulatingModelSettings(**dict(model), show_state=self.show_state, guards=self.guards),
            self._beside(model, "--judge", self.judge, self.judge_name, JUDGE_KEY),
            self._beside(model, "--user-model", self.user_model, self.user_model_name, USER_MODEL_KEY),
        )

    def _beside(
        self, world_model: ModelSettings | None, flag: str, urls: list[str] | None, name: str | None, key_variable: str
    ) -> ModelSettings | None:
        """A name alone picks another model on the world model's servers."""
        if world_model and name and not urls:
            return world_model.model_copy(update={"name": name})
        return model_settings(flag, urls, name, key_variable, token_budget=self.token_budget)


def model_settings(
    flag: str, urls: list[str] | None, name: str | None, key_variable: str, **others: Any
) -> ModelSettings | None:
    """The model that `flag` names, if any. `others` are further settings, each from the flag of its name."""
    if name and not urls:
        raise InputError(f"{flag}-name needs {flag} URL")
    given = {"urls": urls or (), "name": name, "api_key_env": key_variable if os.environ.get(key_variable) else None}
    # A model that is run in this process makes no tool calls, so it cannot be the agent.
    if urls and len(urls) == 1 and "://" not in urls[0] and key_variable != AGENT_KEY:
        given |= {"urls": (), "path": urls[0]}
    try:
        settings = validate(ModelSettings, given | others)
    except InputError as error:
        flags = {"urls": flag, "path": flag, "name": f"{flag}-name"} | {
            key: f"--{key.replace('_', '-')}" for key in others
        }
        causes = (problem.cause.partition(": ") for problem in error.problems)
        raise InputError(*(f"{flags.get(key, flag)}: {cause or key}" for key, _, cause in causes)) from None
    return settings if urls else None
