"""Controllable Sim RL for tool-using agents. What is listed here is the public API: see docs/python-api.md."""

from simrl.core.calls import Call, Observation, Tool
from simrl.core.episode import Episode, Grade, Turn
from simrl.core.errors import EnvironmentFailure, InputError, ToolError
from simrl.core.http_reply import HttpReply
from simrl.core.state import State
from simrl.envs.factory import EnvironmentSpec
from simrl.envs.protocol import Environment
from simrl.models.chat import ModelSettings
from simrl.rewards.tables import score_table
from simrl.rollout.episode import Action, Agent, run_episode
from simrl.scenario.loading import load_scenario
from simrl.scenario.schema import Scenario
from simrl.scenario.tasks import Task, make_task

__all__ = [
    "Action",
    "Agent",
    "Call",
    "Environment",
    "EnvironmentFailure",
    "EnvironmentSpec",
    "Episode",
    "Grade",
    "HttpReply",
    "InputError",
    "ModelSettings",
    "Observation",
    "Scenario",
    "State",
    "Task",
    "Tool",
    "ToolError",
    "Turn",
    "load_scenario",
    "make_task",
    "run_episode",
    "score_table",
]
