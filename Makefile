PYTHON ?= python3
BIN = .venv/bin

.PHONY: setup demo test lint

setup: .venv/.dev

demo: .venv/.train
	$(BIN)/umilegs train --minutes 9.5 --compare

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.train: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[train]'
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[train,dev]'
	touch $@ .venv/.train
