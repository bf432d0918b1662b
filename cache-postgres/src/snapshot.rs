//! Which commits readers can see. A commit is streamed before that, for as long as it waits for a standby.

use sqlx::PgConnection;

use crate::error::Error;

/// Its transaction ids have the 32 bits that the stream gives.
#[derive(Debug)]
pub(crate) struct Snapshot {
    /// The first that had not ended, with all after it.
    next: u32,
    running: Vec<u32>,
}

impl Snapshot {
    pub(crate) async fn take(db: &mut PgConnection) -> Result<Self, Error> {
        let text: String =
            sqlx::query_scalar("SELECT pg_current_snapshot()::text").fetch_one(db).await?;
        Self::parse(&text).ok_or_else(|| Error::database(&"its snapshot has an unknown form"))
    }

    /// Whether this transaction, which has committed, is visible.
    pub(crate) fn sees(&self, xid: u32) -> bool {
        // Ids wrap around, and PostgreSQL keeps those in use within half of the circle.
        xid.wrapping_sub(self.next).cast_signed() < 0 && !self.running.contains(&xid)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut ids = text
            .split([':', ','])
            .filter(|id| !id.is_empty())
            .map(|id| Some(id.parse::<u64>().ok()? as u32));
        Some(Self { next: ids.nth(1)??, running: ids.collect::<Option<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visibility_holds_across_the_wrap_of_ids() {
        let snapshot = Snapshot::parse("4294967290:4294967301:4294967290,4294967299").unwrap();
        let xids = [u32::MAX - 6, u32::MAX - 5, u32::MAX, 3, 4, 5, 6];
        assert_eq!(
            xids.map(|xid| snapshot.sees(xid)),
            [true, false, true, false, true, false, false]
        );
    }
}
