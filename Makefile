PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist loadfile
C_FILES := $(shell find server/lastword/kernels -name '*.[ch]')
KERNELS := $(filter %.c,$(C_FILES))
C_FLAGS := -std=c11 -O3 -ffp-contract=off -Werror -Wall -Wextra -Wconversion -Wshadow -Wvla \
           -Wno-unused-parameter -Wno-missing-field-initializers

.PHONY: serve test lint stubs interop sanitize trained fuzz gpu wheel lock

serve: .venv/installed
	$(BIN)/lastword serve --model-repository model_repository $(FLAGS)

test: lint
	$(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CC) $(C_FLAGS) -fsyntax-only -Iserver/lastword/kernels $(KERNELS) benchmarks/*.c tests/fuzz/*.c

# Checks against other programs. Each test installs what it needs under .tools/.
interop: sanitize
	$(PYTEST) --durations 10 tests/interop/test_*.py

# Models with gigabytes of weights, one at a time. Builds and references are kept under build/trained/.
trained: .venv/installed-dev
	$(BIN)/pytest -q --capture=no --durations 10 tests/trained/test_*.py

# On a machine with a GPU. $(PYTHON) runs the peers, and with OFFLINE=1 also the rest, and nothing is installed.
GPU_PYTHON := $(if $(OFFLINE),$(PYTHON),$(BIN)/python)
gpu: $(if $(OFFLINE),,.venv/installed-cuda)
	$(GPU_PYTHON) -m pytest -q tests/gpu/test_*.py
	$(GPU_PYTHON) -m pytest -q tests/runtime/test_cuda.py -k on_a_gpu
	$(GPU_PYTHON) -m benchmarks.gpu --peer-python $(PYTHON) $(FLAGS)

# Ten minutes for each of our parsers. FLAGS may name some, or set --seconds.
fuzz: .venv/installed-dev
	$(BIN)/python -m tests.fuzz $(FLAGS)

# Python is not instrumented, so the sanitizer's runtime, and the C++ one that it wraps, are loaded first.
sanitize: .venv/installed-dev
	mkdir -p build
	$(CC) $(C_FLAGS) -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
		-DNO_UNROLLING -fPIC -shared $(KERNELS) -lm -o build/sanitized.so
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0 \
		KERNEL_LIBRARY=build/sanitized.so $(BIN)/pytest -q --capture=sys tests/kernels tests/runtime/test_lowering*.py

# Run after a change to protos/. The stubs are committed, and a test fails if they are stale.
STUBS ?= server
PROTOS := $(wildcard protos/lastword/v1/*.proto protos/lastword/rpc/triton/*.proto)
SERVICES := $(shell grep -l '^service' $(PROTOS))
stubs: .venv/installed-dev
	$(BIN)/python -m grpc_tools.protoc -Iprotos --plugin=$(BIN)/protoc-gen-mypy \
		--python_out=$(STUBS) --mypy_out=quiet:$(STUBS) $(PROTOS)
	$(BIN)/python -m grpc_tools.protoc -Iprotos --include_source_info \
		--descriptor_set_out=$(STUBS)/lastword/rpc/protos.binpb $(sort $(PROTOS))
	$(BIN)/python -m grpc_tools.protoc -Iprotos --plugin=$(BIN)/protoc-gen-mypy_grpc \
		--grpc_python_out=$(STUBS) --mypy_grpc_out=quiet:$(STUBS) $(SERVICES)

# An sdist, and from it a manylinux wheel, in dist/.
wheel: .venv/installed-dev
	rm -rf build/wheel
	LASTWORD_REQUIRE_OPERATORS=1 $(BIN)/python -m build --outdir build/wheel
	PATH="$(BIN):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist

# Run after a change to the dependencies. FLAGS=--upgrade moves every pin.
lock: | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file constraints.txt $(FLAGS) pyproject.toml

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Installing also compiles the operators.
.venv/installed: pyproject.toml constraints.txt setup.py $(C_FILES) | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/installed-cuda: .venv/installed-dev
	$(BIN)/pip install --quiet --editable '.[cuda]'
	touch $@
