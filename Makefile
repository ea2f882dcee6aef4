# Every target sets up what it needs, on a machine that has only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# The TypeScript client is checked where there is a Node that runs TypeScript.
export PATH := $(CURDIR)/.tools/node/bin:$(PATH)
CLIENT := clients/typescript
CLIENT_TOOLS := $(shell PATH="$(PATH)" node --eval 'process.exit(+!process.features.typescript)' 2>/dev/null && echo $(CLIENT)/node_modules)

.PHONY: demo test lint bench fuzz

demo: .venv/runs
	$(BIN)/callwall demo $(ARGS)

test: .venv/develops $(CLIENT_TOOLS)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/develops $(CLIENT_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(if $(CLIENT_TOOLS),npm run --silent --prefix $(CLIENT) lint,@echo "skipped $(CLIENT): it needs Node 22.18 or later")

bench: .venv/develops
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: .venv/develops
	$(INSTALL) atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runs: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/develops: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/runs

$(CLIENT)/node_modules: $(CLIENT)/package.json
	cd $(CLIENT) && npm install --silent --no-audit --no-fund
	touch $@
