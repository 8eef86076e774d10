PREFIX ?= /usr/local

PYTHON = PYTHONPATH=$(CURDIR)/build/python PYTHONDONTWRITEBYTECODE=1 $(CURDIR)/build/venv/bin/python

.PHONY: build python demo test test-slow snapshots test-peers test-cross-build older-onnx test-newest test-models test-packages onnx-table test-targets test-opencl test-cuda gpu-check test-sanitize test-math fuzz fuzz-parsers lint check-format lint-files format bench bench-kernels install install-runtime package clean

build:
	@scripts/install-packages build
	@test -f build/build.ninja || cmake --preset default
	cmake --build --preset default $(if $(TARGETS),--target $(TARGETS))

# Adds the Python package to the build, with an environment of its own in build/venv.
python:
	@scripts/install-packages build python
	@scripts/install-python-packages dev
	@grep -qs OPSMITH_PYTHON:BOOL=ON build/CMakeCache.txt || \
	  cmake --preset default -DOPSMITH_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/build/venv/bin/python
	@$(MAKE) --no-print-directory build

demo:
	@$(MAKE) --no-print-directory python TARGETS="demo _core"
	@cd build && bin/demo
	@printf "\nA real model, with a custom operator in it:\n"
	@cd build && OPSMITH_CACHE_DIR=cache $(PYTHON) ../examples/minilm.py

SLOW_TESTS = \.Slowly|^Functions/Math\.

test: python
	@scripts/install-packages test
	@$(MAKE) --no-print-directory test-peers
	ctest --preset default --parallel $$(nproc) --exclude-regex '$(SLOW_TESTS)'
	$(PYTHON) -m pytest --quiet --numprocesses $$(nproc) -m 'not slow'

# The rest of the tests. See docs/internals/developing.md.
test-slow: python
	@scripts/install-packages test cross
	@$(MAKE) --no-print-directory --jobs 2 test-peers test-cross-build
	@scripts/install-python-packages ray
	ctest --preset default --parallel $$(nproc) --tests-regex '$(SLOW_TESTS)'
	$(PYTHON) -m pytest --quiet --numprocesses $$(nproc) -m slow
	scripts/sanitize-runtime

test-peers: older-onnx
	@scripts/install-python-packages torch
	@scripts/install-python-packages scikit-learn

test-cross-build:
	cmake --preset aarch64-runtime >/dev/null
	cmake --build --preset aarch64-runtime

older-onnx:
	@scripts/install-python-packages older-onnx --no-deps --upgrade --target build/venv/older-onnx

# Rewrites tests/snapshots/expected from the loop nests that the compiler now makes.
snapshots:
	@$(MAKE) --no-print-directory build TARGETS=opsmith_tests
	rm -rf tests/snapshots/expected
	OPSMITH_TEST_UPDATE=1 build/bin/opsmith_tests --gtest_filter='Snapshots.*'

# The ONNX tests again with the newest onnx and onnxruntime, to show where those have moved on.
test-newest: python older-onnx
	rm -rf build/newest && build/venv/bin/pip install --quiet --no-deps --target build/newest onnx onnxruntime
	@ls build/newest | sed -n 's/.dist-info$$//p'
	$(subst PYTHONPATH=,PYTHONPATH=$(CURDIR)/build/newest:,$(PYTHON)) -m pytest --quiet --numprocesses $$(nproc) \
	  tests/python/onnx_import

# Public models against onnxruntime. It installs PyTorch, and downloads and exports a few gigabytes.
test-models: python
	@scripts/install-packages test
	@scripts/install-python-packages models
	@scripts/install-python-packages optimum --no-deps --upgrade --target build/venv/optimum
	@scripts/install-python-packages shipped-models --no-deps --upgrade --target build/venv/shipped-models
	$(PYTHON) -m pytest tests/models -rP --show-capture=stdout

# The wheel, `pip install git+file://...` and the archive, each used with the checkout gone.
test-packages:
	@scripts/install-packages build python
	scripts/test-packages

onnx-table: python
	$(PYTHON) -m pytest --quiet -k the_docs_list_the_operators --update-docs

# The kernel tests again for the other targets, under an emulator where this CPU cannot run them.
test-targets: python
	@scripts/install-packages test cross
	scripts/test-targets

# The kernel tests, ONNX's test data and the fuzzer on OpenCL: on PoCL, unless there is a GPU.
test-opencl: python older-onnx
	@scripts/install-packages test
	scripts/test-device opencl

# The same on CUDA: on the emulator in tests/cuda_emulator, or with EMULATOR= on a real GPU.
EMULATOR = $(CURDIR)/build/lib/cuda_emulator
test-cuda: python older-onnx
	$(if $(EMULATOR),LD_LIBRARY_PATH=$(EMULATOR)) scripts/test-device cuda

# build/gpu-check, which checks and races the GPU's kernels on another machine. See docs/guide/gpu.md.
gpu-check:
	@$(MAKE) --no-print-directory python TARGETS=_core
	$(PYTHON) bench/gpu/pack.py build/gpu-check --runtime build/lib/libopsmith_runtime.so $(GPU_CHECK)

# The whole project under AddressSanitizer and UBSan, or with SANITIZE=sanitize-threads under ThreadSanitizer.
SANITIZE = sanitize
test-sanitize:
	@scripts/install-packages build test
	cmake --preset $(SANITIZE)
	cmake --build --preset $(SANITIZE)
	setarch --addr-no-randomize \
	  ctest --preset $(SANITIZE) --parallel $$(nproc) --exclude-regex '^(Command|Installation|Readme|Examples)\.'

# The math functions on 10 million arguments each, and those of one argument on each f32.
test-math: build
	OPSMITH_TEST_SAMPLES=10000000 OPSMITH_TEST_STRIDE=1 ctest --preset default --parallel $$(nproc) \
	  --tests-regex 'Math\.(High|F64|IsWithin)'
	grep ULP build/Testing/Temporary/LastTest.log

# Random programs against the interpreter, at a few a second. SEED repeats a run.
fuzz: python
	cd tests && $(PYTHON) -m fuzz --jobs $$(nproc) $(if $(CASES),--cases $(CASES)) $(if $(SEED),--seed $(SEED))

# libFuzzer on each parser for SECONDS. The inputs that it finds stay in build/libfuzzer for the next run.
SECONDS = 900
PARSERS = onnx npy npz osm object description flags
fuzz-parsers: python
	@scripts/install-packages libfuzzer
	cmake --preset libfuzzer && cmake --build --preset libfuzzer
	PYTHONPATH=build/python:tests/python PYTHONDONTWRITEBYTECODE=1 \
	  build/venv/bin/python tests/parsers/seeds.py build/libfuzzer/corpus
	echo $(PARSERS) | xargs -n 1 -P $$(nproc) scripts/fuzz-parsers $(SECONDS)

lint: check-format
	@$(MAKE) --no-print-directory python
	scripts/lint --tidy build

check-format:
	@scripts/install-packages lint python
	@scripts/install-python-packages dev
	scripts/lint --format

# clang-tidy on each file by itself, which also finds missing includes and unused `using` declarations.
lint-files: lint
	cmake --preset default -B build/files -DOPSMITH_UNITY=OFF -DHalide_ROOT=$$(echo $(CURDIR)/build/halide-*/halide) \
	  -DOPSMITH_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/build/venv/bin/python -DCMAKE_C_FLAGS=-I$(CURDIR)/build/examples/kernel_meta
	scripts/lint --tidy build/files

format:
	@scripts/install-packages lint python
	@scripts/install-python-packages dev
	scripts/lint --fix

# The race against other runtimes. It installs them, and downloads and exports a few gigabytes of models.
bench:
	@$(MAKE) --no-print-directory python TARGETS="_core opsmith_cli opsmith_run bench_limits bench_recurrences gallery"
	@scripts/install-python-packages models
	@scripts/install-python-packages peers
	@scripts/install-python-packages scikit-learn
	@scripts/install-python-packages shipped-models --no-deps --upgrade --target build/venv/shipped-models
	PYTHONPATH=build/python:bench:tests/models PYTHONDONTWRITEBYTECODE=1 \
	  build/venv/bin/python -m race $(WORKLOADS) $(if $(THREADS),--threads $(THREADS)) \
	  $(if $(SEED),--seed $(SEED)) $(if $(CASES),--cases $(CASES))

# Kernels against plain loops, Halide's autoscheduler and the machine's limits.
bench-kernels:
	@$(MAKE) --no-print-directory build TARGETS=bench
	build/bin/bench $(WORKLOADS)

install:
	@$(MAKE) --no-print-directory build TARGETS="opsmith_cli opsmith_run"
	cmake --install build --prefix "$(PREFIX)"

# The runtime libraries, their headers and opsmith-run. It needs no Halide.
install-runtime:
	@scripts/install-packages build
	cmake --preset runtime && cmake --build --preset runtime
	cmake --install build/runtime --strip --prefix "$(PREFIX)"

# build/opsmith-VERSION-linux-CPU.tar.gz, which holds what `make install` installs.
package:
	@$(MAKE) --no-print-directory build TARGETS="opsmith_cli opsmith_run"
	cd build && cpack

clean:
	rm -rf build
