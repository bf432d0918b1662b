//! The tutorial's other examples are compiled against this crate, so it must be the one shown.

#[test]
fn the_tutorial_shows_this_library() {
    let (library, _) = include_str!("../src/lib.rs").split_once("\n#[cfg(doctest)]").unwrap();
    assert!(include_str!("../../../docs/tutorial.md").contains(&format!("```rust\n{library}```")));
}
