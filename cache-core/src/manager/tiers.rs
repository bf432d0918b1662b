use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::Namespace;
use crate::local::LabelBoard;
use crate::remote::{Remote, Subject};
use crate::writer::{Listener, Notice};
use crate::{CacheWriter, Settings};

/// Everything that a manager's caches hold, in the process and in the store.
#[derive(Debug)]
pub(crate) struct Tiers {
    pub(crate) settings: Settings,
    pub(crate) remote: Option<Arc<Remote>>,
    pub(crate) labels: Arc<LabelBoard>,
    namespaces: RwLock<HashMap<Box<str>, Arc<Namespace>>>,
}

impl Tiers {
    pub(super) fn start(settings: Settings, writer: Option<Box<dyn CacheWriter>>) -> Arc<Self> {
        let tiers = Arc::new(Self {
            remote: writer.map(|writer| Arc::new(Remote::new(writer, settings.prefix()))),
            settings,
            labels: Arc::default(),
            namespaces: RwLock::default(),
        });
        if let Some(remote) = &tiers.remote {
            let weak = Arc::downgrade(&tiers);
            let listener = Listener::new(move |notice| {
                weak.upgrade().inspect(|tiers| tiers.heed(notice));
            });
            remote.writer.start(tiers.settings.prefix(), listener);
        }
        #[cfg(feature = "metrics")]
        crate::metrics::keep_publishing(Arc::downgrade(&tiers));
        tiers
    }

    pub(crate) fn namespace(&self, name: &str) -> Arc<Namespace> {
        self.known(name).unwrap_or_else(|| {
            let create = || Arc::new(Namespace::new(name, self.remote.as_deref()));
            self.namespaces.write().entry(name.into()).or_insert_with(create).clone()
        })
    }

    pub(crate) fn namespaces(&self) -> Vec<Arc<Namespace>> {
        self.namespaces.read().values().cloned().collect()
    }

    fn known(&self, name: &str) -> Option<Arc<Namespace>> {
        self.namespaces.read().get(name).cloned()
    }

    fn heed(&self, notice: Notice<'_>) {
        let Some(remote) = &self.remote else { return };
        match notice {
            Notice::LeaseEnded(key) => {
                if let Some(Subject::Entry(name, key)) = remote.keys.subject(key)
                    && let Some(namespace) = self.known(name)
                {
                    namespace.stores().for_each(|store| store.flights.wake_watcher(&key));
                }
            }
            Notice::Invalidated(key) => match remote.keys.subject(key) {
                Some(Subject::Entry(name, key)) => {
                    drop(self.known(name).inspect(|n| n.evict(&key)));
                }
                Some(Subject::Cache(name)) => drop(self.known(name).inspect(|n| n.clear())),
                Some(Subject::Label(label)) => self.labels.evict(&label),
                Some(Subject::AllLabels) => self.namespaces().iter().for_each(|n| n.clear()),
                None => {}
            },
            Notice::LinkUp | Notice::LinkDown => {
                let is_up = notice == Notice::LinkUp;
                if is_up {
                    // Evictions may have been missed.
                    self.namespaces().iter().for_each(|namespace| namespace.clear());
                }
                remote.is_listening.store(is_up, SeqCst);
                for namespace in self.namespaces() {
                    namespace.stores().for_each(|store| store.flights.wake_all_watchers());
                }
            }
        }
    }
}

impl Drop for Tiers {
    fn drop(&mut self) {
        if let Some(remote) = &self.remote {
            remote.is_orphaned.store(true, SeqCst);
        }
    }
}
