# Every target sets up what it needs. A compiler and Python are all that must be installed.
PYTHON ?= python3
JOBS ?= $(shell nproc)
PEERS ?= build/peers
REPORT ?= build/gpu-check/report.md

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

CXX_FILES := $(shell find include src bindings tests examples -name '*.cpp' -o -name '*.cu' -o -name '*.h' \
    -o -name '*.c' -o -name '*.hpp' -o -name '*.cuh')
# clang-tidy reads files in the groups in which they are compiled, and the kernels as plain C++. The
# one file that includes CUB is for nvcc alone.
TIDY_FILES := $(filter-out %.h %.hpp %.cuh %.c %/primitives.cu,$(CXX_FILES))
BUILD_FILES := pyproject.toml CMakeLists.txt bindings/CMakeLists.txt $(wildcard cmake/*)
NATIVE_FILES := $(filter include/% src/% bindings/%,$(CXX_FILES))
# The editable install lists the package's modules, so a new one needs another.
PYTHON_FOLDERS := $(shell find python -type d -not -name __pycache__)

# torch's threads would spin while they wait for a core that another test has.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q --numprocesses $(JOBS) --maxschedchunk 20

.PHONY: setup demo test build-tests test-cpp test-python test-simulated asan tsan lint lint-python \
    lint-cpp format stubs linked parity bench bench-import bench-drop-ins bench-ranks bench-hosts \
    chart release-check gpu-check gpu-wheels clean

setup: .venv/.installed

.venv/.tools: requirements-dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r $<
	touch $@

.venv/.linters: requirements-lint.txt .venv/.tools
	$(BIN)/pip install --quiet -r $<
	touch $@

.venv/.installed: .venv/.tools $(BUILD_FILES) $(NATIVE_FILES) $(PYTHON_FOLDERS)
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/pip install --no-build-isolation \
	    --config-settings cmake.define.HOPSTORE_WERROR=$(if $(CI),ON,OFF) \
	    --config-settings build-dir=build/python --editable '.[pyg,bfloat16,dask,odps,vineyard]' --quiet
	$(BIN)/python -m compileall -q python
	touch $@

build/demo.hop: examples/make_dataset.py | setup
	$(BIN)/python $< build/demo
	$(BIN)/hopstore import $@ --edges build/demo/edges.csv --nodes build/demo/nodes.csv --label label

demo: setup $(if $(DATA),,build/demo.hop)
	$(BIN)/hopstore info "$(or $(DATA),build/demo.hop)"
	$(BIN)/hopstore train "$(or $(DATA),build/demo.hop)"

test: test-cpp test-python test-simulated

# In the package's own build, so that the library and its kernels are compiled once.
build-tests: setup
	$(BIN)/cmake -S . -B build/python -DHOPSTORE_TESTS=ON --log-level=WARNING
	$(BIN)/cmake --build build/python --parallel $(JOBS)

test-cpp: build-tests
	$(BIN)/ctest --test-dir build/python --output-on-failure --parallel $(JOBS)
	$(BIN)/cmake --install build/python --component Unspecified --prefix build/prefix > /dev/null
	$(BIN)/cmake -S examples/cpp -B build/example -G Ninja -DCMAKE_PREFIX_PATH=$(CURDIR)/build/prefix \
	    --log-level=WARNING
	$(BIN)/cmake --build build/example --parallel $(JOBS)
	build/example/batches
	$(BIN)/cmake -S examples/c -B build/example-c -G Ninja -DCMAKE_PREFIX_PATH=$(CURDIR)/build/prefix \
	    --log-level=WARNING
	$(BIN)/cmake --build build/example-c --parallel $(JOBS)
	build/example-c/two_ranks

test-python: setup
	$(PYTEST)

# The Python tests that need a GPU, on the simulator, which needs the CUDA toolkit's headers.
test-simulated: build-tests
	if [ -d build/python/simulated ]; then \
	    HOPSTORE_SIMULATE=build/python/simulated $(PYTEST) -m gpu; \
	else echo "Skipped: the simulator needs the CUDA toolkit."; fi

# $(call ctest,folder,CMake options,CTest options)
define ctest
	$(BIN)/cmake -S . -B build/$(1) -G Ninja -DHOPSTORE_TESTS=ON $(2) --log-level=WARNING
	$(BIN)/cmake --build build/$(1) --parallel $(JOBS)
	$(BIN)/ctest --test-dir build/$(1) --output-on-failure --parallel $(JOBS) $(3)
endef

# The GPU's code runs on the simulator there, which needs no nvcc.
SANITIZED := -DHOPSTORE_CUDA=OFF -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG='-O1 -D_GLIBCXX_ASSERTIONS'

asan: ADDRESS := address,undefined,float-cast-overflow
asan: .venv/.tools
	$(call ctest,asan,$(SANITIZED) -DHOPSTORE_SANITIZE=$(ADDRESS))

tsan: .venv/.tools
	$(call ctest,tsan,$(SANITIZED) -DHOPSTORE_SANITIZE=thread,-R 'native|simulated_threaded')

lint: lint-python lint-cpp

lint-python: setup .venv/.linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m nanobind.stubgen -q -m hopstore._core -o build/_core.pyi
	diff python/hopstore/_core.pyi build/_core.pyi || { echo 'Run `make stubs`.'; exit 1; }

lint-cpp: setup .venv/.linters
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/cmake -S . -B build/tidy -G Ninja -DHOPSTORE_TESTS=ON -DHOPSTORE_PYTHON=ON -DHOPSTORE_CUDA=OFF \
	    -DPython_EXECUTABLE=$(BIN)/python --log-level=WARNING
	groups=$$(find build/tidy -name 'unity_*.cxx'); \
	{ echo "$$groups"; for file in $(TIDY_FILES); do grep -qF "/$$file" $$groups || echo $$file; done; } | \
	    xargs -P $(JOBS) -n 1 $(BIN)/clang-tidy -p build/tidy --quiet

format: .venv/.linters
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

stubs: setup
	$(BIN)/python -m nanobind.stubgen -q -m hopstore._core -o python/hopstore/_core.pyi

# Each peer is tied to a torch of its own. These two need micromamba.
$(PEERS)/pyg:
	micromamba create -y -p $(abspath $@) -c conda-forge python=3.11 pytorch-cpu=2.7.1 \
	    pytorch_geometric 'pyg-lib=0.4.0=*cpu*' numpy pandas pyarrow scipy pytest

$(PEERS)/dgl:
	micromamba create -y -p $(abspath $@) -c conda-forge python=3.11 'dgl=2.3.0=py311h1772aec_0' \
	    'pytorch=2.3.1=cpu*' 'torchdata<0.10' pydantic

# A peer imports links to this checkout's modules and to the library that `setup` compiled.
IN_PYG := PYTHONPATH="$(CURDIR)/build/linked" $(PEERS)/pyg/bin/python

linked: setup | $(PEERS)/pyg
	rm -rf build/linked && mkdir -p build/linked
	cp -rs "$(CURDIR)/python/hopstore" build/linked
	ln -s "$$($(BIN)/python -c 'import hopstore; print(hopstore._core.__file__)')" build/linked/hopstore

parity: linked
	$(IN_PYG) -m pytest -q tests/peer $(if $(ONLY),-k '$(ONLY)')

bench: setup | $(PEERS)/pyg $(PEERS)/dgl
	$(BIN)/python bench/run.py --data build/bench --peers $(PEERS) $(if $(ONLY),--only $(ONLY)) \
	    $(if $(SCALE),--scale $(SCALE),--ratios build/bench/ratios.json)

# The README's, from the last `make bench`.
chart: .venv/.tools
	$(BIN)/pip install --quiet matplotlib
	$(BIN)/python bench/chart.py build/bench/ratios.json docs/speed.svg

bench-import: setup | $(PEERS)/pyg
	$(BIN)/python bench/run_import.py --data build/bench --peers $(PEERS) \
	    $(if $(SCALE),--scale $(SCALE))

bench-drop-ins: setup
	$(BIN)/python bench/run_graphlearn.py --data build/bench $(if $(SCALE),--scale $(SCALE))
	$(BIN)/python bench/run_blocks.py --data build/bench $(if $(SCALE),--scale $(SCALE))

bench-ranks: setup
	$(BIN)/python bench/run_ranks.py --data build/bench $(if $(ONLY),--only $(ONLY)) \
	    $(if $(SCALE),--scale $(SCALE))

bench-hosts: linked
	$(IN_PYG) bench/run_hosts.py --data build/bench $(if $(ONLY),--only $(ONLY)) \
	    $(if $(SCALE),--scale $(SCALE))

release-check:
	PYTHON=$(PYTHON) tools/release_check.sh $(ONLY)

# Unlike the others it sets nothing up, since a machine with a GPU may have no network.
gpu-check:
	$(PYTHON) tools/gpu_check/check.py --build build/gpu-check --wheels build/wheels \
	    --report $(REPORT) $(if $(filter-out 0,$(REHEARSE)),--rehearse)

# What that machine may lack. All of it is pure Python, which later typers' needs are not.
gpu-wheels: .venv/.tools
	rm -rf build/wheels
	$(BIN)/pip download --quiet --only-binary :all: --dest build/wheels 'nanobind>=3.1,<4' pytest \
	    'typer==0.16.*' rich

clean:
	rm -rf build .venv
