//! Tests whose nodes are operating system processes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use cache_tests::{Db, HUNG, Redis, Running, signal, until};
use rustix::process::Signal;

use super::deadlines::{answers_within, hot_key};
use super::is_locked;
use crate::fleet::{millis, node};

struct Process {
    child: Running,
    lines: Receiver<String>,
    loads: usize,
}

impl Process {
    fn start(redis: &Redis, lease: Duration) -> Self {
        let mut child = Running::spawn(
            Command::new(env!("CARGO_BIN_EXE_node"))
                .args([redis.url(), lease.as_millis().to_string()])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        let (sender, lines) = channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut process = Self { child, lines, loads: 0 };
        process.expect("ready");
        process
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn expect(&mut self, start: &str) -> String {
        loop {
            let line = self.lines.recv_timeout(HUNG).expect(start);
            self.loads += usize::from(line == "loading");
            if line.starts_with(start) {
                return line;
            }
        }
    }

    fn call(&mut self, key: &str) {
        self.tell(&format!("call 1 {key}"));
    }

    fn answer(&mut self) -> String {
        self.tell("finish");
        self.expect("got")
    }

    fn own_value(&self) -> String {
        format!("got {{{}}}", self.child.id())
    }
}

const LEASE: Duration = Duration::from_millis(600);

#[test]
fn four_processes_of_250_callers_load_once_with_few_commands() {
    let redis = Redis::start();
    let mut fleet = [(); 4].map(|()| Process::start(&redis, 2 * HUNG));
    redis.take_command_counts();
    fleet.iter_mut().for_each(|process| process.tell("call 250 1"));
    fleet.iter_mut().for_each(|process| drop(process.expect("arrived")));
    // Long enough for polling to show.
    std::thread::sleep(Duration::from_millis(500));
    fleet.iter_mut().for_each(|process| process.tell("finish"));
    let answers = fleet.each_mut().map(|process| process.expect("got")).to_vec();
    let commands = redis.take_command_counts();
    let loaders: Vec<_> = fleet.iter().filter(|process| process.loads > 0).collect();
    assert_eq!((loaders.len(), loaders[0].loads), (1, 1));
    assert_eq!(answers, vec![loaders[0].own_value(); 4]);
    let total: u64 = commands.values().sum();
    println!("{total} commands: {commands:?}");
    assert!(total <= 150, "{total} commands: {commands:?}");
}

#[test]
fn a_killed_holder_costs_one_lease() {
    let redis = Redis::start();
    let [mut holder, mut waiter] = [(); 2].map(|()| Process::start(&redis, LEASE));
    holder.call("1");
    holder.expect("loading");
    waiter.call("1");
    drop(holder);
    assert!(redis.run::<i64>("PTTL cache:products::1") <= LEASE.as_millis() as i64);
    assert_eq!(waiter.answer(), waiter.own_value());
}

#[tokio::test]
async fn impatient_callers_are_answered_again_after_the_holder_is_killed() {
    let (redis, db) = (Redis::start(), Db::default());
    let mut holder = Process::start(&redis, millis(2000));
    holder.call("1");
    holder.expect("loading");
    let node = node(&redis.url()).await;
    db.set_delay(millis(100));
    let traffic = hot_key(&node, &db, 1000);
    until(async || traffic.gave_up() > 0).await;
    assert_eq!(db.loads(), 0);
    drop(holder);
    answers_within(3, &traffic, &db).await;
}

#[test]
fn a_holder_that_was_stopped_past_its_lease_disturbs_nothing() {
    let redis = Redis::start();
    let [mut a, mut b] = [LEASE, HUNG].map(|lease| Process::start(&redis, lease));
    for (key, b_finishes_first) in [("1", false), ("2", true)] {
        a.call(key);
        a.expect("loading");
        signal(&a.child, Signal::STOP);
        b.call(key);
        b.expect("loading");
        let early = b_finishes_first.then(|| b.answer());
        signal(&a.child, Signal::CONT);
        assert_eq!(a.answer(), a.own_value());
        assert_eq!(is_locked(&redis, &format!("cache:products::{key}")), !b_finishes_first);
        assert_eq!(early.unwrap_or_else(|| b.answer()), b.own_value());
        a.call(key);
        assert_eq!(a.expect("got"), b.own_value());
    }
}

#[test]
fn keys_are_the_same_in_every_process() {
    let redis = Redis::start();
    let [mut a, mut b] = [(); 2].map(|()| Process::start(&redis, HUNG));
    let keys = [
        r#"["a:b","c"]"#,
        r#"["a","b:c"]"#,
        "null",
        r#""""#,
        r#""{a} b\n상품""#,
        r#"{"b":1,"a":2}"#,
    ];
    for key in keys {
        a.call(key);
        a.answer();
        b.call(key);
        assert_eq!(b.expect("got"), a.own_value());
    }
    assert_eq!((a.loads, b.loads), (keys.len(), 0));
    assert!(redis.run::<bool>("EXISTS cache:products::%7Ba%7D%20b%0A상품"));
}
