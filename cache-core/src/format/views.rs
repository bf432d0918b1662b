//! What `Debug`, `PartialEq` and `Hash` show of a key or a value, which can be more than serde does.

use std::any::Any;
use std::cell::Cell;
use std::fmt::{self, Debug, Write};
use std::hash::{Hash, Hasher};

use siphasher::sip::SipHasher13;

use super::limits::WHOLE_KEY_BYTES;

/// Why a downcast cannot fail.
pub(crate) const ONE_TYPE: &str = "each table holds values of one type";

pub(crate) type EqualFn = fn(&dyn Any, &dyn Any) -> bool;

/// Those of the three traits that a value's type has.
#[derive(Debug, Clone, Copy, Default)]
pub struct Views {
    /// Gives the value's `Debug` impl.
    pub debug: Option<fn(&dyn Any) -> &dyn Debug>,
    /// Compares two values with `PartialEq`.
    pub equal: Option<EqualFn>,
    /// Hashes the value with `Hash`.
    pub hash: Option<fn(&dyn Any) -> u64>,
}

impl Views {
    pub(crate) fn debug_of<T: Debug + 'static>(value: &dyn Any) -> &dyn Debug {
        value.downcast_ref::<T>().expect(ONE_TYPE)
    }

    pub(crate) fn equal_of<T: PartialEq + 'static>(left: &dyn Any, right: &dyn Any) -> bool {
        left.downcast_ref::<T>() == right.downcast_ref()
    }

    pub(crate) fn hash_of<T: Hash + 'static>(value: &dyn Any) -> u64 {
        stable_hash(&value.downcast_ref::<T>())
    }

    pub(super) fn has_any(&self) -> bool {
        self.debug.is_some() || self.equal.is_some() || self.hash.is_some()
    }

    /// Whether any of them tells `value` from the `copy` that was cached for it.
    pub(super) fn tell_apart(&self, value: &dyn Any, copy: &dyn Any) -> bool {
        // A value with a NaN in it does not even equal itself.
        self.equal.is_some_and(|equal| !equal(value, copy) && equal(value, value))
            || self.hash.is_some_and(|hash| hash(value) != hash(copy))
            || self.debug.is_some_and(|debug| texts_differ(debug(value), debug(copy)))
    }
}

fn texts_differ(value: &dyn Debug, copy: &dyn Debug) -> bool {
    // The copy has only what serde carries, so it bounds the work on a large or cyclic hidden field.
    let (mut expected, mut text) = (DebugText::new(usize::MAX), DebugText::new(0));
    let _ = write!(expected, "{copy:?}");
    text.limit = expected.bytes.len();
    let _ = write!(text, "{value:?}");
    text.is_cut || text.bytes != expected.bytes && text.sorted() != expected.sorted()
}

/// `Debug` output, up to a limit.
pub(super) struct DebugText {
    bytes: Vec<u8>,
    limit: usize,
    pub(super) is_cut: bool,
}

thread_local! {
    /// The last text's buffer, so that a hit allocates nothing.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Drop for DebugText {
    fn drop(&mut self) {
        if self.bytes.capacity() <= 4 * WHOLE_KEY_BYTES {
            self.bytes.clear();
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.bytes)));
        }
    }
}

impl DebugText {
    #[inline]
    pub(super) fn new(limit: usize) -> Self {
        Self { bytes: SPARE.try_with(Cell::take).unwrap_or_default(), limit, is_cut: false }
    }

    /// The text with the items of each map and set in order, as equal hash maps print in any.
    pub(super) fn sorted(&mut self) -> &[u8] {
        let text = &mut self.bytes[..];
        // A struct's brace is followed by a space.
        let opens_map = |byte, next| (byte == b'{') & (next != b' ');
        let pairs = text.iter().zip(text.get(1..).unwrap_or_default());
        if !pairs.fold(false, |has_map, (&a, &b)| has_map | opens_map(a, b)) {
            return text;
        }
        // For each open bracket, where its items start if it is a map's or a set's.
        let mut open: Vec<Option<Vec<usize>>> = Vec::new();
        let mut at = 0;
        while let Some(rest) = text.get(at..).filter(|rest| !rest.is_empty()) {
            match rest {
                [b'"', quoted @ ..] => at += string_length(quoted) + 1,
                [b'\'', _, b'\'', ..] => at += 2,
                &[byte, next, ..] if opens_map(byte, next) => open.push(Some(vec![at + 1])),
                [b'{' | b'(' | b'[', ..] => open.push(None),
                [b',', b' ', ..] => {
                    open.last_mut().into_iter().flatten().for_each(|s| s.push(at + 2));
                }
                [b'}' | b')' | b']', ..] => {
                    if let Some(starts) = open.pop().flatten().filter(|starts| starts.len() > 1) {
                        sort_items(&mut text[..at], &starts, b", ", <[u8]>::to_vec);
                    }
                }
                _ => {}
            }
            at += 1;
        }
        text
    }
}

/// The bytes before the quote that closes a string.
fn string_length(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(&byte) = text.get(at).filter(|&&byte| byte != b'"') {
        at += if byte == b'\\' { 2 } else { 1 };
    }
    at
}

/// Sorts the items at the end of `text`, which begin at `starts` and have `separator` between them.
pub(super) fn sort_items(
    text: &mut [u8],
    starts: &[usize],
    separator: &[u8],
    key: impl Fn(&[u8]) -> Vec<u8>,
) {
    let ends = starts[1..].iter().map(|next| next - separator.len()).chain([text.len()]);
    let mut items: Vec<_> = starts.iter().zip(ends).map(|(&from, to)| &text[from..to]).collect();
    items.sort_by_cached_key(|item| key(item));
    let sorted = items.join(separator);
    text[starts[0]..].copy_from_slice(&sorted);
}

impl Write for DebugText {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if text.len() > self.limit - self.bytes.len() {
            self.is_cut = true;
            return Err(fmt::Error);
        }
        match *text.as_bytes() {
            // Most pieces are punctuation, for which a call of `memcpy` is slow.
            [a] => self.bytes.push(a),
            [a, b] => self.bytes.extend([a, b]),
            ref bytes => self.bytes.extend_from_slice(bytes),
        }
        Ok(())
    }
}

/// The same in every process, and for an integer of any width.
pub(super) fn stable_hash(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = StableHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Default)]
struct StableHasher(SipHasher13);

macro_rules! widened {
    ($($method:ident: $type:ty),*) => {$(
        #[inline]
        fn $method(&mut self, number: $type) {
            self.0.write_u64((number as u64).to_le());
        }
    )*};
}

impl Hasher for StableHasher {
    widened!(write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_usize: usize);
    widened!(write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64, write_isize: isize);

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        // Widened, the byte that ends a string could be mistaken for more of it.
        self.write_usize(bytes.len());
        self.0.write(bytes);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashMap, HashSet};

    use proptest::prelude::*;

    use super::*;

    type Ordered = BTreeMap<String, (Vec<char>, Vec<u8>)>;

    fn hashed(map: &Ordered) -> impl Debug {
        let entry = |(key, (set, list)): (&String, &(Vec<char>, Vec<u8>))| {
            (key.clone(), (HashSet::<char>::from_iter(set.clone()), list.clone()))
        };
        HashMap::<_, _>::from_iter(map.iter().map(entry))
    }

    fn maps() -> impl Strategy<Value = Ordered> {
        let set = prop::sample::subsequence(Vec::from_iter("\"'(,\\]{}".chars()), 0..3);
        let value = (set, prop::collection::vec(0..2u8, 0..3));
        prop::collection::btree_map(r#"["'\\{}, ]{0,3}"#, value, 0..4)
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn only_the_order_of_maps_and_sets_is_ignored(map in maps(), other in maps()) {
            prop_assert!(!texts_differ(&hashed(&map), &hashed(&map)));
            prop_assert_eq!(texts_differ(&hashed(&map), &hashed(&other)), map != other);
            let mut reversed = map.clone();
            reversed.values_mut().for_each(|(_, list)| list.reverse());
            prop_assert_eq!(texts_differ(&hashed(&map), &hashed(&reversed)), map != reversed);
        }

        #[test]
        fn any_text_can_be_sorted(text in r#"["'\\{}()\[\], a]{0,40}"#) {
            let mut written = DebugText::new(usize::MAX);
            written.write_str(&text).unwrap();
            prop_assert_eq!(written.sorted().len(), text.len());
        }
    }

    #[test]
    fn an_endless_hidden_field_is_cut_short() {
        let endless = fmt::from_fn(|f| std::iter::repeat("more").try_for_each(|s| f.write_str(s)));
        assert!(texts_differ(&endless, &"short"));
    }
}
