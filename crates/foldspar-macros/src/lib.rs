//! foldspar's procedural macros. This crate is internal and may change in any release.

mod chain;
mod module;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Gives `Result<Tensor>` each public `&self` method of an `impl Tensor` block that returns a `Result`.
///
/// The methods go in a trait that the module exports without a name, so glob imports carry it to the prelude.
#[proc_macro_attribute]
pub fn chain(_: TokenStream, block: TokenStream) -> TokenStream {
    chain::expand(&parse_macro_input!(block)).into()
}

/// Implements `Module` for a struct, by visiting each field under its name. `#[module(skip)]` leaves a field out.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(item: TokenStream) -> TokenStream {
    module::expand(parse_macro_input!(item)).unwrap_or_else(syn::Error::into_compile_error).into()
}
