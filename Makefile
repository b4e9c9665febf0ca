PYTHON ?= python3
BIN := .venv/bin
VERSION := $(shell cat .python-version)

.PHONY: install demo test mypy pytest faults soak bench leaves aerial weights graph pins

install: .venv/installed
	@$(BIN)/python -m pipeline.stores.binaries

.venv/installed: pyproject.toml constraints.txt $(BIN)/python$(VERSION)
	@test -x $(BIN)/python$(VERSION) || deploy/make-venv '$(PYTHON)' .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

# While this is missing, as in an environment of another version, the rule above runs again.
$(BIN)/python$(VERSION):

demo: install
	$(BIN)/no2fill demo $(ARGS)

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory --jobs 2 mypy pytest

mypy: install
	$(BIN)/mypy

pytest: install
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

# The long run of the fault harness: 200 kills, and ten rounds of most other faults.
faults: install
	$(BIN)/pytest tests/faults --fault-rounds 10 $(ARGS)

# A simulated year under `serve`. It takes an hour, or half with ARGS=2: two days for each poll.
soak: install
	$(BIN)/python -m benchmarks.soak $(ARGS)

# Every path beside its peer. ARGS names some of the parts in benchmarks/speed.py.
bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

# The other two papers on their own tasks, as in docs/other-papers.md. ARGS=--help lists the options.
leaves aerial: .venv/installed
	@$(BIN)/python -m benchmarks.$@ $(ARGS)

# Retrains the default model on the reference data. One thread, since the weights depend on the count.
weights: install
	OMP_NUM_THREADS=1 $(BIN)/no2fill train ../shared/accuracy/train/no2.nc \
		--no-hold-out --steps 32000 --smooth --out build/smooth.safetensors
	OMP_NUM_THREADS=1 $(BIN)/no2fill train ../shared/accuracy/train/no2.nc \
		--no-hold-out --steps 8000 --gome2-share 0.4 --from build/smooth.safetensors \
		--out build/footprints.safetensors
	OMP_NUM_THREADS=1 $(BIN)/no2fill train ../shared/accuracy/train/no2.nc \
		--no-hold-out --steps 32000 --seed 1 --finish --from build/footprints.safetensors \
		--out build/history.safetensors
	OMP_NUM_THREADS=1 $(BIN)/no2fill train ../shared/accuracy/train/no2.nc ../shared/accuracy/train/*/no2.nc \
		--no-hold-out --steps 13000 --seed 2 --finish --from build/history.safetensors \
		--out build/regions.safetensors
	OMP_NUM_THREADS=1 $(BIN)/no2fill train ../shared/accuracy/train/no2.nc ../shared/accuracy/train/*/no2.nc \
		--no-hold-out --steps 12000 --seed 3 --finish --from build/regions.safetensors \
		--out models/shipped/history.safetensors

# Exports the default model's computation again, for ONNX Runtime.
graph: install
	$(BIN)/python -m deploy.export_graph

# Needs uv. Keeps the versions that are already pinned, unless ARGS=--upgrade.
pins:
	uv pip compile pyproject.toml --extra dev --universal --python-version $(VERSION) \
		--no-header --no-annotate --quiet --output-file constraints.txt $(ARGS)
