//! Turns ops into commands, and Redis's answers into replies.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use cache_core::writer::{
    Claim, Contents, LogPosition, Notice, Op, Owner, Record, Reply, Shape, Stamp, Term, Token,
};
use redis::{Cmd, RedisWrite, ToRedisArgs, Value};

use crate::error::Refusal;
use crate::scripts::{self, Naming};

/// The length of a record's `<deadline>:<time written>:`.
const HEADER: usize = 28;

/// Where a writer's notices go, and how it knows its own.
#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) name: String,
    origin: Hex,
}

impl Channel {
    pub(crate) fn new(prefix: &str, database: i64) -> Self {
        // All the databases of a server share their channels.
        Self { name: format!("{prefix}:~notices:{database}"), origin: Hex::of(rand::random()) }
    }

    pub(crate) fn notice<'a>(&self, message: &'a [u8]) -> Option<Notice<'a>> {
        match message.split_first()? {
            (b'L', key) => Some(Notice::LeaseEnded(key)),
            (b'I', rest) => {
                let (origin, key) = rest.split_first_chunk()?;
                (*origin != self.origin.0).then_some(Notice::Invalidated(key))
            }
            _ => None,
        }
    }
}

/// The command for `op`, whose durations count from the server time `now`.
pub(crate) fn command(op: &Op, now: u64, channel: &Channel, naming: Naming) -> Cmd {
    let script = |script: &scripts::Script| script.on(Some(op.key()), naming, payload_bytes(op));
    let plain =
        |name| Cmd::with_capacity(3, 24 + op.key().len()).arg(name).arg(&op.key()[..]).take();
    let nonce = || Hex::of(rand::random());
    match op {
        Op::Read(slot) => plain("HGET").arg(Hex::of(slot.shape.0)).take(),
        Op::ReadStamp(_) => plain("GET"),
        Op::Claim { slot, lease, owner, replacing } => script(&scripts::CLAIM)
            .arg((
                Hex::of(slot.shape.0),
                millis(lease),
                Hex::of(owner.0),
                replacing.as_deref().unwrap_or_default(),
            ))
            .take(),
        Op::Renew { slot, owner, lease } => script(&scripts::RENEW)
            .arg((Hex::of(slot.shape.0), Hex::of(owner.0), millis(lease)))
            .take(),
        Op::Release { slot, owner } => script(&scripts::RELEASE)
            .arg((Hex::of(slot.shape.0), Hex::of(owner.0), &channel.name))
            .take(),
        Op::Fill { slot, token, bytes, keep } => (script(&scripts::FILL))
            .arg((Hex::of(slot.shape.0), Written { token, bytes, now, keep }, &channel.name))
            .take(),
        Op::Touch { slot, matching, keep } => script(&scripts::TOUCH)
            .arg((Hex::of(slot.shape.0), &matching[..], now + millis(keep)))
            .take(),
        Op::BeginPut { owner, keep, .. } => {
            script(&scripts::BEGIN_PUT).arg((Hex::of(owner.0), millis(keep))).take()
        }
        Op::Put { slot, token, bytes, keep } | Op::Replace { slot, token, bytes, keep } => {
            let (shape, written) = (Hex::of(slot.shape.0), Written { token, bytes, now, keep });
            let is_under_lease = matches!(op, Op::Replace { .. });
            script(&scripts::PUT)
                .arg((shape, written, &channel.name, channel.origin, is_under_lease))
                .take()
        }
        Op::ReadEntry(_) => plain("HGETALL"),
        Op::Delete(_) => script(&scripts::DELETE).arg((&channel.name, channel.origin)).take(),
        Op::HoldStamp { keep, .. } => {
            script(&scripts::HOLD_STAMP).arg((nonce(), millis(keep))).take()
        }
        Op::OpenGroup { lifetime, .. } => {
            script(&scripts::OPEN_GROUP).arg((nonce(), millis(lifetime))).take()
        }
        Op::ExtendGroup(_) => script(&scripts::EXTEND_GROUP),
        Op::ReadEntryStamp(_) => plain("HGET").arg("~stamp").take(),
        Op::HoldEntryStamp { keep, .. } => {
            script(&scripts::HOLD_ENTRY_STAMP).arg((nonce(), millis(keep))).take()
        }
        Op::OpenLog { keep, .. } => script(&scripts::OPEN_LOG).arg((nonce(), millis(keep))).take(),
        Op::AppendLog { items, .. } => script(&scripts::APPEND_LOG)
            .arg(Vec::from_iter(items.iter().copied().map(Hex::of)))
            .take(),
        Op::ReadLog { since, .. } => script(&scripts::READ_LOG).arg(since.items).take(),
        _ => {
            unreachable!("this crate is pinned to the version of `cache-core` that defines the ops")
        }
    }
}

/// The size of the record that `op` writes.
pub(crate) fn payload_bytes(op: &Op) -> usize {
    match op {
        Op::Fill { bytes, .. } | Op::Replace { bytes, .. } | Op::Put { bytes, .. } => bytes.len(),
        _ => 0,
    }
}

/// What an answer that came at the server time `now` means for `op`.
pub(crate) fn reply(op: &Op, answer: Value, now: u64) -> Result<Reply, Refusal> {
    let reply = match (op, answer) {
        (Op::Read(_), Value::ServerError(error)) if error.code() == "WRONGTYPE" => {
            Some(Reply::Corrupt)
        }
        (Op::ReadStamp(_) | Op::ReadEntryStamp(_), Value::ServerError(e))
            if e.code() == "WRONGTYPE" =>
        {
            Some(Reply::Missing)
        }
        (Op::ReadEntry(_), Value::ServerError(error)) if error.code() == "WRONGTYPE" => {
            Some(Reply::Corrupt)
        }
        (_, Value::ServerError(error)) => return Err(Refusal::of(error.code(), error.details())),
        (
            Op::Read(_) | Op::ReadStamp(_) | Op::ReadEntryStamp(_) | Op::ReadLog { .. },
            Value::Nil,
        ) => Some(Reply::Missing),
        (Op::Read(_), Value::BulkString(field)) => {
            Some(record(field, now).map_or(Reply::Corrupt, Reply::Record))
        }
        (Op::ReadEntry(_), fields) => contents(fields, now).map(|all| Reply::Entry(all.into())),
        (&Op::Claim { owner, .. }, answer) => claim(owner, &answer, now).map(Reply::Claim),
        (&Op::BeginPut { owner, .. }, Value::Int(serial)) => {
            Some(Reply::Token(Token { owner, serial: serial.unsigned_abs() }))
        }
        (
            Op::ReadStamp(_) | Op::HoldStamp { .. } | Op::OpenGroup { .. },
            Value::BulkString(text),
        ) => Some(stamp(&text, now).map_or(Reply::Missing, Reply::Stamp)),
        (Op::ReadEntryStamp(_) | Op::HoldEntryStamp { .. }, Value::BulkString(field)) => {
            let stamp = field.get(HEADER / 2..).and_then(|text| stamp(text, now));
            Some(stamp.map_or(Reply::Missing, Reply::Stamp))
        }
        (Op::OpenLog { .. }, Value::BulkString(last)) => {
            log_line(&last).map(|(position, _)| Reply::Position(position))
        }
        (Op::ReadLog { since, .. }, Value::BulkString(lines)) => {
            Some(log_items(&lines, *since).map_or(Reply::Missing, Reply::Items))
        }
        (_, Value::Int(done)) => Some(Reply::Done(done != 0)),
        _ => None,
    };
    reply.ok_or(Refusal::Unexpected)
}

fn claim(owner: Owner, answer: &Value, now: u64) -> Option<Claim> {
    match answer {
        Value::Int(0) => Some(Claim::Present),
        Value::Int(serial) => Some(Claim::Granted(Token { owner, serial: serial.unsigned_abs() })),
        Value::Array(busy) => {
            let [Value::BulkString(text), Value::Int(left)] = &busy[..] else { return None };
            let token = token(text)?;
            Some(Claim::Busy {
                token,
                age: span(token.serial / 1000, now),
                remaining: Duration::from_millis(left.unsigned_abs()),
            })
        }
        _ => None,
    }
}

fn contents(fields: Value, now: u64) -> Option<Contents> {
    let mut all = Contents::default();
    for (name, field) in redis::from_redis_value::<Vec<(Vec<u8>, Vec<u8>)>>(fields).ok()? {
        let deadline = field.first_chunk().and_then(time).filter(|&deadline| deadline > now);
        let (Some(deadline), Some((shape, suffix))) = (deadline, name.split_at_checked(16)) else {
            continue;
        };
        if suffix == b"~lock" {
            let granted = field[HEADER / 2..].split(|&byte| byte == b':').next().and_then(token);
            all.leases
                .extend(granted.map(|token| (span(token.serial / 1000, now), span(now, deadline))));
        } else {
            all.records.extend(hex_number(shape).map(Shape).zip(record(field, now)));
        }
    }
    Some(all)
}

fn hex_number(digits: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

fn record(field: Vec<u8>, now: u64) -> Option<Record> {
    let (deadline, rest) = field.split_first_chunk()?;
    let (written, [_, ..]) = rest.split_first_chunk()? else { return None };
    let (deadline, written) = (time(deadline)?, time(written)?);
    let mut bytes = Bytes::from(field);
    bytes::Buf::advance(&mut bytes, HEADER);
    Some(Record { bytes, age: span(written, now), remaining: span(now, deadline) })
}

#[inline]
fn time(text: &[u8; HEADER / 2]) -> Option<u64> {
    let [digits @ .., b':'] = text else { return None };
    number(digits)
}

fn token(text: &[u8]) -> Option<Token> {
    let (owner, serial) = text.split_at_checked(16)?;
    Some(Token { owner: Owner(hex_number(owner)?), serial: number(serial.strip_prefix(b".")?)? })
}

fn stamp(text: &[u8], now: u64) -> Option<Stamp> {
    let mut parts = text.split(|&byte| byte == b':');
    let Token { owner: Owner(nonce), serial } = token(parts.next()?)?;
    let term = match (parts.next(), parts.next()) {
        (Some(lifetime), Some(deadline)) => Some(Term {
            lifetime: Duration::from_millis(number(lifetime)?),
            remaining: span(now, number(deadline)?),
        }),
        _ => None,
    };
    Some(Stamp { id: nonce.wrapping_add(serial).max(1), term })
}

fn log_line(line: &[u8]) -> Option<(LogPosition, Option<u64>)> {
    let mut parts = line.split(|&byte| byte == b':');
    let position = LogPosition { log: stamp(parts.next()?, 0)?.id, items: number(parts.next()?)? };
    Some((position, hex_number(parts.next()?)))
}

fn log_items(lines: &[u8], since: LogPosition) -> Option<Vec<u64>> {
    let mut lines = lines.split(|&byte| byte == b' ').map(log_line);
    (lines.next()??.0 == since).then(|| lines.map(|line| line?.1).collect())?
}

/// Without a branch for each digit, so that a fixed number of them is unrolled.
#[inline(always)]
fn number(digits: &[u8]) -> Option<u64> {
    let is_number = digits
        .iter()
        .fold((1..20).contains(&digits.len()), |is, digit| is & digit.is_ascii_digit());
    is_number.then(|| digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')))
}

fn span(from: u64, to: u64) -> Duration {
    Duration::from_millis(to.saturating_sub(from))
}

fn millis(duration: &Duration) -> u64 {
    duration.as_millis() as u64
}

/// A number as 16 hexadecimal digits.
#[derive(Debug, Clone, Copy)]
struct Hex([u8; 16]);

impl Hex {
    fn of(number: u64) -> Self {
        Self(std::array::from_fn(|at| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15]))
    }
}

impl ToRedisArgs for Hex {
    fn write_redis_args<W: RedisWrite + ?Sized>(&self, out: &mut W) {
        out.write_arg(&self.0);
    }
}

/// The two arguments of a fill or a put: its token and its record.
struct Written<'a> {
    token: &'a Token,
    bytes: &'a [u8],
    now: u64,
    keep: &'a Duration,
}

impl ToRedisArgs for Written<'_> {
    fn write_redis_args<W: RedisWrite + ?Sized>(&self, out: &mut W) {
        let Self { token, bytes, now, keep } = *self;
        write_joined(out, &[&Hex::of(token.owner.0).0, b".", &digits::<16>(token.serial)]);
        // A whole field, so that no script has to copy a large value to add the header.
        let [deadline, written] = [now + millis(keep), now].map(digits::<13>);
        write_joined(out, &[&deadline, b":", &written, b":", bytes]);
    }
}

fn write_joined<W: RedisWrite + ?Sized>(out: &mut W, parts: &[&[u8]]) {
    let mut argument = out.writer_for_next_arg();
    parts
        .iter()
        .try_for_each(|part| argument.write_all(part))
        .expect("a command is built in memory");
}

/// A number of at most `N` decimal digits, with zeros in front.
fn digits<const N: usize>(number: u64) -> [u8; N] {
    let mut padded = [b'0'; N];
    let mut buffer = itoa::Buffer::new();
    padded
        .iter_mut()
        .rev()
        .zip(buffer.format(number).bytes().rev())
        .for_each(|(to, digit)| *to = digit);
    padded
}
