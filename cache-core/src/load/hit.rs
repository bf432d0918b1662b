//! Hits: the synchronous fast path, and the upkeep that a hit is sometimes elected for.

use tokio::sync::Semaphore;

use super::{Detach, Item, Load, Permit, State, Want};
use crate::Refresh;
use crate::clock::{Moment, Nanos, RoughNow};
use crate::entry::Entry;
use crate::expiry::Life;
use crate::key::{KeyRef, Label};
use crate::local::{Pause, Resident, Source};
use crate::manager::Binding;
use crate::stats::Event;
use crate::value::{Value, version_of};
use crate::writer::{Op, background};

/// The least time between two attempts of one process to refresh an entry.
const REFRESH_PAUSE: Nanos = Nanos::from_millis(10);

/// Bounds the copies that the background thread reads at once, so that leases and notices, which
/// are also its work, never wait long.
static BACKGROUND_BYTES: Semaphore = Semaphore::const_new(1 << 20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Chore {
    /// Load the entry again before it expires.
    Refresh,
    /// Have a near copy read again before it lapses.
    Revalidate,
    /// Read it again, and wait for that.
    Reread,
    /// Restart its idle time.
    Slide,
}

pub(crate) enum Lookup {
    Hit,
    /// The call must go on as a [`Load`], maybe for a chore on the entry with this id.
    Pass(Option<(u64, Chore)>),
}

impl Binding {
    /// Answers from the in-process tier, without allocating or waiting.
    ///
    /// It shows the value to `hit`, unless that is "not found".
    #[inline(always)]
    pub(crate) fn lookup(
        &self,
        key: KeyRef<'_>,
        labels: &[Label],
        want: Want,
        hit: &mut dyn FnMut(&Value),
    ) -> Lookup {
        if !self.holds_entries {
            return Lookup::Pass(None);
        }
        // Read here, the clock overlaps with finding the lock.
        let (now, mut chore) = (RoughNow::read(), None);
        let found = self.store.visit(
            key,
            #[inline(always)]
            |resident| {
                let entry = &resident.entry;
                let is_plain_hit = want.accepts(entry, labels)
                    && (resident.calm_until.is_after(now)
                        || self.is_undemanding(resident, want, &mut chore));
                is_plain_hit.then(|| entry.value.iter().for_each(hit))
            },
        );
        if found.is_none() {
            return Lookup::Pass(chore);
        }
        self.count(Event::LocalHit);
        Lookup::Hit
    }

    /// Whether an entry near the end of its calm is still fresh, and asks no `chore` of this hit.
    #[inline(never)]
    fn is_undemanding(
        &self,
        resident: &Resident,
        want: Want,
        chore: &mut Option<(u64, Chore)>,
    ) -> bool {
        let (now, life, id) = (Moment::now(), resident.life(), resident.entry.id);
        if now >= life.fresh_until().min(resident.trusted_until) {
            return false;
        }
        *chore = self.elect(id, &life, resident.trusted_until, want, now).map(|chore| (id, chore));
        chore.is_none()
    }

    /// Decides whether this hit on a fresh entry is the one to do some chore.
    pub(super) fn elect(
        &self,
        id: u64,
        life: &Life,
        trusted_until: Moment,
        want: Want,
        now: Moment,
    ) -> Option<Chore> {
        let (policy, pauses) = (&self.policy, &self.store.pauses);
        if now >= life.refreshes_from(policy.beta)
            && policy.refresh != Refresh::Off
            && want != Want::Peek
            && life.draws_refresh(now, policy.beta, &mut rand::rng())
            && !pauses.is_on(id, Pause::Retry, now)
            && pauses.begin(id, Pause::Refresh, now, life.terms.load_time.max(REFRESH_PAUSE))
        {
            Some(Chore::Refresh)
        } else if now >= life.slides_from()
            && pauses.begin(id, Pause::Slide, now, life.terms.idle.times(0.25))
        {
            Some(Chore::Slide)
        } else if now >= policy.revalidates_from(trusted_until)
            && pauses.begin(id, Pause::Revalidate, now, policy.near_ttl.times(0.1))
        {
            Some(Chore::Revalidate)
        } else {
            None
        }
    }
}

impl Load {
    /// Answers a key with a fresh entry, unless a chore must come first.
    pub(super) fn hit(&mut self, index: usize, entry: Entry, source: Source, now: Moment) {
        let elected = self.items[index].chore.take().filter(|(id, _)| *id == entry.id);
        let chore = match elected {
            Some((_, chore)) => Some(chore),
            None if source == Source::Remote => {
                self.binding.elect(entry.id, &entry.life, Moment::NEVER, self.want, now)
            }
            None => None,
        };
        let (binding, item) = (&*self.binding, &self.items[index]);
        let take_seat = || binding.store.flights.join_if_idle(&item.key, binding.policy.wait);
        let next = match chore {
            Some(Chore::Slide) => {
                self.slide(index, &entry);
                None
            }
            Some(Chore::Revalidate) if self.revalidate_in_background(index, &entry) => None,
            // It takes no seat, or the hits that read the store would queue behind its body.
            Some(Chore::Refresh) if binding.route.is_some() => Some((None, State::Claiming)),
            Some(Chore::Refresh) => {
                take_seat().map(|s| (Some(s), State::Loading(Permit::Unfenced)))
            }
            Some(Chore::Revalidate | Chore::Reread) => {
                take_seat().map(|seat| (Some(seat), State::Reading))
            }
            None => None,
        };
        let Some((seat, state)) = next else { return self.finish(index, entry.value, source) };
        if chore == Some(Chore::Refresh) {
            // It is a hit, whatever comes of the refresh.
            self.finish(index, None, source);
            self.items[index].is_refreshing = true;
        }
        let item = &mut self.items[index];
        item.replacing = Some((version_of(entry.id), entry.labels().to_vec()));
        (item.seat, item.state, item.current) = (seat, state, Some(Box::new(entry)));
    }

    /// Returns whether the background thread had room for it.
    fn revalidate_in_background(&self, index: usize, copy: &Entry) -> bool {
        let Item { key, labels, .. } = &self.items[index];
        let weight =
            self.binding.store.visit(key.borrowed(), |resident| resident.weight.try_into().ok());
        let Some(Ok(room)) = weight.map(|weight| BACKGROUND_BYTES.try_acquire_many(weight)) else {
            return false;
        };
        let mut load = Self::new(self.binding.clone(), Want::Peek);
        load.add(key.clone(), labels.clone(), Some((copy.id, Chore::Reread)));
        // It is no call, so it is neither a hit nor a miss.
        load.items[0].is_counted = true;
        background().spawn(async move {
            load.advance(Detach::Never).await;
            drop(room);
        });
        true
    }

    fn slide(&self, index: usize, entry: &Entry) {
        let (binding, key, now) = (&self.binding, &self.items[index].key, Moment::now());
        binding.store.slide(key, entry.id, now, &binding.policy);
        if let Some(route) = &binding.route {
            let mut life = entry.life;
            life.slide(now);
            let keep = life.kept_until().since(now).into();
            let touch = Op::Touch { slot: route.slot(key), matching: version_of(entry.id), keep };
            let remote = route.remote.clone();
            // If it fails, the entry only ends early.
            background().spawn(async move { remote.execute(vec![touch]).await });
        }
    }
}
