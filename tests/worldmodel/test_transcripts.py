import json

import pytest

from simrl import Call, EnvironmentSpec, InputError, load_scenario, make_task, run_episode
from simrl.core.trace_file import trace_record
from simrl.core.traces import read_traces
from simrl.rollout.scripted import ScriptedAgent, TeacherAgent
from simrl.scenario.tasks import Script
from simrl.tiny.recording import record
from simrl.worldmodel.fidelity import score
from simrl.worldmodel.replay import replay_all, task_of
from simrl.worldmodel.transcripts import from_traces, split


@pytest.fixture(scope="module")
def scenario():
    return load_scenario("mcp_perturb")


async def taught(spec, task):
    async with spec.opened() as environment:
        return await run_episode(environment, TeacherAgent(spec.scenario.teacher, task), task)


def saved(write, episode, task, **changes):
    return read_traces(write("traces.jsonl", json.dumps(trace_record(episode, task.tools) | changes)))


async def test_a_transcript_is_exactly_what_a_world_model_is_sent(scenario, serve, write):
    met = set()
    for seed in range(6):
        task = make_task(scenario, seed=seed)
        episode = await taught(EnvironmentSpec(scenario), task)
        (transcript,) = await record(scenario, [task], strays=0)
        server = serve(lambda request, turns=transcript.turns: turns[len(request.messages) // 2 - 1].reply)
        await taught(EnvironmentSpec(scenario, "llm", server.settings()), task)
        asked = [transcript.messages(number + 1)[:-1] for number in range(len(episode.turns))]
        assert [request.messages for request in server.requests] == asked
        traces = saved(write, episode, task, perturbations=[p.name for p in task.perturbations])
        assert [made.messages() for made in await from_traces(scenario, traces)] == [transcript.messages()]
        met.update(episode.perturbations)
    assert {"pagination", "partial_batch_failure", "intermittent_error"} <= met


async def test_a_trace_that_does_not_show_its_faults_is_refused(tracker, play, write):
    busy = load_scenario(tracker("perturbations: [{name: busy, effect: {kind: error, message: busy}}]"))
    episode = await play(tracker(), ("list_issues", {"label": "bug"}))
    with pytest.raises(InputError, match=r"traces.jsonl:1: 'busy' fires on a call of 'list_issues'"):
        await from_traces(busy, saved(write, episode, make_task(busy), perturbations=None), busy.perturbations)
    with pytest.raises(InputError, match="under 'bussy', which 'tracker' lacks"):
        await from_traces(busy, saved(write, episode, make_task(busy), perturbations=["bussy"]))


@pytest.mark.parametrize("by", ["trajectory", "state"])
async def test_the_sides_of_a_split_share_nothing_and_stay_as_more_is_recorded(scenario, by):
    tasks = [make_task(scenario, seed=seed) for seed in range(15)]
    transcripts = await record(scenario, [*tasks, *tasks, *(task.under(()) for task in tasks)], strays=0)
    train, test = split(transcripts, 0.3, by)
    assert train and test
    assert not {getattr(t, by) for t in train} & {getattr(t, by) for t in test}
    assert split(transcripts[:15], 0.3, by)[1] == [t for t in test if any(t is first for first in transcripts[:15])]


async def test_stray_calls_show_what_the_teacher_never_does(scenario):
    async def replies(strays):
        transcripts = await record(scenario, [make_task(scenario, seed=seed).under(()) for seed in range(20)], strays)
        return {turn.observation.text for transcript in transcripts for turn in transcript.turns}

    assert "[]" not in await replies(0)
    assert "[]" in await replies(0.4)


async def test_a_wait_in_a_trace_lets_time_pass_and_is_neither_taught_nor_scored(tracker, write):
    scenario = load_scenario(tracker("perturbations: [{name: x, lasts: {seconds: 5}, effect: {kind: error}}]"))
    task, spec, listing = make_task(scenario), EnvironmentSpec(scenario), Call("list_issues", {"label": "bug"})
    async with spec.opened() as environment:
        agent = ScriptedAgent(Script((listing, Call("wait", {"seconds": 5}), listing)))
        traces = saved(write, await run_episode(environment, agent, task), task, perturbations=["x"])
    (transcript,) = await from_traces(scenario, traces)
    assert [turn.perturbations for turn in transcript.turns] == [("x",), ()]
    (replay,) = await replay_all(spec, traces, [task_of(traces[0], scenario, None, None)])
    assert [reply.is_error for reply in replay.simulated] == [True, False, False]
    assert len(list(score(replay, scenario))) == 2
