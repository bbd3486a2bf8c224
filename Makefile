PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint tools generate

demo: $(VENV)/.demo
	$(BIN)/rl-exporter demo

# Most tests wait on processes and clocks, so more workers than cores pays.
test: lint tools
	$(BIN)/pytest -q -n 4

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

generate: $(VENV)/.dev
	$(BIN)/python -m grafana.generate

tools:
	scripts/fetch-tools

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[gym]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(PIP) "pip>=25.1"
	$(PIP) --editable ".[gym,otlp,report,sb3,tensorboard,torch]" --group dev
	touch $@
