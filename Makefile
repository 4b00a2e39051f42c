PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# Those that start few processes.
QUICK := $(addprefix tests/,config runs hardware reports health/test_rules.py tui/test_plot.py \
	$(addprefix learner/,data models optim sharing test_trainer.py algorithms/test_by_hand.py algorithms/test_ppo.py))

.PHONY: run test test-quick test-gpu test-lowest test-newest lint screenshots install

run: $(BIN)/marltui
	$(BIN)/marltui launch $(ARGS)

# Three workers for two cores, since many tests wait for other processes.
test: install
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-quick: install
	$(BIN)/pytest -n 2 --dist worksteal $(QUICK)

# With JAXMARL=a clone and JAXMARL_PYTHON=the Python that has it, W7 is also set beside JaxMARL.
test-gpu: install
	$(BIN)/pytest -m gpu -n 4
	$(BIN)/python -m benchmarks speed devices --gpu default W7 W6-4096
	$(if $(JAXMARL),$(BIN)/python -m benchmarks speed jaxmarl W7 --gpu --rounds 1 --jaxmarl $(JAXMARL) --jaxmarl-python $(JAXMARL_PYTHON))

# Each trains a run, and tests the fast paths, in an environment of its own.
test-lowest: VERSIONS = --resolution lowest-direct
test-newest: PYTHON = python3.13
test-lowest test-newest:
	$(PYTHON) -m venv --clear $(VENV)-$@
	$(VENV)-$@/bin/pip install uv
	$(VENV)-$@/bin/uv pip install --python $(VENV)-$@ $(VERSIONS) --editable .
	$(VENV)-$@/bin/uv pip install --python $(VENV)-$@ pytest pytest-asyncio pytest-timeout pytest-xdist pettingzoo
	MARLTUI_HOME=$(VENV)-$@/runs $(VENV)-$@/bin/marltui launch experiment.max_n_iters=2 --wait
	$(VENV)-$@/bin/pytest tests/learner/acceleration tests/learner/optim tests/learner/envs/compiled

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

screenshots: install
	$(BIN)/python screenshots/capture.py

install: $(INSTALLED)

$(BIN)/marltui:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install torch==2.13.0 --editable .

$(INSTALLED): pyproject.toml Makefile
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install torch==2.13.0 --editable '.[dev]'
	$(BIN)/marltui setup meltingpot
	touch $@
