//! Turns ops into commands, and Redis's answers into replies.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use cache_core::writer::{Claim, Notice, Op, Owner, Record, Reply, Stamp, Term, Token};
use redis::{Cmd, RedisWrite, ToRedisArgs, Value};

use crate::faults::Refusal;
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
    let script = |script: &scripts::Script| script.on(op.key(), naming);
    let plain =
        |name| Cmd::with_capacity(3, 24 + op.key().len()).arg(name).arg(&op.key()[..]).take();
    let nonce = || Hex::of(rand::random());
    let record = |bytes, keep| RecordArg { deadline: now + millis(keep), written: now, bytes };
    match op {
        Op::Read(slot) => plain("HGET").arg(Hex::of(slot.shape.0)).take(),
        Op::ReadStamp(_) => plain("GET"),
        Op::Claim { slot, owner, lease, replacing } => (script(&scripts::CLAIM))
            .arg((Hex::of(slot.shape.0), Hex::of(owner.0), millis(lease)))
            .arg(replacing.as_deref().unwrap_or_default())
            .take(),
        Op::Renew { slot, owner, lease } => script(&scripts::RENEW)
            .arg((Hex::of(slot.shape.0), Hex::of(owner.0), millis(lease)))
            .take(),
        Op::Release { slot, owner } => script(&scripts::RELEASE)
            .arg((Hex::of(slot.shape.0), Hex::of(owner.0), &channel.name))
            .take(),
        Op::Fill { slot, token, bytes, keep } => (script(&scripts::FILL))
            .arg((Hex::of(slot.shape.0), TokenArg(*token), record(bytes, keep), &channel.name))
            .take(),
        Op::Touch { slot, matching, keep } => script(&scripts::TOUCH)
            .arg((Hex::of(slot.shape.0), &matching[..], now + millis(keep)))
            .take(),
        Op::BeginPut { owner, keep, .. } => {
            script(&scripts::BEGIN_PUT).arg((Hex::of(owner.0), millis(keep))).take()
        }
        Op::Put { slot, token, bytes, keep } => (script(&scripts::PUT))
            .arg((Hex::of(slot.shape.0), TokenArg(*token), record(bytes, keep)))
            .arg((&channel.name, channel.origin))
            .take(),
        Op::Delete(_) => script(&scripts::DELETE).arg((&channel.name, channel.origin)).take(),
        Op::HoldStamp { keep, .. } => {
            script(&scripts::HOLD_STAMP).arg((nonce(), millis(keep))).take()
        }
        Op::OpenGroup { lifetime, .. } => {
            script(&scripts::OPEN_GROUP).arg((nonce(), millis(lifetime))).take()
        }
        Op::ExtendGroup(_) => script(&scripts::EXTEND_GROUP),
    }
}

/// The reply to `op`, from an answer that came at the server time `now`.
pub(crate) fn reply(op: &Op, answer: Value, now: u64) -> Result<Reply, Refusal> {
    let reply = match (op, answer) {
        (Op::Read(_), Value::ServerError(error)) if error.code() == "WRONGTYPE" => {
            Some(Reply::Corrupt)
        }
        (Op::ReadStamp(_), Value::ServerError(e)) if e.code() == "WRONGTYPE" => {
            Some(Reply::Missing)
        }
        (_, Value::ServerError(error)) => return Err(Refusal::of(error.code(), error.details())),
        (Op::Read(_) | Op::ReadStamp(_), Value::Nil) => Some(Reply::Missing),
        (Op::Read(_), Value::BulkString(field)) => {
            Some(record(field, now).map_or(Reply::Corrupt, Reply::Record))
        }
        (Op::Claim { .. }, answer) => claim(&answer).map(Reply::Claim),
        (Op::BeginPut { .. }, Value::BulkString(text)) => token(&text).map(Reply::Token),
        (
            Op::ReadStamp(_) | Op::HoldStamp { .. } | Op::OpenGroup { .. },
            Value::BulkString(text),
        ) => Some(stamp(&text, now).map_or(Reply::Missing, Reply::Stamp)),
        (_, Value::Int(done)) => Some(Reply::Done(done != 0)),
        _ => None,
    };
    reply.ok_or(Refusal::Unexpected)
}

fn claim(answer: &Value) -> Option<Claim> {
    match answer {
        Value::Nil | Value::Boolean(false) => Some(Claim::Present),
        Value::BulkString(text) => token(text).map(Claim::Granted),
        Value::Array(busy) => {
            let [Value::BulkString(text), Value::Int(left)] = &busy[..] else { return None };
            Some(Claim::Busy {
                token: token(text)?,
                remaining: Duration::from_millis(left.unsigned_abs()),
            })
        }
        _ => None,
    }
}

fn record(field: Vec<u8>, now: u64) -> Option<Record> {
    let (header, [_, ..]) = field.split_at_checked(HEADER)? else { return None };
    let time = |text: &[u8]| number(text.strip_suffix(b":")?);
    let (deadline, written) = (time(&header[..HEADER / 2])?, time(&header[HEADER / 2..])?);
    let mut bytes = Bytes::from(field);
    bytes::Buf::advance(&mut bytes, HEADER);
    Some(Record { bytes, age: span(written, now), remaining: span(now, deadline) })
}

fn token(text: &[u8]) -> Option<Token> {
    let (owner, serial) = text.split_at_checked(16)?;
    let owner = u64::from_str_radix(str::from_utf8(owner).ok()?, 16).ok()?;
    Some(Token { owner: Owner(owner), serial: number(serial.strip_prefix(b".")?)? })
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

fn number(digits: &[u8]) -> Option<u64> {
    let is_number = (1..20).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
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

struct TokenArg(Token);

impl ToRedisArgs for TokenArg {
    fn write_redis_args<W: RedisWrite + ?Sized>(&self, out: &mut W) {
        out.write_arg_fmt(format_args!("{:016x}.{:016}", self.0.owner.0, self.0.serial));
    }
}

/// A whole field, so that no script has to copy a large value to add the header.
struct RecordArg<'a> {
    deadline: u64,
    written: u64,
    bytes: &'a Bytes,
}

impl ToRedisArgs for RecordArg<'_> {
    fn write_redis_args<W: RedisWrite + ?Sized>(&self, out: &mut W) {
        let mut field = out.writer_for_next_arg();
        write!(field, "{:013}:{:013}:", self.deadline, self.written)
            .and_then(|()| field.write_all(self.bytes))
            .expect("a command is built in memory");
    }
}
