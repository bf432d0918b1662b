//! Joining the flight.

use super::{Held, Load, Permit, Progress, State, Waiter, Want};
use crate::clock::{Moment, Nanos};
use crate::entry::Entry;
use crate::key::Key;
use crate::local::{Joined, Pause, Seat, Source, Turn};
use crate::manager::Binding;
use crate::stats::Event;

impl Binding {
    /// Most reads are hits, which need a seat only to leave a copy in the process.
    pub(super) fn reads_unseated(&self, key: &Key) -> bool {
        !self.holds_entries && !self.store.flights.is_loading(key)
    }

    /// Whether the cache is being filled from cold, so that a read before the claim would be wasted.
    pub(super) fn expects_a_miss(&self, want: Want) -> bool {
        self.route.as_ref().is_some_and(|route| route.misses.is_cold())
            && want != Want::Peek
            && self.store.flights.are_busy()
    }
}

impl Load {
    pub(super) fn enter(&mut self, index: usize) {
        if self.items[index].chore.is_some()
            && let Some(entry) = self.find_fresh(index)
        {
            return self.hit(index, entry, Source::Local, Moment::now());
        }
        let is_new_single = self.items[index].progress == Progress::New && self.items.len() == 1;
        if is_new_single && self.binding.expects_a_miss(self.want) {
            self.items[index].progress = Progress::Missed;
        }
        let (binding, item) = (&*self.binding, &mut self.items[index]);
        item.chore = None;
        let (flights, wait) = (&binding.store.flights, binding.policy.wait);
        let progress = std::mem::replace(&mut item.progress, Progress::Returning);
        if progress == Progress::New && binding.reads_unseated(&item.key) {
            item.state = State::Reading;
            return;
        }
        let standby = item.current.take();
        let joined = if self.want != Want::Peek && Held::contains(&binding.store, &item.key) {
            // The body of this very entry is calling, and would wait for itself.
            item.state = State::Loading(Permit::Uncached);
            return;
        } else if self.want == Want::Peek || !binding.policy.sync {
            Joined::Seated(flights.join_alongside(&item.key, wait), Turn::Urgent)
        } else {
            flights.join(&item.key, wait, || {
                let waiter = Waiter::of(&mut self.waiter, binding);
                (waiter.ticket, waiter.address(index))
            })
        };
        match joined {
            Joined::Seated(seat, turn) if progress == Progress::Missed => {
                (item.seat, item.turn, item.current) = (Some(seat), turn, standby);
                item.state = State::Claiming;
            }
            joined => self.follow(index, joined),
        }
    }

    pub(super) fn follow(&mut self, index: usize, joined: Joined) {
        match joined {
            Joined::Seated(seat, turn) => self.lead(index, seat, turn),
            Joined::Queued(until) => self.items[index].state = State::Queued(until),
        }
    }

    fn lead(&mut self, index: usize, seat: Seat, turn: Turn) {
        let item = &mut self.items[index];
        (item.seat, item.turn, item.state) = (Some(seat), turn, State::Reading);
        // The previous leader may have finished since this caller last looked.
        let now = Moment::now();
        match self.find(index, now) {
            Some(entry) if now < entry.life.fresh_until() => {
                self.finish(index, entry.value, Source::Local);
            }
            _ if self.binding.route.is_some() => {}
            Some(entry) if self.is_spared(&entry, now) => {
                self.finish(index, entry.value, Source::Stale);
            }
            expired => {
                self.items[index].current = self.standby(expired, now);
                self.miss(index, State::Loading(Permit::Unfenced));
            }
        }
    }

    /// Goes on to `next` for a key that has no value, if the caller has a body.
    pub(super) fn miss(&mut self, index: usize, next: State) {
        self.count_once(index, Event::Miss);
        if self.want == Want::Peek {
            self.finish(index, None, Source::Load);
        } else {
            self.items[index].state = next;
        }
    }

    /// The in-process entry, which may have expired.
    pub(super) fn find(&self, index: usize, now: Moment) -> Option<Entry> {
        let store = self.binding.holds_entries.then_some(&self.binding.store)?;
        store.find(&self.items[index].key, now).filter(|entry| self.suits(index, entry))
    }

    fn find_fresh(&self, index: usize) -> Option<Entry> {
        let now = Moment::now();
        self.find(index, now).filter(|entry| now < entry.life.fresh_until())
    }

    pub(super) fn takes_stale(&self) -> bool {
        self.want != Want::Peek && self.binding.policy.stale_if_error > Nanos::ZERO
    }

    /// Whether `entry` may answer if the body fails.
    pub(super) fn can_stand_in(&self, entry: &Entry, now: Moment) -> bool {
        let life = &entry.life;
        let own_limit = life.fresh_until() + self.binding.policy.stale_if_error;
        now < life.fresh_until() || self.takes_stale() && now < life.usable_until().min(own_limit)
    }

    pub(super) fn standby(&self, entry: Option<Entry>, now: Moment) -> Option<Box<Entry>> {
        entry.filter(|entry| self.can_stand_in(entry, now)).map(Box::new)
    }

    /// Whether an expired entry answers at once, because its reload failed only just now.
    pub(super) fn is_spared(&self, entry: &Entry, now: Moment) -> bool {
        self.can_stand_in(entry, now)
            && self.binding.store.pauses.is_on(entry.id, Pause::Retry, now)
    }
}
