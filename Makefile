PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
RUN ?= build/demo
PYTHON310 ?= python3.10

.PHONY: bench venv demo docs test test-slow test-peers goldens lint format

venv: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: venv
	$(BIN)/lingo train --model=lm.python_docs.Demo --logdir=$(RUN)
	@printf '\nA sample:\n\nThe return value'
	@$(BIN)/lingo predict --logdir=$(RUN) --raw --top_p=0.9 'The return value'

docs: venv
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

test: venv
	$(BIN)/pytest -q -n 2 -m 'not slow'

test-slow: venv
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

test-peers: venv build/peers/lingvo/.installed build/peers/transformers/.installed
	TRANSFORMERS_PYTHON=$(abspath build/peers/transformers/bin/python) $(BIN)/pytest -q tests/tasks/pretrained/test_exporting.py
	LINGVO_PYTHON=$(abspath build/peers/lingvo/bin/python) $(BIN)/pytest -q tests/compat/test_clients.py tests/compat/test_families.py

goldens: venv
	$(BIN)/lingo golden --all --update

# mypy and import-linter need real paths, so build/lint mirrors the installed layout.
lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint/lingo && mkdir -p build/lint/lingo
	ln -s "$(CURDIR)"/lingo/* "$(CURDIR)"/params "$(CURDIR)"/tasks "$(CURDIR)"/tools build/lint/lingo
	cd build/lint && $(BIN)/mypy --config-file ../../pyproject.toml -p lingo
	cd build/lint && PYTHONPATH=. $(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml

bench: venv build/peers/transformers/.installed build/peers/pytorch/.installed build/peers/lingvo/.installed
	$(BIN)/python benchmarks/train_step.py
	$(BIN)/python benchmarks/session.py
	$(BIN)/python benchmarks/chat_step.py --peer=build/peers/transformers/bin/python --lora_rank=8
	$(BIN)/python benchmarks/generation.py --peer=build/peers/transformers/bin/python

build/peers/pytorch/.installed:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install --quiet torch==2.13.0 numpy && touch $@

build/peers/transformers/.installed:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install --quiet torch==2.13.0 transformers==5.27.1 \
		peft==0.22.0 trl==1.20.0 sentence-transformers==6.3.0 soundfile && touch $@

build/peers/lingvo/.installed:
	$(PYTHON310) -m venv $(@D) && $(@D)/bin/pip install --quiet lingvo==0.13.1 tensorflow-probability==0.21.0 && touch $@

format: venv
	$(BIN)/ruff check --fix --quiet .
	$(BIN)/ruff format .
