//! `pistar export`

mod chat_template;
mod drift;
mod modelfile;
mod vocabulary;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use pistar_model::Quantization;
use pistar_model::gguf::Gguf;
use pistar_train::config::OnResume::NotStored;
use pistar_train::config::{DatasetSettings, Machine, ModelVariant};
use pistar_train::disk::{self, cannot_write};
use pistar_train::events::Observers;
use pistar_train::session::Session;
use pistar_train::settings;
use pistar_train::source::ModelFiles;
use pistar_train::wording::size;

use self::chat_template::ServedTemplate;
use self::drift::Drift;
use super::inputs;
use super::own_run::OwnRun;
use crate::machine::{Task, Workspace};
use crate::terminal::note;

settings! {
    pub struct Export {
        /// A language model or its adapter: a folder or a Hugging Face hub name
        #[setting(alias("model_name_or_path"))]
        model: String,
        /// The GGUF file; a Modelfile for Ollama is written beside it
        #[setting(placeholder("FILE"), on_resume(NotStored))]
        output: PathBuf,
        /// The format of the matrices; f16 keeps three more bits of an update than bf16
        #[setting(placeholder("TYPE"))]
        quantization: Quantization = Quantization::F16,
        /// Replace the files if they exist
        #[setting(on_resume(NotStored))]
        overwrite: bool,
        /// The prompts on which the rounding is measured
        #[setting(alias("dataset_name"), placeholder("DATA"), otherwise("the run's, or a few general ones"))]
        data: Option<PathBuf>,
        /// The model before training, whose distance is given beside the rounding's
        #[setting(alias("ref_model"), otherwise("the run's, or an adapter's base"))]
        reference: Option<String>,
        /// Responses on which both are measured; 0 measures nothing
        num_samples: usize = 16,
    }
    includes {
        variant: ModelVariant,
        reading: DatasetSettings,
        machine: Machine,
    }
}

impl Task for Export {
    type Output = ();

    fn machine(&self) -> Machine {
        self.machine.preferring_cpu()
    }

    fn run(self, session: &Session, workspace: &Workspace) -> Result<()> {
        let modelfile_path = self.output.with_extension("Modelfile");
        self.check_outputs(&modelfile_path)?;
        let model = inputs::language_model(&self.model, &self.variant, workspace)?;
        note("model", &model);
        let gguf = Gguf::describe(&model.checkpoint, self.quantization)?;
        if gguf.context < model.context() {
            note(
                "warning",
                format_args!(
                    "llama.cpp has no sliding window for this family, so the file's context is {}",
                    gguf.context
                ),
            );
        }
        let run = OwnRun::of(&self.model, &workspace.scope)?;
        let reading = run.completing(&self.reading);
        let template = ServedTemplate::of(&model.tokenizer, &reading)?;
        let vocabulary = vocabulary::describe(&model, template.as_ref())
            .map_err(|cause| anyhow!("the tokenizer of {} can't be written as GGUF: {cause:#}\nhint: serve the model with transformers or vLLM", model.name))?;
        let file_name = self.output.file_name().unwrap_or_default().to_string_lossy();
        let modelfile = modelfile::text(
            &file_name,
            &model,
            template.as_ref(),
            vocabulary.start.as_deref(),
            run.setting("temperature"),
        )?;
        let drift =
            (self.num_samples > 0).then(|| self.drift(&model, &run, &reading, workspace)).transpose()?;

        let mut metadata = vocabulary.metadata;
        let name = self.output.file_stem().unwrap_or_default().to_string_lossy();
        metadata.push(("general.name".into(), name.as_ref().into()));
        metadata.extend(
            template.map(|template| ("tokenizer.chat_template".into(), template.source.as_str().into())),
        );
        let staging = disk::staging_beside(&self.output)?;
        let draft = staging.path().join("model.gguf");
        gguf.write(&metadata, &draft)?;
        disk::sync(&draft)?;
        disk::rename(&draft, &self.output)?;
        disk::replace(&modelfile_path, modelfile)?;
        let bytes = fs::metadata(&self.output).map_err(cannot_write(&self.output))?.len();
        note(
            "saved",
            format_args!("{} ({}), and {}", self.output.display(), size(bytes), modelfile_path.display()),
        );

        if let Some(Err(cause)) = drift.map(|drift| drift.report(session)) {
            note("warning", format_args!("the file is whole, but its rounding wasn't measured: {cause:#}"));
        }
        Ok(())
    }
}

impl Export {
    /// Refuses a model that GGUF can't express.
    pub fn check_model(&self, model: &ModelFiles) -> Result<()> {
        model.require_language_model()?;
        Ok(Gguf::describe(&model.checkpoint, self.quantization).map(drop)?)
    }

    fn check_outputs(&self, modelfile: &Path) -> Result<()> {
        let output = &self.output;
        ensure!(
            output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
                && !output.is_dir(),
            "{} doesn't name a GGUF file\nhint: give one, as in --output model.gguf",
            output.display()
        );
        for path in [output, modelfile] {
            ensure!(
                self.overwrite || !path.exists(),
                "{} exists, so it is left as it is\nhint: choose another output, or give --overwrite",
                path.display()
            );
        }
        Ok(())
    }

    /// Inputs that the user names must be there. Those that the run names may have moved since.
    fn drift(
        &self,
        model: &Arc<ModelFiles>,
        run: &OwnRun,
        reading: &DatasetSettings,
        workspace: &Workspace,
    ) -> Result<Drift> {
        let read = |name: &Path| drift::prompts_in(name, reading, model, workspace);
        let prompts = match &self.data {
            Some(name) => Some(read(name)?),
            None => run.setting::<PathBuf>("data").and_then(|name| unless_lost("data", read(&name))),
        };
        let prompts = prompts.map_or_else(|| drift::general_prompts(reading, model), Ok)?;

        let open = |name: &str| -> Result<_> {
            let reference = inputs::language_model(name, &ModelVariant::default(), workspace)?;
            model.require_same_tokens(&reference)?;
            Ok(reference)
        };
        let base = || model.checkpoint.has_adapter().then(|| model.checkpoint.base_name.clone());
        let reference = match &self.reference {
            Some(name) => Some(open(name)?),
            None => run.reference().or_else(base).and_then(|name| unless_lost("reference", open(&name))),
        };

        let mut rounded = self.variant.open(&self.model, &workspace.scope, &Observers::default())?;
        rounded.checkpoint.rounding = Some(self.quantization);
        Ok(Drift {
            model: model.clone(),
            rounded: rounded.into(),
            reference,
            prompts,
            samples: self.num_samples,
        })
    }
}

fn unless_lost<T>(setting: &str, outcome: Result<T>) -> Option<T> {
    let warn = |cause: &anyhow::Error| {
        let cause = cause.to_string();
        let first_line = cause.lines().next().unwrap_or_default();
        note(
            "warning",
            format_args!("the run's {setting} isn't used, since {first_line}; --{setting} gives another"),
        );
    };
    outcome.inspect_err(warn).ok()
}
