use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Expr, Ident, Type, parse_quote_spanned};

use super::captures::rebind;
use super::expansion::{Expansion, at, bare, local};
use crate::function::{Passing, ungrouped};
use crate::mentions;
use crate::options::Name;

impl Expansion<'_> {
    pub(super) fn batch(self) -> TokenStream {
        let [returns, collection, batch, element, missing, failed] =
            ["returns", "collection", "batch", "element", "missing", "failed"].map(local);
        let Some(Expr::Path(keys)) = self.options.code(Name::Keys) else {
            unreachable!("`keys` was checked to name an argument");
        };
        let named = self
            .options
            .element
            .as_ref()
            .map(|pattern| quote!(#[allow(unused_variables)] let #pattern = #element;));
        let mut whole = element.clone();
        whole.set_span(element.span().located_at(at(keys)));
        let whole = parse_quote_spanned!(at(keys)=> *#whole);
        let key = self.encoded_key(self.options.code(Name::Key).unwrap_or(&whole));
        let (_, stale_when) = self.error_closure(Name::StaleWhen);
        let condition = self.conditional(&quote!(true), &quote!(false));
        let closure = match self.result_options() {
            Some((result, options)) => quote!(|#element, #result| { #named #options }),
            None => quote!(|_, _| __cache::ResultOptions::default()),
        };

        // The body may run more than once, so each run gets its own arguments.
        let mut body = self.function.body.clone();
        let [mut arguments, mut mutable, mut owned] = std::array::from_fn(|_| TokenStream::new());
        let later = [Name::Unless, Name::TtlFrom, Name::ResultTags, Name::StaleWhen];
        let later = Vec::from_iter(later.into_iter().filter_map(|name| self.options.code(name)));
        for (index, argument) in self.function.arguments.iter().enumerate() {
            let name = &argument.name;
            let value = match argument.passing {
                _ if !mentions::has(&body, name) => continue,
                _ if keys.path.is_ident(name) => match argument.ty.as_ref().map(ungrouped) {
                    Some(Type::Reference(to)) if matches!(ungrouped(&to.elem), Type::Slice(_)) => {
                        quote!(&#missing[..])
                    }
                    Some(Type::Reference(_)) => quote!(&#missing),
                    _ => quote!(#missing),
                },
                Passing::Exclusive => quote!(&mut *#name),
                Passing::Owned if later.iter().any(|code| mentions::has(code, name)) => {
                    quote_spanned!(at(name)=> __cache::again(&#name))
                }
                Passing::Owned => {
                    let kept = local(&format!("argument_{index}"));
                    owned.extend(quote! {
                        let mut #kept = __cache::BatchArgument(
                            (&&__cache::Probe::of(&#name)).argument_clone(),
                            __cache::Some(#name),
                        );
                        #batch.allow_repeats(#kept.0.is_some());
                    });
                    quote!(#kept.for_run())
                }
                Passing::Shared => continue,
            };
            let (name, mutability) = (rebind(argument, &mut body), argument.mutability);
            arguments.extend(
                quote!(#[allow(unused_mut, unused_variables)] let #mutability #name = #value;),
            );
            if mutability.is_some() {
                // The signature's `mut` would look unused.
                mutable.extend(quote!(let _ = &mut #name;));
            }
        }
        let body = self.typed(&body);

        let as_collection = self.collection(&returns);
        let (site, manager, labels) = (self.site(), self.manager(), self.labels(Name::Tags));
        let (probed, access, holding) = (self.returns(), self.access(&collection), self.holding());
        let checks = self.left_out_checks();
        let items = quote_spanned!(at(keys)=> __cache::elements(&#keys));
        quote! {
            #checks
            #mutable
            let #returns = #probed;
            let #collection = #as_collection;
            let mut #batch = __cache::Batch::new(#site, #manager, #access, #collection, #items.len());
            for #element in #items {
                #named
                #batch.add(#element, #condition, &#key, &#labels);
            }
            #owned
            while let __cache::Some(#missing) = #batch.missing().await {
                let #failed = #batch.run(#returns, #holding, { #arguments move || async move { #body } }, #closure, #stale_when).await;
                if let __cache::Some(#failed) = #failed {
                    return #failed;
                }
            }
            #batch.finish(#returns)
        }
    }

    fn collection(self, returns: &Ident) -> TokenStream {
        let span = at(&self.function.output);
        let Some(key) = self.options.code(Name::ElementKey) else {
            return quote_spanned!(span=> #returns.value().map());
        };
        let (result, key) = (mentions::find(key, "result"), to_owned(key));
        quote_spanned!(span=> #returns.value().list(|#result| #key))
    }
}

/// Copies each part of a key out of the item that it is in.
fn to_owned(key: &Expr) -> TokenStream {
    match bare(key) {
        Expr::Tuple(tuple) => {
            let parts = tuple.elems.iter().map(to_owned);
            quote!((#(#parts,)*))
        }
        part => quote_spanned!(at(part)=> (#part).to_owned()),
    }
}
