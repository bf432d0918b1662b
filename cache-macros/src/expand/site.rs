//! What is the same for every call: the cache and its settings.

use std::time::Duration;

use cache_syntax::{Jitter, Spread};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};

use super::expansion::{Expansion, at, local};
use crate::attribute::Attribute;
use crate::options::{Name, Value};

impl Expansion<'_> {
    /// The site, and a closure that gives its `Attribute`.
    pub(super) fn site(self) -> TokenStream {
        let (options, attribute) = (self.options, local("attribute"));
        let start = match options.typed_cache() {
            Some(path) => quote_spanned!(at(path)=> __cache::Declared(&#path).attribute()),
            None => {
                let name = self.name();
                quote!(__cache::Attribute::new(#name))
            }
        };
        let sharing = match (options.attribute, options.typed_cache()) {
            (Attribute::Put | Attribute::Evict, _) => quote!(Anonymous),
            (Attribute::Cacheable, None) => quote!(Single),
            (Attribute::Batch, None) => quote!(Batch),
            (_, Some(path)) => {
                let cache = path.segments.last().map(|last| last.ident.to_string());
                quote!(Typed { cache: #cache, source: { struct Here; __cache::type_name::<Here>() } })
            }
        };
        let set = options.given.iter().filter_map(|given| {
            let value = match (given.name, &given.value) {
                (Name::Cache | Name::Local, _) => return None,
                (Name::TtlFrom, _) => return Some(quote!(#attribute.has_ttl_from = true;)),
                (Name::ResultTags, Value::Code(code)) => {
                    let code = code.to_token_stream().to_string();
                    return Some(quote!(#attribute.result_tags = __cache::Some(#code);));
                }
                (_, value) => setting(value)?,
            };
            let setter = format_ident!("{}", given.name.as_str());
            Some(match given.name {
                Name::Version => quote!(#attribute.version = #value;),
                _ => quote!(#attribute.config = #attribute.config.#setter(#value);),
            })
        });
        let has_own_types = (!self.function.is_generic_only_in_arguments())
            .then(|| quote!(#attribute.has_own_types = true;));
        quote! {(
            {
                static SITE: __cache::Site = __cache::Site::new();
                &SITE
            },
            || {
                let mut #attribute = #start;
                #attribute.sharing = __cache::Sharing::#sharing;
                #has_own_types
                #(#set)*
                #attribute
            },
        )}
    }

    /// The value of the `name` option.
    pub(super) fn name(self) -> TokenStream {
        match self.options.value(Name::Cache) {
            Some(Value::Text(name)) => quote!(#name),
            Some(Value::Constant(code)) => {
                quote_spanned!(at(code)=> const { __cache::checked_name(#code) })
            }
            _ => unreachable!("a cache without `cache` was checked to have a `name`"),
        }
    }
}

/// The code for an option that is a setting.
pub(super) fn setting(value: &Value) -> Option<TokenStream> {
    Some(match value {
        Value::Constant(code) => quote_spanned!(at(code)=> const { #code }),
        Value::Flag(flag) => quote!(#flag),
        Value::Number(number) => quote!(#number),
        Value::Share(share) => quote!(#share),
        Value::Duration(value) => duration(*value),
        Value::Jitter(value) => jitter(*value),
        Value::Refresh(mode) => {
            let mode = format_ident!("{}", format!("{mode:?}"));
            quote!(::cache_core::Refresh::#mode)
        }
        _ => return None,
    })
}

fn duration(value: Duration) -> TokenStream {
    let (seconds, nanos) = (value.as_secs(), value.subsec_nanos());
    quote!(__cache::Duration::new(#seconds, #nanos))
}

fn jitter(value: Jitter) -> TokenStream {
    let (direction, spread) = match value {
        Jitter::None => return quote!(::cache_core::Jitter::None),
        Jitter::Shorten(spread) => (quote!(Shorten), spread),
        Jitter::Lengthen(spread) => (quote!(Lengthen), spread),
        Jitter::Around(spread) => (quote!(Around), spread),
    };
    let spread = match spread {
        Spread::Ratio(ratio) => quote!(Ratio(#ratio)),
        Spread::Fixed(width) => {
            let width = duration(width);
            quote!(Fixed(#width))
        }
    };
    quote!(::cache_core::Jitter::#direction(::cache_core::Spread::#spread))
}
