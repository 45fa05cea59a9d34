PYTHON ?= python3
VENV ?= .venv
# The process tests mostly wait, so more workers than cores still pays.
WORKERS ?= 4
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP_INSTALL)
VENV_3_14 ?= .venv-3.14

.PHONY: demo test test-3.14 lint docs release-check simulate chaos bench

demo: $(VENV)/.demo-installed
	$(BIN)/python -m example_app

test: $(VENV)/.dev-installed
	$(BIN)/python -m tests.support.programs
	$(BIN)/python -m compileall -q flask_jobs example_app tests  # Or each process may have to.
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal -ra $(ARGS)

# Python 3.14 changed when annotations are evaluated, and how a process pool starts its processes.
# uWSGI is left out because it would have to be compiled.
test-3.14: $(VENV_3_14)/.installed
	$(VENV_3_14)/bin/python -m pytest --numprocesses $(WORKERS) -ra -k "not uwsgi" $(ARGS) \
		tests/model/test_annotations.py tests/model/test_codec.py tests/client/test_types.py \
		tests/execution/test_origin.py tests/processes/test_isolation.py

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev-installed
	$(BIN)/mkdocs build --strict

release-check: $(VENV)/.dev-installed
	$(BIN)/python -m pytest tests/release/check_installs.py

simulate: $(VENV)/.dev-installed
	$(BIN)/python -m tests.simulation $(ARGS)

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

$(VENV_3_14)/bin/pip:
	if python3.14 --version; then python3.14 -m venv $(VENV_3_14); \
	else micromamba create --quiet --yes --prefix $(abspath $(VENV_3_14)) \
		--override-channels --channel conda-forge python=3.14 pip; fi

$(VENV_3_14)/.installed: pyproject.toml Makefile | $(VENV_3_14)/bin/pip
	$(VENV_3_14)/bin/python $(PIP_INSTALL) --editable ".[postgres,secrets]" \
		Flask-SQLAlchemy gevent gunicorn hypothesis PyMySQL pytest pytest-timeout pytest-xdist \
		waitress
	touch $@
