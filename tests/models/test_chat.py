import pickle

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from simrl.core.errors import InputError
from simrl.core.files import BUNDLED
from simrl.core.validation import validate
from simrl.models.chat import ModelSettings
from simrl.models.clients.vllm_server import serve_arguments
from simrl.train.config import WorldModelSettings


def configured(*overrides):
    with initialize_config_dir(str(BUNDLED / "conf"), version_base=None):
        return validate(WorldModelSettings, OmegaConf.to_container(compose("config", list(overrides)).world_model))


def test_the_default_config_is_the_default_settings_and_takes_any_endpoint():
    assert configured() == WorldModelSettings()
    assert not configured().configured
    assert configured("world_model.urls=[http://a:1/v1,http://b:1/v1]").urls == ("http://a:1/v1", "http://b:1/v1")


def test_agentworld_is_served_and_sampled_as_its_model_card_says():
    settings = configured("world_model=agentworld_35b")
    assert (settings.temperature, settings.top_p, settings.top_k, settings.max_tokens) == (0.6, 0.95, 20, 32768)
    assert settings.thinking
    assert set(serve_arguments(settings.launch, "name", "127.0.0.1", 1)) >= {
        "Qwen/Qwen-AgentWorld-35B-A3B",
        "--tensor-parallel-size=4",
        "--max-model-len=262144",
        "--reasoning-parser=qwen3",
        "--language-model-only",
        "--trust-remote-code",
    }
    assert pickle.loads(pickle.dumps(settings)) == settings


@pytest.mark.parametrize(
    "typed", ["http://a/v1", " http://a/v1/\n", "http://a/v1/chat/completions", ["http://a/v1"] * 2]
)
def test_a_url_is_taken_as_people_type_it(typed):
    assert ModelSettings(urls=typed).urls == ("http://a/v1",)


@pytest.mark.parametrize(
    "given",
    [
        {"urls": "a:8000/v1"},
        {"urls": "http://a:port/v1"},
        {"urls": "http://a/v1,http://b/v1"},
        {"urls": "http://me:secret@a/v1"},
        {"urls": "http://a/v1?key=secret"},
        {"api_key_env": "sk-secret"},
        {"api_key_env": "hf_secret"},
        {"api_key": "secret"},
    ],
)
def test_a_bad_url_or_a_key_in_the_settings_is_refused_and_not_repeated(given):
    with pytest.raises(InputError) as error:
        validate(ModelSettings, given)
    assert "secret" not in str(error.value)
