PYTHON ?= python3
BIN := .venv/bin
DEMO := region examples/data/yolo-fastest --model examples/models/yolo-fastest.toml --image examples/data/astronaut.png

.PHONY: demo test lint

demo: .venv/has-detectpp
	$(BIN)/detectpp $(DEMO) --format table -o demo.png
	@echo "The picture is demo.png."

test: .venv/has-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/has-detectpp: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/has-%: .venv/has-detectpp
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@
