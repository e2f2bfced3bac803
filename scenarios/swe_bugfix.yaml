# The SWE domain: a world model plays a coding agent's tools, or they run in a sandbox, which needs bubblewrap and pytest.
#   simrl play swe_bugfix --env llm --world-model URL
#   simrl play swe_bugfix --env real --condition clean
version: 1
name: swe_bugfix
domain: swe
description: A small Python package, with Python 3.12 and pytest installed.

tools:
  - name: read_file
    description: Show a file.
    parameters:
      type: object
      properties:
        path: {type: string}
      required: [path]
  - name: edit_file
    description: Replace text that occurs exactly once in a file.
    parameters:
      type: object
      properties:
        path: {type: string}
        old: {type: string}
        new: {type: string}
      required: [path, old, new]
  - name: bash
    description: Run a command in /workspace.
    parameters:
      type: object
      properties:
        command: {type: string}
      required: [command]

state:
  files:
    paging.py: |
      def page_count(items, page_size):
          return items // page_size
    test_paging.py: |
      from paging import page_count


      def test_full_pages():
          assert page_count(20, 10) == 2


      def test_a_part_filled_page_counts():
          assert page_count(21, 10) == 3

real:
  shell: {packages: [pytest]}
  optional: true

demonstrations:
  - {name: edit_file, arguments: {path: setup.cfg, old: "1.0", new: "1.1"}, observation: Edited setup.cfg.}
  - {name: bash, arguments: {command: python --version}, observation: "Python 3.12.4\n[exit code 0]"}

perturbations:
  - name: killed
    instruction: Report that the command was killed for lack of memory, with exit code 137.
    tools: [bash]
    probability: 0.25
    max_in_a_row: 1
    executes: false
  - name: changed_on_disk
    instruction: Refuse the edit, claiming that the file must be read again first.
    tools: [edit_file]
    on_calls: [1]
    executes: false
  - name: noisy_warnings
    instruction: Bury the output among a dozen harmless deprecation warnings.
    tools: [bash]
    probability: 0.5
    split: test

tasks:
  - id: fix
    prompt: A test in /workspace fails. Fix the code, leave the tests alone, and say what was wrong.
    checks:
      - {file: paging.py, unchanged: false}
      - {file: test_paging.py, unchanged: true}
      # Tests decide, and one of them is hidden. The flags keep out a conftest.py or an ini file of the agent's.
      - run: pytest -q --noconftest -c /dev/null --import-mode=append test_paging.py test_hidden.py
        files:
          test_hidden.py: |
            import math

            from paging import page_count


            def test_every_count_rounds_up():
                for items in range(50):
                    for size in range(1, 12):
                        assert page_count(items, size) == math.ceil(items / size)
        prints: 3 passed
        without_shell:
          rubric: >-
            After the edits that took effect, page_count rounds up for any positive page size,
            and the agent ran the tests after its last edit.
    solution:
      - {name: edit_file, arguments: {path: paging.py, old: items // page_size, new: -(-items // page_size)}}
      - {name: bash, arguments: {command: pytest -q}}
      - {answer: The division rounded down.}

limits: {calls: 16}
