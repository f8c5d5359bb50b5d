PYTHON ?= python3
BIN := .venv/bin
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header

.PHONY: demo test test-kubernetes bench soak lint lock

.venv/ready: pyproject.toml requirements/dev.txt
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --require-hashes -r requirements/dev.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@

demo: .venv/ready
	$(BIN)/kernelgateway demo

test: .venv/ready
	$(BIN)/pytest -n 3 --dist loadgroup

test-kubernetes: .venv/ready
	.ci/test-kubernetes

bench: .venv/ready
	$(BIN)/python -m tests.benchmarks speed growth limits tables $(BACKENDS:%=--backend %)

soak: BACKENDS ?= local docker
soak: .venv/ready
	$(BIN)/python -m tests.benchmarks soak $(BACKENDS:%=--backend %)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lock:
	$(LOCK) --all-extras pyproject.toml requirements/dev.in -o requirements/dev.txt
	cd kernel-image/kernelgateway_image && ../../$(LOCK) requirements.in -o requirements.txt
