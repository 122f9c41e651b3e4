//! Takes in a stage's models and rewards, and keeps account of them for the run's record and its first lines.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_methods::{Aim, Plan};
use pistar_model::Head;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::cache::DataCache;
use super::end_tokens::NewEndTokens;
use crate::config::{Files, ModelVariant, Peft, RewardSettings};
use crate::events::Observers;
use crate::python::PythonLink;
use crate::reward::{RewardKind, RewardSet, RewardSources, SuppliedRewards};
use crate::session::ModelPlan;
use crate::source::{Example, ModelFiles, Origin, Prompts, Scope};

pub struct Inputs<'a> {
    pub files: &'a Files,
    pub peft: &'a Peft,
    pub plan: &'a Plan,
    /// Whether the learning rate is pistar's to choose.
    pub chooses_rate: bool,
    /// The head of the model that the stage makes.
    pub head: Head,
    pub scope: &'a Scope,
    /// See [`Job::reference`](crate::Job::reference).
    pub reference: Option<&'a str>,
    pub supplied_rewards: &'a SuppliedRewards,
    pub supplied_tools: Option<&'a PythonLink>,
    pub observers: &'a Observers,
    pub cache: &'a mut DataCache,
    /// Where the stage declares its models.
    pub models: ModelPlan,
    pub summary: InputSummary,
}

/// What has been learnt of the inputs.
#[derive(Default)]
pub struct InputSummary {
    /// `max_length`, capped at the model's context.
    pub max_length: usize,
    pub origin: Origin,
    /// The size of the starting model.
    pub parameters: usize,
    /// By the setting that names the input. A model that is yet to be trained has none.
    pub fingerprints: BTreeMap<String, String>,
    /// The rank, alpha and modules of the adapter that is trained, which may be the model's own.
    pub adapter: Option<Value>,
    /// The starting model's name on the hub, if it has one.
    pub base_model: Option<String>,
    /// For the run's first lines, each with its label.
    pub notes: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
    pub aim: Option<Aim>,
    /// For a method that learns from the rewards of its own samples.
    pub groups: Option<Groups>,
}

#[derive(Clone, Copy)]
pub struct Groups {
    pub prompts: usize,
    /// The responses to each.
    pub size: usize,
}

impl Inputs<'_> {
    /// The length of a run that learns from the rewards of its own samples.
    pub fn on_policy_steps(&self) -> Option<u64> {
        self.summary.groups.map(|groups| self.plan.total_steps(groups.prompts, groups.size))
    }

    /// A further model, which `setting` names.
    pub fn model(&mut self, setting: &'static str, name: &str) -> Result<ModelFiles> {
        let model = ModelFiles::open(name, self.scope, self.observers)?;
        self.record_model(setting, &model)?;
        Ok(model)
    }

    /// The model that the policy is held near, which in training is the policy as it starts.
    pub fn reference(&self, policy: &Arc<ModelFiles>) -> Result<Arc<ModelFiles>> {
        let open =
            |name| self.files.variant.open_with_any_turn_end(name, self.scope, self.observers).map(Arc::new);
        self.reference.map_or(Ok(policy.clone()), open)
    }

    pub(super) fn rewards(
        &mut self,
        settings: &RewardSettings,
        sources: RewardSources,
        prompts: &Prompts,
    ) -> Result<RewardSet> {
        let rewards = RewardSet::open(settings, sources, self.scope, self.observers)?;
        for term in &rewards.terms {
            let weight = if term.weight == 1.0 { String::new() } else { format!("{} × ", term.weight) };
            let described = match &term.source {
                RewardKind::Model(model) => model.files.to_string(),
                RewardKind::Judge(judge) => judge.to_string(),
                RewardKind::Function(_) => term.name.clone(),
            };
            self.note("reward", format!("{weight}{described}"));
        }
        rewards.all_models().try_for_each(|model| self.keep_model_out_of_output("reward", model))?;
        rewards.check_prompts(prompts)?;
        self.summary.fingerprints.extend(rewards.fingerprint()?.map(|hash| ("reward".into(), hash)));
        Ok(rewards)
    }

    /// Adds to the run's first lines.
    pub fn note(&mut self, label: &'static str, text: String) {
        self.summary.notes.push((label, text));
    }

    /// For a stage whose examples are `T`.
    pub(super) fn starting_model<T: Example>(&mut self) -> Result<Arc<ModelFiles>> {
        let open = if T::HAS_RESPONSE { ModelVariant::open } else { ModelVariant::open_with_any_turn_end };
        let model = open(&self.files.variant, &self.files.model, self.scope, self.observers)?;
        model.checkpoint.require_decoder()?;
        self.record_model("model", &model)?;
        let summary = &mut self.summary;
        summary.parameters = model.checkpoint.config.architecture.parameters();
        summary.base_model = model.hub_name().map(String::from);
        summary.max_length = self.files.max_length.get().min(model.context());
        summary.origin =
            Origin { folder: model.folder.clone(), tokenizer_changes: model.tokenizer_changes.clone() };
        if let Some(source) = &model.tokenizer_changes.template {
            summary
                .fingerprints
                .insert("chat_template".into(), format!("xxh3:{:032x}", xxh3_128(source.as_bytes())));
            summary.warnings.extend(model.tokenizer.plain_turn_end()?.map(|closing| {
                format!(
                    "[[chat_template]] ends a turn with {closing:?}, which is no special token of this tokenizer, so it \
                     may be another model's; responses stop only at this model's own end tokens"
                )
            }));
        }
        if self.models.router_loss_coefficient > 0.0 && !model.checkpoint.config.architecture.has_experts() {
            summary.warnings.push("[[router_aux_loss_coef]] has no effect on a model without experts".into());
        }
        if let Some(lora) = &self.models.lora {
            let config = Value::Object(model.checkpoint.adapter_to_train(lora)?);
            let [rank, alpha, modules] = ["r", "lora_alpha", "target_modules"].map(|key| &config[key]);
            let whose =
                if model.checkpoint.has_adapter() { "the model's own adapter" } else { "a new adapter" };
            let mut adapter = json!({"r": rank, "lora_alpha": alpha, "target_modules": modules});
            let mut text = format!("{whose}, of rank {rank} and alpha {alpha}, on {modules}");
            if let Some(parameters) =
                config.get("target_parameters").filter(|parameters| !parameters.is_null())
            {
                adapter["target_parameters"] = parameters.clone();
                text += &format!(" and {parameters}");
            }
            summary.adapter = Some(adapter);
            self.note("LoRA", text);
        }
        Ok(Arc::new(model))
    }

    pub(super) fn adapt_to_end_tokens<T: Example>(&mut self, model: &ModelFiles, examples: &[T]) {
        let Some(lora) = self.models.lora.as_mut().filter(|_| self.head == Head::Language) else { return };
        let new = NewEndTokens::find(model, examples, self.peft.train_end_token);
        lora.tokens.clone_from(&new.added);
        self.summary.notes.extend(new.note(model).map(|note| ("end token", note)));
        self.summary.warnings.extend(new.warnings(model));
    }

    fn record_model(&mut self, setting: &'static str, model: &ModelFiles) -> Result<()> {
        self.note(setting, model.to_string());
        self.keep_model_out_of_output(setting, model)?;
        self.summary.fingerprints.extend(model.fingerprint()?.map(|hash| (setting.into(), hash)));
        Ok(())
    }

    fn keep_model_out_of_output(&self, setting: &str, model: &ModelFiles) -> Result<()> {
        if model.is_stand_in {
            return Ok(());
        }
        self.keep_out_of_output(setting, &model.base_folder)?;
        self.keep_out_of_output(setting, &model.folder)
    }

    pub(super) fn keep_out_of_output(&self, setting: &str, input: &Path) -> Result<()> {
        if let (Ok(real_input), Ok(output)) = (input.canonicalize(), self.files.output.canonicalize()) {
            ensure!(
                !real_input.starts_with(output),
                "the output {} holds the run's own {setting}, {}\nhint: write to another folder",
                self.files.output.display(),
                input.display()
            );
        }
        Ok(())
    }
}
