//! Compiles and runs the Rust examples in the README and the manual.
//!
//! `docs/testing.md` needs paused time, so the simulator crate runs it. `docs/tutorial.md` has a crate of its own.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme = "README.md",
    answers = "docs/answers.md",
    architecture = "docs/architecture.md",
    attributes = "docs/attributes.md",
    batches = "docs/batches.md",
    configuration = "docs/configuration.md",
    dependencies = "docs/dependencies.md",
    evictions = "docs/evictions.md",
    guarantees = "docs/guarantees.md",
    handles = "docs/handles.md",
    lifetimes = "docs/lifetimes.md",
    observability = "docs/observability.md",
    operating = "docs/operating.md",
    overload = "docs/overload.md",
    performance = "docs/performance.md",
    postgres = "docs/postgres.md",
    recipes = "docs/recipes.md",
    redis = "docs/redis.md",
    spring = "docs/spring.md",
    stampedes = "docs/stampedes.md",
    storage = "docs/storage.md",
}
