use super::StoredKey;
use std::collections::{BTreeMap, HashMap, HashSet};

use proptest::prelude::*;
use serde::Serialize;

use super::*;
use crate::format::limits::{KeyError, MAX_KEY_BYTES, MAX_KEY_DEPTH, WHOLE_KEY_BYTES};

fn text(key: &impl Serialize) -> String {
    Key::encode(key).unwrap().with_text(|text| str::from_utf8(text).unwrap().to_owned())
}

#[derive(Serialize)]
struct Id(u32);

#[derive(Debug, Clone, PartialEq, Serialize)]
enum Tagged {
    #[serde(rename = "none")]
    Unit,
    Newtype(Box<Data>),
    Struct {
        a: Box<Data>,
    },
}

/// Untagged, so nothing but the encoding tells the kinds apart.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
enum Data {
    Unit(()),
    Bool(bool),
    Integer(i8),
    Float(f64),
    Text(String),
    Nothing(Option<Option<u8>>),
    Pair(Box<(Data, Data)>),
    List(Vec<Data>),
    Map(BTreeMap<String, Data>),
    Tagged(Tagged),
}

fn data() -> impl Strategy<Value = Data> {
    // A tiny alphabet of separators and keywords makes near misses common.
    let word = "([:,=#@%\"()\\[\\]01a-]|none|unit|true|3A){0,3}";
    let leaf = prop_oneof![
        Just(Data::Unit(())),
        Just(Data::Tagged(Tagged::Unit)),
        Just(Data::Nothing(None)),
        Just(Data::Nothing(Some(None))),
        any::<bool>().prop_map(Data::Bool),
        (-1..2i8).prop_map(Data::Integer),
        (-1..2i8).prop_map(|number| Data::Float(number.into())),
        word.prop_map(Data::Text),
    ];
    leaf.prop_recursive(3, 8, 2, move |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|pair| Data::Pair(pair.into())),
            prop::collection::vec(inner.clone(), 0..3).prop_map(Data::List),
            prop::collection::btree_map(word, inner.clone(), 0..3).prop_map(Data::Map),
            inner.clone().prop_map(|data| Data::Tagged(Tagged::Newtype(data.into()))),
            inner.prop_map(|a| Data::Tagged(Tagged::Struct { a: a.into() })),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded(16))]

    #[test]
    fn encoding_is_injective(keys in prop::collection::vec(data(), 2000)) {
        let mut seen = HashMap::new();
        for key in &keys {
            let encoded = text(key);
            prop_assert_eq!(Key::from_text(encoded.as_bytes()), Key::encode(key).unwrap());
            prop_assert_eq!(encoded.parse(), Ok(StoredKey::of(key).unwrap()), "{}", encoded);
            prop_assert_eq!(*seen.entry(encoded).or_insert(key), key);
        }
    }
}

#[test]
fn a_text_that_no_key_has_is_refused() {
    let deep = "[".repeat(100_000);
    let texts = [
        "", "red lamp", "007", "-", "\"lamp\"", "(acme,7)", "a:", "a,b", "[1", "%3a", "%41",
        "#nil", "#(a)", "{}", &deep,
    ];
    for text in texts {
        assert!(text.parse::<StoredKey>().is_err(), "{text:?}");
    }
    let long = "lamp".repeat(300);
    let stored = StoredKey::of(&long).unwrap();
    assert_eq!([long.parse(), stored.to_string().parse()], [Ok(stored.clone()), Ok(stored)]);
}

#[test]
fn keys_are_readable() {
    assert_eq!(text(&("acme", 7)), "acme:7");
    assert_eq!(text(&("a:b c", "7", "상품")), "a%3Ab%20c:\"7\":상품");
    assert_eq!(text(&(vec![1, -2], None::<u8>, true)), "[1,-2]:#none:#true");
}

#[test]
fn width_ownership_and_wrappers_make_no_difference() {
    for same in [Key::encode(&7i8), Key::encode(&7u128), Key::encode(&Id(7)), Key::encode(&(7,))] {
        assert_eq!(same, Ok(Key::Number(7)));
    }
    assert_eq!(text(&(("a", 1u8),)), text(&("a".to_owned(), Id(1))));
}

#[test]
fn hash_maps_and_sets_are_sorted() {
    let map: HashMap<_, _> = (0..9).map(|n| (n, n)).collect();
    assert_eq!(text(&map), "#(0=0,1=1,2=2,3=3,4=4,5=5,6=6,7=7,8=8)");
    assert_eq!(text(&(0..9).collect::<HashSet<_>>()), "[0,1,2,3,4,5,6,7,8]");
    // By their text, in which a space comes after `!`, and a quote before a letter.
    let words = HashSet::from(["a b", "a!", "7", "a"]);
    assert_eq!(text(&words), "[\"7\",a,a!,a%20b]");
    assert_eq!(text(&vec![HashSet::from([2]), HashSet::from([1])]), "[[2],[1]]");
}

#[test]
fn long_keys_end_in_a_hash() {
    let [a, b] = ["a", "b"].map(|end| text(&("한".repeat(5000) + end)));
    assert_ne!(a, b);
    assert!((WHOLE_KEY_BYTES + 1..1040).contains(&a.len()));
}

#[test]
fn a_key_is_long_by_the_length_of_its_text() {
    for spaces in [341, 342, 1024, 1025] {
        let (key, whole) = (" ".repeat(spaces), "%20".repeat(spaces));
        let expected = if whole.len() > WHOLE_KEY_BYTES { shorten(&whole) } else { whole };
        // The second time, it is remembered.
        assert_eq!([text(&key), text(&key)], [&*expected; 2]);
        assert_eq!(Ok(Key::from_text(expected.as_bytes())), Key::encode(&key));
        assert_eq!(
            Key::encode(&key).unwrap().in_field(Field(7)).with_text(<[u8]>::to_vec),
            expected.as_bytes()
        );
    }
}

#[test]
fn keys_past_the_limits_are_refused() {
    assert_eq!(Key::encode(&"a".repeat(MAX_KEY_BYTES + 1)), Err(KeyError::TooLong));
    assert_eq!(Key::encode(&" ".repeat(MAX_KEY_BYTES / 2)), Err(KeyError::TooLong));
    assert_eq!(Key::encode(&vec![0; MAX_KEY_BYTES]), Err(KeyError::TooLong));
    let deep = (0..=MAX_KEY_DEPTH).fold(Data::Unit(()), |inner, _| Data::List(vec![inner]));
    assert_eq!(Key::encode(&deep), Err(KeyError::TooDeep));
}
