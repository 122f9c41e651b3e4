//! `pistar merge`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use pistar_kernels::Backend;
use pistar_model::memory::Output;
use pistar_model::{Head, Role, ScoreHead};

use crate::disk::{self, cannot_write};
use crate::input::{Model, Scope};
use crate::machine::{Engine, Machine, Task};
use crate::run::card;
use crate::settings::SaveDtype;
use crate::terminal::note;

#[derive(Args)]
pub struct Merge {
    /// A LoRA adapter: a folder or a Hugging Face hub name
    #[arg(long, visible_alias = "model-name-or-path")]
    model: String,
    /// A new or empty folder, which becomes a plain Hugging Face model
    #[arg(long, visible_alias = "output-dir", value_name = "DIR")]
    output: PathBuf,
    /// The precision of the saved weights; 16 bits can round small updates away
    #[arg(long, default_value = "float32", value_name = "DTYPE")]
    save_dtype: SaveDtype,
    #[command(flatten)]
    pub machine: Machine,
}

impl Task for Merge {
    type Output = ();

    fn run<B: Backend>(self, mut engine: Engine<B>) -> Result<()> {
        let output = &self.output;
        ensure!(
            !output.exists() || fs::read_dir(output).is_ok_and(|mut entries| entries.next().is_none()),
            "{} is not empty, so it is left as it is\nhint: choose a new or empty folder for the output",
            output.display()
        );
        let model = Model::open(&self.model, &Scope::default())?;
        let (checkpoint, dtype) = (&model.checkpoint, self.save_dtype.into());
        ensure!(
            checkpoint.has_adapter(),
            "{} is no adapter, so there is nothing to merge\nhint: use it as it is",
            model.name
        );
        engine.fit(&model.footprint(Role::Merged, Output::LogProbs, 0)?)?;

        // Written beside the output, so that the model appears whole or not at all.
        let parent =
            output.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let staging = fs::create_dir_all(parent)
            .and_then(|()| tempfile::tempdir_in(parent))
            .map_err(cannot_write(output))?;
        let folder = staging.path().join("model");
        fs::create_dir(&folder).map_err(cannot_write(output))?;
        model.tokenizer.save(&folder)?;
        disk::replace(
            &folder.join(card::CARD),
            card::of_merge(&model.name, model.hub_name(), model.head != Head::Language),
        )?;
        if model.head == Head::Language {
            engine.language_model(&model, Role::Merged)?.save(&folder, dtype)?;
        } else {
            let scorer = engine.scalar_model(&model, Role::Merged, ScoreHead::Stored)?;
            scorer.save(&folder, dtype, checkpoint.config.reward_statistics, checkpoint.config.pad_token)?;
        }
        disk::files_in(&folder)?.iter().try_for_each(|file| disk::sync(&folder.join(file)))?;
        disk::rename(&folder, output)?;
        note("saved", output.display());
        Ok(())
    }
}
