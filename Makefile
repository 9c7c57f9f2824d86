# Needs Python 3.10 to 3.12. Choose one with `make test PYTHON=python3.12`.
PYTHON ?= python3
BIN = .venv/bin
PYTEST = -m pytest -n auto --dist worksteal

.PHONY: demo docs test test-slow test-lowest lint wheel-check check

demo: .venv/demo-installed
	TF_CPP_MIN_LOG_LEVEL=2 $(BIN)/python notebooks/quick_start.py

# Writes site/. With CI=true the notebooks run at reduced size, and are never cached.
docs: .venv/docs-installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

test: .venv/dev-installed
	$(BIN)/python $(PYTEST) -m "not slow"

test-slow: .venv/dev-installed
	$(BIN)/python $(PYTEST) -m slow

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python $(PYTEST) -m "not slow"

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: .venv/dev-installed
	tests/check_install.sh wheel

check: lint test test-slow test-lowest docs wheel-check

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%-installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# Each floor in setup.cfg becomes a pin. Only this TensorFlow is old enough for trieste.
.venv-lowest/installed: setup.cfg
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE 's/.* ([a-z-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' setup.cfg > .venv-lowest/pins.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/pins.txt --editable ".[dev,trieste]"
	touch $@
