PYTHON ?= python3
BIN := .venv/bin
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header

# Each agent framework has an environment of its own, since their requirements conflict.
PYTHON_FRAMEWORKS := $(basename $(notdir $(wildcard tests/requirements/frameworks/*.in)))
NODE_FRAMEWORKS := $(patsubst tests/requirements/frameworks/%/package.json,%,$(wildcard tests/requirements/frameworks/*/package.json))

.PHONY: demo test test-slow test-frameworks lock-frameworks test-hosts test-kubernetes test-replicas bench soak lint reference lock

.venv/ready: pyproject.toml tests/requirements/dev.txt
	@test -x $(BIN)/uv || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "kernelgateway needs Python 3.11 or later. Install one, and name it:"; \
	  echo "  make $(MAKECMDGOALS) PYTHON=python3.13"; exit 1; }
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --require-hashes -r tests/requirements/dev.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@

.venv-frameworks/%/ready: tests/requirements/frameworks/%.txt | .venv/ready
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --no-deps --require-hashes -r $<
	touch $@

.venv-frameworks/%/ready: tests/requirements/frameworks/%/package-lock.json
	mkdir -p $(@D) && cp $(<D)/package*.json $(@D)
	cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error
	touch $@

demo: .venv/ready
	$(BIN)/kernelgateway demo

test: .venv/ready
	$(BIN)/pytest -n 3 --dist loadgroup

test-slow: .venv/ready
	$(BIN)/pytest -m slow tests/contract --backend local --backend docker
	$(BIN)/pytest -m slow --ignore tests/contract

test-frameworks: .venv/ready
	$(MAKE) -j 4 $(patsubst %,.venv-frameworks/%/ready,$(PYTHON_FRAMEWORKS) $(NODE_FRAMEWORKS))
	$(BIN)/pytest -m frameworks

test-hosts: .venv/ready
	.ci/test-hosts $(PART)

test-kubernetes: .venv/ready
	.ci/test-kubernetes

test-replicas: .venv/ready
	command -v weed || test -x .venv-seaweedfs/bin/weed || .ci/fetch-seaweedfs .venv-seaweedfs
	$(BIN)/pytest -m replicas

bench: .venv/ready
	$(BIN)/python -m tests.benchmarks speed interfaces rollback sleep growth exports limits tables figures sources $(BACKENDS:%=--backend %)

soak: BACKENDS ?= local gvisor docker
soak: .venv/ready
	$(BIN)/python -m tests.benchmarks soak $(BACKENDS:%=--backend %)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: .venv/ready
	$(BIN)/python -m tests.reference

lock: lock-frameworks
	$(LOCK) --all-extras pyproject.toml tests/requirements/dev.in -o tests/requirements/dev.txt
	cd kernel-image/kernelgateway_image && ../../$(LOCK) requirements.in -o requirements.txt

lock-frameworks:
	for name in $(PYTHON_FRAMEWORKS:%=tests/requirements/frameworks/%); do \
	  $(LOCK) --no-emit-package kernelgateway --excludes tests/requirements/frameworks/left-out \
	    $$name.in -o $$name.txt || exit; done
	for name in $(NODE_FRAMEWORKS:%=tests/requirements/frameworks/%); do \
	  (cd $$name && npm install --package-lock-only --omit-lockfile-registry-resolved --no-audit --loglevel error) || exit; done
