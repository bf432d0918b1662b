#!/usr/bin/env bash
# Runs every test, after installing a Redis server if there is none.
# Arguments go to `cargo test`. REDIS_SERVER names another server binary.
set -euo pipefail
cd "$(dirname "$0")"

tests/ensure-redis.sh
# Most tests wait on a server, so more threads than cores finish sooner.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-4}
cargo test --workspace --locked --no-fail-fast "$@"

if [ $# -eq 0 ]; then
  # The run above has `test-util` on, which changes the clock. This one is as users build it.
  cargo test --locked -p cache-core
fi
