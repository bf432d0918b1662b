//! The tutorial's database.

include!(concat!(env!("OUT_DIR"), "/lib.rs"));
