//! The deployment, the workers, and what is done to them.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use cache_tests::{Cluster, Flow, Proxy, Redis, Running, Sentinels, signal};
use rand::RngExt;
use rand::rngs::StdRng;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::Topology;
use crate::history::{Event, REPEAT_DELAY, Time, now};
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
    /// For a failover, when the new primary had taken over.
    pub(crate) end: Time,
    /// The one that it was done to, if it was done to one.
    pub(crate) worker: u32,
}

enum Deployment {
    Single(Redis),
    Cluster(Cluster),
    Sentinel(Box<Sentinels>),
}

struct Process(Running, u32);

pub(crate) struct Rig {
    workers: Vec<Process>,
    /// For each worker, a link of its own to each server, by that server's port.
    links: Vec<Vec<(u16, Proxy)>>,
    deployment: Deployment,
    histories: TempDir,
    source: String,
    seed: u64,
    started: u32,
}

impl Window {
    pub(crate) fn is_failover(&self) -> bool {
        matches!(self.fault, Fault::PlannedFailover | Fault::CrashPrimary)
    }
}

impl Deployment {
    fn servers(&self) -> &[Redis] {
        match self {
            Self::Single(redis) => std::slice::from_ref(redis),
            Self::Cluster(cluster) => &cluster.nodes,
            Self::Sentinel(sentinels) => &sentinels.servers,
        }
    }
}

impl Rig {
    pub(crate) fn start(topology: Topology, source: &Redis, seed: u64) -> Self {
        let deployment = match topology {
            Topology::Single => Deployment::Single(Redis::start()),
            Topology::Cluster => Deployment::Cluster(Cluster::start()),
            Topology::Sentinel => Deployment::Sentinel(Sentinels::start().into()),
        };
        let mut ports = Vec::from_iter(deployment.servers().iter().map(|server| server.port));
        if let Deployment::Sentinel(sentinels) = &deployment {
            ports.extend(sentinels.ports());
        }
        let links = |_| ports.iter().map(|&port| (port, Proxy::to(port))).collect();
        let histories = TempDir::new().unwrap();
        let mut rig = Self {
            workers: Vec::new(),
            links: (0..WORKERS).map(links).collect(),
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
            Deployment::Single(redis) => (Topology::Single, vec![redis.url()]),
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
            links: self.links[place].iter().map(|(port, link)| (*port, link.port)).collect(),
            source: self.source.clone(),
            history,
        };
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("--worker").arg(serde_json::to_string(&orders).unwrap()).stdin(Stdio::piped());
        Process(Running::spawn(&mut command), worker)
    }

    pub(crate) fn possible_faults(&self) -> Vec<Fault> {
        use Fault::*;

        let flows =
            [Flow::Delayed(Duration::from_millis(10)), Flow::Silent, Flow::NoticesHeld, Flow::Cut];
        let own = match self.deployment {
            Deployment::Single(_) => vec![FreezeRedis, RestartRedis, FlushScripts],
            Deployment::Cluster(_) => vec![Reshard, Reshard, PlannedFailover, CrashPrimary],
            Deployment::Sentinel(_) => vec![PlannedFailover, CrashPrimary],
        };
        [own, flows.map(Link).into(), vec![StopWorker, KillWorker]].concat()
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
            (Fault::Link(flow), _) => {
                // The links to all servers, or to some.
                let share = if rng.random() { 1.0 } else { 0.5 };
                let links = self.links[place].iter().map(|(_, link)| link);
                links.clone().filter(|_| rng.random_bool(share)).for_each(|link| link.set(flow));
                sleep(length);
                links.for_each(|link| link.set(Flow::Open));
            }
            (Fault::FreezeRedis, Deployment::Single(redis)) => {
                redis.freeze();
                sleep(length);
                redis.thaw();
            }
            (Fault::RestartRedis, Deployment::Single(redis)) => redis.restart(),
            (Fault::FlushScripts, Deployment::Single(redis)) => redis.run("SCRIPT FLUSH"),
            (Fault::Reshard, Deployment::Cluster(cluster)) => {
                (0..30).for_each(|_| _ = cluster.move_a_slot());
                cluster.settle();
            }
            (Fault::PlannedFailover, Deployment::Cluster(cluster)) => cluster.fail_over(place % 3),
            (Fault::CrashPrimary, Deployment::Cluster(cluster)) => {
                cluster.hold_back_replica(place % 3);
                sleep(length / 2);
                cluster.crash(place % 3);
            }
            (Fault::PlannedFailover, Deployment::Sentinel(sentinels)) => sentinels.fail_over(),
            (Fault::CrashPrimary, Deployment::Sentinel(sentinels)) => {
                sentinels.hold_back_replica();
                sleep(length / 2);
                sentinels.crash();
            }
            _ => unreachable!("{fault:?} is not one of this topology's faults"),
        }
        let window = Window { fault, start, end: now(), worker: self.workers[place].1 };
        if window.is_failover() {
            // No worker is harmed before it has had time to repeat its evictions.
            sleep(Duration::from_micros(REPEAT_DELAY as u64));
            match &mut self.deployment {
                Deployment::Cluster(cluster) if fault == Fault::CrashPrimary => {
                    cluster.revive(place % 3);
                }
                Deployment::Sentinel(sentinels) => sentinels.revive(),
                _ => {}
            }
        }
        window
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

        for server in self.deployment.servers() {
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
