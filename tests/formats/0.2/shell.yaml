domain: swe
tools:
  - {name: bash, parameters: {type: object, properties: {command: {type: string}}, required: [command]}}
  - {name: search, parameters: {type: object, properties: {pattern: {type: string}}, required: [pattern]}}
state:
  files: {greet.sh: 'echo Helo "$WHO"'}
real:
  shell: {memory_mb: 512, env: {WHO: all}, tools: {search: 'grep -rn -- "$pattern" .'}}
tasks:
  - id: typo
    prompt: Fix the typo.
    checks:
      - run: sh test.sh
        files: {test.sh: sh greet.sh}
        prints: Hello all
        without_shell: {file: greet.sh, contains: Hello}
