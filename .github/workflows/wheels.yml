# Builds the wheels and the source archive, tries each, and keeps them as the run's artifacts.
name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths:
      - .github/workflows/wheels.yml
      - Cargo.lock
      - Cargo.toml
      - pyproject.toml
      - python/**
      - tests/smoke_wheel.py
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: wheels-${{ github.ref }}
  cancel-in-progress: true

jobs:
  wheel:
    # Each is built on its own kind of machine, so each can be run.
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15, target: aarch64-apple-darwin}
          - {runner: macos-15-intel, target: x86_64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # One abi3 wheel must run on the oldest Python that is supported, and on a recent one.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14
            3.11
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: stable
          manylinux: ${{ runner.os == 'Linux' && '2_28' || 'off' }}
          # OpenSSL is compiled in, for Kafka, and its build needs these of Perl's modules.
          before-script-linux: dnf install -y perl-core
          args: --release --features vendored --out dist
      - name: Install the wheel and train
        run: |
          for python in python3.11 python3.14; do
            venv="$RUNNER_TEMP/$python"
            "$python" -m venv "$venv"
            "$venv/bin/pip" install --only-binary :all: dist/*-abi3-*.whl
            "$venv/bin/python" -I tests/smoke_wheel.py
          done
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup update stable && rustup default stable
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - name: Build from the archive alone and train
        run: |
          venv="$RUNNER_TEMP/venv"
          python -m venv "$venv"
          "$venv/bin/pip" install dist/*.tar.gz
          "$venv/bin/python" -I tests/smoke_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error
