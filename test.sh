#!/usr/bin/env bash
# Runs every test, after installing Redis and PostgreSQL if they are missing.
# Arguments go to `cargo test`. REDIS_SERVER names another server binary, and POSTGRES_BIN a folder of them.
set -euo pipefail
cd "$(dirname "$0")"

tests/ensure-servers.sh
# Most tests wait on a server, so more threads than cores finish sooner.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-4}
status=0
# The simulator turns on `test-util`, which changes the clock. Apart from it, the library is built
# as users build it.
cargo test --workspace --exclude cache-simulator --locked --no-fail-fast "$@" || status=$?
cargo test -p cache-simulator --locked --no-fail-fast "$@" || status=$?
exit $status
