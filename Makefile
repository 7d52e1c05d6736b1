PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test docs bench

run: .venv/.run
	$(BIN)/alansim run scenarios/bandwidth.yaml

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --maxprocesses 4 --cov

docs: .venv/.docs
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --doctree-dir build/doctrees docs build/docs
	@echo "Open build/docs/index.html"

bench: .venv-bench/.peers
	.venv-bench/bin/python benchmarks/everything.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) -e .
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP) -e '.[dev,meta,gym,dask,live]'
	touch $@ .venv/.run

.venv/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) -e '.[docs]'
	touch $@ .venv/.run

.venv-bench/.peers: pyproject.toml constraints.txt benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(PIP) -e '.[meta,gym,live]' -r benchmarks/requirements.txt
	@# artlib does not list Python 3.15 yet, but builds on it.
	.venv-bench/bin/python $(PIP) --ignore-requires-python 'artlib>=0.1.12'
	touch $@
