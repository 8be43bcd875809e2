PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
# pip would compile on one core, and the packages' own tests too. As in pip, a file that fails is passed over.
COMPILE := $(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib || true
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo docs lint test test-slow install gpu

demo: .venv/.base
	$(BIN)/fedvox demo --out runs/demo

docs: .venv/.extras
	$(BIN)/mkdocs build --strict

lint: .venv/.extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/.extras
	$(MAKE) --jobs 2 --no-print-directory lint docs
	$(BIN)/python -m compileall -q src  # once, and not in each of the processes that the tests start
	$(PYTEST) --numprocesses 2 -m 'not slow'

# Most of these train whole runs, start real processes or load real models. They often wait, as for a
# deployed round's deadline, so a third process keeps two cores busy.
test-slow: .venv/.extras
	$(PYTEST) --numprocesses 3 -m slow

install: .venv/.extras

# It installs nothing, and runs in the caller's environment, which has the CUDA build of torch.
gpu: export PYTHONPATH := $(CURDIR)/src:$(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu:
	$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch finds no GPU.")'
	$(PYTHON) -m pytest tests/gpu
	$(PYTHON) benchmarks/against_pfl.py --workload paper --precision bfloat16 --cohort 8 --repeats 3 --offline
	$(PYTHON) benchmarks/real_sizes.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	$(COMPILE)
	@touch $@

.venv/.extras: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[ctranslate2,dev,flower,hf,lm,onnx,tensorboard]'
	$(COMPILE)
	@touch $@ .venv/.base
