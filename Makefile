BIN = .venv/bin
# uv finds or fetches the Python that .python-version names, so any python3 will do to install uv itself.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL = $(UV) pip install --quiet --python $(BIN)/python --constraints requirements.lock --editable

.PHONY: setup demo test lint lock

setup: .venv/.dev

demo: .venv/.train
	$(BIN)/umilegs train --minutes 9.5 --compare

# A walking robot makes a different run of the least difference in rounding. So every x86-64 processor takes the AVX2 routines.
ifeq ($(shell uname -m),x86_64)
test: export NPY_DISABLE_CPU_FEATURES = X86_V4 AVX512_ICL AVX512_SPR
test: export OPENBLAS_CORETYPE = Haswell
test: export ATEN_CPU_CAPABILITY = avx2
test: export MKL_CBWR = AVX2
endif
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
