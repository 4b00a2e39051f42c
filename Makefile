PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: run test test-gpu lint screenshots install

run: install
	$(BIN)/marltui launch $(ARGS)

test: install
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-gpu: install
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/speed.py --gpu --precision auto W1 W2 W3 W4
	$(BIN)/python benchmarks/devices.py
	$(BIN)/python benchmarks/memory.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

screenshots: install
	$(BIN)/python screenshots/capture.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml Makefile
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install torch==2.13.0 --editable '.[dev]'
	$(BIN)/marltui setup meltingpot
	touch $@
