name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    container: debian:bookworm  # .ci/run uses Debian's package names
    timeout-minutes: 60
    steps:
      - run: apt-get update -qq && apt-get install -y -qq git ca-certificates
      - uses: actions/checkout@v5
      # The compiled PyBullet wheel. Its build settings are in pyproject.toml.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/uv/sdists-v*
          key: uv-sdists-${{ hashFiles('pyproject.toml', 'constraints.txt', '.python-version') }}
      - run: .ci/run
