//! Checks that a [`CacheWriter`] does what the manager relies on. Call these from your own tests.
//!
//! Each takes writers that no manager has started, needs a Tokio runtime with its timer, and panics
//! at the first rule that is broken. Their keys have a random prefix, and expire within a minute.

use std::assert_matches;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::interface::{CacheWriter, Listener, Notice};
use super::op::{Claim, Op, Owner, Record, Reply, Slot, Stamp, Token};
use crate::format::Shape;
use crate::runtime::random;

/// Nothing that lasts this long ends during a check.
const LONG: Duration = Duration::from_secs(60);
/// Anything that lasts this long has ended after [`PAUSE`].
const SHORT: Duration = Duration::from_millis(20);
const PAUSE: Duration = Duration::from_millis(100);

/// Checks the effect and the reply of every [`Op`].
pub async fn check_ops(writer: impl CacheWriter) {
    let client = Client::start(&writer, &prefix(), Listener::new(|_| {}));
    leases(&client).await;
    records(&client).await;
    puts(&client).await;
    replacements(&client).await;
    stamps(&client).await;
    entry_stamps(&client).await;
    logs(&client).await;
}

/// Checks the [`Notice`]s that `listening` gets when `acting`, a writer of the same store, writes.
pub async fn check_notices(acting: impl CacheWriter, listening: impl CacheWriter) {
    let (prefix, (sender, mut notices)) = (prefix(), mpsc::unbounded_channel());
    let listener = Listener::new(move |notice| drop(sender.send(format!("{notice:?}"))));
    let a = Client::start(&acting, &prefix, Listener::new(|_| {}));
    let b = Client::start(&listening, &prefix, listener);
    let mut expect = async |notice: Notice<'_>, when| {
        let wanted = format!("{notice:?}");
        let found = async { while notices.recv().await.is_some_and(|next| next != wanted) {} };
        assert!(timeout(LONG, found).await.is_ok(), "no notice came {when}");
    };
    expect(Notice::LinkUp, "after `start`").await;
    let slot = a.slot("watched");
    for is_filled in [false, true] {
        let token = a.granted(&slot, 1, LONG).await;
        b.claim(&slot, 2, None).await;
        let release = Op::Release { slot: slot.clone(), owner: token.owner };
        a.run(if is_filled { fill(&slot, token, LONG) } else { release }).await;
        expect(Notice::LeaseEnded(&slot.key), "at the end of a lease that a claim met").await;
    }
    a.run(put(&slot, a.begin_put(&slot).await)).await;
    expect(Notice::Invalidated(&slot.key), "after a put").await;
    let absent = a.slot("absent").key;
    a.run(Op::Delete(absent.clone())).await;
    expect(Notice::Invalidated(&absent), "after deleting a key that was absent").await;
}

async fn leases(client: &Client<'_>) {
    let slot = client.slot("lease");
    let renew = |owner, lease| Op::Renew { slot: slot.clone(), owner: Owner(owner), lease };
    let release = |owner| Op::Release { slot: slot.clone(), owner: Owner(owner) };
    let first = client.granted(&slot, 1, LONG).await;
    client.granted(&Slot { shape: Shape(2), ..slot.clone() }, 2, LONG).await;
    sleep(PAUSE).await;
    assert!(client.did(renew(1, LONG)).await, "the holder could not renew");
    let Claim::Busy { token, age, remaining } = client.claim(&slot, 2, None).await else {
        panic!("a lease that is held was not busy");
    };
    assert_eq!(token, first, "a busy lease must give its holder's token");
    assert!(age > SHORT && remaining > PAUSE, "a lease is {age:?} old, with {remaining:?} left");
    assert!(!client.did(renew(2, LONG)).await, "another owner renewed the lease");
    assert!(!client.did(release(2)).await, "another owner released the lease");
    assert!(client.did(release(1)).await, "the holder could not release");

    let deleted = client.granted(&slot, 1, LONG).await;
    client.run(Op::Delete(slot.key.clone())).await;
    client.granted(&slot, 1, SHORT).await;
    assert!(!client.did(fill(&slot, deleted, LONG)).await, "a token outlived a deletion");
    sleep(PAUSE).await;
    client.granted(&slot, 2, LONG).await;
}

async fn records(client: &Client<'_>) {
    let (slot, brief) = (client.slot("record"), client.slot("brief"));
    for (slot, keep) in [(&slot, LONG / 2), (&brief, SHORT)] {
        assert_eq!(client.record(slot).await, None);
        let token = client.granted(slot, 1, LONG).await;
        client.run(fill(slot, token, keep)).await;
        assert!(!client.did(fill(slot, token, LONG)).await, "a fill did not end the lease");
    }
    sleep(PAUSE).await;
    assert_eq!(client.record(&brief).await, None, "a record outlived its deadline");
    for (matching, is_touched) in [("other", false), ("val", true)] {
        client.run(Op::Touch { slot: slot.clone(), matching: matching.into(), keep: LONG }).await;
        let Record { bytes, age, remaining } = client.record(&slot).await.expect("it was filled");
        assert!(bytes == "value" && age > SHORT, "{bytes:?} was read at the age of {age:?}");
        assert_eq!(remaining > LONG / 2, is_touched, "a touch of {matching:?} left {remaining:?}");
    }
    assert_eq!(client.claim(&slot, 1, None).await, Claim::Present);
    assert_eq!(client.claim(&slot, 1, Some("other")).await, Claim::Present);
    assert_matches!(client.claim(&slot, 1, Some("val")).await, Claim::Granted(_));

    let replies = client.writer.execute(vec![Op::Read(brief), Op::Read(slot.clone())]).await;
    assert_matches!(replies[..], [Ok(Reply::Missing), Ok(Reply::Record(_))]);
    client.run(Op::Delete(slot.key.clone())).await;
    assert_eq!(client.record(&slot).await, None, "a record outlived a deletion");
}

async fn puts(client: &Client<'_>) {
    let slot = client.slot("put");
    let lease = client.granted(&slot, 1, LONG).await;
    assert!(client.did(put(&slot, client.begin_put(&slot).await)).await, "a put stored nothing");
    assert!(!client.did(fill(&slot, lease, LONG)).await, "a lease outlived a put");
    assert!(client.record(&slot).await.is_some(), "a put's record is missing");
    for token in [client.begin_put(&slot).await, client.begin_put(&slot).await] {
        assert!(!client.did(put(&slot, token)).await, "a put that overlapped another was stored");
        assert_eq!(client.record(&slot).await, None, "a put did not delete the entry");
    }
}

async fn replacements(client: &Client<'_>) {
    let (slot, other) =
        (client.slot("replaced"), Slot { shape: Shape(2), ..client.slot("replaced") });
    let replace =
        |token| Op::Replace { slot: slot.clone(), token, bytes: "value".into(), keep: LONG };
    let contents = async || match client.run(Op::ReadEntry(slot.key.clone())).await {
        Reply::Entry(all) => {
            (Vec::from_iter(all.records.iter().map(|(shape, _)| *shape)), all.leases.len())
        }
        reply => panic!("an entry was read as {reply:?}"),
    };
    client.run(fill(&other, client.granted(&other, 1, LONG).await, LONG)).await;
    client.run(Op::HoldEntryStamp { key: slot.key.clone(), keep: LONG }).await;
    let token = client.granted(&slot, 1, LONG).await;
    assert_eq!(contents().await, (vec![other.shape], 1));
    assert!(client.did(replace(token)).await, "a lease's holder could not replace the entry");
    assert_eq!(contents().await, (vec![slot.shape], 0), "a replacement left some of the entry");
    assert_eq!(client.stamp(Op::ReadEntryStamp(slot.key.clone())).await, None);
    assert!(!client.did(replace(token)).await, "a replacement did not end the lease");
    assert_eq!(contents().await, (vec![], 0), "a late replacement did not delete the entry");
}

async fn stamps(client: &Client<'_>) {
    let (key, group) = (client.slot("~stamp").key, client.slot("~group").key);
    let hold = |keep| client.stamp(Op::HoldStamp { key: key.clone(), keep });
    let first = hold(LONG).await;
    assert_eq!(hold(SHORT).await, first, "holding a stamp changed it");
    let open = |lifetime| client.stamp(Op::OpenGroup { key: group.clone(), lifetime });
    assert!(!client.did(Op::ExtendGroup(group.clone())).await, "a missing group was extended");
    let opened = open(LONG).await.expect("a group was opened");
    sleep(PAUSE).await;
    assert_eq!(client.stamp(Op::ReadStamp(key.clone())).await, first, "a stamp was cut short");
    let Stamp { id, term } = open(SHORT).await.expect("a group is open");
    let term = term.expect("a group has a term");
    assert!((id, term.lifetime) == (opened.id, LONG) && term.remaining < LONG - SHORT, "{term:?}");
    assert!(client.did(Op::ExtendGroup(group.clone())).await, "a group was not extended");

    client.run(Op::Delete(key.clone())).await;
    assert_eq!(client.stamp(Op::ReadStamp(key.clone())).await, None);
    assert_ne!(hold(LONG).await, first, "a deleted stamp came back");
}

async fn entry_stamps(client: &Client<'_>) {
    let slot = client.slot("stamped");
    let hold = |keep| client.stamp(Op::HoldEntryStamp { key: slot.key.clone(), keep });
    let read = || client.stamp(Op::ReadEntryStamp(slot.key.clone()));
    let first = hold(LONG).await;
    assert_eq!(hold(SHORT).await, first, "holding an entry's stamp changed it");
    client.run(fill(&slot, client.granted(&slot, 1, LONG).await, SHORT)).await;
    sleep(PAUSE).await;
    assert!(first.is_some() && read().await == first, "an entry's stamp ended with a record");
    client.run(put(&slot, client.begin_put(&slot).await)).await;
    assert_eq!(read().await, None, "an entry's stamp outlived a put");
    assert_ne!(hold(LONG).await, first, "an entry's stamp came back");
    client.run(Op::Delete(slot.key.clone())).await;
    assert_eq!(read().await, None, "an entry's stamp outlived a deletion");
}

async fn logs(client: &Client<'_>) {
    let key = client.slot("log").key;
    let append = |items| client.run(Op::AppendLog { key: key.clone(), items, stamps: Vec::new() });
    let read = |since| client.run(Op::ReadLog { key: key.clone(), since });
    let open = async || match client.run(Op::OpenLog { key: key.clone(), keep: LONG }).await {
        Reply::Position(position) => position,
        reply => panic!("opening a log gave {reply:?}"),
    };
    append(vec![1]).await;
    let start = open().await;
    assert_eq!(read(start).await, Reply::Items(Vec::new()));
    append(vec![2, u64::MAX]).await;
    let middle = open().await;
    append(vec![4]).await;
    assert_eq!(read(start).await, Reply::Items(vec![2, u64::MAX, 4]));
    assert_eq!(read(middle).await, Reply::Items(vec![4]));
    for _ in 0..3 {
        append(vec![5; 5000]).await;
    }
    let is_whole = |reply| matches!(reply, Reply::Items(items) if items.len() == 15_001);
    let reply = read(middle).await;
    assert!(reply == Reply::Missing || is_whole(reply), "a log hid that it had forgotten items");
    let last = open().await;
    client.run(Op::Delete(key.clone())).await;
    open().await;
    assert_eq!(read(last).await, Reply::Missing, "a new log passed for a deleted one");
}

struct Client<'a> {
    writer: &'a dyn CacheWriter,
    prefix: String,
}

impl<'a> Client<'a> {
    fn start(writer: &'a dyn CacheWriter, prefix: &str, listener: Listener) -> Self {
        writer.start(prefix, listener);
        Self { writer, prefix: prefix.to_owned() }
    }

    fn slot(&self, name: &str) -> Slot {
        Slot { key: format!("{}:{name}", self.prefix).into(), shape: Shape(1) }
    }

    async fn run(&self, op: Op) -> Reply {
        match &self.writer.execute(vec![op.clone()]).await[..] {
            [Ok(reply)] => reply.clone(),
            results => panic!("{op:?} gave {results:?}"),
        }
    }

    async fn did(&self, op: Op) -> bool {
        let Reply::Done(did) = self.run(op).await else { panic!("expected `Reply::Done`") };
        did
    }

    async fn record(&self, slot: &Slot) -> Option<Record> {
        match self.run(Op::Read(slot.clone())).await {
            Reply::Record(record) => Some(record),
            Reply::Missing => None,
            reply => panic!("a read gave {reply:?}"),
        }
    }

    async fn stamp(&self, op: Op) -> Option<Stamp> {
        match self.run(op).await {
            Reply::Stamp(stamp) => Some(stamp),
            Reply::Missing => None,
            reply => panic!("an op on a stamp gave {reply:?}"),
        }
    }

    async fn claim(&self, slot: &Slot, owner: u64, replacing: Option<&'static str>) -> Claim {
        let (slot, replacing) = (slot.clone(), replacing.map(Bytes::from));
        match self.run(Op::Claim { slot, owner: Owner(owner), lease: LONG, replacing }).await {
            Reply::Claim(claim) => claim,
            reply => panic!("a claim gave {reply:?}"),
        }
    }

    async fn granted(&self, slot: &Slot, owner: u64, lease: Duration) -> Token {
        let claim = Op::Claim { slot: slot.clone(), owner: Owner(owner), lease, replacing: None };
        match self.run(claim).await {
            Reply::Claim(Claim::Granted(token)) => token,
            reply => panic!("a claim of a free slot gave {reply:?}"),
        }
    }

    async fn begin_put(&self, slot: &Slot) -> Token {
        match self.run(Op::BeginPut { key: slot.key.clone(), owner: Owner(1), keep: LONG }).await {
            Reply::Token(token) => token,
            reply => panic!("beginning a put gave {reply:?}"),
        }
    }
}

fn prefix() -> String {
    format!("conformance-{:x}", random::<u64>())
}

fn fill(slot: &Slot, token: Token, keep: Duration) -> Op {
    Op::Fill { slot: slot.clone(), token, bytes: "value".into(), keep }
}

fn put(slot: &Slot, token: Token) -> Op {
    Op::Put { slot: slot.clone(), token, bytes: "value".into(), keep: LONG }
}
