#!/usr/bin/env bash
# Shows that the checks can fail: each must find the fault when one safeguard is removed.
# An argument picks the safeguards whose names match it, as a regular expression.
set -euo pipefail
only=${1:-.}
root=$(cd "$(dirname "$0")/.." && pwd)
copy=$root/target/mutants/source
export CARGO_TARGET_DIR=$root/target/mutants/build

simulator() { cargo run --quiet --release -p cache-simulator -- --runs 300; }
overloads() { cargo run --quiet --release -p cache-simulator -- --overload; }
paused_suite() { cargo test -p cache-simulator --test paused -- never_deadlock; }
checker() { cargo run --quiet -p cache-tests --bin checker; }
cluster_checker() { cargo run --quiet -p cache-tests --bin checker -- --topology cluster --operations 200000; }
redis_suite() { cargo test --quiet -p cache-tests --test suite -- deadlines::heavy_traffic; }
feed_suite() { cargo test -p cache-postgres --test feed -- --test-threads 4; }

# mutate NAME CHECK EXPECTED-OUTPUT FILE SED-SCRIPT
mutate() {
  [[ $1 =~ $only ]] || return 0
  echo "== without $1"
  rm -rf "$copy" && mkdir -p "$copy"
  (cd "$root" && git ls-files -z | xargs -0 tar -c) | tar -xm -C "$copy"
  sed -E "$5" "$root/$4" >"$copy/$4"
  if cmp -s "$root/$4" "$copy/$4"; then
    echo "the mutation no longer applies to $4" >&2
    exit 1
  fi
  (cd "$copy" && $2) >"$copy/../report" 2>&1 || true
  if ! grep -m 1 -E "$3" "$copy/../report" | cut -c 1-160; then
    tail -n 20 "$copy/../report"
    echo "the $2 did not find it" >&2
    exit 1
  fi
}

mutate "handing a load to the newest waiter" simulator '^VIOLATION: unanswered' \
  cache-core/src/memory/flight.rs 's/self.queue.keys\(\).next_back\(\)/self.queue.keys().next()/'
mutate "counting \`wait\` from the lease's grant" simulator '^VIOLATION: unanswered' \
  cache-core/src/engine/caller.rs 's/self.now - lease_age \+/self.now +/'
mutate "a bound on the timeout under heavy traffic" redis_suite 'none was answered' \
  cache-redis/src/watchdog.rs 's/Some\(\(state.silent_since, allowance\)\)/Some((state.silent_since, allowance.max(state.unanswered.iter().map(|r| r.0).sum())))/'
mutate "keeping a failed release from becoming an eviction" simulator '^VIOLATION: a read deleted' \
  cache-core/src/store/leases.rs 's/^ *sleep\(delay\).await;/& store.evict_later(\&Vec::from_iter(ops.iter().filter_map(|op| store.keys.invalidation(op.key()))));/'
mutate "the limit of two loads per key" simulator '^VIOLATION: too many loads' \
  cache-core/src/memory/flight.rs 's/const MOST_LOADS: usize = 2/const MOST_LOADS: usize = 1000/'
mutate "the flight's sharing rule" simulator '^VIOLATION: stale' \
  cache-core/src/memory/tier.rs 's/_ => snapshot.next_ticket,/_ => Ticket(u64::MAX),/'
mutate "the fill's token check" checker '^VIOLATION: stale' \
  cache-redis/src/scripts/fill.lua "s/if token_of\(lease\) ~= token then return 0 end/lease = lease or ''/"

mutate "taking an entry's stamp before reading it" simulator '^VIOLATION: stale' \
  cache-core/src/store/write.rs 's/label.kind == LabelKind::Tag/label.kind != LabelKind::Group/; s/entry.stamp\((&?name)\)/&.filter(|_| name.kind() != Some(LabelKind::Entry))/'
mutate "keeping near copies from nested calls" simulator '^VIOLATION: stale' \
  cache-core/src/engine/caller.rs 's/ && !\(self.binding.shared.is_some\(\) && self.needs_stamps\(\)\)//'
mutate "checking a local value's stamps" simulator '^VIOLATION: stale' \
  cache-core/src/engine/nested.rs 's/self.stamps = stamps.filter.*/drop(stamps);/; s/found.filter\(is_usable\)/found.map(|mut entry| { entry.is_stamped = true; entry })/'
mutate "logging a tag before deleting its stamp" simulator '^VIOLATION: stale' \
  cache-core/src/store/client.rs 's/^ *let logged = self.log_tags\(invalidations.*//; s/^ *\/\/ The log.s shard may be.*/let logged = self.log_tags(invalidations).await;/'
mutate "reading the log after taking a late stamp" simulator '^VIOLATION: stale' \
  cache-core/src/store/write.rs 's/^ *late.take_results\(.*/let early = self.store.execute(vec![Op::ReadLog { key: self.store.keys.log.clone(), since }]).await; &/; s/match self.store.execute\(vec!\[read\]\).await.remove\(0\)/match early[0].clone()/'
mutate "a put's removal of the entry's stamp" checker '^VIOLATION: stale' \
  cache-redis/src/scripts/put.lua "s/fields\[i\] ~= shape/& and fields[i] ~= '~stamp'/"
mutate "repeating evictions after a failover" cluster_checker '^VIOLATION: stale' \
  cache-redis/src/link.rs 's/if !keys.is_empty\(\)/if keys.is_empty()/'

mutate "serving the load limit's queue newest first" overloads 'TOO LATE' \
  cache-core/src/engine/limiter.rs 's/state.queue.pop_last\(\)/state.queue.pop_first()/'
mutate "a throttled leader's giving way to a nested call" paused_suite 'never_deadlock.*FAILED' \
  cache-core/src/memory/flights.rs 's/self.identity.is_nested = is_nested/self.identity.is_nested = is_nested \&\& false/'

mutate "the feed's wait for a commit to be visible" feed_suite 'a_commit_that_is_streamed.*FAILED' \
  cache-postgres/src/leader.rs 's/\|commit\| snapshot.sees\(commit.xid\)\);/|commit| snapshot.sees(commit.xid) || true);/'
mutate "the feed's wait for Redis before it confirms" feed_suite 'cut_off_from_redis.*FAILED' \
  cache-postgres/src/leader.rs 's/self.owing_since.get_or_insert_with\(Instant::now\);//'
mutate "the feed's list of other builds' columns" feed_suite 'only_the_new_build.*FAILED' \
  cache-postgres/src/leader.rs 's/Registry::read\(&mut db, &feed.name\)/Registry::read(\&mut db, "")/'
mutate "the feed's eviction for a new slot" feed_suite 'a_slot_that_was_lost.*FAILED' \
  cache-postgres/src/slot.rs 's/first.send\(db, feed\).await\?;//'
mutate "the feed's wait for notices" feed_suite 'waits_for_the_notices.*FAILED' \
  cache-postgres/src/catch_up.rs 's/feed.manager.notices_received\(\).await;//'
