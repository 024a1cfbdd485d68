PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Every lower bound of setup.cfg, as a pin.
FLOORS = $(shell sed -n 's/^    \([A-Za-z0-9-]*\)[][a-z]*>=/\1==/p' setup.cfg | sort -u)
# Without cached bytecode, each process that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-browser fleet test test-quick test-oldest test-firefox test-peer coverage lint soak bench bench-quick

demo: $(VENV)/has-base
	$(BIN)/python sample_project/demo.py

demo-browser: $(VENV)/has-test
	$(BIN)/python sample_project/demo.py rendered

fleet: $(VENV)/has-test
	$(BIN)/python sample_project/fleet.py

# Most tests wait for a pause or a delay, so it takes eight workers to keep two cores busy.
test: $(VENV)/has-test
	$(BIN)/python -m pytest -n 8 --maxschedchunk 1 $(ARGS)

test-quick: $(VENV)/has-test
	$(BIN)/python -m pytest -n 2 -m unit $(ARGS)

test-oldest:
	$(MAKE) test VENV=.venv-oldest PINS='$(FLOORS) scrapy-splash'

# Needs Mozilla's Firefox on PATH, or its path in FIREFOX. Playwright 1.66 cannot drive Firefox 157.
test-firefox:
	CI=1 $(MAKE) test VENV=.venv-firefox PINS='playwright==1.60.*' ARGS='-n 0 tests/firefox.py $(ARGS)'

test-peer: $(VENV)/has-test
	$(BIN)/pip install --quiet pexpect pyftpdlib pytest-rerunfailures pytest-timeout
	$(BIN)/python -m tests.peer

coverage:
	$(MAKE) test ARGS='--cov --cov-report=term:skip-covered --cov-report=html $(ARGS)'

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/has-test
	$(BIN)/python -m tests.soak $(or $(ARGS),--seeds 1-200 --jobs 6)

bench: $(VENV)/has-test
	$(BIN)/python -m benchmarks $(ARGS)

bench-quick: $(VENV)/has-test
	$(BIN)/python -m benchmarks --quick $(ARGS)

$(VENV)/has-base: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable . $(PINS)
	touch $@

$(VENV)/has-test: $(VENV)/has-base
	$(BIN)/pip install --quiet --editable '.[test]' $(PINS)
	touch $@

$(VENV)/has-lint: $(VENV)/has-test
	$(BIN)/pip install --quiet 'mypy==2.5.*' 'ruff==0.17.*' import-linter types-psutil
	touch $@
