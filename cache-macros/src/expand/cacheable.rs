use proc_macro2::TokenStream;
use quote::quote;
use syn::parse_quote;

use super::captures::Captured;
use super::expansion::{Expansion, local};
use crate::options::Name;

impl Expansion<'_> {
    pub(super) fn cacheable(self) -> TokenStream {
        let [call, rest, hit, check] = ["call", "rest", "hit", "check"].map(local);
        let (key, checks) = match self.options.code(Name::Key) {
            Some(given) => (self.encoded_key(given), self.left_out_checks()),
            None => {
                let names = self.function.arguments.iter().map(|argument| &argument.name);
                let parts = names.filter(|name| !self.options.skipped().contains(name));
                let span = self.function.item.sig.paren_token.span.join();
                (self.encoded_key(&syn::parse_quote_spanned!(span=> (#(#parts,)*))), quote!())
            }
        };
        let (site, manager) = (self.site(), self.manager());
        let has_labels = self.options.has(Name::Tags) || self.options.has(Name::Group);
        let labels = if has_labels { self.labels(Name::Tags) } else { quote!(__cache::NO_LABELS) };
        let begin = self.conditional(
            &quote! {
                match __cache::Call::begin(#call, #site, #manager, &#key, &#labels) {
                    __cache::Break(#hit) => return #hit,
                    __cache::Continue(#rest) => #rest,
                }
            },
            &quote!(__cache::Continuation::UNCACHED),
        );
        let (for_options, options) = self.result_closure(&quote!(#call()));
        let (for_stale_when, stale_when) = self.error_closure(Name::StaleWhen);
        let run = if self.options.is_background() {
            let compare =
                self.conditional(&quote!(#check.compare(#manager, &#key, &#labels);), &quote!());
            let Captured { copies, code } = self.detach_body(parse_quote! {
                if #check.begin() {
                    #compare
                    #check.end().await;
                }
            });
            quote! {
                #call().run_detachable(#rest, move || {
                    #for_options
                    #for_stale_when
                    #copies
                    (move |mut #check: __cache::KeyCheck| async move #code, #options, #stale_when)
                })
                .await
            }
        } else {
            let body = self.typed(&self.function.body);
            quote! {
                #for_options
                #for_stale_when
                __cache::Run::new(#call as fn() -> _, #rest, async move { #body }, #options, #stale_when).await
            }
        };
        let types = self.call();
        quote! {
            #checks
            let #call = || #types;

            let #rest = #begin;
            #run
        }
    }
}
