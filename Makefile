PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COLAB ?= .venv-colab
COLAB_TESTS ?= tests/colab tests/notebook tests/repair tests/runtime tests/views tests/model tests/analysis tests/refactor tests/rules tests/cases
JOBS ?= -n 2 --dist worksteal
CPU ?= .venv-cpu
FLOOR ?= .venv-floor
# What depends on the build, and a sample of the cases.
MACHINE_TESTS := tests/runtime/test_devices.py tests/runtime/test_gpu_kernels.py tests/rules/test_device_rules.py tests/cases
# Older Keras draws other masks.
DROPOUT_TEST := tests/layers/test_layers_parity.py::test_dropout_over_several_blocks_and_step_by_step
CPU_TESTS ?= tests/cpu_wheel $(MACHINE_TESTS) -k "not test_cases or (device_ and not kernel_that_failed)"
FLOOR_TESTS ?= $(MACHINE_TESTS) $(DROPOUT_TEST) -k "not test_cases or ((leak_ or trace_ or clean_py_) and not kernel_that_failed)"
GPU ?= .venv-gpu
GPU_PYTHON ?= $(GPU)/bin/python
NODE_MODULES := labextension/node_modules/.package-lock.json

.PHONY: lab test test-fast test-colab test-cpu test-floor test-gpu gpu-kernels variants bench lint lint-extension extension wheel screenshot docs install

lab: install
	$(BIN)/jupyter lab examples

test: install
	$(BIN)/pytest -q $(JOBS)

# These need no TensorFlow and no kernel.
test-fast: install
	$(BIN)/pytest -q tests/analysis tests/refactor tests/model

# The package is not installed there, since one of the tests installs it as a user would.
# With oneDNN, TensorFlow 2.20 corrupts memory in some per-example gradients.
test-colab: $(COLAB)/installed
	TF_ENABLE_ONEDNN_OPTS=0 PYTHONPATH="$(CURDIR)" \
		$(COLAB)/bin/python -m pytest -q $(JOBS) $(COLAB_TESTS)

test-cpu: $(CPU)/installed
	PYTHONPATH="$(CURDIR)" $(CPU)/bin/python -m pytest -q $(JOBS) $(CPU_TESTS)

test-floor: $(FLOOR)/installed
	PYTHONPATH="$(CURDIR)" $(FLOOR)/bin/python -m pytest -q $(JOBS) $(FLOOR_TESTS)

# `make test-gpu GPU_PYTHON=python` uses an environment of your own.
test-gpu: $(if $(filter file,$(origin GPU_PYTHON)),$(GPU)/installed)
	TEST_DEVICE=GPU:0 TF_FORCE_GPU_ALLOW_GROWTH=true PYTHONPATH="$(CURDIR)" \
		$(GPU_PYTHON) -m pytest -q tests/gpu
	PYTHONPATH="$(CURDIR)" $(GPU_PYTHON) benchmarks/on_device.py GPU:0

gpu-kernels: install
	$(BIN)/python scripts/gpu_kernels.py > $(VENV)/gpu_kernels.json
	mv $(VENV)/gpu_kernels.json tfdebug_ext/runtime/targets/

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

# The second install is the line in docs/install.md. JAX is there as another Keras backend.
$(CPU)/installed: pyproject.toml
	$(PYTHON) -m venv $(CPU)
	$(CPU)/bin/python -m pip install --quiet --no-compile tensorflow-cpu jax pytest pytest-xdist
	. $(CPU)/bin/activate && export PIP_QUIET=1 && $(shell grep '^pip install --no-deps \. &&' docs/install.md)
	touch $@

$(FLOOR)/installed: pyproject.toml
	$(PYTHON) -m venv $(FLOOR)
	$(FLOOR)/bin/python -m pip install --quiet --no-compile . "tensorflow==2.17.*" "keras==3.5.*" \
		pytest pytest-xdist
	touch $@

$(GPU)/installed: pyproject.toml
	@nvidia-smi -L 2>/dev/null | grep ^GPU || { echo "There is no GPU to test on: nvidia-smi lists none." >&2; exit 1; }
	$(PYTHON) -m venv $(GPU)
	$(GPU)/bin/python -m pip install --quiet . "tensorflow[and-cuda]" tensorflow-text pytest
	touch $@
