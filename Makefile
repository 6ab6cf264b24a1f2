PYTHON ?= python3
BIN := .venv/bin
NPM_INSTALL := npm install --silent --no-package-lock --no-audit --no-fund
# Without npm, the tests that need these are skipped by name.
FROM_NPM := $(if $(shell command -v npm),tests/peers/node_modules clients/web/dist/types)
LIBRARY_SOURCES := $(wildcard $(addprefix clients/web/,*.js core/* three/* babylon/*))
# pip builds the pages from these.
PAGE_SOURCES := $(LIBRARY_SOURCES) $(filter-out clients/web/app/node_modules/%,$(wildcard clients/web/app/*.* clients/web/app/*/*.*))

# Without a bytecode cache, each subprocess of the tests would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test install-dev lint typecheck pytest

demo: .venv/.served
	$(BIN)/signcast serve --demo $(ARGS)

test: install-dev lint
	$(MAKE) --no-print-directory --jobs=2 typecheck pytest

install-dev: .venv/.developed $(FROM_NPM)

lint: .venv/.developed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo

# At the lowest priority, so that it does not delay the real-time tests.
typecheck: .venv/.developed
	nice -n 19 $(BIN)/mypy

# One single-threaded worker per core. A file stays in one worker, so module fixtures are built once.
# Reordering by test count would start the slowest files (training, fuzzing) last.
pytest: install-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.served: pyproject.toml $(PAGE_SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.developed: pyproject.toml $(PAGE_SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@

%/node_modules: %/package.json
	cd $* && $(NPM_INSTALL)
	touch $@

clients/web/dist/types: clients/web/node_modules $(LIBRARY_SOURCES)
	cd clients/web && npm run --silent build
	touch $@
