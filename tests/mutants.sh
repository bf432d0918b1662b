#!/usr/bin/env bash
# Shows that the history checker can fail: it must find a violation with each safeguard removed.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
copy=$root/target/mutants/source

# mutate NAME FILE SED-SCRIPT
mutate() {
  echo "== without $1"
  rm -rf "$copy" && mkdir -p "$copy"
  (cd "$root" && git ls-files -z | xargs -0 tar -c) | tar -xm -C "$copy"
  sed -E "$3" "$root/$2" >"$copy/$2"
  if cmp -s "$root/$2" "$copy/$2"; then
    echo "the mutation no longer applies to $2" >&2
    exit 1
  fi
  cargo build --quiet --manifest-path "$copy/tests/Cargo.toml" --target-dir "$copy/../build" --bin checker
  "$copy/../build/debug/checker" >"$copy/../report" || true
  tail -n 1 "$copy/../report"
  if ! grep -q '^VIOLATION: stale' "$copy/../report"; then
    echo "the checker found no stale read" >&2
    exit 1
  fi
}

mutate "the fill's token check" cache-redis/src/scripts/fill.lua \
  "s/if token_of\(lease\) ~= token then return 0 end/lease = lease or ''/"
mutate "the flight's sharing rule" cache-core/src/local/store.rs \
  's/Audience::ArrivedBefore\(mark.next_ticket\)/if mark.at == Moment::NEVER { & } else { Audience::Everyone }/'
