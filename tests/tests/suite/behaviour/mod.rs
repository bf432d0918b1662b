//! Behaviour that is the same wherever entries live. Each test is written once, and runs on the
//! in-process tier, on Redis, behind a near cache, and on the other topologies.

use std::pin::Pin;

use crate::fleet::Fleet;

/// A test with its name.
pub(crate) type Behaviour = (&'static str, fn(Fleet) -> Pin<Box<dyn Future<Output = ()>>>);

macro_rules! behaviours {
    ($($name:ident),* $(,)?) => {
        pub(super) const ALL: &[super::Behaviour] =
            &[$((stringify!($name), |fleet| Box::pin($name(fleet)))),*];

        behaviours!(@on in_process: $($name)*);
        behaviours!(@on redis: $($name)*);
        behaviours!(@on near: $($name)*);
    };
    (@on $backend:ident: $($name:ident)*) => {
        mod $backend {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                let fleet = crate::fleet::Fleet::$backend();
                crate::fleet::bounded(super::$name(fleet.clone())).await;
            })*
        }
    };
}

mod answers;
mod batch;
mod inspection;
mod keys;
mod lists;
mod loading;
mod nested;
mod options;
mod reconfiguring;
mod refreshing;
mod refusals;
mod rivals;
mod scopes;
mod stale;
mod typed;
mod verifying;
mod writes;

pub(crate) fn all() -> Vec<Behaviour> {
    let loads = [batch::ALL, loading::ALL, options::ALL, scopes::ALL, stale::ALL, writes::ALL];
    let answers = [answers::ALL, keys::ALL, nested::ALL, refusals::ALL, rivals::ALL, typed::ALL];
    let operating =
        [inspection::ALL, lists::ALL, reconfiguring::ALL, refreshing::ALL, verifying::ALL];
    [loads.concat(), answers.concat(), operating.concat()].concat()
}
