PYTHON ?= python3
VENV ?= .venv
LOWEST ?= .venv-lowest
RUN = $(VENV)/bin/python
PYTEST = OPENBLAS_NUM_THREADS=1 $(RUN) -m pytest -q -n 2 --dist loadfile

.PHONY: demo test test-slow test-lowest lint docs notebooks benchmarks accelerator

demo: $(VENV)/.data
	$(RUN) -m ivope_jax

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(PYTEST) -m slow

test-lowest: $(LOWEST)/.installed
	OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/python -m pytest -q tests/test_smoke.py

lint: $(VENV)/.dev
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

docs: $(VENV)/.dev
	$(RUN) -m mkdocs build --strict

# Pass NOTEBOOK_FLAGS=--inplace to store the new outputs.
notebooks: $(VENV)/.dev
	PATH="$(abspath $(VENV))/bin:$$PATH" jupyter-execute --timeout=900 $(NOTEBOOK_FLAGS) notebooks/*.ipynb

benchmarks: $(VENV)/.dev
	for job in estimation many_policies first_answers reading bootstrap large wide_features absorb; do $(RUN) -m benchmarks.$$job || exit; done

# Install JAX for the device first. Each test worker then takes only the device memory that it needs.
accelerator: $(VENV)/.test
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(PYTEST) -n auto --maxprocesses 8 -m "not slow" tests/core
	$(RUN) -m benchmarks.many_policies
	$(RUN) -m benchmarks.bootstrap clusters
	$(RUN) -m benchmarks.estimation summarize
	$(RUN) -m benchmarks.absorb speed --no-peer

$(RUN):
	$(PYTHON) -m venv $(VENV)

# Each floor in pyproject.toml becomes a pin, so it must name a release that exists.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '[[:alnum:]_.-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python -m pip install --quiet --no-compile --constraint $(LOWEST)/floors.txt \
		--editable ".[data,formula,plot,sepsis,tables]" pytest
	touch $@

# One stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable ".[$*]"
	touch $@
