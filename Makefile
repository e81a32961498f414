PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin

.PHONY: install run test test-slow test-lowest stress lint bench

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

run: install
	$(BIN)/snakemake --cores 8

test: install
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: install
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# The quick tests, in an environment of its own with each dependency at its lower bound.
test-lowest: install
	$(BIN)/uv venv --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --python .venv/lowest --resolution lowest-direct --editable '.[test,slurm]'
	.venv/lowest/bin/pytest -n 2 --dist worksteal -m 'not slow'

stress: install
	ACCIDENTS=300 $(BIN)/pytest tests/engine/test_accidents.py
	FUZZ_EXAMPLES=4000 $(BIN)/pytest tests/dataset/test_accidents.py
	$(BIN)/python tests/stress_kills.py

bench: install
	$(BIN)/python benchmarks/quality.py '$(or $(DATA),$(error give the images: make bench DATA=FOLDER))'
	$(BIN)/python benchmarks/packing.py '$(DATA)'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakemake --lint
