//! The names in `reward_funcs`, as pistar's rewards.

use std::path::Path;

use anyhow::{Result, bail};

/// The functions of TRL and of open-r1 that pistar has too.
const WELL_KNOWN: [(&str, &str); 6] = [
    ("accuracy_reward", "math"),
    ("accuracy", "math"),
    ("think_format_reward", "think_format"),
    ("format", "think_answer_format"),
    ("tag_count", "tag_count"),
    ("math", "math"),
];

/// TRL names a function of its own, or a module's by its dotted path.
pub fn reward_named(name: &str) -> Result<String> {
    let short = name.strip_prefix("trl.rewards.").unwrap_or(name);
    if let Some((_, ours)) = WELL_KNOWN.iter().find(|(theirs, _)| *theirs == short) {
        return Ok((*ours).into());
    }
    if name.contains(':') {
        return Ok(name.into());
    }
    let Some((module, function)) = name.rsplit_once('.') else {
        bail!(
            "pistar doesn't have the reward `{name}` in `reward_funcs`\n\
             hint: give the function's dotted path, as in my_package.rewards.{name}"
        );
    };
    let file = format!("{}.py", module.replace('.', "/"));
    Ok(format!("{}:{function}", if Path::new(&file).is_file() { &file } else { module }))
}
