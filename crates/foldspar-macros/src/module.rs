//! Derives `Module`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Field, ItemStruct, Member, Result, parse_quote};

pub fn expand(mut item: ItemStruct) -> Result<TokenStream> {
    let mut visits = Vec::new();
    let is_generic = item.generics.type_params().next().is_some();
    for (field, member) in item.fields.iter().zip(item.fields.members()) {
        if is_skipped(field)? {
            continue;
        }
        if is_generic {
            let field_type = &field.ty;
            item.generics
                .make_where_clause()
                .predicates
                .push(parse_quote!(#field_type: ::foldspar::nn::Module));
        }
        let name = match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        };
        visits.push(quote!(visitor.child(#name, &self.#member);));
    }
    let (name, (generics, arguments, bounds)) = (&item.ident, item.generics.split_for_impl());
    Ok(quote! {
        impl #generics ::foldspar::nn::Module for #name #arguments #bounds {
            #[allow(unused_variables)]
            fn visit(&self, visitor: &mut ::foldspar::nn::Visitor<'_>) {
                #(#visits)*
            }
        }
    })
}

fn is_skipped(field: &Field) -> Result<bool> {
    let mut skipped = false;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            skipped = option.path.is_ident("skip");
            if skipped { Ok(()) } else { Err(option.error("the only option is `skip`")) }
        })?;
    }
    Ok(skipped)
}
