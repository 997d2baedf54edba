PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# pip installs without compiling, so the modules that are used must be able to cache their bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-lowest lint export docs

demo: .venv/.package
	$(BIN)/blinding demo

# Two single-threaded workers get more out of two cores than one worker with two threads.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/python tests/run_notebooks.py --workers 2  # nbdev_test, with a process per notebook
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --durations 10

test-slow: .venv/.dev
	$(BIN)/python tests/run_notebooks.py --workers 1 --flags slow
	$(BIN)/pytest -m slow
	$(BIN)/nbdev_proc_nbs  # The part of `docs` that runs this project's code

# The lowest versions that settings.ini allows.
test-lowest:
	$(PYTHON) -m venv .venv/lowest
	grep -oE '[A-Za-z0-9_-]+>=[0-9.]+' settings.ini | sed 's/>=/==/' > .venv/constraints-lowest.txt
	.venv/lowest/bin/pip install --quiet -c .venv/constraints-lowest.txt -e '.[bitsandbytes]' pytest hypothesis trl tensorboard
	.venv/lowest/bin/pytest tests/test_reading.py tests/test_endpoint.py tests/test_architectures.py

SOURCES = find nbs blinding -name '*.ipynb' -o -name '*.py' | sort | xargs cksum

lint: .venv/.dev
	@$(SOURCES) > .venv/before.txt
	$(MAKE) export
	@$(SOURCES) | diff .venv/before.txt - || { echo "These files were out of sync, and are now exported: commit them."; exit 1; }
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

export: .venv/.dev
	$(BIN)/nbdev_clean
	$(BIN)/nbdev_export

# Needs Quarto on the PATH.
docs: .venv/.dev
	$(BIN)/nbdev_readme
	perl -pi -e 's#\]\((?:\./)?([\w/]+\.ipynb)#](nbs/$$1#g' README.md  # the README is one directory above the notebooks
	perl -pi -e 's#data-fig-alt=#alt=#' README.md
	$(BIN)/nbdev_docs

.venv/.package: settings.ini setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e .
	touch $@

.venv/.dev: .venv/.package
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	touch $@
