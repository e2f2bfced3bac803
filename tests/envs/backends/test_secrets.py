import pytest

from simrl import Observation
from simrl.envs.backends.secrets import Mask
from simrl.scenario.real import RealMcp


@pytest.mark.parametrize(
    ("value", "said", "shown"),
    [
        ("hunter2", "Bearer hunter2, not hunter22", "Bearer $KEY, not hunter22"),
        ("hunter2", r'"a\nhunter2" ?k=Bearer%20hunter2', r'"a\n$KEY" ?k=Bearer%20$KEY'),
        ("sk-0123456789abcdef\n", "keysk-0123456789abcdefs", "key$KEYs"),
        ('p"ä/s w+rd', r'"p\"\u00e4/s w+rd" p%22%C3%A4%2Fs+w%2Brd', '"$KEY" $KEY'),
        ("production", "a production line", "a production line"),
        ("8080", '{"id": 8080}', '{"id": 8080}'),
        ("x", "x marks it", "x marks it"),
    ],
)
def test_a_secret_is_masked_in_replies_and_an_ordinary_word_is_not(monkeypatch, value, said, shown):
    monkeypatch.setenv("KEY", value)
    mask = Mask(RealMcp(command=["a"], env={"A": {"from_env": "KEY"}}))
    assert mask.observation(Observation(said, True, {said: [said]})) == Observation(shown, True, {shown: [shown]})
    assert value.strip() not in mask.message(f"failed with {value}").split()
