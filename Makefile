PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PIP := -m pip install --quiet --constraint constraints.txt
# Where the shared test material is present, the tests can reach nothing but loopback.
ISOLATED := $(wildcard ../shared/tools/loopback-only)
SERVERS := postgresql seaweedfs etcd kubernetes-server kubernetes-client
DEPLOYMENT_TESTS := test_image.py or test_slurm.py or test_thousand_trials
SERIAL_TESTS := test_autoscaler.py or test_evicted

.PHONY: install demo test lint format bench test-detectors test-package \
	install-cluster image test-cluster test-faults test-deployment

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) --editable '.[extract,dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/cvl-sweep run search_spaces/vqacp.yaml --demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

test: lint
	$(BIN)/python -m compileall -q cvl_sweep
	$(BIN)/python -m tests.pretrained
	$(ISOLATED) $(BIN)/pytest --numprocesses 2 --dist loadfile

install-cluster: $(INSTALLED)
	$(BIN)/python $(PIP) --editable '.[cluster]'
	test -d .servers || micromamba create --quiet --yes --prefix $(CURDIR)/.servers -c conda-forge $(SERVERS)

image:
	tests/cluster/build_image.sh

test-cluster: test-faults test-deployment

# The slow tests that CI runs. SERIAL_TESTS depend on the machine's free memory or on timeouts.
test-faults:
	$(ISOLATED) $(BIN)/pytest -m cluster -k 'not ($(DEPLOYMENT_TESTS) or $(SERIAL_TESTS))' \
		--numprocesses 2 --maxschedchunk 1 --durations 20
	$(ISOLATED) $(BIN)/pytest -m cluster -k '$(SERIAL_TESTS)' --durations 5

# These need root, Slurm, buildah and debootstrap.
test-deployment: image
	$(ISOLATED) $(BIN)/pytest -m cluster -k '$(DEPLOYMENT_TESTS)'

# torchvision needs the exact torch that it was built for, so it has a separate environment.
test-detectors:
	$(PYTHON) -m venv .venv-detect
	.venv-detect/bin/python -m pip install --quiet --editable '.[detect,dev]'
	.venv-detect/bin/python -m tests.pretrained
	.venv-detect/bin/pytest tests/data/extract/test_detectors.py

# Runs the image's install steps, and then the installed demo outside the checkout.
test-package:
	directory=$$(mktemp -d) && trap 'rm -rf $$directory' EXIT && \
	PIP_COMPILE=0 sh deploy/install.sh $$directory/venv && cd $$directory && \
	venv/bin/cvl-sweep init && $(abspath $(ISOLATED)) venv/bin/cvl-sweep run vqacp --demo

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.step
	$(ISOLATED) $(BIN)/python -m benchmarks.sweep --set model.hidden=64 --set train.epochs=6 --set train.lr=1e-2
	$(ISOLATED) $(BIN)/python -m benchmarks.driver
