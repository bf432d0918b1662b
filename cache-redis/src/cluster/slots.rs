//! Which primary has which keys.

use std::ops::RangeInclusive;
use std::sync::Arc;

use redis::Value;

use crate::node::Node;

pub(super) const SLOTS: usize = 16_384;
const UNASSIGNED: u16 = u16::MAX;

/// A host and a port, as the cluster announces them.
pub(super) type Address = (String, u16);

/// What one node says of the cluster.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Layout {
    pub(super) ranges: Vec<(RangeInclusive<usize>, Address)>,
    pub(super) replicas: Vec<Address>,
}

pub(super) struct SlotMap {
    pub(super) nodes: Vec<(Address, Arc<Node>)>,
    /// For each slot, its place in `nodes`.
    owners: Vec<u16>,
}

/// Only the part in the first braces counts, if that is not empty.
pub(super) fn slot_of(key: &[u8]) -> usize {
    let tag = || {
        let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    usize::from(crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key))) % SLOTS
}

impl Layout {
    /// Reads an answer to `CLUSTER SLOTS`. A node without a host has that of the one that was asked.
    pub(super) fn parse(answer: &Value, asked_host: &str) -> Option<Self> {
        let address = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host = redis::from_redis_value_ref::<Option<String>>(host).ok()?;
            let host =
                host.filter(|host| !host.is_empty()).unwrap_or_else(|| asked_host.to_owned());
            Some((host, redis::from_redis_value_ref(port).ok()?))
        };
        let mut layout = Self::default();
        for range in answer.as_sequence()? {
            let [first, last, primary, replicas @ ..] = range.as_sequence()? else { return None };
            let slot = |slot| redis::from_redis_value_ref(slot).ok().filter(|&slot| slot < SLOTS);
            layout.ranges.push((slot(first)?..=slot(last)?, address(primary)?));
            layout.replicas.extend(replicas.iter().filter_map(address));
        }
        layout.replicas.sort_unstable();
        layout.replicas.dedup();
        (!layout.ranges.is_empty()).then_some(layout)
    }

    pub(super) fn assigned(&self) -> usize {
        self.ranges.iter().map(|(range, _)| range.clone().count()).sum()
    }
}

impl SlotMap {
    pub(super) fn empty() -> Self {
        Self { nodes: Vec::new(), owners: vec![UNASSIGNED; SLOTS] }
    }

    pub(super) fn assigned(&self) -> usize {
        self.owners.iter().filter(|&&owner| owner != UNASSIGNED).count()
    }

    pub(super) fn owner(&self, key: &[u8]) -> Option<&Arc<Node>> {
        Some(&self.nodes.get(usize::from(self.owners[slot_of(key)]))?.1)
    }

    /// The place of the node at this address, which is started if it is new.
    pub(super) fn place(&mut self, address: &Address, start: impl FnOnce() -> Arc<Node>) -> usize {
        self.nodes.iter().position(|(known, _)| known == address).unwrap_or_else(|| {
            self.nodes.push((address.clone(), start()));
            self.nodes.len() - 1
        })
    }

    pub(super) fn assign(&mut self, slots: RangeInclusive<usize>, place: usize) {
        self.owners.get_mut(slots).unwrap_or_default().fill(place as u16);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_agree_with_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"a{123456789}b{c}"), 0x31C3);
        assert_eq!(slot_of(b"foo{{bar}}zap"), slot_of(b"{bar"));
        assert_ne!(slot_of(b"foo{}{bar}"), slot_of(b"bar"));
    }
}
