# The checks of `make lint`, with the versions in .venv.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, files: ^simrl/, pass_filenames: false}
      - {id: imports, name: import order, entry: .venv/bin/lint-imports, language: system, files: ^simrl/, pass_filenames: false}
