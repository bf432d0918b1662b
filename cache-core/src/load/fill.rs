//! Around a run of the body: announcing it, and storing and sharing what it gave.

use std::sync::Arc;

use super::read::Indices;
use super::{Body, Boxed, Held, Load, Outcome, Permit, State};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::local::{Basis, Exit, Mark, Source};
use crate::remote::{Deposit, Write};
use crate::stats::Event;
use crate::writer::Op;

/// What a run of the body leaves for the store to do.
#[derive(Default)]
struct Errand {
    deposits: Vec<Deposit>,
    /// The key of each deposit.
    indices: Indices,
    /// Keys with nothing to share, whose seats pass on once their leases are gone.
    barren: Indices,
    releases: Vec<Op>,
}

impl Load {
    pub(crate) fn begin_body(&mut self) -> Arc<Held> {
        // Otherwise this body would delay those who queue behind a batch's other keys.
        self.stop_waiting();
        let binding = &*self.binding;
        let began = binding.store.mark();
        let loading = || self.loading().map(|index| &self.items[index]);
        for item in loading() {
            binding.count(Event::Load);
            if item.is_refreshing {
                binding.count(Event::EarlyRefresh);
            }
            if let (Some(seat), Some(_)) = (&item.seat, &self.waiter) {
                binding.store.flights.hold(&item.key, seat, began.at + binding.policy.wait, None);
            }
        }
        let cache = &*binding.namespace.name;
        let span = tracing::debug_span!("cache.load", cache, keys = loading().count());
        let cached =
            loading().filter(|item| !matches!(item.state, State::Loading(Permit::Uncached)));
        let held = Held::new(&binding.store, cached.map(|item| item.key.clone()));
        self.body = Some(Body { began, _span: span });
        held
    }

    /// Returns when the body began and when it ended.
    pub(super) fn end_body(&mut self) -> (Mark, Moment) {
        let Body { began, .. } = self.body.take().expect("a body ends after it began");
        let ended = Moment::now();
        self.binding.namespace.note_load(ended.since(began.at).into());
        (began, ended)
    }

    /// Takes an outcome for each key that [`Load::loading`] lists, in that order.
    pub(crate) fn fill(
        &mut self,
        outcomes: impl IntoIterator<Item = Outcome>,
    ) -> Option<Boxed<'_, ()>> {
        let (began, ended) = self.end_body();
        let mut errand = Errand::default();
        for (index, outcome) in self.loading().collect::<Indices>().into_iter().zip(outcomes) {
            self.sort(index, outcome, (began, ended), &mut errand);
        }
        if errand.deposits.is_empty() && errand.releases.is_empty() {
            self.conclude(&errand.barren);
            return None;
        }
        Some(Box::pin(self.run(errand, began)))
    }

    /// Answers the key, and either shares its value now or adds it to the errand.
    fn sort(
        &mut self,
        index: usize,
        outcome: Outcome,
        (began, now): (Mark, Moment),
        errand: &mut Errand,
    ) {
        let item = &mut self.items[index];
        let entry = outcome.entry(&item.labels, began.at..now, &self.binding.policy);
        let State::Loading(permit) = std::mem::replace(&mut item.state, State::Done(outcome.value))
        else {
            unreachable!("only loading keys have outcomes");
        };
        match (permit, entry) {
            (Permit::Uncached, _) => {}
            (Permit::Fenced(token, stamps), entry) => {
                let route = self.binding.route();
                let slot = route.slot(&item.key);
                match entry.map(|entry| (route.encode(&entry, &self.binding.policy), entry)) {
                    Some((Ok(payload), entry)) => {
                        errand.deposits.push(Deposit { slot, token, stamps, entry, payload });
                        return errand.indices.push(index);
                    }
                    Some((Err(cause), entry)) => {
                        self.binding.namespace.note_once(Event::Uncacheable, &cause);
                        self.share(index, (&entry, Source::Load), Basis::CurrentAt(began), false);
                    }
                    None => errand.barren.push(index),
                }
                self.pause_retries(index, now);
                // A borrowed token's lease is its holder's to release.
                if self.leases.as_ref().is_some_and(|leases| leases.owner == token.owner) {
                    errand.releases.push(Op::Release { slot, owner: token.owner });
                }
            }
            (_, None) => {
                self.pause_retries(index, now);
                errand.barren.push(index);
            }
            (Permit::Unfenced, Some(entry)) => {
                let basis = self.unconfirmed_since(began);
                if !self.share(index, (&entry, Source::Load), basis, true)
                    && self.binding.route.is_none()
                {
                    self.binding.count(Event::RejectedFill);
                }
            }
        }
    }

    async fn run(&mut self, mut errand: Errand, began: Mark) {
        let binding = self.binding.clone();
        for &index in &errand.indices {
            // A refresh had no seat during its body. It needs one to share and keep its value.
            let item = &mut self.items[index];
            let flights = &binding.store.flights;
            item.seat.get_or_insert_with(|| flights.join_alongside(&item.key, binding.policy.wait));
        }
        let sent = binding.store.mark();
        let stored =
            binding.route().deposit(Write::Fill, &mut errand.deposits, errand.releases).await;
        for (position, (&index, deposit)) in errand.indices.iter().zip(&errand.deposits).enumerate()
        {
            let is_stored = stored.as_ref().ok().map(|stored| stored[position]);
            self.share_deposit(index, &deposit.entry, is_stored, (began, sent));
        }
        match stored {
            Ok(_) => self.leases.take().map_or((), |leases| leases.forget()),
            Err(error) => binding.namespace.note_error(&error),
        }
        self.conclude(&errand.barren);
    }

    /// `is_stored` is `None` if the store gave no answer.
    fn share_deposit(
        &mut self,
        index: usize,
        entry: &Entry,
        is_stored: Option<bool>,
        (began, sent): (Mark, Mark),
    ) {
        let (basis, is_keepable) = match is_stored {
            Some(true) => (Basis::CurrentAt(sent), true),
            Some(false) => {
                self.binding.count(Event::RejectedFill);
                tracing::debug!(cache = &*self.binding.namespace.name, "fill rejected");
                (Basis::CurrentAt(began), false)
            }
            // A refresh's seat is too new to know of evictions during its body.
            None if self.items[index].is_refreshing => (Basis::CurrentAt(began), false),
            None => (self.unconfirmed_since(began), true),
        };
        self.share(index, (entry, Source::Load), basis, is_keepable);
    }

    /// The basis of a value that no store has confirmed.
    fn unconfirmed_since(&self, began: Mark) -> Basis {
        match &self.binding.route {
            // Other processes can evict, and this one could have asked.
            Some(route) if !route.remote.writer.is_breaker_open() => Basis::CurrentAt(began),
            _ => Basis::NotEvictedSince(began),
        }
    }

    fn conclude(&mut self, barren: &[usize]) {
        for &index in barren {
            let item = &mut self.items[index];
            if let Some(seat) = item.seat.take() {
                self.binding.store.flights.leave(&item.key, seat, Exit::Barren);
            }
        }
        // Leases are left only if a request failed, and the store may still have them.
        self.surrender(Exit::Abandoned);
    }
}
