//! Ollama's Modelfile. Its templates are in Go's language, so one is made from what the Jinja template writes around
//! some marked turns.

use std::fmt::Write;

use anyhow::{Context, Result};
use pistar_data::Message;
use pistar_train::source::ModelFiles;
use serde_json::Value;

use super::chat_template::ServedTemplate;
use crate::terminal::note;

/// Stands for the text of a turn.
const MARK: &str = "PISTARTURNTEXT";

/// `start` is the token that Ollama itself puts before a prompt.
pub fn text(
    gguf: &str,
    model: &ModelFiles,
    template: Option<&ServedTemplate>,
    start: Option<&str>,
    temperature: Option<f64>,
) -> Result<String> {
    let template = match template {
        Some(template) => {
            Joints::of(template, start).context("no Modelfile can be made from the chat template")?.in_go()
        }
        None => "{{ .Prompt }}".into(),
    };
    let mut text = format!("FROM \"./{gguf}\"\n\nTEMPLATE \"\"\"{template}\"\"\"\n\n");
    for token in model.end_tokens() {
        writeln!(text, "PARAMETER stop \"{}\"", model.tokenizer.decode_all(&[token]))?;
    }
    writeln!(text, "\n# Sample as training did, and not with Ollama's own defaults.")?;
    writeln!(text, "PARAMETER temperature {}", temperature.unwrap_or(1.0))?;
    writeln!(text, "PARAMETER top_k 0\nPARAMETER top_p 1\nPARAMETER repeat_penalty 1")?;
    Ok(text)
}

/// What a template writes between the texts of turns.
struct Joints {
    /// Before the user's first turn, in a chat with no system turn.
    opening: String,
    /// Before and after the system's text, if the template takes one.
    around_system: Option<[String; 2]>,
    before_answer: String,
    after_answer: String,
    ending: String,
}

impl Joints {
    fn of(template: &ServedTemplate, start: Option<&str>) -> Result<Self> {
        let between = |roles: &[&str]| -> Result<Vec<String>> {
            let text = template.prompt(&Vec::from_iter(roles.iter().map(|role| Message::new(role, MARK))))?;
            let text = start.and_then(|start| text.strip_prefix(start)).unwrap_or(&text);
            Ok(text.split(MARK).map(String::from).collect())
        };
        let [opening, ending] = <[String; 2]>::try_from(between(&["user"])?)
            .ok()
            .context("it doesn't write the user's turn once")?;
        let two_rounds = between(&["user", "assistant", "user"]).ok().filter(|joints| joints.len() == 4);
        let [before_answer, after_answer] =
            [1, 2].map(|index| two_rounds.as_ref().map(|joints| joints[index].clone()));
        let around_system = match between(&["system", "user"]).as_deref() {
            Ok([before, after, _]) => Some([before.clone(), after.clone()]),
            _ => None,
        };
        let joints = Self {
            opening,
            around_system,
            before_answer: before_answer.unwrap_or_else(|| ending.clone()),
            after_answer: after_answer.unwrap_or_default(),
            ending,
        };

        let Self { opening, before_answer, after_answer, ending, .. } = &joints;
        let expected = [opening, before_answer, after_answer, before_answer, after_answer, ending];
        if !between(&["user", "assistant", "user", "assistant", "user"])
            .is_ok_and(|found| found.iter().eq(expected))
        {
            note(
                "warning",
                "the chat template treats each round differently, so the Modelfile is exact only for the first",
            );
        }
        Ok(joints)
    }

    fn in_go(&self) -> String {
        let [opening, before_answer, after_answer, ending] =
            [&self.opening, &self.before_answer, &self.after_answer, &self.ending].map(|text| printed(text));
        let mut lines = match &self.around_system {
            Some([before, after]) => vec![
                format!("{{{{ if .System }}}}{}{{{{ .System }}}}{}", printed(before), printed(after)),
                format!("{{{{- else }}}}{opening}{{{{ end }}}}"),
            ],
            None => vec![opening],
        };
        lines.extend([
            "{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}".into(),
            format!(r#"{{{{- if eq .Role "user" }}}}{{{{ .Content }}}}{{{{ if $last }}}}{ending}{{{{ else }}}}{before_answer}{{{{ end }}}}"#),
            format!(r#"{{{{- else if eq .Role "assistant" }}}}{{{{ .Content }}}}{{{{ if not $last }}}}{after_answer}{{{{ end }}}}"#),
            "{{- end }}{{ end }}".into(),
        ]);
        lines.join("\n")
    }
}

/// An action that prints the text, whatever braces or quotes it has. Go reads JSON's escapes.
fn printed(text: &str) -> String {
    format!("{{{{ {} }}}}", Value::from(text))
}
