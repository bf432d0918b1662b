#!/usr/bin/env bash
# The whole benchmark, or the sections that the arguments name. docs/performance.md lists them.
set -euo pipefail
cd "$(dirname "$0")"
root=$(cd ../.. && pwd)
../ensure-servers.sh

# How long 100 annotated functions take to compile, once their dependencies are built.
compile() {
  local crate=target/compile-time TIMEFORMAT='%1R s'
  mkdir -p $crate/src
  cat >$crate/Cargo.toml <<TOML
[package]
name = "compile-time"
edition = "2024"
[workspace]
[lints.cargo]
unused_dependencies = "allow"
[dependencies]
cache-core = { path = "$root/cache-core" }
cached = { version = "4.3", features = ["async"] }
TOML
  printf '\n## compile\n'
  for profile in dev release; do
    printf '\n100 functions, %s profile\n' $profile
    for attribute in '' 'inline' 'cache_core::cacheable(name = "a")' \
      'cached::macros::cached(max_size = 1000, ttl_secs = 300, sync_writes = "by_key")'; do
      for n in $(seq 100); do
        echo "#[${attribute:-inline}] async fn f$n(id: u64) -> String { format!(\"$n {id}\") }"
        echo "pub fn g$n(id: u64) -> Box<dyn Future<Output = String>> { Box::new(f$n(id)) }"
      done >$crate/src/lib.rs
      build() { CARGO_INCREMENTAL=0 cargo build --quiet --manifest-path $crate/Cargo.toml --profile $profile; }
      # The first round builds the dependencies.
      if [ -z "$attribute" ]; then build && continue; fi
      printf '  %-38s' "$(sed 's/(.*//; s/^inline$/no cache/' <<<"$attribute")"
      { time build; } 2>&1
    done
  done
}

# The example service under wrk.
service() {
  printf '\n## service\n\n'
  if ! command -v wrk >/dev/null; then
    echo "This section needs wrk on PATH." >&2
    return 1
  fi
  cargo build --quiet --release --manifest-path "$root/Cargo.toml" --bin catalogue
  cargo run --quiet --release --bin service -- "$root/target/release/catalogue"
}

cli() {
  printf '\n## cli\n'
  cargo build --quiet --release --manifest-path "$root/Cargo.toml" --bin cachectl
  cargo run --quiet --release --bin cli -- "$root/target/release/cachectl"
}

if [ $# -eq 0 ]; then
  cargo run --quiet --release
  set -- memory cli compile service
fi
for section in "$@"; do
  case $section in
    cli | compile | service) $section ;;
    memory) cargo run --quiet --release --bin memory ;;
    *) cargo run --quiet --release -- "$section" ;;
  esac
done
