use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use redis::{ConnectionLike, Parser, RedisResult, Value};

use crate::Redis;

/// How [`Shards`] spreads keys, and what it does with a script whose keys lie apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// One server has them all.
    Whole,
    /// It runs the script on the first key's server.
    ByFirstKey,
    /// It refuses the script.
    Strict,
}

/// What [`Shards`] answers to `HELLO`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hello {
    /// What one of its servers does.
    Forwarded,
    /// An error.
    Unsupported,
}

/// A proxy that makes two of our servers look like one. Like many such, it has no pub/sub.
#[derive(Debug)]
pub struct Shards {
    port: u16,
    state: Arc<State>,
}

#[derive(Debug)]
struct State {
    servers: [Redis; 2],
    layout: Mutex<Layout>,
    hello: Hello,
}

impl Shards {
    /// Starts the servers and the proxy.
    pub fn start(layout: Layout, hello: Hello) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let servers = [Redis::start(), Redis::start()];
        let state = Arc::new(State { servers, layout: layout.into(), hello });
        let weak = Arc::downgrade(&state);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| weak.strong_count() > 0) {
                let weak = weak.clone();
                std::thread::spawn(move || serve(&weak, client));
            }
        });
        Self { port, state }
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Changes the layout, on open connections too. No key moves.
    pub fn set(&self, layout: Layout) {
        *self.state.layout.lock() = layout;
    }
}

fn serve(state: &Weak<State>, mut client: TcpStream) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let connected = state.upgrade()?.servers.each_ref().map(Redis::connect);
    let mut servers: Vec<_> = connected.into_iter().collect::<RedisResult<_>>().ok()?;
    let mut parser = Parser::new();
    loop {
        let words: Vec<Vec<u8>> =
            redis::from_redis_value(parser.parse_value(&client).ok()?).ok()?;
        let (layout, hello) = state.upgrade().map(|state| (*state.layout.lock(), state.hello))?;
        let shard = |key: &Vec<u8>| match layout {
            Layout::Whole => 0,
            _ => BuildHasherDefault::<DefaultHasher>::new().hash_one(key) as usize % 2,
        };
        let mut ask = |shard: usize, words: &[Vec<u8>]| {
            servers[shard].req_command(redis::Cmd::new().arg(words)).unwrap()
        };
        let answer = match (&words[0][..], &words[1..]) {
            (b"DEL", keys) => {
                let delete = |key: &Vec<u8>| ask(shard(key), &[words[0].clone(), key.clone()]);
                let deleted = keys.iter().map(delete).filter(|answer| *answer == Value::Int(1));
                encode(&Value::Int(deleted.count() as i64))
            }
            (b"EVAL" | b"EVALSHA", [_, count, rest @ ..]) => {
                let keys = &rest[..str::from_utf8(count).ok()?.parse().ok()?];
                if layout == Layout::Strict && keys.iter().any(|key| shard(key) != shard(&keys[0]))
                {
                    b"-CROSSSLOT Keys in request don't hash to the same slot\r\n".into()
                } else {
                    encode(&ask(shard(&keys[0]), &words))
                }
            }
            (b"GET" | b"HGET", [key, ..]) => encode(&ask(shard(key), &words)),
            (b"HELLO", []) if hello == Hello::Forwarded => encode(&ask(0, &words)),
            _ => b"-ERR unsupported command\r\n".into(),
        };
        client.write_all(&answer).ok()?;
    }
}

fn encode(answer: &Value) -> Vec<u8> {
    match answer {
        Value::Nil => b"$-1\r\n".into(),
        Value::Int(number) => format!(":{number}\r\n").into(),
        Value::BulkString(bytes) => {
            [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
        }
        Value::Array(items) => {
            let header = format!("*{}\r\n", items.len());
            header.bytes().chain(items.iter().flat_map(encode)).collect()
        }
        Value::ServerError(error) => {
            format!("-{} {}\r\n", error.code(), error.details().unwrap_or_default()).into()
        }
        other => panic!("no command here answers {other:?}"),
    }
}
