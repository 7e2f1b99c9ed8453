PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COLAB ?= .venv-colab
COLAB_TESTS ?= tests/colab tests/notebook tests/repair tests/runtime tests/views tests/model tests/analysis tests/refactor tests/rules tests/cases
NODE_MODULES := labextension/node_modules/.package-lock.json

.PHONY: lab test test-fast test-colab variants bench lint lint-extension extension wheel screenshot docs install

lab: install
	$(BIN)/jupyter lab examples

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal

# These need no TensorFlow and no kernel.
test-fast: install
	$(BIN)/pytest -q tests/analysis tests/refactor tests/model

# The package is not installed there, since one of the tests installs it as a user would.
# With oneDNN, TensorFlow 2.20 corrupts memory in some per-example gradients.
test-colab: $(COLAB)/installed
	TF_ENABLE_ONEDNN_OPTS=0 PYTHONPATH="$(CURDIR)" \
		$(COLAB)/bin/python -m pytest -q -n 2 --dist worksteal $(COLAB_TESTS)

# `make variants VARIANTS="--sample 40 --show"` passes options to the survey.
variants: install
	PYTHONPATH=tests $(BIN)/python -m variants.survey $(VARIANTS)

# `make bench BENCH=layers` runs one of the modules in benchmarks/.
bench: install
	$(BIN)/python benchmarks/harness.py $(BENCH)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-extension: $(NODE_MODULES)
	cd labextension && npm run lint

extension: install $(NODE_MODULES)
	cd labextension && PATH="$(abspath $(BIN)):$$PATH" npm run build
	$(BIN)/python scripts/extension_stamp.py > labextension/prebuilt.sha256

wheel: install
	$(BIN)/python -m build --wheel --no-isolation

screenshot: install
	PYTHONPATH=tests $(BIN)/python scripts/screenshot.py docs/panel.png

docs: install
	$(BIN)/python -m tfdebug_ext.rules.pages > docs/rules.md

install: $(VENV)/installed

# An editable install copies the built extension, so a new build is installed again.
$(VENV)/installed: pyproject.toml labextension/prebuilt.sha256
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(NODE_MODULES): labextension/package-lock.json
	cd labextension && npm ci --no-audit --no-fund

$(COLAB)/bin/python:
	micromamba create --quiet --yes --prefix "$(abspath $(COLAB))" --channel conda-forge python=3.13 pip

$(COLAB)/installed: tests/colab/pins.txt | $(COLAB)/bin/python
	$(COLAB)/bin/python -m pip install --quiet --no-compile --requirement $< \
		pygraphviz build hatchling playwright pytest pytest-xdist
	touch $@
