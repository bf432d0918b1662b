//! Does what the machines of one call ask for: a single call, a batch and a refresh alike.
//!
//! It stops when it needs the body, which the typed code in `api` runs in the caller's task.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::Semaphore;

use super::binding::{Binding, Due, Maintenance};
use super::body::Body;
use super::caller::Caller;
use super::context::Context;
use super::dependencies::Dependencies;
use super::loaded::Loaded;
use super::machine::Machine;
use super::pressure::Outcome;
use super::reader::{Request, Want};
use super::state::{Event, Next, Purpose, State, Storing};
use crate::clock::{Moment, Nanos};
use crate::format::{Entry, Fingerprint, Key, KeyRef, Labels, MAX_BATCH_LABELS, Value};
use crate::memory::{Exit, Snapshot, Source};
use crate::runtime::{self, Boxed, RunToEnd};
use crate::stats::Counter;
use crate::store::{Leases, ReadResults};

/// Bounds the near copies that the background thread reads at once, so that leases and notices,
/// which are also its work, never wait long.
static REVALIDATED_BYTES: Semaphore = Semaphore::const_new(1 << 20);

/// How long a claim or a fill goes on without its caller, whose runtime may no longer be running.
const ABANDONED_LIMIT: Duration = Duration::from_secs(1);

const HAS_STORE: &str = "only calls with a store reach the states that use it";

/// One call's way through the cache. Dropping it at any point hands its work on.
pub(crate) struct Driver {
    pub(super) caller: Caller,
    pub(super) machines: SmallVec<Machine, 1>,
    leases: Option<Box<Leases>>,
    body: Option<RunningBody>,
    pub(super) waiting_since: Option<Moment>,
    pub(super) has_tried_soft_timeout: bool,
    /// Whether to stop before a refresh, so that another task can take it over.
    pub(crate) may_detach: bool,
}

struct RunningBody {
    began: Snapshot,
    shared: Arc<Body>,
    /// It times the load. It is never entered, because the body keeps its caller's span.
    _span: tracing::Span,
}

impl Driver {
    pub(crate) fn new(binding: Arc<Binding>, want: Want) -> Box<Self> {
        let (is_reload, visited) = Context::reloads();
        Box::new(Self {
            caller: Caller {
                dependent: Context::dependent_of(&binding),
                policy: binding.policy.hold(),
                binding,
                want,
                is_nested: Context::is_in_body(),
                is_reload: is_reload && want != Want::Peek,
                visited,
                permit: None,
                inbox: None,
                now: Moment::now(),
            },
            machines: SmallVec::new(),
            leases: None,
            body: None,
            waiting_since: None,
            has_tried_soft_timeout: false,
            may_detach: false,
        })
    }

    /// A driver for one key that the in-process tier did not simply answer.
    #[inline(never)]
    pub(crate) fn single(
        binding: &Arc<Binding>,
        key: KeyRef<'_>,
        request: &Request<'_>,
        due: Option<Box<Due>>,
    ) -> Box<Self> {
        // While a cache is filling from cold, a read before the claim would be wasted.
        let is_cold = binding.records().is_some_and(|records| records.misses.is_cold());
        let mut driver = Self::new(binding.clone(), request.want);
        driver.add(
            key.to_key(),
            request,
            due,
            is_cold && binding.memory.flights.any_is_under_way(),
        );
        driver
    }

    pub(crate) fn binding(&self) -> &Arc<Binding> {
        &self.caller.binding
    }

    /// Has what it loads live this long.
    pub(crate) fn set_ttl(&mut self, ttl: Duration) {
        self.caller.policy = self.caller.policy.with_ttl(ttl).into();
    }

    pub(crate) fn reserve(&mut self, keys: usize) {
        self.machines.reserve_exact(keys);
    }

    pub(crate) fn add(
        &mut self,
        key: Key,
        request: &Request<'_>,
        due: Option<Box<Due>>,
        expects_miss: bool,
    ) {
        let key = due.as_ref().and_then(|due| Some(key.in_field(due.field?))).unwrap_or(key);
        let mut machine = self.machine_for(key, request);
        match due {
            Some(due)
                if due.maintenance == Maintenance::Revalidate
                    && self.revalidate(&machine, &due.entry) =>
            {
                self.caller.binding.count(Counter::LocalHit);
                machine.state = State::Done(due.entry.value);
            }
            due => machine.start(due, expects_miss, &mut self.caller),
        }
        self.machines.push(machine);
    }

    /// Whether a body depends on this call. Its keys then go to [`Driver::add_nested`].
    pub(crate) fn is_nested(&self) -> bool {
        self.caller.dependent.is_some()
    }

    /// Whether it must run its body, so that looking its keys up is in vain.
    pub(crate) fn is_reload(&self) -> bool {
        self.caller.is_reload
    }

    /// Adds a key that nothing has been looked up for, as that must wait for its dependent.
    pub(crate) fn add_nested(&mut self, key: Key, request: &Request<'_>, is_cached: bool) {
        let mut machine = self.machine_for(key, request);
        machine.state = State::Depend { is_cached };
        self.machines.push(machine);
    }

    fn machine_for(&self, key: Key, request: &Request<'_>) -> Machine {
        self.caller.binding.reader.note_form(key.borrowed());
        let mut machine = Machine::new(key, request.labels.clone(), self.machines.len());
        machine.fingerprint = *request.fingerprint;
        machine.is_reentrant = Context::is_loading(&self.caller.binding.memory, &machine.key);
        machine
    }

    /// Adds an element of a batch that goes to the body and is not cached.
    pub(crate) fn add_uncached(&mut self, key: Key) {
        let mut machine = Machine::new(key, Labels::new(), self.machines.len());
        if self.caller.want == Want::Peek {
            machine.state = State::Done(None);
        }
        self.machines.push(machine);
    }

    /// Moves keys through the states that wait for nothing, and says what must happen next.
    pub(crate) fn next(&mut self) -> Next {
        loop {
            match self.machines.iter().map(|machine| machine.state.next()).min() {
                Some(Next::Proceed) => self.proceed(),
                _ if self.settle_permit() => {}
                _ if self.may_detach && self.refreshed_entry().is_some() => return Next::Detach,
                next => return next.unwrap_or(Next::Answer),
            }
        }
    }

    /// Talks to the store and waits, until what comes next is for the caller to do.
    pub(crate) fn advance(mut self: Box<Self>) -> Boxed<'static, (Box<Self>, Next)> {
        Box::pin(async move {
            loop {
                match self.next() {
                    Next::Depend => Box::pin(self.depend()).await,
                    Next::Read => self.read().await,
                    // These two run to their end even if the caller leaves. Otherwise a release could
                    // overtake its claim, or a loaded value would be lost.
                    Next::Claim => {
                        self = RunToEnd::new(Box::pin(self.claim()), ABANDONED_LIMIT).await;
                    }
                    Next::Fill => {
                        self = RunToEnd::new(Box::pin(self.fill()), ABANDONED_LIMIT).await;
                    }
                    Next::Recover => Box::pin(self.recheck(Next::Recover)).await,
                    Next::Wait => Box::pin(self.wait()).await,
                    next => return (self, next),
                }
            }
        })
    }

    /// The keys that need the body, with their indices.
    pub(crate) fn loading(&self) -> impl Iterator<Item = (usize, &Key)> {
        let machines = self.machines.iter().enumerate();
        machines.filter(|(_, m)| m.state.next() == Next::RunBody).map(|(index, m)| (index, &m.key))
    }

    /// Has the body's next run be its last, by giving it the keys that wait for other callers too.
    pub(crate) fn load_all_now(&mut self) {
        self.tell(Next::Wait, |_| Event::LoadNow);
    }

    /// Returns the context that the body must be polled in.
    pub(crate) fn begin_body(&mut self) -> Context {
        self.tell(Next::Wait, |_| Event::Suspend);
        // Then the body runs only for keys that are not cached.
        self.caller.permit.take_if(|permit| !permit.is_granted());
        let binding = &*self.caller.binding;
        let (mut keys, mut is_for_store) = (SmallVec::<_, 1>::new(), false);
        for Machine { key, state, .. } in &self.machines {
            let State::Load(miss, storing) = state else { continue };
            binding.count(Counter::Load);
            match miss.purpose {
                Purpose::Answer => {}
                Purpose::EarlyRefresh => binding.count(Counter::EarlyRefresh),
                Purpose::Verification => binding.count(Counter::Verification),
            }
            is_for_store |= matches!(storing, Storing::Fenced(_));
            keys.extend((!matches!(storing, Storing::Never)).then(|| key.clone()));
        }
        let cache = &*binding.namespace.name;
        let _span = tracing::debug_span!("cache.load", cache, keys = self.loading().count());
        let (began, dependent) =
            (binding.memory.snapshot(self.caller.now), self.caller.dependent.clone());
        let (shared, mut context) =
            Context::for_body(&self.caller.binding, keys, is_for_store, dependent);
        if self.caller.is_reload || self.caller.policy.verify > 0.0 {
            context.visited.begin();
        }
        self.body = Some(RunningBody { began, shared, _span });
        context
    }

    /// Takes what the body gave for each key that [`Driver::loading`] lists, in that order.
    pub(crate) fn loaded(&mut self, loaded: impl IntoIterator<Item = Loaded>) {
        let (began, mut dependencies) = self.end_body(Outcome::Succeeded);
        dependencies.has_overflowed |=
            dependencies.stamps.len() * self.loading().count() > MAX_BATCH_LABELS;
        let loading = self.machines.iter_mut().filter(|m| m.state.next() == Next::RunBody);
        for (machine, loaded) in loading.zip(loaded) {
            machine.handle(Event::Loaded(loaded, began, &dependencies), &mut self.caller);
        }
        if !self.any(Next::Fill) {
            self.release(Exit::Failed);
        }
    }

    /// Ends a failed run of the body. Returns whether older values might answer instead.
    pub(crate) fn load_failed(&mut self) -> bool {
        let (began, _) = self.end_body(Outcome::Failed);
        tracing::debug!(cache = &*self.caller.binding.namespace.name, "load failed");
        self.tell(Next::RunBody, |_| Event::LoadFailed(began));
        self.release(Exit::Failed);
        !self.any(Next::Fail)
    }

    /// Ends a run of the body whose error no older value may answer for.
    ///
    /// Returns whether the store has yet to hear of that, or every key was only being verified.
    pub(crate) fn load_refused(&mut self) -> bool {
        let (began, _) = self.end_body(Outcome::Refused);
        self.tell(Next::RunBody, |_| Event::Refused(began));
        self.any(Next::Fill) || !self.any(Next::Fail)
    }

    /// Falls back on older values without asking the store. Returns whether every key has one.
    pub(crate) fn recover_now(&mut self) -> bool {
        self.tell(Next::Recover, |_| Event::Rechecked(None));
        !self.any(Next::Fail)
    }

    /// Answers the caller with the entry that is being refreshed. The rest is nobody's dependency.
    pub(crate) fn detach(&mut self) -> Option<Value> {
        let entry = self.refreshed_entry()?;
        self.caller.pass_on(entry, Source::Store);
        let value = entry.value.clone();
        self.caller.dependent = None;
        value
    }

    /// The current entry, if this is a single call that is about to refresh it.
    fn refreshed_entry(&self) -> Option<&Entry> {
        let (State::Claim(miss) | State::Load(miss, _)) = &self.machines.first()?.state else {
            return None;
        };
        miss.fallback.as_deref().filter(|_| miss.purpose == Purpose::EarlyRefresh)
    }

    /// The key of a single call, with what it declares.
    pub(crate) fn first_key(&self) -> Option<(Key, Fingerprint, Labels)> {
        let Machine { key, fingerprint, labels, .. } = self.machines.first()?;
        Some((key.with_text(Key::from_text), *fingerprint, labels.clone()))
    }

    /// The answers in the order in which the keys were added, after [`Next::Answer`].
    pub(crate) fn take_answers(&mut self) -> impl Iterator<Item = Option<Value>> {
        self.machines.iter_mut().map(|machine| match &mut machine.state {
            State::Done(value) => value.take(),
            _ => unreachable!("answers are taken only when every key has one"),
        })
    }

    fn proceed(&mut self) {
        for machine in &mut self.machines {
            while machine.state.next() == Next::Proceed {
                if let State::Touch(entry) = &mut machine.state {
                    let Caller { binding, now, .. } = &self.caller;
                    binding.memory.touch(&machine.key, entry.id, *now, &self.caller.policy);
                    entry.expiry.touch(*now);
                    binding.records().inspect(|records| records.touch(&machine.key, entry, *now));
                }
                machine.handle(Event::Proceed, &mut self.caller);
            }
        }
    }

    async fn depend(&mut self) {
        let Caller { binding, dependent, .. } = &self.caller;
        let (mut labels, mut held) = (Vec::new(), Vec::new());
        for machine in self.machines.iter().filter(|machine| machine.state.next() == Next::Depend) {
            labels.extend(machine.own_labels(&self.caller));
            // A local entry answers only if the stamps of all its labels still match.
            let entry = machine.find_in_memory(&self.caller).filter(|_| self.caller.needs_stamps());
            held.extend(entry.iter().flat_map(|entry| entry.labels()).cloned());
        }
        let is_local = binding.shared.is_none();
        let keep = if is_local { self.caller.policy.longest_lifetime(true) } else { Nanos::ZERO };
        let dependent = dependent.as_ref().expect("only a nested call has this state");
        let stamps = dependent.depend_on(labels, held, (keep, &self.caller.policy)).await;
        self.tell(Next::Depend, |_| Event::Depended(stamps.clone()));
    }

    async fn read(&mut self) {
        let is_in_flight = self.machines.iter().any(|machine| machine.member.is_some());
        let sent = is_in_flight.then(|| self.caller.binding.memory.snapshot(self.caller.now));
        let mut read = self.request(Next::Read).await;
        self.tell(Next::Read, |state| {
            let copy = if let State::Read { copy } = state { copy.as_deref() } else { None };
            Event::Read(read.next(copy), sent)
        });
    }

    /// Looks for any entry, fresh or expired, that can answer these keys now.
    pub(super) async fn recheck(&mut self, which: Next) {
        let has_store = self.caller.binding.shared.is_some();
        let mut read = if has_store { Some(self.request(which).await) } else { None };
        self.tell(which, |_| Event::Rechecked(read.as_mut().map(|read| read.next(None))));
    }

    fn request(&self, which: Next) -> impl Future<Output = ReadResults> + Send {
        let wanted = self.machines.iter().filter(move |machine| machine.state.next() == which);
        let records = self.caller.binding.records().expect(HAS_STORE);
        records.read(wanted.map(|machine| (&machine.key, machine.labels.as_slice())))
    }

    async fn claim(mut self: Box<Self>) -> Box<Self> {
        let binding = &*self.caller.binding;
        let (records, renewer) = binding.shared.as_ref().expect(HAS_STORE);
        let (mut wanted, mut stamps) = (Vec::new(), Vec::new());
        for Machine { key, labels, state, .. } in &self.machines {
            let State::Claim(miss) = state else { continue };
            let replaced = miss.replaces.as_deref();
            wanted.push((records.slot(key), replaced.map(|record| record.prefix.clone())));
            stamps.extend(binding.stamps_before_body(labels, replaced.map_or(&[], |r| &r.labels)));
        }
        let leases = self.leases.get_or_insert_with(|| Leases::new(renewer.clone()).into());
        let stamps = stamps.into_iter().collect();
        let (claims, stamps) = records.claim(wanted, stamps, leases, &self.caller.policy).await;
        let mut claims = claims.into_iter();
        self.tell(Next::Claim, |_| {
            Event::Claimed(claims.next().expect("one for each"), stamps.clone())
        });
        self
    }

    async fn fill(mut self: Box<Self>) -> Box<Self> {
        let (mut writes, mut has_write) = (Vec::new(), Vec::new());
        for machine in &mut self.machines {
            let State::Fill(fill) = &mut machine.state else { continue };
            has_write.push(fill.write.is_some());
            writes.extend(fill.write.take());
        }
        let binding = &*self.caller.binding;
        let (records, leases) = binding.records().zip(self.leases.as_mut()).expect(HAS_STORE);
        let sent = binding.memory.snapshot(Moment::now());
        let mut written = records.fill(writes, leases).await.into_iter();
        let mut written = has_write.into_iter().map(|has| has.then(|| written.next()).flatten());
        self.tell(Next::Fill, |_| Event::Filled(written.next().flatten(), sent));
        // Leases are left only if the request failed, and the store may still have them.
        self.release(Exit::Failed);
        self
    }

    /// Has the background thread read a near copy again. Returns whether that had room for it.
    fn revalidate(&self, Machine { key, fingerprint, labels, .. }: &Machine, copy: &Entry) -> bool {
        let binding = &self.caller.binding;
        let weight = binding.memory.visit(key.borrowed(), |item| item.bytes.try_into().ok());
        let Some(Ok(room)) = weight.map(|weight| REVALIDATED_BYTES.try_acquire_many(weight)) else {
            return false;
        };
        let mut driver = Self::new(binding.clone(), Want::Peek);
        driver.caller.dependent = None;
        let mut machine = Machine::new(key.clone(), labels.clone(), 0);
        // It is no call, so it is neither a hit nor a miss.
        machine.is_counted = true;
        machine.fingerprint = *fingerprint;
        let due = Due { entry: copy.clone(), maintenance: Maintenance::Revalidate, field: None };
        machine.start(Some(due.into()), false, &mut driver.caller);
        driver.machines.push(machine);
        runtime::spawn(async { drop((driver.advance().await, room)) });
        true
    }

    fn end_body(&mut self, outcome: Outcome) -> (Snapshot, Dependencies) {
        let RunningBody { began, shared, .. } =
            self.body.take().expect("a body ends after it began");
        self.caller.now = Moment::now();
        self.caller.binding.namespace.note_load(self.caller.now.since(began.at).into());
        self.caller.end_permit(outcome, began.at);
        (began, shared.end())
    }

    /// Releases the leases, and only then leaves the flights of the keys that were loading. Callers
    /// promoted any sooner would find these leases in their way.
    fn release(&mut self, exit: Exit) {
        let was_loading =
            |next| matches!(next, Next::RunBody | Next::Fill | Next::Recover | Next::Fail);
        let loading = self.machines.iter_mut().filter(|machine| was_loading(machine.state.next()));
        let mut members = Vec::from_iter(loading.filter_map(|machine| machine.member.take()));
        members.iter_mut().for_each(|member| member.exit = exit);
        if let Some(leases) = self.leases.take() {
            leases.release(self.caller.policy.lease, members);
        }
    }

    /// Reads the clock, and gives an event to each machine that waits for this step.
    pub(super) fn tell(&mut self, which: Next, mut event: impl FnMut(&State) -> Event<'static>) {
        self.caller.now = Moment::now();
        for machine in self.machines.iter_mut().filter(|machine| machine.state.next() == which) {
            machine.handle(event(&machine.state), &mut self.caller);
        }
    }

    fn any(&self, which: Next) -> bool {
        self.machines.iter().any(|machine| machine.state.next() == which)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(body) = &self.body {
            drop(body.shared.end());
            self.caller.now = Moment::now();
            self.caller.end_permit(Outcome::Cancelled, body.began.at);
        }
        // Before its successors are woken.
        self.caller.permit = None;
        let binding = &*self.caller.binding;
        if let Some(since) = self.waiting_since {
            binding.namespace.note_wait(Moment::now().since(since).into());
        }
        if self.leases.is_none() && self.machines.iter().all(|m| m.state.next() == Next::Answer) {
            return;
        }
        let has_failed = std::thread::panicking() || self.any(Next::Fail) || self.any(Next::Fill);
        for machine in self.machines.iter().filter(|_| !has_failed) {
            match machine.state {
                State::Done(_) => continue,
                State::Load(..) if self.body.is_some() => binding.count(Counter::CancelledLoad),
                _ => {}
            }
            binding.count(Counter::CancelledCall);
        }
        self.release(if has_failed { Exit::Failed } else { Exit::Cancelled });
    }
}
