PYTHON_VERSION := $(shell cat .python-version)
BIN := $(CURDIR)/.venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
export PATH := $(BIN):$(PATH)

HAS_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2> /dev/null
# Each candidate is executed, because a version manager's shim can exist without its interpreter.
PYTHON ?= $(shell for candidate in python$(PYTHON_VERSION) python3 "$$(uv python find $(PYTHON_VERSION) 2> /dev/null)"; do \
	"$$candidate" $(HAS_VERSION) && echo "$$candidate" && break; done)
MISSING_PYTHON := Python $(PYTHON_VERSION) was not found: install it from python.org or with 'uv python install $(PYTHON_VERSION)', or pass PYTHON=/path/to/it

.PHONY: install demo demo-pipeline demo-study test lint pytest docs bench suite FORCE

install: .venv/.installed

# An environment is stale if its interpreter is missing or of another version, or if the checkout has moved.
.venv/pyvenv.cfg: FORCE
	@$(BIN)/python $(HAS_VERSION) && grep -qsF ' $(CURDIR)/.venv' $@ || { \
		"$(PYTHON)" $(HAS_VERSION) || { echo "$(MISSING_PYTHON)" >&2; exit 1; }; \
		"$(PYTHON)" -m venv --clear .venv; }

.venv/.installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/.installed-%: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) '.[$*]'
	touch $@ .venv/.installed

# The demo is a project of its own, because a run writes dvc.lock, whose hashes differ between
# processors. It shares this checkout's cache, so `dvc repro` here finds the same results ready.
demo: export IMFSYNTH_CACHE := $(CURDIR)/.imfsynth
demo: .venv/.installed
	$(BIN)/imfsynth init . > /dev/null
	$(BIN)/imfsynth init demo > /dev/null
	$(MAKE) --no-print-directory --jobs 2 demo-pipeline demo-study
	@echo "The DVC project is demo/: with .venv/bin on the PATH, run 'dvc repro' there."
	@echo "Real and synthetic spirals (simulated): demo/spirals.png"

# The stages mostly use one core, so they run beside the study. Their output would garble its progress bar.
demo-pipeline:
	cd demo && log=$$({ $(BIN)/dvc repro && $(BIN)/imfsynth report out=spirals.png; } 2>&1) || { echo "$$log"; exit 1; }

demo-study:
	cd demo && $(BIN)/imfsynth study 'seed=range(5)' curve=false out=outputs/study

test: .venv/.installed-test
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/.installed-test
	$(BIN)/python -m compileall -q synth train
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile --no-loadscope-reorder

docs: .venv/.installed-docs
	$(BIN)/python -m docs.generate
	$(BIN)/mkdocs build

bench: .venv/.installed-bench
	for name in sifting lstm recipes loading artifacts commands; do $(BIN)/python -m benchmarks.$$name || exit; done

# aeon pins other versions of numpy and numba, so it gets an environment of its own.
.venv/peers/.installed: .venv/pyvenv.cfg
	$(BIN)/python -m venv .venv/peers
	.venv/peers/bin/python -m pip install --quiet aeon torch tsaug
	touch $@

suite: .venv/.installed .venv/peers/.installed
	$(BIN)/python -m benchmarks.suite --peers .venv/peers/bin/python $(ARGS)
