//! What a feed watches.

use cache_core::feed::FeedTag;
use serde::{Deserialize, Serialize};

use crate::tag;

/// A table, or one of its columns.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Watch {
    /// With its schema, and quoted where SQL needs that.
    pub(crate) table: String,
    /// As readers spell it.
    pub(crate) table_in_tags: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) column: Option<Column>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) name_in_tags: String,
}

impl Watch {
    pub(crate) fn topic(&self) -> FeedTag {
        match &self.column {
            Some(column) => tag::column(&self.table_in_tags, &column.name_in_tags),
            None => tag::table(&self.table_in_tags),
        }
    }
}
