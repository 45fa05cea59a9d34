PYTHON ?= python3
VENV ?= .venv
# The process tests mostly wait, so more workers than cores still pays.
WORKERS ?= 4
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint docs release-check chaos bench

demo: $(VENV)/.demo-installed
	$(BIN)/python -m example_app

test: $(VENV)/.dev-installed
	$(BIN)/python -m tests.support.programs
	$(BIN)/python -m compileall -q flask_jobs example_app tests  # Or each process may have to.
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal -ra $(ARGS)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev-installed
	$(BIN)/mkdocs build --strict

release-check: $(VENV)/.dev-installed
	$(BIN)/python -m pytest tests/release/check_installs.py

chaos: $(VENV)/.dev-installed
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.bench-installed
	$(BIN)/python -m tests.benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo-installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable ".[secrets]" Flask-SQLAlchemy
	touch $@

$(VENV)/.dev-installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable ".[celery,metrics,otel,postgres,secrets,sentry,dev]"
	touch $@

$(VENV)/.bench-installed: pyproject.toml $(VENV)/.dev-installed
	$(INSTALL) --editable ".[bench]"
	touch $@
