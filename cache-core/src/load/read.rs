//! Reading from the store.

use std::future::poll_fn;

use smallvec::SmallVec;

use super::trip::Trip;
use super::{Item, Load, Permit, Progress, State, Want};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::local::{Basis, Mark, Source};
use crate::remote::Fetched;
use crate::stats::Event;
use crate::value::version_of;
use crate::writer::WriterError;

pub(super) type Indices = SmallVec<[usize; 4]>;

impl Load {
    pub(super) async fn read(&mut self) {
        let indices: Indices = self.indices(|state| matches!(state, State::Reading)).collect();
        // Only a seated caller shares what it reads.
        let is_seated = indices.iter().any(|&index| self.items[index].seat.is_some());
        let mark = is_seated.then(|| self.binding.store.mark());
        match self.fetch(&indices).await {
            Ok(fetched) => {
                let now = Moment::now();
                for (&index, fetched) in indices.iter().zip(fetched) {
                    self.take_in(index, fetched, mark, now);
                }
            }
            Err(_) => self.go_without_store(&indices),
        }
    }

    pub(super) async fn fetch(
        &mut self,
        indices: &[usize],
    ) -> Result<SmallVec<[Fetched; 1]>, WriterError> {
        let (binding, items) = (&self.binding, &self.items);
        let fetched = if let &[only] = indices {
            let Item { key, labels, current, .. } = &items[only];
            let mut trip = Trip::begin(binding, key, labels.as_slice());
            let read = poll_fn(|cx| trip.poll(cx, current.as_deref())).await;
            read.map(|(one, _)| SmallVec::from_buf([one]))
        } else {
            let (route, wanted) = (binding.route(), || indices.iter().map(|&index| &items[index]));
            let reads = route.reads(wanted().map(|item| &item.key));
            let labels = wanted().flat_map(|item| item.labels.as_slice()).cloned().collect();
            Box::pin(route.request(reads, labels)).await.map(|(replies, evidence)| {
                let judge = |(reply, item): (_, &Item)| {
                    route.judge(&reply, &evidence, item.current.as_deref())
                };
                replies.into_iter().zip(wanted()).map(judge).collect()
            })
        };
        fetched.inspect_err(|error| binding.namespace.note_error(error))
    }

    pub(super) fn take_in(
        &mut self,
        index: usize,
        fetched: Fetched,
        mark: Option<Mark>,
        now: Moment,
    ) {
        let copy = self.items[index].current.take();
        self.binding.route().misses.note(matches!(fetched, Fetched::Missing));
        let replacing = match fetched {
            Fetched::Intact(entry) => {
                if self.want.is_hit(&entry, self.items[index].labels.as_slice(), now) {
                    if let Some(mark) = mark {
                        self.share(index, (&entry, Source::Remote), Basis::CurrentAt(mark), true);
                    }
                    return self.hit(index, entry, Source::Remote, now);
                }
                let suits = self.suits(index, &entry);
                if suits && self.is_spared(&entry, now) {
                    if let Some(mark) = mark {
                        self.share(index, (&entry, Source::Stale), Basis::CurrentAt(mark), false);
                    }
                    return self.finish(index, entry.value, Source::Stale);
                }
                let replacing = (version_of(entry.id), entry.labels().to_vec());
                self.items[index].current = self.standby(suits.then_some(entry), now);
                Some(replacing)
            }
            Fetched::Void { id, labels } => Some((version_of(id), labels)),
            Fetched::Unreadable(version) => {
                self.binding
                    .namespace
                    .note_once(Event::Unreadable, &"a stored entry is unreadable");
                version.map(|version| (version, Vec::new()))
            }
            Fetched::Missing => None,
        };
        if let Some(copy) = copy {
            self.binding.store.discard(&self.items[index].key, copy.id);
        }
        let item = &mut self.items[index];
        item.replacing = replacing;
        if item.seat.is_some() {
            self.miss(index, State::Claiming);
        } else {
            item.progress = Progress::Missed;
            self.miss(index, State::Entering);
        }
    }

    /// Gives the key's seat back with `entry`, and keeps that in the process if it `is_keepable`.
    ///
    /// Returns whether nothing in this process evicted it meanwhile.
    pub(super) fn share(
        &mut self,
        index: usize,
        (entry, source): (&Entry, Source),
        basis: Basis,
        is_keepable: bool,
    ) -> bool {
        let (binding, item) = (&*self.binding, &mut self.items[index]);
        let Some(seat) = item.seat.take() else { return false };
        let (Basis::CurrentAt(mark) | Basis::NotEvictedSince(mark)) = basis;
        let keep = (is_keepable && binding.holds_entries)
            .then(|| binding.keep(&item.key, entry, mark).ok());
        binding.store.resolve(
            &item.key,
            seat,
            (entry, source),
            basis,
            keep.flatten(),
            &binding.policy,
        )
    }

    /// Moves these keys on, now that the store has failed them.
    pub(super) fn go_without_store(&mut self, indices: &[usize]) {
        let now = Moment::now();
        for &index in indices {
            let item = &mut self.items[index];
            if let Some(entry) = item.current.take_if(|entry| now < entry.life.fresh_until()) {
                self.finish(index, entry.value, Source::Local);
            } else if item.seat.is_none() && self.want != Want::Peek {
                self.start_over(index);
            } else {
                self.miss(index, State::Loading(Permit::Unfenced));
            }
        }
    }

    pub(super) fn start_over(&mut self, index: usize) {
        self.step_aside(index);
        let item = &mut self.items[index];
        (item.state, item.is_refreshing) = (State::Entering, false);
    }
}
