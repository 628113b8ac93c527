BIN = .venv/bin
# uv finds or fetches the Python that .python-version names, so any python3 will do to install uv itself.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL = $(UV) pip install --quiet --python $(BIN)/python --constraints requirements.lock --editable

.PHONY: setup demo test lint lock

setup: .venv/.dev

demo: .venv/.train
	$(BIN)/umilegs train --minutes 9.5 --compare

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-annotate --custom-compile-command 'make lock' \
		pyproject.toml --output-file requirements.lock

# From /, where pyenv does not see .python-version.
.uv/bin/uv:
	cd / && python3 -m venv '$(CURDIR)/.uv'
	.uv/bin/pip install --quiet uv

.venv/.python: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	touch $@

.venv/.train: pyproject.toml requirements.lock .venv/.python
	$(INSTALL) '.[train]'
	touch $@

.venv/.dev: pyproject.toml requirements.lock .venv/.python
	$(INSTALL) '.[dev]'
	touch $@ .venv/.train
