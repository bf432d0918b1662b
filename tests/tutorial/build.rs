//! Takes the listings out of the tutorial. The first two are whole files, and the others are changes to the second.

use std::{env, fs, io, path::PathBuf};

const PAGE: &str = "../../docs/tutorial.md";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PAGE}");
    let (page, out) = (fs::read_to_string(PAGE)?, PathBuf::from(env::var_os("OUT_DIR").unwrap()));
    let mut listings = page.split("```rust").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    fs::write(out.join("lib.rs"), listings.next().unwrap())?;
    let mut service = listings.next().unwrap().to_owned();
    for (step, change) in listings.enumerate() {
        service += &format!(
            "#[allow(dead_code, unused_imports)] mod step_{step} {{ use super::*; {change} }}"
        );
    }
    fs::write(out.join("main.rs"), service)
}
