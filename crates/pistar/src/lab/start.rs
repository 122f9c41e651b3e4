//! Running an experiment: its language, its policy, and where its findings go.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;
use pistar_exact::{Budget, Distribution, Lab, Language, Lengths, Problem, Subject, TableSubject};
use pistar_train::config::Machine;
use pistar_train::disk::cannot_write;
use pistar_train::session::Session;
use pistar_train::wording::counted;

use super::experiment::{BuiltIn, Experiment, Findings, PolicyKind, Setup};
use super::figure;
use super::transformer::{self, Transformer};
use crate::machine::{Task, Workspace, in_session};
use crate::terminal::{note, print_line};

pub fn start<E: Experiment>(setup: Setup, experiment: E) -> Result<()> {
    let language = match (&setup.language, setup.lengths) {
        (Some(path), _) => read_language(path)?,
        (None, _) if setup.tool => Language::with_tool(setup.seed),
        (None, BuiltIn::Fixed) => Language::generate(Lengths::Fixed, setup.seed),
        (None, BuiltIn::Variable) => Language::generate(Lengths::Variable, setup.seed),
    };
    if let Some(folder) = &setup.output {
        fs::create_dir_all(folder).map_err(cannot_write(folder))?;
    }
    let grammar = language.grammar();
    let ending = if grammar.has_end_token { "up to " } else { "" };
    let turns = if grammar.tool_after.is_some() { ", in two turns with a tool between them" } else { "" };
    note(
        "language",
        format_args!(
            "{}, each with {} responses of {ending}{}{turns}",
            counted(grammar.prompts, "prompt"),
            grammar.responses(),
            counted(grammar.length, "token")
        ),
    );

    let findings = in_session(ExperimentTask { setup: &setup, language, experiment })?;
    if let Some(folder) = &setup.output {
        let path = folder.join(E::NAME).with_extension("svg");
        fs::write(&path, figure::svg(&findings.figure)?).map_err(cannot_write(&path))?;
        note("figure", path.display());
    }
    if setup.json { print_line(findings.json) } else { print_line(format_args!("\n{}", findings.text)) }
}

fn read_language(path: &Path) -> Result<Language> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| DecodeReaderBytesBuilder::new().build(file).read_to_string(&mut text))
        .map_err(|cause| anyhow!("can't read {}: {cause}\nhint: give --language a JSON file", path.display()))?;
    Language::from_json(&text).with_context(|| path.display().to_string())
}

struct ExperimentTask<'a, E> {
    setup: &'a Setup,
    language: Language,
    experiment: E,
}

impl<E: Experiment> Task for ExperimentTask<'_, E> {
    type Output = Findings;

    fn machine(&self) -> Machine {
        let machine = self.setup.machine.0.settings;
        match self.setup.policy {
            PolicyKind::Table => machine.preferring_cpu(),
            PolicyKind::Transformer => machine,
        }
    }

    fn run(self, session: &Session, _: &Workspace) -> Result<Findings> {
        match self.setup.policy {
            PolicyKind::Table => self.on(&TableSubject(self.language.reference()), Budget::TABLE),
            PolicyKind::Transformer => {
                self.on(&Transformer::fit(session, &self.language, self.setup.seed)?, transformer::BUDGET)
            }
        }
    }
}

impl<E: Experiment> ExperimentTask<'_, E> {
    fn on(&self, subject: &impl Subject, budget: Budget) -> Result<Findings> {
        let reference = Distribution::of(&subject.reference()?, self.language.grammar())?;
        let usual = Problem::new(reference, self.language.reward(), Problem::DEFAULT_BETA);
        let problem = &if self.setup.rare_reward { usual.with_rare_reward() } else { usual };
        self.experiment.run(&Lab {
            subject,
            problem,
            budget: Budget { first_seed: self.setup.seed, ..budget },
        })
    }
}
