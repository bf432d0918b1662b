//! What the compiler is asked about the function's result.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{GenericArgument, Ident, Path, PathArguments, Type};

use super::expansion::{Expansion, at, bare, local};
use crate::function::ungrouped;
use crate::options::Name;

impl Expansion<'_> {
    pub(super) fn returns(self) -> TokenStream {
        let output = self.output();
        let Some(error) = self.options.code(Name::NotFound).map(bare) else {
            return quote!((&&&&__cache::Probe::<#output>::new()).returns());
        };
        let [returned, value] = ["returned", "value"].map(local);
        let method = Ident::new("with_not_found", at(error));
        quote!(__cache::Probe::<#output>::new().#method(
            |#returned| match #returned {
                __cache::Ok(#value) => __cache::Ok(__cache::Some(#value)),
                __cache::Err(#error) => __cache::Ok(__cache::None),
                #[allow(unreachable_patterns)]
                #returned => __cache::Err(#returned),
            },
            |#value| #value.ok_or(#error),
        ))
    }

    pub(super) fn holding(self) -> TokenStream {
        let output = self.output();
        quote!((&&&__cache::Probe::<#output>::new()).holding())
    }

    /// How the value is cached. `holder` has a method that probes the value's type.
    pub(super) fn access(self, holder: &Ident) -> TokenStream {
        let (mut form, span) = (local("form"), at(&self.function.output));
        form.set_span(form.span().located_at(span));
        let [cached, measure] = ["cached", "measure"].map(local);
        let mut probed = quote!((&&&&#holder.value()).form());
        if let Some((json, inner)) = json_in(&self.function.output) {
            // The inner import hides the outer one only if `Json` has a constructor.
            probed = quote!({
                #[allow(unused_imports)]
                use __cache::no_constructor as __Json;
                {
                    #[allow(unused_imports)]
                    use #json as __Json;
                    let __constructor = __cache::Constructed(
                        |__value| __Json::<#inner>(__cache::copy(__value)),
                        |__value| __Json::<#inner>(__cache::take(__value)),
                    );
                    __cache::WithConstructor(#probed, __constructor).chosen_form()
                }
            });
        }
        let measured = quote!(let #measure = (&&&#cached).measure(););
        let views = quote!(__cache::Views {
            debug: (&&#cached).value_debug(),
            equal: (&&#cached).value_equal(),
            hash: (&&#cached).value_hash(),
        });
        let access = match self.typed_cache(&self.function.output) {
            Some(cache) => {
                quote_spanned!(span=> #cache.value(&#form); #measured #form.typed(#measure).viewed(#views))
            }
            None if self.options.has(Name::Local) => {
                quote_spanned!(span=> #measured #form.local(#measure, #views))
            }
            None => quote_spanned!(span=> #form.portable().viewed(#views)),
        };
        quote!({
            let #form = #probed;
            let #cached = #form.cached();
            #access
        })
    }

    pub(super) fn call(self) -> TokenStream {
        let name = local("returns");
        let (returns, access, holding) = (self.returns(), self.access(&name), self.holding());
        quote!({
            let #name = #returns;
            __cache::Call { returns: #name, access: #access, holding: #holding }
        })
    }
}

/// The path and the argument of a `Json<T>` that is the function's value.
///
/// actix's has no `From` impl, so it can be built only through its name.
fn json_in(ty: &Type) -> Option<(Path, &Type)> {
    let Type::Path(ty) = ungrouped(ty) else { return None };
    let last = ty.path.segments.last().filter(|_| ty.qself.is_none())?;
    let PathArguments::AngleBracketed(generics) = &last.arguments else { return None };
    let argument = |at| match generics.args.iter().nth(at)? {
        GenericArgument::Type(argument) => Some(argument),
        _ => None,
    };
    match &*last.ident.to_string() {
        "Json" if generics.args.len() == 1 && ty.path.segments[0].ident != "Self" => {
            let mut json = ty.path.clone();
            json.segments.last_mut()?.arguments = PathArguments::None;
            Some((json, argument(0)?))
        }
        "HashMap" | "BTreeMap" => json_in(argument(1)?),
        name if name == "Option" || name.ends_with("Result") => json_in(argument(0)?),
        _ => None,
    }
}
