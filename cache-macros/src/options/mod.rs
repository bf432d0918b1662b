//! Parses what stands between an attribute's parentheses.

mod name;

use std::time::Duration;

use cache_syntax::{Jitter, Refresh, SyntaxError};
use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Pat, Path, Result, Token};

pub(crate) use self::name::{Name, nearest};
use crate::attribute::Attribute;
use crate::function::Function;
use crate::mentions;

pub(crate) struct Options {
    pub(crate) attribute: Attribute,
    pub(crate) given: Vec<Given>,
    /// The parameter of a batch's `key` closure.
    pub(crate) element: Option<Pat>,
}

pub(crate) struct Given {
    pub(crate) name: Name,
    /// Of the option's name.
    pub(crate) span: Span,
    pub(crate) value: Value,
}

pub(crate) enum Value {
    Text(String),
    Code(Box<Expr>),
    /// A constant expression, in place of a literal.
    Constant(Box<Expr>),
    /// The `static` that `cache` names.
    Path(Path),
    Names(Vec<Ident>),
    Flag(bool),
    Number(u32),
    Share(f64),
    Duration(Duration),
    Jitter(Jitter),
    Refresh(Refresh),
}

impl Options {
    pub(crate) fn parse(
        attribute: Attribute,
        tokens: TokenStream,
        function: &Function,
    ) -> Result<Self> {
        let mut options = Self { attribute, given: Vec::new(), element: None };
        let parse_all = |input: ParseStream<'_>| {
            while !input.is_empty() {
                options.parse_one(input, function)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(())
        };
        parse_all.parse2(tokens)?;
        Ok(options)
    }

    fn parse_one(&mut self, input: ParseStream<'_>, function: &Function) -> Result<()> {
        let written = Ident::parse_any(input).map_err(|error| {
            Error::new(error.span(), "expected an option, such as `name = \"products\"`")
        })?;
        let (name, span) = (Name::parse(&written, self.attribute)?, written.span());
        if self.get(name).is_some() {
            return Err(Error::new(span, format!("{name} is given twice; remove one")));
        }
        let mut value = parse_value(name, span, input, function)?;
        if let (Attribute::Batch, Name::Key, Value::Code(key)) = (self.attribute, name, &mut value)
        {
            let (element, body) = match &**key {
                Expr::Closure(closure) if closure.inputs.len() == 1 => {
                    (closure.inputs[0].clone(), closure.body.clone())
                }
                other => {
                    let message = "a batch's key is a closure, like `key = |id| (tenant, id)`";
                    return Err(Error::new_spanned(other, message));
                }
            };
            (self.element, *key) = (Some(element), body);
        }
        self.given.push(Given { name, span, value });
        Ok(())
    }

    pub(crate) fn get(&self, name: Name) -> Option<&Given> {
        self.given.iter().find(|given| given.name == name)
    }

    /// The option, unless it is absent or a flag that is off.
    pub(crate) fn active(&self, name: Name) -> Option<&Given> {
        self.get(name).filter(|given| !matches!(given.value, Value::Flag(false)))
    }

    pub(crate) fn has(&self, name: Name) -> bool {
        self.active(name).is_some()
    }

    pub(crate) fn typed_cache(&self) -> Option<&Path> {
        let Value::Path(path) = self.value(Name::Typed)? else { return None };
        Some(path)
    }

    pub(crate) fn code(&self, name: Name) -> Option<&Expr> {
        let Value::Code(code) = self.value(name)? else { return None };
        Some(code)
    }

    pub(crate) fn duration(&self, name: Name) -> Option<Duration> {
        let Value::Duration(duration) = self.value(name)? else { return None };
        Some(*duration)
    }

    pub(crate) fn skipped(&self) -> &[Ident] {
        match self.value(Name::Skip) {
            Some(Value::Names(names)) => names,
            _ => &[],
        }
    }

    pub(crate) fn is_background(&self) -> bool {
        matches!(self.value(Name::Refresh), Some(Value::Refresh(Refresh::Background)))
    }

    pub(crate) fn value(&self, name: Name) -> Option<&Value> {
        self.get(name).map(|given| &given.value)
    }
}

fn parse_value(
    name: Name,
    span: Span,
    input: ParseStream<'_>,
    function: &Function,
) -> Result<Value> {
    use Name::*;

    let is_flag = matches!(name, Sync | Near | Local | Lossy | AllEntries | BeforeInvocation);
    if name == Skip {
        if !input.peek(syn::token::Paren) {
            return Err(Error::new(span, "write it like `skip(db, client)`"));
        }
        let names;
        syn::parenthesized!(names in input);
        return Ok(Value::Names(
            names.parse_terminated(Ident::parse_any, Token![,])?.into_iter().collect(),
        ));
    } else if is_flag && (input.is_empty() || input.peek(Token![,])) {
        return Ok(Value::Flag(true));
    } else if input.parse::<Token![=]>().is_err() {
        return Err(Error::new(span, format!("{name} needs a value: `{} = ..`", name.as_str())));
    }

    let mut expr = Expr::parse(input)?;
    while let Expr::Group(group) = expr {
        expr = *group.expr;
    }
    let literal = match &expr {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    };
    let expected = |what| Error::new_spanned(&expr, format!("{name} takes {what}"));
    let text = |example, parse: fn(&str) -> std::result::Result<Value, SyntaxError>| match literal {
        Some(Lit::Str(text)) => {
            parse(&text.value()).map_err(|error| Error::new(text.span(), error))
        }
        _ => Err(expected(format!("a string, like \"{example}\""))),
    };
    // A lower-case word is more likely a string without its quotes.
    let is_word = |ident: &Ident| ident.to_string().starts_with(char::is_lowercase);
    let is_constant = match &expr {
        Expr::Path(path) => !path.path.get_ident().is_some_and(is_word),
        _ => literal.is_none(),
    };
    let is_duration =
        matches!(name, Ttl | NoneTtl | Idle | StaleIfError | SoftTimeout | OutageTtl | ReplicaLag);
    match (name, literal) {
        _ if is_constant
            && (is_duration || matches!(name, Cache | Version | MaxLoads | Verify)) =>
        {
            Ok(Value::Constant(expr.into()))
        }
        (Typed, _) => match &expr {
            Expr::Path(path) if path.qself.is_none() => Ok(Value::Path(path.path.clone())),
            _ => Err(expected("the path of a `TypedCache`; for a string, use `name`".to_owned())),
        },
        (Cache, _) => text("products", |name| {
            cache_syntax::check_cache_name(name).map(|()| Value::Text(name.to_owned()))
        }),
        _ if is_duration => {
            text("1h 30m", |text| cache_syntax::parse_duration(text).map(Value::Duration))
        }
        (Jitter, _) => text("-10%", |text| text.parse().map(Value::Jitter)),
        (Refresh, _) => text("background", |text| text.parse().map(Value::Refresh)),
        (Verify, Some(Lit::Int(_) | Lit::Float(_))) => {
            let share = cache_syntax::parse_share(&expr.to_token_stream().to_string());
            share.map(Value::Share).map_err(|error| Error::new_spanned(&expr, error))
        }
        (Verify, _) => text("1%", |text| cache_syntax::parse_share(text).map(Value::Share)),
        (Version, Some(Lit::Int(number))) => number.base10_parse().map(Value::Number),
        (MaxLoads, Some(Lit::Int(number))) => match number.base10_parse()? {
            0 => Err(expected("a number from 1 up".to_owned())),
            number => Ok(Value::Number(number)),
        },
        (Version | MaxLoads, _) => Err(expected("a whole number".to_owned())),
        (_, Some(Lit::Bool(flag))) if is_flag => Ok(Value::Flag(flag.value)),
        _ if is_flag => Err(expected("`true` or `false`".to_owned())),
        (_, Some(Lit::Str(quoted))) => Ok(Value::Code(unquote(name, quoted, function)?.into())),
        _ => Ok(Value::Code(expr.into())),
    }
}

fn unquote(name: Name, quoted: &LitStr, function: &Function) -> Result<Expr> {
    let code = quoted.parse().map(|tokens| mentions::resolve_at_arguments(tokens, function));
    code.and_then(syn::parse2).map_err(|_| {
        let (text, option) = (quoted.value(), name.as_str());
        let fix = match name {
            _ if text.starts_with('#') => "name arguments without `#`".to_owned(),
            Name::Tags | Name::ResultTags => {
                format!("for the text itself, write `{option} = [{text:?}]`")
            }
            _ => format!("for the text itself, write `{option} = ({text:?})`"),
        };
        Error::new(quoted.span(), format!("a quoted {name} is Rust code, and this is not; {fix}"))
    })
}
