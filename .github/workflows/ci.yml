name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    container: python:${{ matrix.python }}-bookworm
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11"]
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  # Not .ci/run, because the lower bounds in setup.cfg are older than this Python.
  newest-python:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    container: python:3.15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -y -qq chromium nginx redis-server
      - run: make test

  # The test suite needs Linux, so other systems run what a user would.
  sample-project:
    if: github.event_name != 'schedule'
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    defaults:
      run:
        working-directory: sample_project
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install .. pytest
      - run: python demo.py
      - run: python -m scrapy robots selftest
      - run: python -m pytest

  coverage:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    container: python:3.13-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -y -qq chromium nginx redis-server
      - run: make coverage
      - uses: actions/upload-artifact@v4
        with:
          name: coverage
          path: htmlcov

  scrapy-main:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    container: python:3.13-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -y -qq chromium nginx redis-server
      - run: make test PINS=git+https://github.com/scrapy/scrapy
