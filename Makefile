# Each target sets up .venv from the pins in requirements/, or brings an existing one up to them.

PYTHON ?= python3
WORKERS ?= 4
TEST_JOBS ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
TORCH_INDEX := https://download.pytorch.org/whl/cpu

.PHONY: demo test lint reference wheel

demo: .venv/run.installed
	$(BIN)/distnet train digits.yaml --workers $(WORKERS)

# Files run side by side, since many tests wait for other processes. Idle threads must not spin.
# They start in the order that tests/conftest.py gives them, the long ones first.
# The bytecode spares each of those processes half a second where PYTHONDONTWRITEBYTECODE is set.
test: .venv/dev.installed
	$(BIN)/python -m compileall -q distnet
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -n $(TEST_JOBS) --dist loadfile \
		--no-loadscope-reorder $(PYTEST_ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/api.md, functions.md, config.md and commands.md from the code.
reference: .venv/run.installed
	$(BIN)/python -m docs.generate

wheel: .venv/dev.installed
	rm -rf dist
	$(BIN)/python -m build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.installed: pyproject.toml requirements/run.txt | $(BIN)/python
	$(INSTALL) -r requirements/run.txt -e .
	@touch $@

# PyTorch's own index is asked only when pip's configured sources lack the CPU build.
.venv/dev.installed: .venv/run.installed $(wildcard requirements/*.txt)
	$(INSTALL) -r requirements/dev.txt
	$(INSTALL) --no-deps -r requirements/torch.txt 2>/dev/null \
		|| $(INSTALL) --no-deps -r requirements/torch.txt --index-url $(TORCH_INDEX)
	@touch $@
