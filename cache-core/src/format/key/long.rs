//! Keys whose text is too long to store whole.

use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::packed::{KeyBuffer, text_len, text_of};
use crate::format::limits::{KeyError, MAX_KEY_BYTES, WHOLE_KEY_BYTES};

/// Roughly the most that [`SHORTENED`] holds.
const REMEMBERED_BYTES: u64 = 16 << 20;

/// The short text of the packed keys that are used most, as making it takes ten times as long as finding it.
static SHORTENED: LazyLock<ShortTexts> = LazyLock::new(|| {
    Cache::with(4096, REMEMBERED_BYTES, ByBytes, RandomState::default(), Default::default())
});

type ShortTexts = Cache<Box<[u8]>, Arc<str>, ByBytes, RandomState>;

#[derive(Clone)]
struct ByBytes;

impl Weighter<Box<[u8]>, Arc<str>> for ByBytes {
    fn weight(&self, packed: &Box<[u8]>, short: &Arc<str>) -> u64 {
        (packed.len() + short.len()) as u64
    }
}

/// If the text of this packed key is long, puts its short text in its place.
#[inline(always)]
pub(super) fn shorten_if_long(key: &mut KeyBuffer) -> Result<(), KeyError> {
    #[inline(never)]
    fn look_closer(key: &mut KeyBuffer) -> Result<(), KeyError> {
        if key.len() > WHOLE_KEY_BYTES || text_len(key) > WHOLE_KEY_BYTES {
            let short = SHORTENED.get(&key[..]).map_or_else(|| shorten_and_remember(key), Ok)?;
            key.clear();
            key.extend_from_slice_copy(short.as_bytes());
        }
        Ok(())
    }

    // No byte takes more than three in the text.
    if key.len() > WHOLE_KEY_BYTES / 3 { look_closer(key) } else { Ok(()) }
}

fn shorten_and_remember(packed: &[u8]) -> Result<Arc<str>, KeyError> {
    let mut text = KeyBuffer::with_capacity(2 * packed.len());
    text_of(packed, &mut text);
    if text.len() > MAX_KEY_BYTES {
        return Err(KeyError::TooLong);
    }
    let short = Arc::<str>::from(shorten(str::from_utf8(&text).expect("a key's text is UTF-8")));
    SHORTENED.insert(packed.into(), short.clone());
    Ok(short)
}

/// Replaces the end of a long text with a hash of it all.
///
/// The result is longer than any text that is kept whole, so the two kinds never meet.
pub(in crate::format) fn shorten(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(WHOLE_KEY_BYTES - 56)];
    format!("{start}#{}", blake3::hash(text.as_bytes()))
}
