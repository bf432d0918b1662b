//! A call's first read, made before it has a [`Load`], which a plain hit never needs.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::trip::Trip;
use super::{Chore, Load, Progress, State, Want};
use crate::clock::Moment;
use crate::key::{Key, Labels, NO_LABELS};
use crate::manager::Binding;
use crate::remote::Fetched;
use crate::stats::Event;
use crate::value::Value;
use crate::writer::WriterError;

pub(crate) struct Glance {
    trip: Trip,
    want: Want,
    key: Key,
    /// Boxed, because every annotated function's future has room for a glance.
    labels: Option<Box<Labels>>,
}

impl Glance {
    /// Begins the read, if the call needs no seat for it.
    pub(crate) fn begin(
        binding: &Arc<Binding>,
        want: Want,
        key: &Key,
        labels: &Labels,
    ) -> Option<Self> {
        if !binding.reads_unseated(key) || binding.expects_a_miss(want) {
            return None;
        }
        let trip = Trip::begin(binding, key, labels.as_slice());
        let labels = (!labels.as_slice().is_empty()).then(|| labels.clone().into());
        Some(Self { trip, want, key: key.clone(), labels })
    }

    /// The answer, or the load that goes on from what was read.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ControlFlow<Option<Value>, Box<Load>>> {
        let read = ready!(self.trip.poll(cx, None));
        let binding = self.trip.binding();
        Poll::Ready(match read {
            Ok((Fetched::Intact(entry), now))
                if self.want.is_hit(&entry, self.labels().as_slice(), now) =>
            {
                match binding.elect(entry.id, &entry.life, Moment::NEVER, self.want, now) {
                    Some(chore) => {
                        Continue(self.go_on(Some((entry.id, chore)), Ok(Fetched::Intact(entry))))
                    }
                    None => {
                        binding.route().misses.note(false);
                        binding.count(Event::RemoteHit);
                        Break(entry.value)
                    }
                }
            }
            read => Continue(self.go_on(None, read.map(|(fetched, _)| fetched))),
        })
    }

    fn labels(&self) -> &Labels {
        self.labels.as_deref().unwrap_or(&NO_LABELS)
    }

    #[inline(never)]
    fn go_on(&self, chore: Option<(u64, Chore)>, read: Result<Fetched, WriterError>) -> Box<Load> {
        let mut load = Load::new(self.trip.binding().clone(), self.want);
        load.add(self.key.clone(), self.labels().clone(), chore);
        (load.items[0].state, load.items[0].progress) = (State::Reading, Progress::Returning);
        match read {
            Ok(fetched) => load.take_in(0, fetched, None, Moment::now()),
            Err(error) => {
                load.binding.namespace.note_error(&error);
                load.go_without_store(&[0]);
            }
        }
        load
    }
}
