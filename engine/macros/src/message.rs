//! `#[derive(Message)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::meta::ParseNestedMeta;
use syn::parse::Parse;
use syn::spanned::Spanned;
use syn::{
    Data, DeriveInput, Error, Fields, GenericArgument, LitStr, PathArguments, Result, Type,
    WherePredicate, parse_quote,
};

use crate::ungrouped;

/// As `Envelope::NAME_BYTES_MAX`.
const NAME_BYTES_MAX: usize = 255;

pub fn expand(item: TokenStream) -> Result<TokenStream> {
    let mut item: DeriveInput = syn::parse2(item)?;
    let (mut topic, mut kind, mut codec) = (None, None, None);
    for attribute in &item.attrs {
        if attribute.path().is_ident("key") {
            return Err(Error::new_spanned(attribute, "#[key] goes on a field"));
        }
        if attribute.path().is_ident("message") {
            attribute.parse_nested_meta(|meta| match meta.path.get_ident() {
                Some(name) if name == "topic" => set_once(&mut topic, &meta),
                Some(name) if name == "kind" => set_once(&mut kind, &meta),
                Some(name) if name == "codec" => set_once(&mut codec, &meta),
                Some(name) if name == "key" => Err(meta.error("mark the key's field with #[key]")),
                _ => Err(meta.error("expected `topic`, `kind` or `codec`")),
            })?;
        }
    }
    let (topic, kind) = (name(&item, "topic", topic)?, name(&item, "kind", kind)?);
    let span = item.ident.span();
    let codec: Type = codec.unwrap_or_else(|| syn::parse_quote_spanned!(span=> ::stormbox::Json));
    let (arms, keys): (Vec<_>, Vec<_>) = key_arms(&item)?.into_iter().unzip();

    if !item.generics.params.is_empty() {
        let bounds = &mut item.generics.make_where_clause().predicates;
        bounds.push(parse_quote!(#codec: ::stormbox::Codec<Self>));
        bounds.extend(
            keys.iter().map(|key| -> WherePredicate { parse_quote!(#key: ::core::fmt::Display) }),
        );
    }
    let rest = arms.is_empty().then(|| quote!(_ => ::core::option::Option::None));
    let (name, (parameters, arguments, bounds)) = (&item.ident, item.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::stormbox::Message for #name #arguments #bounds {
            const TOPIC: &'static str = #topic;
            const KIND: &'static str = #kind;
            type Codec = #codec;

            fn key(&self) -> ::core::option::Option<::std::string::String> {
                match self { #(#arms,)* #rest }
            }
        }
    })
}

fn set_once<T: Parse>(slot: &mut Option<T>, meta: &ParseNestedMeta) -> Result<()> {
    match slot.replace(meta.value()?.parse()?) {
        Some(_) => Err(meta.error("this is given twice")),
        None => Ok(()),
    }
}

/// There is no default, since renaming a type must not change what is sent.
fn name(item: &DeriveInput, part: &str, given: Option<LitStr>) -> Result<LitStr> {
    let missing = format!(r#"a message needs a {part}: add #[message({part} = "...")]"#);
    let given = given.ok_or_else(|| Error::new_spanned(&item.ident, missing))?;
    let text = given.value();
    if !(1..=NAME_BYTES_MAX).contains(&text.len()) || text.contains('\0') {
        let rule = format!("a {part} has 1 to {NAME_BYTES_MAX} bytes, and no NUL");
        return Err(Error::new_spanned(given, rule));
    }
    Ok(given)
}

/// Each variant's arm of the match and its key's type, or nothing if the message has no key.
fn key_arms(item: &DeriveInput) -> Result<Vec<(TokenStream, Type)>> {
    let shapes: Vec<_> = match &item.data {
        Data::Struct(data) => vec![(quote!(Self), &item.ident, &data.fields)],
        Data::Enum(data) => (data.variants.iter())
            .map(|syn::Variant { ident, fields, .. }| (quote!(Self::#ident), ident, fields))
            .collect(),
        Data::Union(_) => {
            return Err(Error::new_spanned(&item.ident, "a message is a struct or an enum"));
        }
    };
    let arms = shapes.iter().map(|(path, _, fields)| key_arm(path, fields));
    let arms = arms.collect::<Result<Vec<_>>>()?;
    match arms.iter().position(Option::is_none) {
        Some(keyless) if arms.iter().any(Option::is_some) => Err(Error::new_spanned(
            shapes[keyless].1,
            "this variant has no #[key], so it could pass the variants that have one",
        )),
        _ => Ok(arms.into_iter().flatten().collect()),
    }
}

fn key_arm(path: &TokenStream, fields: &Fields) -> Result<Option<(TokenStream, Type)>> {
    let mut arm = None;
    for (member, field) in fields.members().zip(fields) {
        for attribute in &field.attrs {
            if attribute.path().is_ident("message") {
                return Err(Error::new_spanned(attribute, "a field takes only #[key]"));
            }
            if !attribute.path().is_ident("key") {
                continue;
            }
            attribute.meta.require_path_only()?;
            let (key, value) = match inside_option(&field.ty) {
                Some(inner) => (inner, quote!(key.as_ref())),
                None => (&field.ty, quote!(::core::option::Option::Some(key))),
            };
            // An error about `Display` then points at the field.
            let text = quote_spanned!(key.span()=> #value.map(<#key as ::std::string::ToString>::to_string));
            let own = (quote!(#path { #member: key, .. } => #text), key.clone());
            if arm.replace(own).is_some() {
                return Err(Error::new_spanned(attribute, "a message has one #[key] at most"));
            }
        }
    }
    Ok(arm)
}

fn inside_option(field: &Type) -> Option<&Type> {
    let Type::Path(field) = ungrouped(field) else { return None };
    let option = field.path.segments.last().filter(|last| last.ident == "Option")?;
    let PathArguments::AngleBracketed(inside) = &option.arguments else { return None };
    let GenericArgument::Type(inner) = inside.args.first()? else { return None };
    Some(inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_misuse_is_named() {
        let named = quote!(#[message(topic = "t", kind = "k")]);
        let long = "t".repeat(256);
        for (item, expected) in [
            (
                quote!(
                    struct M;
                ),
                r#"needs a topic: add #[message(topic = "...")]"#,
            ),
            (
                quote!(
                    #[message(topic = "t")]
                    struct M;
                ),
                "needs a kind",
            ),
            (
                quote!(
                    #[message(topic = "", kind = "k")]
                    struct M;
                ),
                "a topic has 1 to 255 bytes",
            ),
            (
                quote!(
                    #[message(topic = #long, kind = "k")]
                    struct M;
                ),
                "a topic has 1 to 255",
            ),
            (
                quote!(
                    #[message(topic = t, kind = "k")]
                    struct M;
                ),
                "expected string literal",
            ),
            (
                quote!(
                    #[message(subject = "t")]
                    struct M;
                ),
                "expected `topic`, `kind` or `codec`",
            ),
            (
                quote!(
                    #[message(key = "id")]
                    struct M;
                ),
                "mark the key's field with #[key]",
            ),
            (quote!(#named #[message(kind = "k")] struct M;), "given twice"),
            (quote!(#named #[key] struct M;), "#[key] goes on a field"),
            (quote!(#named struct M(#[message(key)] u8);), "a field takes only #[key]"),
            (quote!(#named struct M(#[key] u8, #[key] u8);), "one #[key] at most"),
            (quote!(#named enum M { A(#[key] u8), B }), "this variant has no #[key]"),
            (quote!(#named union M { a: u8 }), "a struct or an enum"),
        ] {
            let error = expand(item).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
