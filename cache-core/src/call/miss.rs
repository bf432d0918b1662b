//! The untyped part of a single call, which is compiled once.

use std::fmt;
use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use crate::key::{Key, Labels};
use crate::load::{Chore, Detach, Glance, Load, Step, Want};
use crate::manager::Binding;
use crate::value::Value;

/// A call that the in-process tier did not answer.
pub struct Miss(Stage);

enum Stage {
    Uncached,
    Glance(Glance),
    Load(Box<Load>),
}

impl Miss {
    /// A call that runs its body and leaves the cache alone.
    pub const UNCACHED: Self = Self(Stage::Uncached);

    #[inline(never)]
    pub(super) fn new(
        binding: &Arc<Binding>,
        want: Want,
        key: Key,
        labels: &Labels,
        chore: Option<(u64, Chore)>,
    ) -> Self {
        Self(match Glance::begin(binding, want, &key, labels) {
            Some(glance) => Stage::Glance(glance),
            None => {
                let mut load = Load::new(binding.clone(), want);
                load.add(key, labels.clone(), chore);
                Stage::Load(load)
            }
        })
    }

    /// Goes on until the call has its answer, or the caller has something to do.
    pub(crate) async fn advance(&mut self, detach: Detach) -> ControlFlow<Option<Value>, Step> {
        if let Stage::Glance(glance) = &mut self.0 {
            self.0 = Stage::Load(poll_fn(|cx| glance.poll(cx)).await?);
        }
        let Stage::Load(load) = &mut self.0 else { return Continue(Step::RunBody) };
        match load.advance(detach).await {
            Step::Done => Break(load.take_answer()),
            step => Continue(step),
        }
    }

    /// After [`Miss::advance`], this is `None` only if the call is uncached.
    pub(super) fn load(&mut self) -> Option<&mut Load> {
        if let Stage::Load(load) = &mut self.0 { Some(load) } else { None }
    }
}

impl fmt::Debug for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Miss").finish_non_exhaustive()
    }
}
