//! Messages name a setting as `[[beta]]`, or with a value as `[[kl_in=loss]]`. Each client spells that its own way.

use crate::stage;
use crate::wording::{as_key, replace_mentions};

/// Replaces each mention of a setting with what `spell` makes of its name and its value.
///
/// Brackets around anything else are left alone, since messages also quote users' text.
pub fn respell(message: &str, spell: impl Fn(&str, Option<&str>) -> String) -> String {
    if !message.contains("[[") {
        return message.into();
    }
    let schemas: Vec<_> = stage::definitions().map(|definition| definition.schema()).collect();
    let is_setting = |name: &str| schemas.iter().any(|schema| schema.find(name).is_some());
    replace_mentions(message, |name, value| is_setting(name).then(|| spell(name, value)))
}

/// With settings as a config file has them.
pub fn as_keys(message: &str) -> String {
    respell(message, as_key)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use regex::Regex;

    use super::*;

    #[test]
    fn settings_are_respelt_and_other_brackets_are_not() {
        assert_eq!(
            as_keys("[[beta]] and [[kl_in=loss]], but not [[wiki]] or [[1]]"),
            "`beta` and `kl_in: loss`, but not [[wiki]] or [[1]]"
        );
    }

    fn check_sources(folder: &Path, mention: &Regex, flag: &Regex) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                check_sources(&path, mention, flag);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let source = fs::read_to_string(&path).unwrap();
                let source = source.split("#[cfg(test)]").next().unwrap();
                for found in mention.captures_iter(source) {
                    assert!(!as_keys(&found[1]).contains("[["), "{}: {}", path.display(), &found[1]);
                }
                for found in flag.captures_iter(source) {
                    let setting = format!("[[{}]]", found[1].replace('-', "_"));
                    assert_eq!(as_keys(&setting), setting, "{} spells a flag", path.display());
                }
            }
        }
    }

    #[test]
    fn messages_below_the_command_name_real_settings_and_no_flags() {
        let mention = Regex::new(r#"[ "(](\[\[[a-z_]{3,}(=[^\]]*)?\]\])"#).unwrap();
        let flag = Regex::new(r"--([a-z][a-z-]+)").unwrap();
        for name in ["data", "hub", "kernels", "methods", "model", "train"] {
            let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
            check_sources(&sources, &mention, &flag);
        }
    }
}
