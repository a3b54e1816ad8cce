PYTHON ?= python3
VENV ?= .venv
LOWEST ?= .venv-lowest
NOTEBOOKS ?= notebooks/*.ipynb
RUN = $(VENV)/bin/python
PYTEST = OPENBLAS_NUM_THREADS=1 $(RUN) -m pytest -q -n 2 --dist loadfile
# Only what is imported gets compiled to bytecode, and then only once.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = -m pip install --quiet --no-compile
# Tests and notebooks compile a program once between them. Benchmarks must not, since they time first calls.
CACHED = JAX_COMPILATION_CACHE_DIR="$(CURDIR)/.jax_cache" JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0

.PHONY: demo test test-slow test-release test-lowest lint docs notebooks benchmarks accelerator

demo: $(VENV)/.data
	$(RUN) -m ivope_jax

test: $(VENV)/.test
	$(CACHED) $(PYTEST) --unoptimised -m "not slow and not release"

test-slow: $(VENV)/.test
	$(CACHED) $(PYTEST) --unoptimised -m slow

test-release: $(VENV)/.test
	$(CACHED) $(PYTEST) --dist worksteal -m release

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
	$(CACHED) PATH="$(abspath $(VENV))/bin:$$PATH" jupyter-execute --timeout=900 $(NOTEBOOK_FLAGS) $(NOTEBOOKS)

benchmarks: $(VENV)/.dev
	for job in estimation many_policies defaults first_answers reading bootstrap large wide_features absorb study_under_vmap; do $(RUN) -m benchmarks.$$job || exit; done

# It installs nothing. Pass ACCELERATOR_FLAGS="--cpu --small" to try it without an accelerator.
accelerator:
	$(PYTHON) -m benchmarks.accelerator $(ACCELERATOR_FLAGS)

$(RUN):
	$(PYTHON) -m venv $(VENV)

# Each floor in pyproject.toml becomes a pin, so it must name a release that exists.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '[[:alnum:]_.-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(LOWEST)/floors.txt
	$(LOWEST)/bin/python $(INSTALL) --constraint $(LOWEST)/floors.txt --editable ".[data,formula,plot,sepsis,tables]" pytest
	touch $@

# One stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml | $(RUN)
	$(RUN) $(INSTALL) --editable ".[$*]"
	touch $@
