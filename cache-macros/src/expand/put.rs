use proc_macro2::TokenStream;
use quote::quote;

use super::{Expansion, key, local};
use crate::options::Name;

impl Expansion<'_> {
    pub(super) fn put(self) -> TokenStream {
        let [call, put] = ["call", "put"].map(local);
        let key = self.options.code(Name::Key).map(key);
        let (site, manager, labels) = (self.site(), self.manager(), self.labels(Name::Tags));
        let arm = quote!(#call.arm_put(#site, #manager, &#key, #labels));
        let arm = self.conditional(&arm, &quote!(__cache::None));
        let (judged, judge) = self.judge(&call);
        let (types, body) = (self.call(), self.typed(&self.function.body));
        quote! {
            let #call = #types;
            let #put = #arm;
            #judged
            #call.run_put(#put, move || async move { #body }, #judge).await
        }
    }
}
