PYTHON ?= $(shell command -v python3.11 || command -v python3.12 || command -v python3)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder
INSTALLED := .venv/.installed
MCP_SERVERS := @modelcontextprotocol/server-filesystem@2026.8.31 @modelcontextprotocol/server-memory@2026.8.31 @playwright/mcp@0.0.86

.PHONY: setup servers run test ci quick long lint

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/python -m pip install --quiet --no-deps bfcl-eval==2026.3.23  # Its own pins would replace NumPy.
	touch $@

# The official MCP servers, for the tests that compare our twins with them. Without npm, those tests skip.
servers: .tools/.installed

.tools/.installed: Makefile
	if command -v npm; then npm install --silent --prefix .tools $(MCP_SERVERS) && touch $@; fi

run: setup
	$(BIN)/python -m simrl.run +scenario=mcp_perturb

test: setup servers
	$(PYTEST)

# The tests, and those of the long ones that a change is most likely to break.
ci: setup servers
	$(PYTEST) -m 'not long or fragile'

quick: setup
	$(PYTEST) -m 'not slow and not long' $(addprefix tests/,core worlds scenario rewards envs expansion runs)

long: setup
	$(BIN)/python -m pytest -m long

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict simrl
	$(BIN)/lint-imports
