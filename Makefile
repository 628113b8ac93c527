PYTHON ?= python3
BIN = .venv/bin

.PHONY: setup demo test lint

setup: .venv/.dev

demo: .venv/.train
	$(BIN)/umilegs train --minutes 9.5 --compare

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.train: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[train]'
	touch $@

# The extra `robot` builds against Cyclone DDS 0.10, so it is only installed where the system has that.
.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[train,policy,physx,view,dev]'
ifneq ($(wildcard /usr/include/dds/dds.h),)
	mkdir -p .venv/cyclonedds
	ln -sfn /usr/include /usr/bin .venv/cyclonedds
	ln -sfn /usr/lib/$$(gcc -print-multiarch) .venv/cyclonedds/lib
	CYCLONEDDS_HOME=$(CURDIR)/.venv/cyclonedds $(BIN)/pip install --quiet --editable '.[robot]'
endif
	touch $@ .venv/.train
