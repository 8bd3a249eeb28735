PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadgroup
PACKAGES := agent broker jdl jss muster muster_worker snakemake_executor_plugin_muster testbed web_portal

.PHONY: install demo test test-slow test-all lint bench

# As pip does for a wheel. Where Python may not write bytecode itself, every process would compile afresh.
install: .venv/installed
	@$(BIN)/python -m compileall -q $(PACKAGES)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Muster needs Python 3.11 or later; name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[mpi,snakemake,dev]'
	@touch $@

demo: install
	@$(BIN)/muster testbed demo examples/primes/primes.jdl --dir demo-output

test: install
	$(PYTEST) -m 'not slow and not testbed_check'

test-slow: install
	$(PYTEST) -m 'slow and not testbed_check'

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/peers-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[mpi,snakemake,dev,bench]'
	@touch $@

# TaskVine is only on conda-forge. Without micromamba, the benchmarks report it as not measured.
.venv/taskvine: | .venv/installed
	-! command -v micromamba >/dev/null || micromamba create --yes --quiet --prefix $(CURDIR)/$@ \
		--override-channels --channel conda-forge ndcctools=7.16 python=3.11

bench: install .venv/peers-installed .venv/taskvine
	@$(BIN)/muster testbed bench
