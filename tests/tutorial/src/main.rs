//! The tutorial's service, with each later step in a module.

include!(concat!(env!("OUT_DIR"), "/main.rs"));
