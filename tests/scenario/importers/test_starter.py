from hypothesis import example, given, settings
from hypothesis import strategies as st

from simrl.core.documents import read_yaml
from simrl.scenario.importers.starter import as_yaml, as_yaml_block

TEXTS = st.text() | st.text(" \n\t:#-'\"{}[],\\a1.<\u2028\x85")


@settings(max_examples=100)
@given(text=TEXTS)
@example(text="<<")
@example(text="a\n  \n\n b \n")
def test_any_text_is_written_so_that_it_reads_back(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.yaml"
    path.write_text(f"a: {as_yaml_block(text, 2)}\n\n# Next.\nb: {as_yaml({text: [text]})}\n", encoding="utf-8")
    assert read_yaml(path) == {"a": text, "b": {text: [text]}}
