//! The deployment, the workers, and what is done to them.

use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use cache_tests::{Cluster, Flow, Proxy, Redis, Sentinels, signal};
use rand::RngExt;
use rand::rngs::StdRng;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::Topology;
use crate::history::{Event, Time, now};
use crate::worker::Orders;

const WORKERS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    Link(Flow),
    StopWorker,
    KillWorker,
    FreezeRedis,
    RestartRedis,
    FlushScripts,
    Reshard,
    PlannedFailover,
    CrashPrimary,
}

/// When a fault was in effect.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Window {
    pub(crate) fault: Fault,
    pub(crate) start: Time,
    pub(crate) end: Time,
}

enum Deployment {
    /// Each worker has a link of its own. The other topologies tell clients their real addresses.
    Single(Redis, Vec<Proxy>),
    Cluster(Cluster),
    Sentinel(Box<Sentinels>),
}

struct Process(Child);

pub(crate) struct Rig {
    workers: Vec<Process>,
    deployment: Deployment,
    histories: TempDir,
    source: String,
    seed: u64,
    started: u32,
}

impl Rig {
    pub(crate) fn start(topology: Topology, source: &Redis, seed: u64) -> Self {
        let deployment = match topology {
            Topology::Single => {
                let redis = Redis::start();
                let links = (0..WORKERS).map(|_| Proxy::to(redis.port)).collect();
                Deployment::Single(redis, links)
            }
            Topology::Cluster => Deployment::Cluster(Cluster::start()),
            Topology::Sentinel => Deployment::Sentinel(Sentinels::start().into()),
        };
        let histories = TempDir::new().unwrap();
        let mut rig = Self {
            workers: Vec::new(),
            deployment,
            histories,
            source: source.url(),
            seed,
            started: 0,
        };
        rig.workers = (0..WORKERS).map(|place| rig.spawn(place)).collect();
        rig
    }

    fn spawn(&mut self, place: usize) -> Process {
        let (topology, urls) = match &self.deployment {
            Deployment::Single(_, links) => (Topology::Single, vec![links[place].url()]),
            Deployment::Cluster(cluster) => (Topology::Cluster, cluster.urls()),
            Deployment::Sentinel(sentinels) => (Topology::Sentinel, sentinels.urls()),
        };
        self.started += 1;
        let (worker, history) =
            (self.started, self.histories.path().join(self.started.to_string()));
        let orders = Orders {
            worker,
            seed: self.seed,
            topology,
            urls,
            source: self.source.clone(),
            history,
        };
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("--worker").arg(serde_json::to_string(&orders).unwrap()).stdin(Stdio::piped());
        Process(command.spawn().unwrap())
    }

    pub(crate) fn possible_faults(&self) -> Vec<Fault> {
        use Fault::*;

        let flows =
            [Flow::Delayed(Duration::from_millis(10)), Flow::Silent, Flow::NoticesHeld, Flow::Cut];
        let own = match self.deployment {
            Deployment::Single(..) => {
                [&flows.map(Link)[..], &[FreezeRedis, RestartRedis, FlushScripts]].concat()
            }
            Deployment::Cluster(_) => vec![Reshard, Reshard, PlannedFailover, CrashPrimary],
            Deployment::Sentinel(_) => vec![PlannedFailover, CrashPrimary],
        };
        [own, vec![StopWorker, KillWorker]].concat()
    }

    pub(crate) fn inject(&mut self, fault: Fault, rng: &mut StdRng) -> Window {
        let (start, place) = (now(), rng.random_range(0..WORKERS));
        // Some are shorter than the timeout, and some longer than the lease.
        let length = Duration::from_millis(rng.random_range(100..1600));
        match (fault, &mut self.deployment) {
            (Fault::StopWorker, _) => {
                signal(&self.workers[place].0, Signal::STOP);
                sleep(length);
                signal(&self.workers[place].0, Signal::CONT);
            }
            (Fault::KillWorker, _) => self.workers[place] = self.spawn(place),
            (Fault::Link(flow), Deployment::Single(_, links)) => {
                links[place].set(flow);
                sleep(length);
                links[place].set(Flow::Open);
            }
            (Fault::FreezeRedis, Deployment::Single(redis, _)) => {
                redis.freeze();
                sleep(length);
                redis.thaw();
            }
            (Fault::RestartRedis, Deployment::Single(redis, _)) => redis.restart(),
            (Fault::FlushScripts, Deployment::Single(redis, _)) => redis.run("SCRIPT FLUSH"),
            (Fault::Reshard, Deployment::Cluster(cluster)) => {
                (0..30).for_each(|_| _ = cluster.move_a_slot());
                cluster.settle();
            }
            (Fault::PlannedFailover, Deployment::Cluster(cluster)) => cluster.fail_over(place % 3),
            (Fault::CrashPrimary, Deployment::Cluster(cluster)) => cluster.crash(place % 3),
            (Fault::PlannedFailover, Deployment::Sentinel(sentinels)) => sentinels.fail_over(),
            (Fault::CrashPrimary, Deployment::Sentinel(sentinels)) => sentinels.crash(),
            _ => unreachable!("{fault:?} is not one of this topology's faults"),
        }
        Window { fault, start, end: now() }
    }

    /// Ends the workers. Returns their history, and what is wrong with how things were left.
    pub(crate) fn finish(mut self) -> (Vec<Event>, Vec<String>) {
        sleep(Duration::from_secs(1));
        self.workers.iter_mut().for_each(|worker| drop(worker.0.stdin.take()));
        let failed = self
            .workers
            .iter_mut()
            .map(|worker| worker.0.wait().unwrap())
            .filter(|end| !end.success());
        let mut violations: Vec<_> =
            failed.map(|end| format!("a worker hung or failed: {end}")).collect();

        let servers = match &self.deployment {
            Deployment::Single(redis, _) => std::slice::from_ref(redis),
            Deployment::Cluster(cluster) => &cluster.nodes,
            Deployment::Sentinel(sentinels) => &sentinels.servers,
        };
        for server in servers {
            let keyspace: String = server.run("INFO keyspace");
            let count = |name| keyspace.split(name).nth(1).and_then(|rest| rest.split(',').next());
            if count("keys=") != count("expires=") {
                violations.push(format!("some keys have no expiry: {keyspace}"));
            }
        }

        let mut events = Vec::new();
        for file in std::fs::read_dir(&self.histories).unwrap() {
            // A killed worker's last line may be cut short.
            let history = std::fs::read(file.unwrap().path()).unwrap();
            let lines =
                history.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
            events.extend(lines.map(|line| serde_json::from_slice::<Event>(line).unwrap()));
        }
        (events, violations)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
