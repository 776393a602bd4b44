//! The macros of `stormbox`, which exports and documents them.

mod enqueue;
mod message;

use proc_macro::TokenStream;

// Their rustdoc is in `stormbox`, where its examples can compile.
#[proc_macro_derive(Message, attributes(message, key))]
pub fn derive_message(item: TokenStream) -> TokenStream {
    message::expand(item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[proc_macro_attribute]
pub fn enqueue(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    // The item stays, so that its callers add no errors of their own.
    let with_item = |error: syn::Error| [error.into_compile_error(), item.clone()];
    let expanded = enqueue::expand(arguments.into(), item.clone());
    expanded.unwrap_or_else(|error| with_item(error).into_iter().collect()).into()
}

/// A type that came through `macro_rules` is wrapped in an invisible group.
fn ungrouped(written: &syn::Type) -> &syn::Type {
    match written {
        syn::Type::Group(group) => ungrouped(&group.elem),
        _ => written,
    }
}
