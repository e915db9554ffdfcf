# System packages that only the tests need.
TEST_PACKAGES := chromium git-crypt git-lfs restic zstd
LONG_TEST_PACKAGES := iproute2 systemd

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LINTERS := lint-ruff lint-format lint-types lint-imports
# Tests of the real agent wait for part of their time, so there are more workers than a small machine has cores.
PYTEST := $(BIN)/pytest -n 4 --dist loadgroup

# Without bytecode, each worker and each command under test compiles the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-ordinary test-no-engine check-wheels test-long test-model test-cluster test-podman bench reference check lint $(LINTERS) test-quick image test-packages constraints

# IMAGE, MODEL, BASE_URL and keys reach the demo through the environment, so none is echoed.
run: image
	@$(BIN)/python -m scripts.demo

test: test-packages image
	@$(MAKE) --no-print-directory -j 2 test-ordinary lint

test-ordinary: $(INSTALLED)
	$(PYTEST) -m "not long and not model and not cluster"

test-no-engine: $(INSTALLED) test-packages
	$(PYTEST) -m "not engine and not long and not model and not cluster"

check-wheels: $(INSTALLED)
	@$(BIN)/python -m scripts.check_wheels

test-long: test-packages image
	@bash scripts/ensure-packages.sh $(LONG_TEST_PACKAGES)
	@bash scripts/ensure-compose.sh
	$(PYTEST) -m long

test-model: image
	@bash scripts/ensure-model.sh
	$(BIN)/pytest -m model

bench: image
	@bash scripts/ensure-peers.sh
	@$(BIN)/python -m benchmarks; missed=$$?; $(BIN)/python -m benchmarks.relay && exit $$missed

reference: $(INSTALLED)
	$(BIN)/python -m scripts.reference

# Needs root. It installs, starts and removes a Kubernetes cluster of two nodes.
test-cluster: image
	@bash scripts/cluster/test.sh

# Needs root. It installs Podman, and runs it apart from the host's engines.
test-podman: $(INSTALLED)
	@bash scripts/podman/test.sh

# Needs no engine.
check: $(INSTALLED)
	@$(MAKE) --no-print-directory -j 3 test-quick lint

test-quick: $(INSTALLED)
	$(BIN)/pytest -q -n 2 -m "not engine and not slow and not long and not model and not cluster"

lint: $(LINTERS)

lint-ruff: $(INSTALLED)
	$(BIN)/ruff check .

lint-format: $(INSTALLED)
	$(BIN)/ruff format --check .

lint-types: $(INSTALLED)
	$(BIN)/mypy

lint-imports: $(INSTALLED)
	$(BIN)/lint-imports

image: $(INSTALLED)
	@bash scripts/ensure-engine.sh
	@$(BIN)/python scripts/ensure_image.py

test-packages: $(INSTALLED)
	@bash scripts/ensure-packages.sh $(TEST_PACKAGES)
	@bash scripts/ensure-git.sh

$(INSTALLED): pyproject.toml constraints.txt
	@PYTHON="$(PYTHON)" bash scripts/ensure-venv.sh
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

# Pins the newest versions that pyproject.toml allows.
constraints:
	@PYTHON="$(PYTHON)" bash scripts/ensure-venv.sh
	$(BIN)/python scripts/pin.py '.[dev]' constraints.txt
