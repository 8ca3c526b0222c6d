PYTHON ?= python3
BIN := .venv/bin
LOWER_BOUNDS := .venv-lower-bounds

.PHONY: setup demo test test-lower-bounds lint

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# The lowest version that pyproject.toml allows of each direct dependency, and the newest of each transitive one.
$(LOWER_BOUNDS)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWER_BOUNDS)
	$(LOWER_BOUNDS)/bin/python -m pip install --quiet uv
	$(LOWER_BOUNDS)/bin/uv pip install --quiet --python $(LOWER_BOUNDS) --resolution lowest-direct --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/emseg run data/customers.csv --config data/customers.yaml --out out

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# A separate Numba cache, because each Numba version overwrites the cache index of another.
test-lower-bounds: $(LOWER_BOUNDS)/installed
	NUMBA_CACHE_DIR="$(CURDIR)/$(LOWER_BOUNDS)/numba_cache" $(LOWER_BOUNDS)/bin/pytest $(PYTEST_ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
