//! Checks options against each other and against the function. Each error gives the fix.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::Parser;
use syn::{Error, Expr, GenericParam, Ident, Pat, Result, Type};

use crate::attribute::Attribute;
use crate::function::{Function, Passing, ungrouped};
use crate::mentions;
use crate::options::{Name, Options, Value, nearest};

#[rustfmt::skip]
const CONFLICTS: [(Name, Name, &str); 8] = [
    (Name::Typed, Name::Cache, "a `TypedCache` has its own name; remove `name`"),
    (Name::Typed, Name::Version, "give it to the `TypedCache`, with `.version(..)`"),
    (Name::Typed, Name::Local, "give it to the `TypedCache`, with `.local(true)`"),
    (Name::Key, Name::AllEntries, "`all_entries` evicts every key; remove one"),
    (Name::Keys, Name::AllEntries, "`all_entries` evicts every key; remove one"),
    (Name::Local, Name::Near, "a `local` value is in the process already; remove `near`"),
    (Name::TtlFrom, Name::StaleIfError, "nothing is served past `ttl_from`; remove one"),
    (Name::Group, Name::StaleIfError, "nothing is served past its group's end; remove one"),
];

pub(crate) fn check(options: &Options, function: &Function) -> Result<()> {
    check_required(options, function)?;
    check_conflicts(options, function)?;
    check_names(options, function)?;
    check_constants(options, function)?;
    if options.attribute != Attribute::Evict {
        check_output(function)?;
    }
    if options.is_background() {
        check_ownable(options, function)?;
    }
    Ok(())
}

fn check_required(options: &Options, function: &Function) -> Result<()> {
    let attribute = options.attribute;
    let selects =
        [Name::Key, Name::Keys, Name::AllEntries].into_iter().any(|name| options.has(name));
    let cache = options.get(Name::Cache).or(options.get(Name::Typed));
    let missing = match attribute {
        Attribute::Evict if !selects && options.has(Name::Tags) => {
            let Some(given) = cache else { return Ok(()) };
            let message = format!("`tags` evicts from every cache; remove {}", given.name);
            return Err(Error::new(given.span, message));
        }
        _ if cache.is_none() => "a cache: add `name = \"..\"`, or `cache = ..` for a `TypedCache`",
        Attribute::Evict if !selects => "`key = ..`, `keys = ..` or `all_entries = true`",
        Attribute::Put if !options.has(Name::Key) => "the entry's key: add `key = ..`",
        Attribute::Batch => return check_batch_keys(options, function),
        Attribute::Cacheable if !options.has(Name::Key) => return check_default_key(function),
        _ => return Ok(()),
    };
    Err(Error::new(Span::call_site(), format!("{attribute} needs {missing}")))
}

fn check_batch_keys(options: &Options, function: &Function) -> Result<()> {
    let Some(keys) = options.code(Name::Keys) else {
        let message = "`#[cacheable_batch]` needs the argument with the keys: add `keys = ..`";
        return Err(Error::new(Span::call_site(), message));
    };
    match keys {
        Expr::Path(path) if path.path.get_ident().is_some() => {
            check_is_argument(&path.path.segments[0].ident, function, "")
        }
        _ => Err(Error::new_spanned(keys, "`keys` names one argument, of type `&[K]` or `Vec<K>`")),
    }
}

fn check_default_key(function: &Function) -> Result<()> {
    if let Some(receiver) = function.receiver() {
        let message =
            "a method needs `key = ..`, with whatever part of `self` its result depends on";
        return Err(Error::new(receiver.name.span(), message));
    }
    if let Some(argument) = function.arguments.iter().find(|argument| argument.is_conditional) {
        let message = "a function with a `#[cfg]` argument needs `key = ..`";
        return Err(Error::new(argument.name.span(), message));
    }
    let mut generics = function.item.sig.generics.params.iter();
    let parameter = generics.find(|parameter| !matches!(parameter, GenericParam::Lifetime(_)));
    let mut types = function.arguments.iter().filter_map(|argument| argument.ty.as_ref());
    let generic = (parameter.map(ToTokens::to_token_stream)).or_else(|| {
        types.find(|ty| mentions::find(ty, "impl").is_some()).map(ToTokens::to_token_stream)
    });
    let message = "a generic function needs `key = ..`, which says what its result depends on";
    generic.map_or(Ok(()), |generic| Err(Error::new_spanned(generic, message)))
}

fn check_conflicts(options: &Options, function: &Function) -> Result<()> {
    for (first, second, fix) in CONFLICTS {
        if let (true, Some(given)) = (options.has(first), options.active(second)) {
            return Err(Error::new(given.span, format!("{second} conflicts with {first}: {fix}")));
        }
    }
    if let (Some(idle), Some(given)) = (options.duration(Name::Idle), options.get(Name::Idle)) {
        // The manager checks a lifetime that is not known here.
        let is_elsewhere = [Name::Ttl, Name::TtlFrom, Name::Typed].iter().any(|&n| options.has(n));
        let unknown = is_elsewhere.then_some(std::time::Duration::MAX);
        let ttl = options.duration(Name::Ttl).or(unknown).unwrap_or(cache_syntax::DEFAULT_TTL);
        cache_syntax::check_idle(idle, ttl).map_err(|error| Error::new(given.span, error))?;
    }
    let may_be_stale = options.has(Name::StaleIfError) || options.has(Name::Typed);
    if let (Some(given), false) = (options.get(Name::SoftTimeout), may_be_stale) {
        let message = "`soft_timeout` answers with a stale value; add `stale_if_error = \"..\"`";
        return Err(Error::new(given.span, message));
    }
    let attribute = options.attribute;
    for (later, written) in function.later_attributes() {
        let fix = match (attribute, later) {
            (Attribute::Evict, _) | (_, Attribute::Evict) | (Attribute::Put, Attribute::Put) => {
                continue;
            }
            (Attribute::Put, _) | (_, Attribute::Put) => {
                "a put always runs the body; use two functions"
            }
            _ => "an outer cache could keep what the inner one has evicted; keep one",
        };
        return Err(Error::new_spanned(
            written,
            format!("{later} conflicts with {attribute}: {fix}"),
        ));
    }
    Ok(())
}

fn check_names(options: &Options, function: &Function) -> Result<()> {
    for skipped in options.skipped() {
        check_is_argument(skipped, function, "")?;
        if options.code(Name::Key).is_some_and(|key| mentions::has(key, skipped)) {
            let message = format!("`{skipped}` is in both `key` and `skip`; remove it from one");
            return Err(Error::new(skipped.span(), message));
        }
    }
    for given in options.given.iter().filter(|given| given.name != Name::Manager) {
        let Value::Code(code) = &given.value else { continue };
        let (name, option) = (given.name, given.name.as_str());
        if let Some(result) = mentions::result(code, function) {
            check_may_read_result(name, &result, options)?;
        }
        if let Some(element) = options.element.as_ref().filter(|_| name == Name::StaleWhen)
            && let Some(root) = roots(code).into_iter().find(|root| mentions::has(element, root))
        {
            return Err(Error::new(
                root.span(),
                "`stale_when` is about the whole batch, not an element",
            ));
        }
        let is_error = |root: &Ident| root == "error" && name.reads_error();
        let is_element =
            |root: &Ident| options.element.iter().any(|element| mentions::has(element, root));
        for root in roots(code)
            .into_iter()
            .filter(|root| *root != "result" && !is_error(root) && !is_element(root))
        {
            let literal_hint = match name {
                _ if root == "error" => "; only `stale_when` and `unless_error` read it".to_owned(),
                Name::Key => "; for a single entry, write `key = ()`".to_owned(),
                Name::Tags => format!("; for the text itself, write `tags = [\"{root}\"]`"),
                Name::Group => format!("; for the text itself, write `{option} = (\"{root}\")`"),
                _ => String::new(),
            };
            check_is_argument(root, function, &literal_hint)?;
        }
    }
    Ok(())
}

/// These options become functions that capture nothing.
fn check_constants(options: &Options, function: &Function) -> Result<()> {
    let uses_argument =
        |code: &&Expr| function.arguments.iter().any(|a| mentions::has(code, &a.name));
    if let Some(code) = options.code(Name::ElementKey)
        && (uses_argument(&code) || mentions::find(code, "result").is_none())
    {
        let message =
            "`element_key` reads only `result`, one item of the `Vec`: `element_key = result.id`";
        return Err(Error::new_spanned(code, message));
    }
    if let Some(code) = options.code(Name::NotFound)
        && (uses_argument(&code) || Pat::parse_single.parse2(code.to_token_stream()).is_err())
    {
        let message = "`not_found` takes an error that is the same for every call and can be \
            matched, like `AppError::NotFound`; otherwise return `Result<Option<T>, E>`";
        return Err(Error::new_spanned(code, message));
    }
    Ok(())
}

fn check_may_read_result(name: Name, result: &Ident, options: &Options) -> Result<()> {
    let message = match (options.attribute, name) {
        (_, Name::Unless | Name::TtlFrom | Name::ResultTags | Name::ElementKey)
        | (Attribute::Put, Name::Key) => {
            return Ok(());
        }
        _ if name.reads_error() => format!("{name} is about a failure; read `error`"),
        (Attribute::Evict, Name::Key | Name::Keys | Name::Tags) => {
            if !options.has(Name::BeforeInvocation) {
                return Ok(());
            }
            "there is no `result` before the body; remove `before_invocation`".to_owned()
        }
        (Attribute::Evict, _) | (_, Name::Key | Name::Keys | Name::Group | Name::Manager) => {
            format!("{name} is needed before the body runs, so it can use only arguments")
        }
        (_, Name::Tags) => "`tags` is needed before the body runs; use `result_tags`".to_owned(),
        _ => format!("{name} is needed before the body runs; use `unless`"),
    };
    Err(Error::new(result.span(), message))
}

fn check_is_argument(name: &Ident, function: &Function, hint: &str) -> Result<()> {
    if function.argument(name).is_some() {
        return Ok(());
    }
    let arguments = function.arguments.iter().map(|argument| argument.name.to_string());
    let hint = match nearest(&name.to_string(), arguments) {
        Some(nearest) => format!("; did you mean `{nearest}`?"),
        None => hint.to_owned(),
    };
    let function = &function.item.sig.ident;
    Err(Error::new(name.span(), format!("`{function}` has no argument `{name}`{hint}")))
}

/// The names in `code` that can only be variables.
fn roots(code: &Expr) -> Vec<&Ident> {
    match code {
        Expr::Path(path) => {
            let is_variable = |name: &&Ident| name.to_string().starts_with(char::is_lowercase);
            path.path.get_ident().filter(is_variable).into_iter().collect()
        }
        Expr::Tuple(tuple) => tuple.elems.iter().flat_map(roots).collect(),
        Expr::Array(array) => array.elems.iter().flat_map(roots).collect(),
        Expr::Binary(binary) => {
            [&*binary.left, &binary.right].into_iter().flat_map(roots).collect()
        }
        Expr::Field(field) => roots(&field.base),
        Expr::MethodCall(call) => roots(&call.receiver),
        Expr::Paren(paren) => roots(&paren.expr),
        Expr::Reference(reference) => roots(&reference.expr),
        Expr::Unary(unary) => roots(&unary.expr),
        _ => Vec::new(),
    }
}

fn check_output(function: &Function) -> Result<()> {
    let output = ungrouped(&function.output);
    let mut parameters = function.item.sig.generics.type_params();
    let message = match output {
        Type::Path(ty) if parameters.any(|parameter| ty.path.is_ident(&parameter.ident)) => {
            "a bare type parameter could be a `Result`, and its `Err` would be cached; \
             return `Option<T>` or `Result<T, E>`"
        }
        Type::ImplTrait(_) => "an `impl Trait` value cannot be stored; name the type",
        _ => return Ok(()),
    };
    Err(Error::new_spanned(output, message))
}

fn check_ownable(options: &Options, function: &Function) -> Result<()> {
    if let (Attribute::Batch, Some(given)) = (options.attribute, options.get(Name::Refresh)) {
        let message = "a batch refreshes along with its misses; use \"inline\" or \"off\"";
        return Err(Error::new(given.span, message));
    }
    for argument in &function.arguments {
        let name = &argument.name;
        let owned_part = argument.ty.as_ref().map(|ty| match ungrouped(ty) {
            Type::Reference(reference) => reference.elem.to_token_stream(),
            ty => ty.to_token_stream(),
        });
        let fix = if argument.passing == Passing::Exclusive {
            "is borrowed mutably; borrow it with `&`"
        } else if owned_part.is_some_and(borrows) {
            "has a borrow inside its type; take an owned type"
        } else {
            continue;
        };
        let message = format!(
            "a background refresh needs its own copy of `{name}`, which {fix}, \
             or use `refresh = \"inline\"`"
        );
        return Err(Error::new(name.span(), message));
    }
    Ok(())
}

/// Whether a type has a reference or a lifetime in it, other than `'static`.
fn borrows(ty: TokenStream) -> bool {
    let tokens: Vec<_> = ty.into_iter().collect();
    let text = |at: usize| tokens.get(at).map(ToString::to_string).unwrap_or_default();
    tokens.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Group(group) => borrows(group.stream()),
        TokenTree::Punct(punct) if punct.as_char() == '&' => text(at + 1) != "'",
        TokenTree::Punct(punct) if punct.as_char() == '\'' => text(at + 1) != "static",
        _ => false,
    })
}
