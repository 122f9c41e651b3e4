//! The dialect of Jinja that transformers sets up.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, Value};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::failure::failure;
use super::tojson::tojson;

pub const TEMPLATE: &str = "chat";
/// Published templates take a few hundred for each message. Making 64 bytes is a step too, so this bounds memory.
pub const MOST_STEPS: u64 = 5_000_000;

pub fn with_template(source: &str) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MOST_STEPS));
    environment.set_unknown_method_callback(unknown_method_callback);
    environment.add_filter("tojson", tojson);
    // Templates ask this of `tools`, and minijinja's own test is true of none.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(failure(message)));
    environment.add_function("strftime_now", strftime_now);
    environment.add_global("tools", ());
    environment.add_global("documents", ());
    environment.add_template_owned(TEMPLATE, without_generation_tags(&source.replace("\r\n", "\n")))?;
    Ok(environment)
}

fn strftime_now(format: &str) -> Result<String, Error> {
    jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(failure)
}

/// `{% generation %}` writes its body in a scope of its own, as `{% with %}` does.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |tag: &str| {
        let name = tag.split_once("%}").map(|(inside, _)| inside.trim_matches(['-', '+']).trim());
        match name {
            Some("generation" | "endgeneration") => tag.replacen("generation", "with", 1),
            _ => tag.to_owned(),
        }
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}
