PREFIX ?= /usr/local

.PHONY: build demo test test-targets test-sanitize test-math lint format bench install clean

build:
	@scripts/install-packages build
	@test -f build/build.ninja || cmake --preset default
	cmake --build --preset default $(if $(TARGETS),--target $(TARGETS))

demo:
	@$(MAKE) --no-print-directory build TARGETS="demo fused_network"
	@cd build && bin/demo
	@printf "\nA network of seven nodes, with a custom operator among them:\n"
	@cd build && OPSMITH_CACHE_DIR=cache bin/fused_network

test: build
	@scripts/install-packages test
	ctest --preset default --parallel $$(nproc)

# The kernel tests again for the other targets, under an emulator where this CPU cannot run them.
test-targets: build
	@scripts/install-packages test cross
	scripts/test-targets

test-sanitize:
	@scripts/install-packages build test
	cmake --preset sanitize
	cmake --build --preset sanitize
	ctest --preset sanitize --parallel $$(nproc) --exclude-regex '^(Command|Installation|Readme|Examples)\.'

# The math functions on 10 million arguments each.
test-math: build
	OPSMITH_TEST_SAMPLES=10000000 build/bin/opsmith_tests --gtest_filter='*Math.High*:*Math.F64*' | grep -E 'ULP|FAILED|PASSED'

lint: build
	@scripts/install-packages lint
	scripts/lint

format:
	@scripts/install-packages lint
	scripts/lint --fix

bench:
	@$(MAKE) --no-print-directory build TARGETS=bench
	build/bin/bench $(WORKLOADS)

install:
	@$(MAKE) --no-print-directory build TARGETS=opsmith_cli
	cmake --install build --prefix "$(PREFIX)"

clean:
	rm -rf build
