PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The extra that gives JAX its accelerator, if VENV lacks it: cuda, cuda12 or tpu.
EXTRA ?=
CUDA_COMPILER := $(VENV)/cuda-compiler
NUMERICAL_TESTS := tests/geometry tests/losses tests/networks tests/objective \
	tests/test_sharding.py tests/test_units.py \
	$(addprefix tests/training/test_,model_state.py step.py) \
	$(addprefix tests/inae/test_,diffusion.py embedding.py graph.py)
# One run of each command.
COMMAND_TESTS := tests/commands/test_benchmark.py::test_the_command_writes_its_table_and_picture \
	tests/test_hosts.py::test_inae_matches_one_process \
	$(addprefix tests/commands/test_train.py::test_,the_demo_shows_that_curvature_helps \
		the_same_command_resumes_and_any_other_is_refused) \
	$(addprefix tests/commands/test_denoise.py::test_,features_are_the_estimators \
		the_file_comes_back_cleaner_and_otherwise_the_same a_saved_model_finds_its_columns_by_name) \
	$(addprefix tests/commands/test_experiment.py::test_,the_figures_of_curves_are_drawn \
		inae_scores_both_layers_and_labels_generated_tasks)

.PHONY: demo docs test test-slow test-gpu test-lowest test-newest benchmark-gpu \
	gpu-kernels accelerator lint

demo: $(VENV)/.installed
	$(BIN)/mcae demo

docs: $(VENV)/.installed-dev
	rm -rf build/manual
	mkdir -p build/manual/examples build/manual/benchmarks
	cp -R README.md CHANGELOG.md docs build/manual
	cp examples/*.py build/manual/examples
	cp benchmarks/*.py build/manual/benchmarks
	$(BIN)/mkdocs build --strict

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 -m slow

test-gpu: $(VENV)/.installed-dev accelerator
	$(BIN)/pytest --accelerator $(NUMERICAL_TESTS)

# Every dependency at the lower bound that setup.cfg gives it, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv --clear $(VENV)-lowest
	sed -n 's/^    \([A-Za-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > $(VENV)-lowest/bounds.txt
	$(VENV)-lowest/bin/pip install --quiet --constraint $(VENV)-lowest/bounds.txt --editable ".[dev]"
	$(VENV)-lowest/bin/pytest -n 2

# Whatever pip picks for PYTHON. The extras for file formats lag behind a new Python, so it has none.
test-newest:
	$(PYTHON) -m venv --clear $(VENV)-newest
	$(VENV)-newest/bin/pip install --quiet --editable ".[test]"
	$(VENV)-newest/bin/python -c 'import jax; jax.print_environment_info()'
	$(VENV)-newest/bin/pytest -n 2 $(NUMERICAL_TESTS) tests/test_documentation.py $(COMMAND_TESTS)

benchmark-gpu: accelerator
	$(BIN)/mcae benchmark --out out/benchmark-gpu $(addprefix --latent-dim=,2 8 16 32 64 128)
	$(BIN)/python -m benchmarks.curvature_cost --parts passes convolutional

# XLA's GPU compiler needs the CUDA plug-in and ptxas, but neither a card nor CUDA's libraries.
gpu-kernels: $(VENV)/.installed
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(CUDA_COMPILER) \
		jax-cuda12-pjrt==$$version jax-cuda12-plugin==$$version nvidia-cuda-nvcc-cu12
	JAX_PLATFORMS=cpu JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 PYTHONPATH=$(CUDA_COMPILER) \
		XLA_FLAGS="--xla_gpu_cuda_data_dir=$(CUDA_COMPILER)/nvidia/cuda_nvcc --xla_gpu_autotune_level=0" \
		$(BIN)/python -m benchmarks.gpu_kernels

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
