PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The extra that gives JAX its accelerator, if VENV lacks it: cuda, cuda12 or tpu.
EXTRA ?=
NUMERICAL_TESTS := tests/geometry tests/losses tests/test_sharding.py \
	$(addprefix tests/core/test_,convolutional.py model_state.py objective.py step.py) \
	$(addprefix tests/inae/test_,diffusion.py graph.py)

.PHONY: demo test test-gpu test-lowest benchmark-gpu accelerator lint

demo: $(VENV)/.installed
	$(BIN)/mcae demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2

test-gpu: $(VENV)/.installed-dev accelerator
	$(BIN)/pytest --accelerator $(NUMERICAL_TESTS)

# Every dependency at the lower bound that setup.cfg gives it, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv --clear $(VENV)-lowest
	sed -n 's/^    \([A-Za-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > $(VENV)-lowest/bounds.txt
	$(VENV)-lowest/bin/pip install --quiet --constraint $(VENV)-lowest/bounds.txt --editable ".[dev]"
	$(VENV)-lowest/bin/pytest -n 2

benchmark-gpu: accelerator
	$(BIN)/mcae benchmark --out out/benchmark-gpu $(addprefix --latent-dim=,2 8 16 32 64 128)
	$(BIN)/python -m benchmarks.curvature_cost --parts passes convolutional

accelerator: $(VENV)/.installed
	$(if $(EXTRA),$(BIN)/pip install --quiet --editable ".[$(EXTRA)]")
	@$(BIN)/python -c 'import jax, sys; print(jax.devices()); sys.exit(jax.default_backend() == "cpu" \
		and "JAX finds no accelerator; add EXTRA=cuda, EXTRA=cuda12 or EXTRA=tpu")'

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
