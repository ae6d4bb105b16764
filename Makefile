# Each target does its own set-up. ARGS goes to the command: make run ARGS="--port 9000", make test ARGS="-k feed".
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
INSTALL := PAGES_BUILT_LATER=1 $(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt --editable
# Tests start the server many times, and each start would compile it anew.
unexport PYTHONDONTWRITEBYTECODE
# Puts Node on PATH for the rest of the line.
WITH_NODE := node_dir=$$($(BIN)/python -c 'from web.build import node_dir; print(node_dir())') && \
	export PATH="$$node_dir:$$PATH" &&
CLIENT_TYPES := gql_server/client/generated.py
WEB_LINTS := lint-web-console lint-web-clients lint-web-widget

.PHONY: run test test-slow test-firefox lint lint-python $(WEB_LINTS) web-tools programs schema bench pins

run: .venv/.run
	@$(BIN)/python web/build.py
	@exec $(BIN)/gql-server serve $(ARGS)

test: TIER := not slow
test-slow: TIER := slow
# For two cores. Quick tests wait for a fifth of their time; slow ones keep several processes busy.
test: WORKERS := 3
test-slow: WORKERS := 2
test test-slow: programs web-tools
	$(WITH_NODE) $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal -m '$(TIER)' $(ARGS)

# Later releases of Playwright send a command, emulation.setMediaFeaturesOverride, that Firefox 153 does not know.
# The export's test is left out, because Playwright does not see a download from a blob: URL there.
test-firefox: web-tools
	$(BIN)/uv run --no-project --python $(BIN)/python --with playwright==1.64.1 \
		python -m pytest --firefox tests/console --deselect tests/console/test_sessions.py::test_import_and_export $(ARGS)

lint: lint-python $(WEB_LINTS)

lint-python: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/gql-server schema | diff -u schema.graphql - || { echo 'schema.graphql is stale: run make schema'; exit 1; }
	$(BIN)/python generate_client.py | diff -u $(CLIENT_TYPES) - || { echo '$(CLIENT_TYPES) is stale: run make schema'; exit 1; }

$(WEB_LINTS): lint-web-%: web-tools
	$(WITH_NODE) npm --prefix web/$* run lint

# The pages, and the npm packages of tests and linters.
web-tools: .venv/.dev
	$(BIN)/python web/build.py --tools

# Chromium, PgBouncer, nginx and Patroni, where they are missing.
programs: .venv/.dev
	$(BIN)/python -m tests.support.programs

schema: .venv/.dev
	schema=$$($(BIN)/gql-server schema) && printf '%s\n' "$$schema" > schema.graphql
	types=$$($(BIN)/python generate_client.py) && printf '%s\n' "$$types" > $(CLIENT_TYPES)

bench: .venv/.dev
	$(BIN)/python -m bench $(ARGS)

# Keeps the present pins where they still fit; ARGS=--upgrade moves them.
pins: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate \
		--quiet --output-file constraints.txt $(ARGS)

$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo 'gql-server needs Python 3.11 or newer. Install it, or set PYTHON.'; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/uv
	@echo 'Installing Python packages.'
	$(INSTALL) '.[all]' --quiet
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) '.[dev]' --compile-bytecode --quiet
	@touch $@ .venv/.run
