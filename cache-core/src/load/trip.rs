//! The read of one key, which travels in a convoy if others are reading too.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::Boxed;
use super::convoy::Passage;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::key::{Key, Label};
use crate::manager::Binding;
use crate::remote::{Evidence, Fetched};
use crate::writer::{Reply, WriterError};

pub(super) enum Trip {
    Shared(Passage),
    Alone(Arc<Binding>, Boxed<'static, Result<(Vec<Reply>, Evidence), WriterError>>),
}

impl Trip {
    pub(super) fn begin(binding: &Arc<Binding>, key: &Key, labels: &[Label]) -> Self {
        if let Some(passage) = Passage::book(binding, key, labels) {
            return Self::Shared(passage);
        }
        let (reads, labels) = (binding.route().reads([key].into_iter()), labels.to_vec());
        let own = binding.clone();
        let request = async move {
            let _under_way = own.convoys.count_under_way();
            own.route().request(reads, labels).await
        };
        Self::Alone(binding.clone(), Box::pin(request))
    }

    pub(super) fn binding(&self) -> &Arc<Binding> {
        match self {
            Self::Shared(passage) => passage.binding(),
            Self::Alone(binding, _) => binding,
        }
    }

    /// What was read, and when it came. If the store still has `copy`, it is not decoded again.
    #[inline]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        copy: Option<&Entry>,
    ) -> Poll<Result<(Fetched, Moment), WriterError>> {
        match self {
            Self::Shared(passage) => passage.poll(cx, copy),
            Self::Alone(binding, request) => {
                let (replies, evidence) = ready!(request.as_mut().poll(cx))?;
                let fetched = binding.route().judge(&replies[0], &evidence, copy);
                Poll::Ready(Ok((fetched, Moment::now())))
            }
        }
    }
}
