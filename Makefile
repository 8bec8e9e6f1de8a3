PYTHON := .venv/bin/python
COMPILE := scripts/uv.sh pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.DEFAULT_GOAL := help
.PHONY: help install run test test-fast test-cluster test-engines lint lock openapi bench chaos
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "make %-12s %s\n", $$1, $$2 }'

install: ## Create .venv, with the pinned packages and this checkout in it
	@scripts/install.sh

run: ## Start the service, as in make run ARGS="--port 9000"
	@scripts/install.sh requirements.txt
	@scripts/prepare-run.sh $(ARGS)
	@exec $(PYTHON) -m toolbay serve $(ARGS)

test: install ## Run the tests on every core, as in make test ARGS="tests/agent --backend local"
	@scripts/prepare-tests.sh
	@scripts/install-generators.sh
	@# A file stays on one worker, so that its costly fixtures are made once.
	PYTHONDONTWRITEBYTECODE= PATH="$$PATH:$$PWD/.tools/bin" $(PYTHON) -m pytest --numprocesses auto --dist loadfile \
		--no-loadscope-reorder $(ARGS)

test-fast: install ## Run the tests that need no server, engine, database or browser
	@scripts/prepare-tests.sh --fast
	PYTHONDONTWRITEBYTECODE= $(PYTHON) -m pytest --numprocesses auto --dist loadfile --fast $(ARGS)

test-cluster: install ## Run the tests on a one-node Kubernetes, as root. ARGS=--quick runs the contract suite
	@scripts/prepare-tests.sh
	@PYTHONDONTWRITEBYTECODE= PATH="$$PATH:$$PWD/.tools/bin" exec $(PYTHON) -m tests.cluster $(ARGS)

test-engines: install ## Run the engine tests on a current Docker and on Podman, as root. ARGS=--help says more
	@scripts/prepare-tests.sh
	@PYTHONDONTWRITEBYTECODE= PATH="$$PATH:$$PWD/.tools/bin" exec $(PYTHON) -m tests.engines $(ARGS)

lint: install ## Check style, formatting, layers and types
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	.venv/bin/lint-imports
	$(PYTHON) -m mypy

lock: ## Pin the dependencies again, as in make lock ARGS=--upgrade
	$(COMPILE) pyproject.toml --all-extras --group dev --output-file requirements-dev.txt $(ARGS)
	$(COMPILE) pyproject.toml --extra kubernetes --extra postgresql --constraint requirements-dev.txt \
		--output-file requirements.txt $(ARGS)
	$(COMPILE) --group generators --output-file openapi/requirements.txt $(ARGS)
	$(COMPILE) --group peers --constraint requirements-dev.txt --output-file bench/requirements.txt $(ARGS)

openapi: install ## Generate openapi/openapi.json, and the client from it
	@mkdir -p openapi
	$(PYTHON) -m scripts.dump_openapi > .venv/openapi.json
	@mv .venv/openapi.json openapi/openapi.json
	$(PYTHON) -m scripts.generate_client

bench: install ## Run the benchmarks
	@scripts/prepare-tests.sh
	@scripts/install.sh bench/requirements.txt
	$(PYTHON) -m bench $(ARGS)

chaos: install ## Run the full chaos test, as in make chaos ARGS="--seed 7"
	@scripts/prepare-tests.sh
	$(PYTHON) -m tests.chaos $(ARGS)
