//! The tags that readers give and the feed evicts. Both sides make them here, so that they agree.

use cache_core::feed::FeedTag;
use cache_core::stored::StoredKey;
use serde::Serialize;

/// Longer values share a tag if they begin alike.
const MOST_BYTES: usize = 200;

/// A tag for the rows of `table` whose `column` equals `value`. It is evicted when such a row is
/// inserted, changed or deleted, and when a row changes to or from that value.
///
/// Spell `table` and `column` as in [`ChangeFeed::watch`](crate::ChangeFeed::watch). If the manager's
/// feed does not watch them, the value is not cached, and a warning names them.
///
/// Integers, booleans, strings, UUIDs and `None` are matched, also inside newtypes. For any other value,
/// or a column of another type, any change of the table evicts the entry.
pub fn rows(table: &str, column: &str, value: impl Serialize) -> FeedTag {
    match item(&value) {
        Some(item) => self::column(table, column).item(&item),
        None => self::table(table),
    }
}

/// A tag that any change of this table evicts.
pub fn table(name: &str) -> FeedTag {
    FeedTag::topic(&[name.trim()])
}

/// The topic of a column's [`rows`].
pub(crate) fn column(table: &str, column: &str) -> FeedTag {
    FeedTag::topic(&[table.trim(), column.trim()])
}

/// A form that is the same for all the texts that PostgreSQL takes for one value, or `None` if the value
/// has no such form.
///
/// It has only letters and digits, in lower case, so it serves for `citext`, `char(n)` and any way to
/// write a UUID. Different values may share it, which costs only an eviction.
pub(crate) fn item(value: &(impl Serialize + ?Sized)) -> Option<String> {
    let text = StoredKey::of(value).ok()?.to_string();
    // A key has no other spelling of these, and escapes them in a string.
    let scalar = match text.as_str() {
        "#true" | "#false" => &text[1..],
        "#none" => "",
        _ if text.starts_with(['#', '@', '[', '(']) || text.contains(':') => return None,
        scalar => scalar,
    };
    let (mut item, mut rest) = (String::with_capacity(scalar.len()), scalar.chars());
    while let Some(c) = rest.next().filter(|_| item.len() < MOST_BYTES) {
        match c {
            // Only punctuation is escaped.
            '%' => _ = rest.nth(1),
            '0' if item.is_empty() => {}
            _ if c.is_ascii() => {
                item.extend(c.is_ascii_alphanumeric().then(|| c.to_ascii_lowercase()));
            }
            _ => item.extend(
                c.to_uppercase().flat_map(char::to_lowercase).filter(|c| c.is_alphanumeric()),
            ),
        }
    }
    if matches!(item.as_str(), "true" | "false") {
        item.truncate(1);
    }
    Some(item)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_number_matches_its_text(number: i64) {
            prop_assert_eq!(item(&number), item(&number.to_string()));
            prop_assert_eq!(item(&number), item(&format!(" {number:+030}")));
            prop_assert_ne!(item(&number), item(&(number / 2 + 1).wrapping_add(number)));
        }

        #[test]
        fn every_string_matches_in_any_case(text: String) {
            prop_assert!(item(&text).is_some());
            prop_assert_eq!(item(&text), item(&format!("{}  ", text.to_lowercase())));
        }
    }

    #[test]
    fn a_value_whose_text_is_unknown_gets_the_tables_tag() {
        #[derive(Serialize)]
        enum Status {
            Draft,
        }

        let wide = [
            rows("post", "a", Status::Draft),
            rows("post", "a", 1.5),
            rows("post", "a", (1, 2)),
            rows("post", "a", vec![1]),
        ];
        assert_eq!(wide, [(); 4].map(|()| table("post")));
    }
}
