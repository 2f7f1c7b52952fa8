//! Lets tensor methods chain on a `Result<Tensor>`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{FnArg, ImplItem, ItemImpl, ReturnType, Signature, Type, Visibility, parse_quote};

pub fn expand(block: &ItemImpl) -> TokenStream {
    let mut signatures: Vec<Signature> = block.items.iter().filter_map(chainable).cloned().collect();
    let Some(first) = signatures.first() else {
        return quote!(#block);
    };
    let module = format_ident!("chain_{}", first.ident);
    let calls: Vec<_> = signatures
        .iter_mut()
        .map(|signature| {
            signature.inputs[0] = parse_quote!(self);
            let name = &signature.ident;
            let arguments = signature.inputs.iter().filter_map(|input| match input {
                FnArg::Typed(argument) => Some(&argument.pat),
                FnArg::Receiver(_) => None,
            });
            let types = signature.generics.type_params().map(|parameter| &parameter.ident);
            let consts = signature.generics.const_params().map(|parameter| &parameter.ident);
            quote!(self?.#name::<#(#types,)* #(#consts),*>(#(#arguments),*))
        })
        .collect();
    quote! {
        #block

        mod #module {
            use super::*;

            #[doc(hidden)]
            #[allow(clippy::wrong_self_convention, clippy::too_many_arguments)]
            pub trait Chain: crate::tensor::Sealed {
                #(#signatures;)*
            }

            impl Chain for crate::Result<crate::Tensor> {
                #(#[inline] #signatures { #calls })*
            }
        }

        #[doc(hidden)]
        pub use #module::Chain as _;
    }
}

fn chainable(item: &ImplItem) -> Option<&Signature> {
    let ImplItem::Fn(function) = item else { return None };
    let ReturnType::Type(_, output) = &function.sig.output else { return None };
    let Type::Path(output) = &**output else { return None };
    let receiver = function.sig.receiver()?;
    let chains = matches!(function.vis, Visibility::Public(_))
        && function.sig.unsafety.is_none()
        && receiver.reference.is_some()
        && receiver.mutability.is_none()
        && output.path.segments.last()?.ident == "Result";
    chains.then_some(&function.sig)
}
