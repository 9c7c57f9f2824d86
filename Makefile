# Needs Python 3.10 to 3.12. Choose one with `make test PYTHON=python3.12`.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo docs test lint wheel-check check

demo: .venv/demo-installed
	TF_CPP_MIN_LOG_LEVEL=2 $(BIN)/python notebooks/quick_start.py

# Writes site/. With CI=true the notebooks run at reduced size, and are never cached.
docs: .venv/docs-installed
	$(BIN)/mkdocs build --strict

test: .venv/dev-installed
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: .venv/dev-installed
	tests/check_install.sh wheel

check: lint test wheel-check

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%-installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
