PYTHON ?= python3
VENV ?= .venv
OUT ?= out/demo
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test test-cluster test-browser test-slow lint format schemas bench

install: $(INSTALLED)

# pip leaves an editable install uncompiled. Where Python may not write bytecode, every process would compile it again.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q sfdi_dist
	touch $@

demo: $(INSTALLED)
	$(BIN)/sfdi demo --out $(OUT)

test: $(INSTALLED)
	$(BIN)/python -m pytest

# Needs SeaweedFS's `weed` on PATH.
test-cluster: $(INSTALLED)
	$(BIN)/python -m pytest -m cluster

# Needs chromium, chromedriver, firefox-esr and pdftotext on PATH. CHROMIUM, CHROMEDRIVER and FIREFOX name others.
test-browser: $(INSTALLED)
	$(BIN)/python -m pytest -m browser

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

schemas: $(INSTALLED)
	$(BIN)/python -m sfdi_dist.commands.schemas schemas

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY)
