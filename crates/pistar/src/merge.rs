//! `pistar merge`

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_kernels::DType;
use pistar_model::memory::Output;
use pistar_model::{Head, Role, ScoreHead};
use pistar_train::config::Machine;
use pistar_train::disk::{self, cannot_write};
use pistar_train::folder::card;
use pistar_train::folder::layout::CARD;
use pistar_train::session::{ModelPlan, Session};
use pistar_train::settings;
use pistar_train::source::ModelFiles;

use crate::machine::{Task, Workspace};
use crate::terminal::note;

settings! {
    pub struct Merge {
        /// A LoRA adapter: a folder or a Hugging Face hub name
        #[setting(alias("model_name_or_path"))]
        model: String,
        /// A new or empty folder, which becomes a plain Hugging Face model
        #[setting(alias("output_dir"), placeholder("DIR"))]
        output: PathBuf,
        /// The precision of the saved weights; 16 bits can round small updates away
        #[setting(placeholder("DTYPE"))]
        save_dtype: DType = DType::F32,
    }
    includes {
        machine: Machine,
    }
}

impl Task for Merge {
    type Output = ();

    fn machine(&self) -> Machine {
        self.machine.preferring_cpu()
    }

    fn run(self, session: &Session, workspace: &Workspace) -> Result<()> {
        let output = &self.output;
        ensure!(
            !output.exists() || fs::read_dir(output).is_ok_and(|mut entries| entries.next().is_none()),
            "{} is not empty, so it is left as it is\nhint: choose a new or empty folder for the output",
            output.display()
        );
        let model = Arc::new(ModelFiles::open(&self.model, &workspace.scope, &workspace.observers)?);
        ensure!(
            model.checkpoint.has_adapter(),
            "{} is no adapter, so there is nothing to merge\nhint: use it as it is",
            model.name
        );

        if model.checkpoint.is_in_4bit() {
            note(
                "base",
                "the adapter was trained on its base in four bits, and is merged into those rounded weights",
            );
        }

        let staging = disk::staging_beside(output)?;
        let folder = staging.path().join("model");
        fs::create_dir(&folder).map_err(cannot_write(output))?;
        model.tokenizer.save(&folder)?;
        disk::replace(
            &folder.join(CARD),
            card::of_merge(&model.name, model.hub_name(), model.head != Head::Language),
        )?;
        save_merged(&model, &folder, self.save_dtype, session)?;
        disk::files_in(&folder)?.iter().try_for_each(|file| disk::sync(&folder.join(file)))?;
        disk::rename(&folder, output)?;
        note("saved", output.display());
        Ok(())
    }
}

fn save_merged(model: &Arc<ModelFiles>, folder: &Path, dtype: DType, session: &Session) -> Result<()> {
    let mut plan = ModelPlan::default();
    if model.head == Head::Language {
        let merged = plan.causal(model, Role::Merged, Output::LogProbs, 0)?;
        return session.loader(&plan, session.default_limits())?.load(&merged)?.save(folder, dtype);
    }
    let merged = plan.scalar(model, Role::Merged, ScoreHead::Stored, 0.0, 0)?;
    let scorer = session.loader(&plan, session.default_limits())?.load(&merged)?;
    let config = &model.checkpoint.config;
    scorer.save(folder, dtype, config.reward_statistics, config.pad_token)
}
