//! A complete store on a map. It shows what each op means.

use std::collections::HashMap;
use std::time::Duration;

use cache_core::writer::{
    Bytes, Claim, Contents, LogPosition, Op, OpResult, Record, Reply, Shape, Slot, Stamp, Term,
    Token, WriterError,
};
use tokio::time::Instant;

/// Few, so that runs see the log overflow.
const LOGGED_ITEMS: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Store {
    /// A real store would also sweep the keys that are never used again.
    keys: HashMap<Bytes, Fields>,
    serial: u64,
}

/// Each item with its deadline.
type Fields = HashMap<Field, (Item, Instant)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Field {
    Record(Shape),
    Lease(Shape),
    Put,
    Stamp,
    Log,
}

#[derive(Debug, Clone)]
enum Item {
    /// With the time of writing.
    Record(Bytes, Instant),
    /// With the time of the grant.
    Token(Token, Instant),
    /// With a group's lifetime.
    Stamp(u64, Option<Duration>),
    /// Its end, and its latest items.
    Log(LogPosition, Vec<u64>),
}

impl Store {
    pub(crate) fn flush(&mut self) {
        self.keys.clear();
    }

    /// A record's lifetime counts from `called`.
    pub(crate) fn run(&mut self, op: Op, called: Instant) -> OpResult {
        self.serial += 1;
        let (now, serial) = (Instant::now(), self.serial);
        let fields = self.keys.entry(op.key().clone()).or_default();
        fields.retain(|_, (_, deadline)| *deadline > now);
        let token_in = |field| match fields.get(&field) {
            Some(&(Item::Token(token, granted), deadline)) => Some((token, granted, deadline)),
            _ => None,
        };
        let lease = |slot: &Slot| token_in(Field::Lease(slot.shape));
        let record = |slot: &Slot| match fields.get(&Field::Record(slot.shape)) {
            Some((Item::Record(bytes, written), deadline)) => Some(Record {
                bytes: bytes.clone(),
                age: now - *written,
                remaining: *deadline - now,
            }),
            _ => None,
        };
        let is_put = matches!(op, Op::Put { .. });
        Ok(match op {
            Op::Read(slot) => record(&slot).map_or(Reply::Missing, Reply::Record),
            Op::Claim { slot, owner, lease: length, replacing } => {
                let is_seen =
                    |record: Record| replacing.is_some_and(|r| record.bytes.starts_with(&r));
                Reply::Claim(match lease(&slot) {
                    _ if !record(&slot).is_none_or(is_seen) => Claim::Present,
                    Some((token, granted, deadline)) if token.owner != owner => {
                        Claim::Busy { token, age: now - granted, remaining: deadline - now }
                    }
                    _ => {
                        let token = Token { owner, serial };
                        fields.insert(
                            Field::Lease(slot.shape),
                            (Item::Token(token, now), now + length),
                        );
                        Claim::Granted(token)
                    }
                })
            }
            Op::Renew { slot, owner, lease: length } => {
                let is_held = lease(&slot).is_some_and(|(token, ..)| token.owner == owner);
                let held = fields.get_mut(&Field::Lease(slot.shape)).filter(|_| is_held);
                Reply::Done(held.map(|(_, deadline)| *deadline = now + length).is_some())
            }
            Op::Release { slot, owner } => {
                let is_held = lease(&slot).is_some_and(|(token, ..)| token.owner == owner);
                Reply::Done(is_held && fields.remove(&Field::Lease(slot.shape)).is_some())
            }
            Op::Fill { slot, token, bytes, keep } => {
                let is_held = lease(&slot).is_some_and(|(held, ..)| held == token);
                if is_held {
                    fields.remove(&Field::Lease(slot.shape));
                    fields.insert(
                        Field::Record(slot.shape),
                        (Item::Record(bytes, called), called + keep),
                    );
                }
                Reply::Done(is_held)
            }
            Op::Touch { slot, matching, keep } => {
                let is_same =
                    record(&slot).is_some_and(|record| record.bytes.starts_with(&matching));
                let same = fields.get_mut(&Field::Record(slot.shape)).filter(|_| is_same);
                Reply::Done(
                    same.map(|(_, deadline)| *deadline = (called + keep).max(*deadline)).is_some(),
                )
            }
            Op::BeginPut { owner, keep, .. } => {
                fields.insert(Field::Put, (Item::Token(Token { owner, serial }, now), now + keep));
                Reply::Token(Token { owner, serial })
            }
            Op::Put { slot, token, bytes, keep } | Op::Replace { slot, token, bytes, keep } => {
                let latest = if is_put { token_in(Field::Put) } else { lease(&slot) };
                let is_latest = latest.is_some_and(|(latest, ..)| latest == token);
                fields.clear();
                if is_latest {
                    fields.insert(
                        Field::Record(slot.shape),
                        (Item::Record(bytes, called), called + keep),
                    );
                }
                Reply::Done(is_latest)
            }
            Op::ReadEntry(key) => {
                let mut all = Contents::default();
                for field in fields.keys() {
                    let (&Field::Record(shape) | &Field::Lease(shape)) = field else { continue };
                    match token_in(*field) {
                        Some((_, granted, end)) => all.leases.push((now - granted, end - now)),
                        _ => all
                            .records
                            .extend(record(&Slot { key: key.clone(), shape }).map(|r| (shape, r))),
                    }
                }
                Reply::Entry(all.into())
            }
            Op::Delete(_) => Reply::Done(!std::mem::take(fields).is_empty()),
            Op::ReadStamp(_) | Op::ReadEntryStamp(_) => stamp(fields.get(&Field::Stamp), now),
            Op::HoldStamp { keep, .. } | Op::HoldEntryStamp { keep, .. } => {
                let held = fields.entry(Field::Stamp).or_insert((Item::Stamp(serial, None), now));
                held.1 = held.1.max(now + keep);
                stamp(Some(held), now)
            }
            Op::OpenGroup { lifetime, .. } => {
                let new = (Item::Stamp(serial, Some(lifetime)), now + lifetime);
                stamp(Some(fields.entry(Field::Stamp).or_insert(new)), now)
            }
            Op::ExtendGroup(_) => match fields.get_mut(&Field::Stamp) {
                Some((Item::Stamp(_, Some(lifetime)), deadline)) => {
                    *deadline = now + *lifetime;
                    Reply::Done(true)
                }
                _ => Reply::Done(false),
            },
            Op::OpenLog { keep, .. } => {
                let new = Item::Log(LogPosition { log: serial, items: 0 }, Vec::new());
                let (log, deadline) = fields.entry(Field::Log).or_insert((new, now));
                *deadline = (now + keep).max(*deadline);
                if let Item::Log(end, _) = log { Reply::Position(*end) } else { Reply::Missing }
            }
            Op::AppendLog { items, .. } => {
                if let Some((Item::Log(end, latest), _)) = fields.get_mut(&Field::Log) {
                    end.items += items.len() as u64;
                    latest.extend(items);
                    latest.drain(..latest.len().saturating_sub(LOGGED_ITEMS));
                }
                Reply::Done(true)
            }
            Op::ReadLog { since, .. } => match fields.get(&Field::Log) {
                Some((Item::Log(end, latest), _)) if end.log == since.log => {
                    let first = latest.len().checked_sub((end.items - since.items) as usize);
                    first.map_or(Reply::Missing, |first| Reply::Items(latest[first..].to_vec()))
                }
                _ => Reply::Missing,
            },
            _ => return Err(WriterError::Unsupported),
        })
    }
}

fn stamp(field: Option<&(Item, Instant)>, now: Instant) -> Reply {
    let Some(&(Item::Stamp(id, lifetime), deadline)) = field else { return Reply::Missing };
    let term = lifetime.map(|lifetime| Term { lifetime, remaining: deadline - now });
    Reply::Stamp(Stamp { id, term })
}
