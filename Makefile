PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install install-gpu demo test test-slow lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

# The two builds of faiss overwrite each other's files, so one has to go before the other comes.
install-gpu: install
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip uninstall --yes faiss-cpu
	$(BIN)/python -m pip install --group gpu

# The first run builds the index. Later runs encode only the pages that have changed.
demo: install
	$(BIN)/lateshard $(if $(wildcard .demo/docs/commits),sync --force,build) .demo/docs docs
	@for query in "what happens when a worker dies" "how are token vectors compressed" "rolling back to an earlier version"; do \
		printf '\n$$ lateshard search .demo/docs "%s" -k 3\n\n' "$$query"; \
		$(BIN)/lateshard search .demo/docs "$$query" -k 3 || exit 1; \
	done

test: install
	$(BIN)/python -m pytest -m "not slow"

test-slow: install
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev,clients]"
	$(BIN)/python -m pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
