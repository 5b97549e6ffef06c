PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder --durations 10

# The version of the interpreter in .venv, or nothing if it is missing or broken.
VENV_VERSION := $(shell $(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)

.PHONY: demo test proofs lint benchmark pins

demo: .venv/installed
	$(BIN)/proxlab demo

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

proofs: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	node_modules/.bin/eslint --max-warnings 0

benchmark: .venv/installed | $(UV)
	$(INSTALL) --editable '.[benchmark]'
	$(BIN)/python -m benchmarks.speed $(OPTIONS)

pins: | $(UV)
	echo '# The versions that proxlab is tested with. `make pins` moves them to the latest releases.' > constraints.new
	$(UV) pip compile pyproject.toml --all-extras --universal --only-binary :all: --no-header --no-annotate \
		--python-version $(PYTHON_VERSION) >> constraints.new
	mv constraints.new constraints.txt

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund

$(UV):
	sh autograder/proxlab/install_uv.sh .uv

ifneq ($(VENV_VERSION),$(PYTHON_VERSION))
.PHONY: .venv/pyvenv.cfg
endif

.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed | $(UV)
	$(INSTALL) --editable '.[dev]'
	touch $@
