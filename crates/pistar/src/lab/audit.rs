//! `pistar lab audit`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use pistar_exact::audit::{self, LARGEST_MAGNIFICATION, STORED_ROWS, Suspect, TOLERANCE};
use pistar_exact::{Lab, Outcome, Subject, Trainer};
use pistar_methods::{Aim, distill, dpo, grpo, ppo, rft};
use pistar_train::config::file as config_file;
use pistar_train::config::trl::Translation;
use pistar_train::config::{Given, Keys, LARGEST_BATCH, Values};
use pistar_train::stage::{Resolved, definition, method_named};
use serde_json::json;

use super::experiment::{Effort, Experiment, Findings, Setup};
use super::figure::{GREY, Geometry, PURPLE, SKY};
use super::journeys::{self, Journey};
use super::text::{RunCounter, nats};
use crate::terminal::{note, table, with_flags};

/// Enough for any likely number of minibatches.
const GROUPS_IN_A_BATCH: usize = 32;

#[derive(Args)]
pub struct Audit {
    /// The method that the settings are for: ppo, rloo, grpo, dpo, rft or distill
    #[arg(long)]
    method: String,
    /// The settings, as that method's --config reads them [default: the method's defaults]
    #[arg(long, value_name = "FILE.yaml")]
    config: Option<PathBuf>,
    #[command(flatten)]
    effort: Effort,
    #[command(flatten)]
    pub(super) setup: Setup,
}

pub(super) struct Case {
    settings: Trainer,
    defaults: Trainer,
    effort: Effort,
}

impl Audit {
    pub(super) fn read(self) -> Result<Case> {
        let (settings, aim) = trainer(&self.method, self.config.as_deref())?;
        note(&self.method, aim);
        Ok(Case { settings, defaults: trainer(&self.method, None)?.0, effort: self.effort })
    }
}

/// What `pistar METHOD --config FILE` would train with. The file need name no model, data or output, and its batch
/// size is set aside.
fn resolve(method: &str, config: Option<&Path>) -> Result<Resolved> {
    let definition = definition(method_named(method)?);
    let mut given = Given::new(definition.schema());
    if let Some(path) = config {
        let mut translation =
            Translation::of(given.schema(), &config_file::keys(path)?, &Keys::default(), &[]);
        translation.apply_to(&mut given).with_context(|| path.display().to_string())?;
        translation.finish(&mut given)?;
    }
    let mut unnamed = Values::new();
    for setting in given.schema().settings.iter().filter(|setting| setting.default.is_none()) {
        unnamed.insert(setting.name.into(), if setting.name == "reward" { json!(["-"]) } else { json!("-") });
    }
    let values = given.complete(&unnamed)?;
    let group = values.get("num_generations").and_then(|group| group.as_u64()).unwrap_or(1) as usize;
    definition.resolve(&values, |_| group.clamp(1, LARGEST_BATCH / GROUPS_IN_A_BATCH) * GROUPS_IN_A_BATCH)
}

fn trainer(method: &str, config: Option<&Path>) -> Result<(Trainer, Aim)> {
    let resolved = resolve(method, config)?;
    if let Some(settings) = resolved.algorithm::<ppo::Settings>() {
        Ok((Trainer::Ppo(settings), settings.aim()))
    } else if let Some(settings) = resolved.algorithm::<grpo::Settings>() {
        Ok((Trainer::Grpo(settings), settings.aim()))
    } else if let Some(settings) = resolved.algorithm::<dpo::Settings>() {
        Ok((Trainer::Dpo { settings, pairs_per_prompt: STORED_ROWS }, settings.aim()))
    } else if let Some(settings) = resolved.algorithm::<rft::Settings>() {
        Ok((Trainer::Rft { settings, proposals_per_prompt: STORED_ROWS }, settings.aim()))
    } else if let Some(settings) = resolved.algorithm::<distill::Settings>() {
        Ok((Trainer::Distill(settings), settings.aim()))
    } else {
        bail!(
            "`{method}` doesn't aim at π*, so there is nothing to audit\nhint: audit ppo, rloo, grpo, dpo, rft or distill"
        )
    }
}

impl Experiment for Case {
    const NAME: &str = "audit";

    fn run<S: Subject>(&self, lab: &Lab<S>) -> Result<Findings> {
        let lab = Lab { budget: self.effort.applied_to(lab.budget), ..*lab };
        let counter = RunCounter::default();
        let audit = audit::audit(&lab, self.settings, self.defaults, &|total| counter.one_more_of(total))?;
        if audit.limit > audit.rloo.curve[0].position.kl_to_optimum {
            note(
                "warning",
                "RLOO ended so far from π* that not training at all would pass; give more --steps",
            );
        }

        let journeys = [
            Journey { name: "your settings", colour: PURPLE, dashed: false, outcome: &audit.settings },
            Journey { name: "default RLOO", colour: SKY, dashed: false, outcome: &audit.rloo },
        ];
        let mut distances = journeys::distances(&journeys);
        let limit = [0.0, lab.budget.steps as f64].map(|step| (step, audit.limit));
        distances.marks.push(Geometry::Dashes(limit.to_vec()).named("passes below", GREY));
        let row = |&Journey { name, outcome: Outcome { end, .. }, .. }: &Journey| {
            vec![
                name.into(),
                nats(end.kl_to_optimum),
                nats(end.kl_to_reference),
                format!("{:.4}", end.reward),
            ]
        };

        let mut sections = vec![table(&["", "KL to π*", "KL to π_ref", "reward"], journeys.iter().map(row))];
        if !audit.suspects.is_empty() {
            let header = ["changed setting", "KL to π* without it", "with it alone", ""];
            sections.push(table(&header, audit.suspects.iter().map(suspect_row)));
        }
        sections.push(with_flags(verdict(&audit)));
        let mut json = json!(audit);
        for (index, suspect) in audit.suspects.iter().enumerate() {
            json["suspects"][index]["setting"] = with_flags(suspect.setting).into();
        }
        Ok(Findings {
            text: sections.join("\n\n"),
            json,
            figure: [distances, journeys::ends(lab.problem, &journeys)],
        })
    }
}

fn suspect_row(suspect: &Suspect) -> Vec<String> {
    let remark = if suspect.to_blame { "to blame" } else { "" };
    vec![with_flags(suspect.setting), nats(suspect.kl_without), nats(suspect.kl_alone), remark.into()]
}

fn verdict(audit: &audit::Audit) -> String {
    let [kl, limit] = [audit.settings.end.kl_to_optimum, audit.limit].map(nats);
    let mut finding = format!(
        "your settings end {kl} from π*, and the limit is {limit}, {TOLERANCE} times RLOO's distance."
    );
    if audit.kl_magnification > LARGEST_MAGNIFICATION {
        finding += &format!(
            "\nWhere rewards are equal, they give the KL penalty {:.0} times its true weight, which can unlearn a \
             rare success.",
            audit.kl_magnification
        );
    }
    let blamed: Vec<&str> =
        audit.suspects.iter().filter(|suspect| suspect.to_blame).map(|suspect| suspect.setting).collect();
    match (audit.passed, blamed.is_empty()) {
        (true, _) => format!("Passed: {finding}"),
        (false, true) => format!("Failed: {finding}\nNo one setting is to blame."),
        (false, false) => format!("Failed: {finding}\nTo blame: {}.", blamed.join(" and ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_methods_settings_do_not_depend_on_the_batch_size() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "num_generations: 48\nper_device_train_batch_size: 7").unwrap();
        let expected = grpo::Settings { group: 48, ..grpo::Settings::rloo(512) };
        assert_eq!(resolve("rloo", Some(file.path())).unwrap().algorithm(), Some(expected));
    }
}
