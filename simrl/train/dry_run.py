"""`dry_run=true`: what can be checked without training, and what the run would take."""

import asyncio
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from simrl.core.console import out
from simrl.core.errors import EnvironmentFailure, InputError, RunFailure
from simrl.models.chat import LaunchSettings, ModelSettings
from simrl.models.opening import opened_model
from simrl.rollout.cluster import ray_cluster
from simrl.scenario.tasks import Task
from simrl.train.estimate import simulator_tokens, thought_tokens
from simrl.train.placement import check_cluster, gpu_demands
from simrl.train.plan import Plan

_UNCHECKED = "Not checked"
_ASSUMED_THOUGHT = 2_000


def dry_run(plan: Plan) -> None:
    """A fault is raised, as in a run. What cannot be told from this machine is listed as not checked."""
    config, unchecked = plan.config, []
    out.print(
        f"Training: {config.train.sampled_episodes:,} episodes of {plan.mixture.name} in {config.train.steps:,} steps."
    )
    if plan.generated:
        groups = "the warm-up's groups" if config.train.generated.warm_up_only else "the groups"
        out.print(f"Generated scenarios: {len(plan.generated):,}, in {config.train.generated.share:.0%} of {groups}.")
    if config.train.is_guided:
        out.print(f"Guides: up to {config.train.most_guides:,} more episodes, by the careful agent.")
    distinct = Counter[tuple[str, str, str]]()
    for name, part in plan.mixture.evaluated.items():
        kind = _of(plan, name), part.tasks.evaluated_on, plan.evaluated_on[name]
        distinct[kind] += len({task.fingerprint for task in part.tasks.evaluation})
    for (of, tasks, environment), number in distinct.items():
        out.print(f"Evaluation{of}: {number:,} distinct {tasks}, in the {environment} environment.")
    if others := len(plan.mixture.trained.keys() - plan.mixture.sample.keys() - plan.mixture.evaluated.keys()):
        unchecked.append(f"the SQL and Python of {others:,} scenarios, which a run tries when it first draws each")
    for check in (_learner, _gpus, _policy, _environment, _tokens):
        for topic, finding in check(plan):
            if topic == _UNCHECKED:
                unchecked.append(finding)
            else:
                out.print(f"{topic}: {finding}.", soft_wrap=True)
    for finding in dict.fromkeys(unchecked):
        out.print(f"{_UNCHECKED}: {finding}.", soft_wrap=True, style="yellow")
    out.print("The dry run found no fault.")


def _learner(plan: Plan) -> Iterator[tuple[str, str]]:
    learner, policy = plan.config.learner, plan.config.policy
    if learner.kind == "verl":  # The plan has had verl check its config.
        from simrl.train.policy_check import missing_libraries

        on_cpu = learner.on_cpu(policy)
        engine, where = learner.engine_on(cpu=on_cpu), "the CPU" if on_cpu else "GPUs"
        yield "Learner", f"verl on {where}, sampling with {engine}; verl accepts its config"
        yield from map(_not_installed, missing_libraries(plan))


def _not_installed(library: str) -> tuple[str, str]:
    return _UNCHECKED, f"{library}, which is not installed here; the run needs it"


def _gpus(plan: Plan) -> Iterator[tuple[str, str]]:
    config = plan.config
    on_cpu = config.learner.kind == "verl" and config.learner.on_cpu(config.policy)
    if demands := [demand for demand in gpu_demands(plan) if not (on_cpu and demand.who == "learner")]:
        yield "GPUs", f"{sum(demand.count * demand.gpus for demand in demands)} ({', '.join(map(str, demands))})"
    if config.ray.cluster:
        with ray_cluster(config.ray):
            check_cluster(plan, run_dir=None)
        yield "Cluster", f"{config.ray.cluster} is large enough"
    elif demands:
        yield _UNCHECKED, "that these GPUs are there, and that the models fit their memory; ray.address names a cluster"


def _policy(plan: Plan) -> Iterator[tuple[str, str]]:
    from simrl.learn.start import Start
    from simrl.train.policy_check import longest_prompt, missing_libraries

    settings = plan.config.policy
    if settings.source is None:
        yield "Policy", "the tiny one, trained from scratch"
        return
    try:
        start = Start.of(settings.source, settings)
    except InputError as error:
        if settings.folder:
            raise
        yield _UNCHECKED, f"the policy's name, context and attention heads: {str(error).rstrip('.')}"
        return
    yield from map(_not_installed, missing_libraries(plan, start))
    longest = longest_prompt(plan, start)
    yield "Policy", f"{settings.model}; the longest prompt takes {longest:,} of its {start.limits.context:,} tokens"


def _environment(plan: Plan) -> Iterator[tuple[str, str]]:
    specs = plan.specs[plan.training_kind]
    yield from dict.fromkeys((f"Environment{_of(plan, name)}", specs[name].describe()) for name in plan.mixture.sample)
    if plan.tiny_world_model and not plan.tiny_world_model.is_trained:
        yield "World model", "the tiny one, which the run trains first"
    for role, model in plan.models().items():
        if model.urls:
            yield role, f"{asyncio.run(_served(role, model))} answers at {', '.join(model.urls)}"
        elif model.launch and not shutil.which(model.launch.executable):
            yield _UNCHECKED, f"the launch of {role}, since {model.launch.executable} is not installed here"
    if all(model.urls for model in plan.models().values()):
        for task in (group.task for group in plan.groups(step=1)):
            asyncio.run(specs[task.scenario].preflight([task]))
    if "real" in plan.specs:
        yield _UNCHECKED, "the real server; `simrl play --env real` tries it"


def _tokens(plan: Plan) -> Iterator[tuple[str, str]]:
    if (model := plan.models().get("world_model")) is None:
        return
    context = model.context_length or (_launched_context(model.launch) if model.launch and not model.urls else None)
    estimates = simulator_tokens(plan)
    thoughts, basis = _thoughts(plan, model)
    for case, estimate in estimates.items():
        written = estimate.written + thoughts * estimate.requests
        yield (
            f"Simulator tokens, {case} ({estimate.calls:.1f} calls an episode)",
            f"about {_round(estimate.read)} read and {_round(written)} written, "
            f"in {_round(estimate.requests)} requests",
        )
    if basis:
        yield "Thoughts", f"{_round(thoughts)} of the tokens written in each request, {basis}"
    needed = [round(estimate.longest) + (model.max_tokens or 0) for estimate in estimates.values()]
    if context and needed[0] > context and len(needed) > 1:
        raise InputError(
            f"a typical episode and world_model.max_tokens take about {needed[0]:,} tokens, and the world model's "
            f"context is {context:,}; serve a longer one, or lower world_model.max_tokens"
        )
    yield "World model's context", f"up to about {needed[-1]:,} tokens{f' of {context:,}' if context else ''}"
    least = min(each.read + each.written + thoughts * each.requests for each in estimates.values())
    if model.token_budget and least > model.token_budget:
        yield "Warning", f"world_model.token_budget would stop the run, which needs about {_round(least)}"


def _thoughts(plan: Plan, model: ModelSettings) -> tuple[float, str]:
    """The tokens of thought in a reply, and how that is known."""
    if model.thinking is False or plan.tiny_world_model:
        return 0, ""
    if model.urls and (measured := asyncio.run(thought_tokens(plan, _own_task(plan)))) is not None:
        return measured, "as measured on one episode"
    most = f"; world_model.max_tokens allows {model.max_tokens:,}" if model.max_tokens else ""
    assumed = min(_ASSUMED_THOUGHT, model.max_tokens or _ASSUMED_THOUGHT)
    return assumed, f"by assumption, since they are only measured where world_model.urls names a server{most}"


def _own_task(plan: Plan) -> Task:
    """The first of training, but for generated ones, which no world model answers."""
    return plan.varied(plan.mixture.training("training", plan.config.seed, 0, 1)[0], step=1)


async def _served(role: str, settings: ModelSettings) -> str:
    """Each replica is asked, since a run would quietly go on without one that is down."""
    for url in settings.urls:
        replica = settings.model_copy(update={"urls": (url,), "retries": 0, "max_tokens": 1})
        try:
            async with opened_model(replica) as model:
                await model.complete([{"role": "user", "content": "Hello"}], key="dry run")
                name = await model.name()
        except EnvironmentFailure as failure:
            raise RunFailure(f"{role} does not answer: {failure}") from None
    return name


def _launched_context(launch: LaunchSettings) -> int | None:
    words = [word for argument in launch.arguments for word in argument.split("=", 1)]
    value = dict(pairwise(words)).get("--max-model-len", "")
    return int(value) if value.isdecimal() else None


def _of(plan: Plan, scenario: str) -> str:
    return f" of {scenario}" if len(plan.mixture.parts) > 1 and not plan.mixture.is_large else ""


def _round(count: float) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
