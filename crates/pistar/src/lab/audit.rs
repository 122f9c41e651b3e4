//! `pistar lab audit`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use pistar_exact::audit::{self, STORED_ROWS, Suspect, TOLERANCE};
use pistar_exact::{Lab, Outcome, Subject, Trainer};
use pistar_methods::Aim;
use serde_json::json;

use super::figure::{GREY, PURPLE, SKY, Shape};
use super::journeys::{self, Journey};
use super::text::{RunCounter, nats};
use super::{Effort, Experiment, Findings, Setup};
use crate::stage::{MethodSettings, method_settings};
use crate::terminal::{note, table};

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

fn trainer(method: &str, config: Option<&Path>) -> Result<(Trainer, Aim)> {
    Ok(match method_settings(method, config)? {
        MethodSettings::Ppo(settings) => (Trainer::Ppo(settings), settings.aim()),
        MethodSettings::Grpo(settings) => (Trainer::Grpo(settings), settings.aim()),
        MethodSettings::Dpo(settings) => {
            (Trainer::Dpo { settings, pairs_per_prompt: STORED_ROWS }, settings.aim())
        }
        MethodSettings::Rft(settings) => {
            (Trainer::Rft { settings, proposals_per_prompt: STORED_ROWS }, settings.aim())
        }
        MethodSettings::Distill(settings) => (Trainer::Distill(settings), settings.aim()),
        MethodSettings::Sft | MethodSettings::Reward => {
            bail!(
                "`{method}` doesn't aim at π*, so there is nothing to audit\nhint: audit ppo, rloo, grpo, dpo, rft or distill"
            )
        }
    })
}

impl Experiment for Case {
    const NAME: &str = "audit";

    fn run<S: Subject>(&self, lab: &Lab<S>) -> Result<Findings> {
        let (lab, counter) =
            (Lab { budget: self.effort.applied_to(lab.budget), ..*lab }, RunCounter::default());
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
        distances.marks.push(Shape::Dashes(limit.to_vec()).named("passes below", GREY));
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
        sections.push(verdict(&audit));
        Ok(Findings {
            text: sections.join("\n\n"),
            json: json!(audit),
            figure: [distances, journeys::ends(lab.problem, &journeys)],
        })
    }
}

fn suspect_row(suspect: &Suspect) -> Vec<String> {
    let remark = if suspect.to_blame { "to blame" } else { "" };
    vec![suspect.setting.into(), nats(suspect.kl_without), nats(suspect.kl_alone), remark.into()]
}

fn verdict(audit: &audit::Audit) -> String {
    let [kl, limit] = [audit.settings.end.kl_to_optimum, audit.limit].map(nats);
    let distance = format!(
        "your settings end {kl} from π*, and the limit is {limit}, {TOLERANCE} times RLOO's distance."
    );
    let blamed: Vec<&str> =
        audit.suspects.iter().filter(|suspect| suspect.to_blame).map(|suspect| suspect.setting).collect();
    match (audit.passed, blamed.is_empty()) {
        (true, _) => format!("Passed: {distance}"),
        (false, true) => format!("Failed: {distance}\nNo one setting is to blame."),
        (false, false) => format!("Failed: {distance}\nTo blame: {}.", blamed.join(" and ")),
    }
}
