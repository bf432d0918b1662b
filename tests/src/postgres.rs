use std::fs::{File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Signal, getuid};
use tempfile::TempDir;

use crate::block_until;
use crate::server::{free_port, signal};

/// The user that the server runs as under root, which it refuses.
const NOBODY: u32 = 65_534;

/// A PostgreSQL server of our own, with `wal_level = logical`. It ends when this is dropped.
///
/// `POSTGRES_BIN` names the folder of its programs. The role `postgres` needs no password.
#[derive(Debug)]
pub struct Postgres {
    /// Its loopback port.
    pub port: u16,
    process: Child,
    directory: TempDir,
}

impl Postgres {
    /// Starts a server that does not wait for its disk.
    pub fn start() -> Self {
        Self::configured("fsync = off", &[])
    }

    /// Starts a server with these further settings, and these files in its data folder.
    pub fn configured(settings: &str, files: &[(&str, &str)]) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        give_to_server(directory.path());
        let mut initdb = as_server("initdb", &directory);
        let made = initdb
            .args(["-D", ".", "-U", "postgres", "--no-sync", "--encoding=UTF8", "--no-locale"])
            .output()
            .unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = '{}'\nwal_level = logical\n{settings}\n",
            directory.path().display()
        );
        let access = "local all all trust\nhost all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
        for (name, text) in
            [("postgresql.conf", &*settings), ("pg_hba.conf", access)].iter().chain(files)
        {
            let path = directory.path().join(name);
            std::fs::write(&path, text).unwrap();
            std::fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
            give_to_server(&path);
        }
        let mut server = Self { port, process: spawn(&directory), directory };
        server.wait_until_ready();
        server
    }

    /// The URL of its database, for the role `postgres`.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Its data folder, which also has its socket.
    pub fn folder(&self) -> &Path {
        self.directory.path()
    }

    /// One of PostgreSQL's client programs, set to connect to it.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(programs().join(program));
        command.env_clear().env("PGHOST", self.folder()).env("PGPORT", self.port.to_string());
        command.envs([
            ("PGUSER", "postgres"),
            ("PGDATABASE", "postgres"),
            ("PGCLIENTENCODING", "UTF8"),
        ]);
        command
    }

    /// Runs statements in `psql`, and returns what the last one gives.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.try_run(sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Like [`run`](Self::run), for statements that may fail.
    pub fn try_run(&self, sql: &str) -> Result<String, String> {
        let ended = self.client("psql").args(["-XqAt", "-c", sql]).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if ended.status.success() { Ok(text(&ended.stdout)) } else { Err(text(&ended.stderr)) }
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            signal(&self.process, Signal::QUIT);
            self.process.wait().unwrap();
        }
    }

    /// Starts it again after a crash.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(&self.directory);
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        block_until(|| {
            let log = || std::fs::read_to_string(self.directory.path().join("log")).unwrap();
            assert!(
                self.process.try_wait().unwrap().is_none(),
                "PostgreSQL did not start:\n{}",
                log()
            );
            self.try_run("SELECT 1").is_ok()
        });
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(directory: &TempDir) -> Child {
    let log = File::create(directory.path().join("log")).unwrap();
    as_server("postgres", directory).args(["-D", "."]).stderr(log).spawn().unwrap()
}

fn as_server(program: &str, directory: &TempDir) -> Command {
    let mut command = Command::new(programs().join(program));
    command.current_dir(directory).env_clear().env("LC_ALL", "C");
    if getuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn give_to_server(path: &Path) {
    if getuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// Debian keeps the server's programs off `PATH`, in a folder for each version.
fn programs() -> PathBuf {
    let on_path =
        Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders = on_path.into_iter().chain(versions.map(|version| version.path().join("bin")));
    let has_all = |folder: PathBuf| {
        let real = folder.join("initdb").canonicalize().ok()?.parent()?.to_owned();
        real.join("psql").is_file().then_some(real)
    };
    (std::env::var_os("POSTGRES_BIN").map(PathBuf::from))
        .or_else(|| folders.find_map(has_all))
        .expect("PostgreSQL is not installed; `./test.sh` installs it")
}
