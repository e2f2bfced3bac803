import pytest

from simrl import load_scenario, make_task
from simrl.scenario.compiler import compile_prompt


@pytest.fixture
def compiled(tracker, write):
    def compiled(template, more=""):
        write("prompt.txt", template)
        scenario = load_scenario(tracker(f"template: prompt.txt\n{more}"))
        return compile_prompt(scenario, make_task(scenario))

    return compiled


def test_a_plain_template_keeps_its_text_and_gains_the_sections_that_it_does_not_place(compiled):
    text = 'Reply like {"a": {b}} or {{"c": 1}}, {{ x }}, ${HOME} and {# this #}.\n## Tools\n'
    prompt = compiled(text + "{tool_definitions}\n## Examples\n{demonstrations}", "perturbations: [Use capitals.]")

    assert prompt.startswith(text) and prompt.count("## list_issues") == 1
    assert prompt.index("## list_issues") < prompt.index("## Examples") < prompt.index("# Initial state")
    assert "may not reopen" in prompt and "Use capitals." in prompt and "# Demonstrations" not in prompt


def test_a_placeholder_in_the_state_is_not_filled(compiled):
    assert "{tool_definitions} {{ 7 * 7 }}" in compiled(
        "{initial_state}", "state: {notes: '{tool_definitions} {{ 7 * 7 }}'}"
    )


def test_a_jinja_template_may_extend_a_domain_or_stand_alone(compiled):
    prompt = compiled('{% extends "mcp.md.j2" %}{% block rules %}- Answer in JSON.\n{% endblock %}')
    assert "MCP server" in prompt and prompt.endswith("- Answer in JSON.")
    assert compiled("{{ tools | map(attribute='name') | join(' ') }}: {{ notes }}") == (
        "list_issues close_issues: The token may not reopen issues."
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{% if %}", "expression"),
        ("{{ nots }}", "'nots' is undefined"),
        ("{{ notes.__class__.__mro__ }}", "unsafe"),
        ("{{ tools.clear() }}", "unsafe"),
        ("{% include '../compiler.py' %}", "TemplateNotFound"),
        ("{{ tools | random }}", "random"),
    ],
)
def test_a_template_that_is_wrong_or_leaves_its_sandbox_is_refused_with_its_line(tracker, write, cli, line, cause):
    write("prompt.txt", f"{{{{ notes }}}}\n{line}")
    for command in ("check", "compile"):
        result = cli(command, tracker("template: prompt.txt"))
        assert result.code == 2 and "tracker.yaml:2: line 2 of the template" in result.err and cause in result.err


def test_an_empty_template_is_refused(tracker, write, cli):
    write("prompt.txt", "")
    assert "tracker.yaml:2: the template file is empty" in cli("check", tracker("template: prompt.txt")).err
