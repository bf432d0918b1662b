//! What the compiler's name for a closure says about the function that it is in.

/// A function's path with its type arguments.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct FunctionName {
    pub(crate) path: String,
    /// The type that it is a method of, if that has type arguments.
    pub(super) generic_self: Option<String>,
}

impl FunctionName {
    /// Without `has_own_types`, the function's own type arguments are left out.
    pub(crate) fn parse(closure: &str, has_own_types: bool) -> Self {
        // An async body and the macros around it each add a closure.
        let path = closure.replace("::{{closure}}", "").replace("->", "→");
        let name_at = outside_brackets(&path, "::").last().unwrap_or(0);
        let (owner, name) = path.split_at(name_at);
        let name = name.split_once('<').filter(|_| !has_own_types).map_or(name, |(name, _)| name);
        let self_type = match owner.strip_prefix('<') {
            Some(inside) => &inside[..outside_brackets(inside, " as ").next().unwrap_or(0)],
            None => owner,
        };
        // Lifetimes are no type arguments.
        let self_type = self_type.replace("'_, ", "").replace("<'_>", "");
        Self {
            path: [owner, name].concat(),
            generic_self: self_type.ends_with('>').then_some(self_type),
        }
    }
}

/// Where `pattern` begins outside all angle brackets.
fn outside_brackets(text: &str, pattern: &str) -> impl Iterator<Item = usize> {
    let mut depth = 0;
    text.char_indices().filter_map(move |(at, c)| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        (depth == 0 && text[at..].starts_with(pattern)).then_some(at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn self_and_the_functions_own_types_are_told_apart() {
        for (closure, path, generic_self) in [
            ("a::f<&a::Pool<fn() -> u8>>::{{closure}}::{{closure}}", "a::f", None),
            ("a::Repo<a::B>::f<u8>::{{closure}}", "a::Repo<a::B>::f", Some("a::Repo<a::B>")),
            (
                "<a::Repo<u8> as a::T<i8>>::f::{{closure}}",
                "<a::Repo<u8> as a::T<i8>>::f",
                Some("a::Repo<u8>"),
            ),
            ("<a::Shop<'_> as a::T<i8>>::f::{{closure}}", "<a::Shop<'_> as a::T<i8>>::f", None),
        ] {
            let name = FunctionName::parse(closure, false);
            assert_eq!((&*name.path, name.generic_self.as_deref()), (path, generic_self));
        }
        assert_eq!(FunctionName::parse("a::f<u8>::{{closure}}", true).path, "a::f<u8>");
    }
}
