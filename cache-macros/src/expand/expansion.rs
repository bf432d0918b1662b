//! The pieces that the attributes share.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Type, parse_quote};

use crate::function::Function;
use crate::mentions;
use crate::options::{Name, Options};

#[derive(Clone, Copy)]
pub(super) struct Expansion<'a> {
    pub(super) options: &'a Options,
    pub(super) function: &'a Function,
}

/// A variable that the user's code can neither see nor shadow.
pub(super) fn local(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

/// Makes generated code report its errors at the user's, while lints still know it is generated.
pub(super) fn at(code: &impl Spanned) -> Span {
    Span::call_site().located_at(code.span())
}

impl Expansion<'_> {
    pub(super) fn reads_result(self, name: Name) -> bool {
        self.options.code(name).is_some_and(|code| mentions::result(code, self.function).is_some())
    }

    /// The result's type, as an expression can name it.
    pub(super) fn output(self) -> Type {
        struct InferOpaque;

        impl VisitMut for InferOpaque {
            fn visit_type_mut(&mut self, ty: &mut Type) {
                match ty {
                    Type::ImplTrait(_) => *ty = parse_quote!(_),
                    _ => visit_mut::visit_type_mut(self, ty),
                }
            }
        }

        let mut output = self.function.output.clone();
        InferOpaque.visit_type_mut(&mut output);
        output
    }

    /// The inside of an async block in which `return` and `?` work as they did in the function.
    pub(super) fn typed(self, body: &Block) -> TokenStream {
        let (output, never, statements) = (self.output(), local("never"), &body.stmts);
        quote! {
            if let __cache::Some(#never) = __cache::None::<#output> {
                return #never;
            }
            #(#statements)*
        }
    }

    pub(super) fn manager(self) -> TokenStream {
        match self.options.code(Name::Manager) {
            Some(manager) => quote_spanned!(at(manager)=> __cache::manager(&(#manager))),
            None => quote!(__cache::None),
        }
    }

    /// The `TypedCache`, if there is one, for a call whose errors belong at `code`.
    pub(super) fn typed_cache(self, code: &impl Spanned) -> Option<TokenStream> {
        self.options.typed_cache().map(|path| quote_spanned!(at(code)=> __cache::Declared(&#path)))
    }

    /// `then` if the condition holds or there is none.
    pub(super) fn conditional(self, then: &TokenStream, otherwise: &TokenStream) -> TokenStream {
        match self.options.code(Name::Condition).map(bare) {
            Some(condition) => quote!(if (#condition) { #then } else { #otherwise }),
            None => then.clone(),
        }
    }

    pub(super) fn labels(self, tags: Name) -> TokenStream {
        let mut labels = quote!(__cache::Labels::new());
        match self.options.code(tags).map(bare) {
            Some(Expr::Array(list)) => {
                labels.extend(list.elems.iter().map(|tag| quote_spanned!(at(tag)=> .tag(&(#tag)))));
            }
            Some(collection) => {
                let items = borrowed_items(collection);
                labels.extend(quote_spanned!(at(collection)=> .tags(#items)));
            }
            None => {}
        }
        if let Some(group) = self.options.code(Name::Group).filter(|_| tags == Name::Tags).map(bare)
        {
            labels.extend(quote_spanned!(at(group)=> .group(&(#group))));
        }
        labels
    }

    /// Makes an error of each argument that could be part of the key, and is neither in it nor skipped.
    pub(super) fn left_out_checks(self) -> TokenStream {
        let in_key = [Name::Key, Name::Keys].map(|name| self.options.code(name));
        let names = self.function.arguments.iter().filter(|a| !a.is_conditional).map(|a| &a.name);
        let left_out = names.filter(|name| {
            *name != "self"
                && !name.to_string().starts_with('_')
                && !self.options.skipped().contains(name)
                && !in_key.iter().flatten().any(|key| mentions::has(key, name))
        });
        left_out
            .map(
                |name| quote_spanned!(at(name)=> (&&&__cache::Probe::of(&#name)).left_out_of_key();),
            )
            .collect()
    }
}

pub(super) fn bare(code: &Expr) -> &Expr {
    match code {
        Expr::Paren(paren) => bare(&paren.expr),
        Expr::Group(group) => bare(&group.expr),
        code => code,
    }
}

/// Iterates over a collection without taking it from the body.
pub(super) fn borrowed_items(code: &Expr) -> TokenStream {
    match bare(code) {
        place @ (Expr::Path(_) | Expr::Field(_)) => quote_spanned!(at(place)=> #place.iter()),
        items => quote!(#items),
    }
}
