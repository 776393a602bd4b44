//! `#[enqueue(outbox, transaction)]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Error, Expr, FnArg, Ident, ItemFn, Pat, Result, ReturnType, Signature, Token, Type};

const USAGE: &str = "expected the outbox and the transaction's parameter, as in \
                     #[stormbox::enqueue(self.outbox, transaction)]";

pub fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let (outbox, transaction) =
        parse_arguments.parse2(arguments).map_err(|error| Error::new(error.span(), USAGE))?;
    let ItemFn { attrs, vis, sig, block } = syn::parse2(item).map_err(|error| {
        Error::new(error.span(), "#[enqueue] goes on an `async fn` with a body")
    })?;
    if sig.asyncness.is_none() {
        let rule = "#[enqueue] needs an `async fn`, outside any #[async_trait]";
        return Err(Error::new_spanned(sig.fn_token, rule));
    }
    let ReturnType::Type(_, output) = &sig.output else {
        let rule = "#[enqueue] needs a function that returns a `Result` with a message in it";
        return Err(Error::new_spanned(&sig.ident, rule));
    };
    check_parameter(&sig, &transaction)?;

    let [own_outbox, result] =
        ["outbox", "result"].map(|name| Ident::new(name, Span::mixed_site()));
    let statements = &block.stmts;
    // An error about the message's or the error's type then points at the signature.
    let enqueue = quote_spanned! {output.span()=>
        <#output as ::stormbox::EnqueueOk>::enqueue_ok(#result, &#own_outbox, #transaction).await
    };
    Ok(quote! {
        #(#attrs)* #vis #sig {
            let #own_outbox = ::stormbox::Outbox::clone(&#outbox);
            let #result: #output = {
                #[allow(unused_variables)]
                let #transaction = &mut *#transaction;
                async {
                    // Never taken. It gives the body's `return` and `?` the function's type.
                    if let ::core::option::Option::Some(#result) = ::core::option::Option::None::<#output> {
                        return #result;
                    }
                    #(#statements)*
                }
                .await
            };
            #enqueue
        }
    })
}

fn parse_arguments(input: ParseStream) -> Result<(Expr, Ident)> {
    let (outbox, _, transaction) = (input.parse()?, input.parse::<Token![,]>()?, input.parse()?);
    input.parse::<Option<Token![,]>>()?;
    Ok((outbox, transaction))
}

/// A transaction that the function owned would have ended before the enqueue.
fn check_parameter(signature: &Signature, name: &Ident) -> Result<()> {
    let parameter = signature.inputs.iter().find_map(|input| match input {
        FnArg::Typed(it) if matches!(&*it.pat, Pat::Ident(pat) if pat.ident == *name) => Some(it),
        _ => None,
    });
    match parameter.map(|parameter| crate::ungrouped(&parameter.ty)) {
        Some(Type::Reference(reference)) if reference.mutability.is_some() => Ok(()),
        Some(other) => Err(Error::new_spanned(
            other,
            format!("`{name}` must be a `&mut` to a transaction that the caller commits"),
        )),
        None => Err(Error::new_spanned(name, format!("the function has no parameter `{name}`"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_misuse_is_named() {
        let (usual, good) = (
            quote!(outbox, tx),
            quote!(
                async fn f(tx: &mut C) -> R {}
            ),
        );
        assert!(expand(usual.clone(), good.clone()).is_ok());
        for (arguments, item, expected) in [
            (&quote!(), &good, "expected the outbox and the transaction"),
            (&quote!(outbox, &mut tx), &good, "expected the outbox and the transaction"),
            (&quote!(outbox, other), &good, "no parameter `other`"),
            (
                &usual,
                &quote!(
                    struct S;
                ),
                "goes on an `async fn`",
            ),
            (
                &usual,
                &quote!(
                    fn f(tx: &mut C) -> R {}
                ),
                "needs an `async fn`",
            ),
            (
                &usual,
                &quote!(
                    async fn f(tx: &mut C) {}
                ),
                "returns a `Result`",
            ),
            (
                &usual,
                &quote!(
                    async fn f(tx: &Pool) -> R {}
                ),
                "must be a `&mut` to a transaction",
            ),
            (
                &usual,
                &quote!(
                    async fn f(tx: Tx) -> R {}
                ),
                "that the caller commits",
            ),
        ] {
            let error = expand(arguments.clone(), item.clone()).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
