PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test test-cluster soak bench lint tools generate

demo: $(VENV)/.demo
	$(BIN)/rl-exporter demo

# Most tests wait on processes and clocks, so more workers than cores pays.
test: lint tools
	$(BIN)/pytest -q -n 4

# Needs root. RLlib pins an older Gymnasium, so Ray has an environment of its own.
test-cluster: tools $(VENV)/.dev $(VENV)-ray/.ready
	RAY_PYTHON=$(abspath $(VENV)-ray/bin/python) $(BIN)/pytest -q -m cluster

soak: $(VENV)/.dev
	SOAK_SECONDS=$${SOAK_SECONDS:-600} $(BIN)/pytest -q -s --timeout=0 tests/test_soak.py

bench: $(VENV)/.dev
	$(PIP) --group bench
	$(BIN)/python -m benchmarks

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

generate: $(VENV)/.dev
	$(BIN)/python -m grafana.generate
	$(BIN)/python -m scripts.metrics_page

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

$(VENV)-ray/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)-ray
	$(VENV)-ray/bin/pip install --quiet --editable ".[ray]" "ray[rllib]==2.61.0" torch==2.13.0
	touch $@
