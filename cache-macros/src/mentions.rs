//! Finds the names that an expression uses, inside macro calls too.

use proc_macro2::{Group, Ident, Spacing, TokenStream, TokenTree};
use quote::ToTokens;

use crate::function::Function;

/// The first use of the variable `name`, as a token or as `{name}` in a format string.
pub(crate) fn find(code: &impl ToTokens, name: &str) -> Option<Ident> {
    let mut follows_dot = false;
    let mut is_range = false;
    code.to_token_stream().into_iter().find_map(|token| {
        let is_member = std::mem::take(&mut follows_dot);
        match token {
            TokenTree::Ident(ident) => (ident == name && !is_member).then_some(ident),
            TokenTree::Group(group) => find(&group.stream(), name),
            TokenTree::Punct(punct) => {
                let is_dot = punct.as_char() == '.';
                follows_dot = is_dot && !is_range && punct.spacing() == Spacing::Alone;
                is_range = is_dot && punct.spacing() == Spacing::Joint;
                None
            }
            TokenTree::Literal(literal) => {
                let text = literal.to_string();
                let is_used = ['}', ':'].iter().any(|end| text.contains(&format!("{{{name}{end}")));
                is_used.then(|| Ident::new(name, literal.span()))
            }
        }
    })
}

pub(crate) fn has(code: &impl ToTokens, name: &Ident) -> bool {
    find(code, &name.to_string()).is_some()
}

/// Where `code` reads the function's result, unless an argument has that name.
pub(crate) fn result(code: &impl ToTokens, function: &Function) -> Option<Ident> {
    find(code, "result").filter(|result| function.argument(result).is_none())
}

/// Makes names that were written in a string mean the arguments, also inside `macro_rules!`.
pub(crate) fn resolve_at_arguments(code: TokenStream, function: &Function) -> TokenStream {
    map_idents(code, &|mut ident, _| {
        if let Some(argument) = function.argument(&ident) {
            ident.set_span(ident.span().resolved_at(argument.name.span()));
        }
        ident
    })
}

/// Replaces each identifier. `map` also gets the token that follows it.
pub(crate) fn map_idents(
    code: TokenStream,
    map: &dyn Fn(Ident, Option<&TokenTree>) -> Ident,
) -> TokenStream {
    let mut tokens = code.into_iter().peekable();
    let mapped = std::iter::from_fn(|| {
        Some(match tokens.next()? {
            TokenTree::Ident(ident) => map(ident, tokens.peek()).into(),
            TokenTree::Group(group) => {
                let mut mapped = Group::new(group.delimiter(), map_idents(group.stream(), map));
                mapped.set_span(group.span());
                mapped.into()
            }
            other => other,
        })
    });
    mapped.collect()
}
