use serde::Serialize;

use super::single::outcome;
use super::{Call, Site};
use crate::CacheManager;
use crate::key::{Key, Labels};
use crate::load::Verdict;
use crate::manager::Scope;
use crate::stats::Event;
use crate::write::Put;

impl<R, V, H> Call<R, V, H> {
    /// Arms a put, unless nothing can be cached under `key`.
    pub fn arm_put<K: Serialize + ?Sized>(
        self,
        site: &Site,
        manager: Option<&CacheManager>,
        key: &K,
        labels: Labels,
    ) -> Option<Box<Put>> {
        Scope::with_manager(manager, |manager, _| {
            let binding = site.bind(manager, &self.access.kind);
            let key = Key::encode(key)
                .inspect_err(|e| binding.namespace.note_once(Event::Uncacheable, e));
            Some(Put::new(binding, key.ok()?, labels))
        })
    }

    /// Runs the body, and stores the value that it returns.
    pub async fn run_put<F: Future<Output = R>>(
        self,
        put: Option<Box<Put>>,
        body: impl FnOnce() -> F,
        judge: impl FnOnce(&V) -> Verdict,
    ) -> R {
        let Some(mut put) = put else { return body().await };
        put.begin().await;
        let (returned, outcome) = match (self.returns.split)(body().await) {
            // `None` may mean "nothing was written" as well as "not found", so it only evicts.
            Ok(None) => (Ok(None), None),
            Ok(value) => {
                let outcome = outcome(value, self.access.share, judge);
                (Ok(outcome.value.clone()), Some(outcome))
            }
            Err(failed) => match self.holding.keep(failed) {
                Ok(kept) => (Err(kept), None),
                Err(failed) => return failed,
            },
        };
        // A fault is counted, and the entry is evicted all the same.
        let _ = put.finish(outcome).await;
        match returned {
            Ok(value) => (self.returns.join)(value.map(self.access.take)),
            Err(failed) => failed.release(),
        }
    }
}
