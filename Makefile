PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest lint docs test-site

demo: .venv/.base
	$(BIN)/qnbmf fit --config digits

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# scikit-learn 1.6 runs its estimator checks beside anndata only if SCIPY_ARRAY_API is set.
test-oldest: .venv-oldest/.dev
	OMP_NUM_THREADS=1 SCIPY_ARRAY_API=1 .venv-oldest/bin/pytest -q -n 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	rm -rf docs/_build docs/reference/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --builder html docs docs/_build/html
	@echo "Open docs/_build/html/index.html"

test-site: docs
	$(BIN)/pytest -q tests/built_site.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.base

.venv-oldest/.dev: pyproject.toml oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --constraint oldest.txt -e '.[dev]'
	touch $@
