use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};

use redis::{FromRedisValue, RedisResult};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::block_until;

/// A Redis process of our own, which ends when this is dropped.
///
/// `REDIS_SERVER` names the binary. Otherwise it is `redis-server` or `valkey-server` from `PATH`.
#[derive(Debug)]
pub struct Redis {
    /// Its loopback port.
    pub port: u16,
    process: Child,
    directory: TempDir,
    arguments: Vec<String>,
}

/// Sends a signal to a process that the caller started.
pub fn signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).expect("the process is ours");
}

impl Redis {
    /// Starts a server without persistence.
    pub fn start() -> Self {
        Self::configured(|_| String::new())
    }

    /// Starts a server with these further lines of configuration for its port.
    pub fn configured(lines: impl Fn(u16) -> String) -> Self {
        Self::launch(&[], lines)
    }

    pub(crate) fn launch(arguments: &[&str], lines: impl Fn(u16) -> String) -> Self {
        let mut log = String::new();
        // Another process can take the port between our look and the server's.
        for _ in 0..5 {
            let (port, directory) = (free_port(), TempDir::new().unwrap());
            let config = format!("bind 127.0.0.1\nport {port}\nunixsocket socket\n{}", lines(port));
            std::fs::write(directory.path().join("redis.conf"), config).unwrap();
            let mut arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
            if arguments.is_empty() {
                arguments = vec!["--save".into(), String::new()];
            }
            let process = spawn(&directory, &arguments);
            let mut server = Self { port, process, directory, arguments };
            if server.comes_up() {
                return server;
            }
            log = std::fs::read_to_string(server.directory.path().join("log")).unwrap();
        }
        panic!("Redis did not start:\n{log}");
    }

    fn comes_up(&mut self) -> bool {
        let mut is_up = false;
        block_until(|| {
            is_up = self.connect().is_ok();
            is_up || self.process.try_wait().unwrap().is_some()
        });
        is_up
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Its `unix://` URL.
    pub fn socket_url(&self) -> String {
        format!("unix://{}", self.directory.path().join("socket").display())
    }

    /// A connection that no proxy or TLS stands in front of.
    pub fn connect(&self) -> RedisResult<redis::Connection> {
        redis::Client::open(self.socket_url())?.get_connection()
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// Like [`run`](Self::run), for a command that may fail.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut self.connect()?)
    }

    /// How often each command ran since the last call, those inside scripts included.
    pub fn take_command_counts(&self) -> std::collections::BTreeMap<String, u64> {
        let mut connection = self.connect().unwrap();
        let info: String = redis::cmd("INFO").arg("commandstats").query(&mut connection).unwrap();
        redis::cmd("CONFIG").arg("RESETSTAT").exec(&mut connection).unwrap();
        let count = |line: &str| {
            let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
            Some((name.to_owned(), rest.split(',').next()?.parse().ok()?))
        };
        info.lines().filter_map(count).collect()
    }

    /// Stops the process. Its connections stay open, and nothing is answered.
    pub fn freeze(&self) {
        signal(&self.process, Signal::STOP);
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        signal(&self.process, Signal::CONT);
    }

    /// Ends the process at once.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Starts it again on the same port, empty.
    pub fn restart(&mut self) {
        self.kill();
        // A replica saves what it is sent.
        let _ = std::fs::remove_file(self.directory.path().join("dump.rdb"));
        self.process = spawn(&self.directory, &self.arguments);
        assert!(self.comes_up(), "Redis did not restart");
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(directory: &TempDir, arguments: &[String]) -> Child {
    let on_path = |name| {
        let path = std::env::var_os("PATH")?;
        std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file())
    };
    let binary = (std::env::var_os("REDIS_SERVER").map(PathBuf::from))
        .or_else(|| ["redis-server", "valkey-server"].into_iter().find_map(on_path))
        .expect("neither redis-server nor valkey-server is on PATH; `./test.sh` installs one");
    let log = File::create(directory.path().join("log")).unwrap();
    Command::new(&binary)
        .current_dir(directory)
        .arg(directory.path().join("redis.conf"))
        .args(arguments)
        .stderr(log.try_clone().unwrap())
        .stdout(log)
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {}: {error}", binary.display()))
}

/// A free port whose cluster bus port is free too. Both are below the ports that outgoing
/// connections get, so that a server can restart on them.
pub(crate) fn free_port() -> u16 {
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut ports = std::iter::repeat_with(|| rand::random_range(12_000..22_000));
    ports.find(|&port| is_free(port) && is_free(port + 10_000)).unwrap()
}
