PYTHON ?= python3
BIN := .venv/bin
JSON ?= out.json

.PHONY: test bench bench-gpu check

test: .venv/installed
	$(BIN)/pytest $(ARGS)

bench: .venv/installed
	$(BIN)/pytest bench/ --benchmark-json $(JSON) $(ARGS)
	$(BIN)/inweave report $(JSON)

check: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For a GPU machine with PyTorch and Triton but no network: it installs and downloads nothing.
bench-gpu:
	HF_HUB_OFFLINE=1 $(PYTHON) -m pytest tests/kernels tests/models/test_causal.py tests/decoders/test_replay.py \
		-k "triton or test_replay"
	HF_HUB_OFFLINE=1 $(PYTHON) -m pytest bench/ --device cuda --model random:gpt2-xl --benchmark-json $(JSON) \
		-k "not test_retrieval and not test_command" $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
