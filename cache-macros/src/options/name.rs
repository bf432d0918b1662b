//! The options, and which attributes take each of them.

use std::fmt;

use syn::{Error, Ident, Result};

use crate::attribute::Attribute;

macro_rules! names {
    ($($variant:ident $text:literal: $($attribute:ident)+,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Name {
            $($variant,)*
        }

        const NAMES: &[(Name, &str, &[Attribute])] =
            &[$((Name::$variant, $text, &[$(Attribute::$attribute),+]),)*];
    };
}

names! {
    Cache "name": Cacheable Batch Put Evict,
    Typed "cache": Cacheable Batch Put Evict,
    Key "key": Cacheable Batch Put Evict,
    Keys "keys": Batch Evict,
    ElementKey "element_key": Batch,
    NotFound "not_found": Cacheable,
    Skip "skip": Cacheable Batch,
    Sync "sync": Cacheable Batch,
    Ttl "ttl": Cacheable Batch Put,
    NoneTtl "none_ttl": Cacheable Batch,
    Jitter "jitter": Cacheable Batch Put,
    Condition "condition": Cacheable Batch Put Evict,
    Unless "unless": Cacheable Batch Put,
    UnlessError "unless_error": Evict Put,
    TtlFrom "ttl_from": Cacheable Batch Put,
    Tags "tags": Cacheable Batch Put Evict,
    ResultTags "result_tags": Cacheable Batch Put,
    Group "group": Cacheable Batch Put,
    Idle "idle": Cacheable Batch Put,
    Refresh "refresh": Cacheable Batch,
    StaleIfError "stale_if_error": Cacheable Batch Put,
    StaleWhen "stale_when": Cacheable Batch,
    SoftTimeout "soft_timeout": Cacheable Batch,
    MaxLoads "max_loads": Cacheable Batch,
    OutageTtl "outage_ttl": Cacheable Batch,
    ReplicaLag "replica_lag": Cacheable Batch Put Evict,
    Verify "verify": Cacheable Batch,
    Near "near": Cacheable Batch,
    Local "local": Cacheable Batch Put,
    Lossy "lossy": Cacheable Batch Put,
    Version "version": Cacheable Batch Put,
    AllEntries "all_entries": Evict,
    BeforeInvocation "before_invocation": Evict,
    Manager "manager": Cacheable Batch Put Evict,
}

/// What Spring calls the option that is `name` here.
const SPRING_NAMES: [&str; 3] = ["value", "cacheNames", "cache_names"];

impl Name {
    pub(super) fn parse(written: &Ident, attribute: Attribute) -> Result<Self> {
        let text = written.to_string();
        let known = || NAMES.iter().filter(|row| row.2.contains(&attribute)).map(|row| row.1);
        let message = match NAMES.iter().find(|row| row.1 == text) {
            Some((name, _, attributes)) if attributes.contains(&attribute) => return Ok(*name),
            Some((_, _, attributes)) => {
                format!("{attribute} has no `{text}`; that is an option of {}", attributes[0])
            }
            None => {
                match nearest(&text, known()).or(SPRING_NAMES.contains(&&*text).then_some("name")) {
                    Some(nearest) => format!("unknown option `{text}`; did you mean `{nearest}`?"),
                    None => {
                        let known = known().collect::<Vec<_>>().join(", ");
                        format!("unknown option `{text}`; {attribute} takes {known}")
                    }
                }
            }
        };
        Err(Error::new(written.span(), message))
    }

    pub(crate) fn reads_error(self) -> bool {
        matches!(self, Self::StaleWhen | Self::UnlessError)
    }

    pub(crate) fn as_str(self) -> &'static str {
        NAMES[self as usize].1
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.as_str())
    }
}

/// The candidate that `text` is most likely a misspelling of.
pub(crate) fn nearest<T: AsRef<str>>(text: &str, candidates: impl Iterator<Item = T>) -> Option<T> {
    let text = text.to_lowercase();
    let distance = |candidate: &T| strsim::damerau_levenshtein(&text, candidate.as_ref());
    candidates.min_by_key(distance).filter(|best| distance(best) <= text.len().div_ceil(3))
}
