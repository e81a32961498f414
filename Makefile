PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin

.PHONY: install run test test-slow lint bench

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

bench: install
	$(BIN)/python benchmarks/quality.py '$(or $(DATA),$(error give the images: make bench DATA=FOLDER))'
	$(BIN)/python benchmarks/packing.py '$(DATA)'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakemake --lint
