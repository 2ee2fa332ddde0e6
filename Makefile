PYTHON ?= python3
BIN := .venv/bin
DEMO := region examples/data/yolo-fastest --model examples/models/yolo-fastest.toml --image examples/data/astronaut.png
FIND_DEVICE := from detectpp.devices.drivers.discovery import first_working; first_working("auto")
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4
EMULATED_PYTEST := -m pytest -q -p no:cacheprovider

.PHONY: demo test test-slow test-arm test-windows lint driver

demo: .venv/has-detectpp
	@$(MAKE) -s driver || echo "No driver could be installed, so the demo runs on NumPy."
	$(BIN)/detectpp $(DEMO) --format table -o demo.png
	@echo "The picture is demo.png."

test: .venv/has-test
	@$(MAKE) -s driver
	$(PYTEST) -m "not slow"

test-slow: .venv/has-test
	@$(MAKE) -s driver
	$(PYTEST) -m slow

# Parts of the suite on emulated platforms. Under QEMU each kernel takes about 20 s to build, so the check of all of
# them that an untested driver gets is left out.
test-arm:
	DETECTPP_TRUST_DRIVER=1 tests/platforms/arm.sh python $(EMULATED_PYTEST) @tests/platforms/arm.txt

test-windows:
	tests/platforms/windows.sh python -m detectpp devices --install
	tests/platforms/windows.sh python $(EMULATED_PYTEST) @tests/platforms/windows.txt

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Downloads a driver only where no OpenCL device works.
driver: .venv/has-detectpp
	@$(BIN)/python -c '$(FIND_DEVICE)' 2>/dev/null || { \
	    echo "No OpenCL device works here, so a driver is being installed with detectpp devices --install."; \
	    $(MAKE) -s .venv/has-driver && $(BIN)/detectpp devices --install; }

.venv/has-detectpp: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/has-%: .venv/has-detectpp
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@
