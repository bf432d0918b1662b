name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # The minimum supported version, which is also the one whose diagnostics the tests expect.
      - run: rustup toolchain install 1.100.0 --profile minimal --component clippy,rustfmt && rustup default 1.100.0
      # ./test.sh, then formatting, lints, docs and each feature alone.
      - run: .ci/run
