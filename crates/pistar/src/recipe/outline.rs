//! From a recipe's YAML to a flat list of stages, with each block of rounds written out.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pistar_train::config::{Given, Keys, Problems, Schema, Values, normalised, unknown_key};
use pistar_train::source::STAGE_PREFIX;
use serde::Deserialize;
use serde_json::Value;

use super::method::StageMethod;
use crate::manifest::{ListedStage, Round};

const MOST_ROUNDS: usize = 100;
/// Far enough that the rounds of neighbouring seeds don't meet.
const SEEDS_BETWEEN_ROUNDS: u64 = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    defaults: Option<Values>,
    stages: Vec<Values>,
}

pub struct PlannedStage {
    pub listed: ListedStage,
    pub method: StageMethod,
    /// The recipe's defaults that the method has, and then the stage's own keys.
    pub settings: Given,
}

#[derive(Default)]
pub struct Outline {
    pub stages: Vec<PlannedStage>,
    pub warnings: Vec<String>,
    defaults: Values,
    /// For each stage that repeats, the names of its rounds so far.
    rounds: BTreeMap<String, Vec<String>>,
}

/// A stage as the recipe has it.
struct WrittenStage {
    name: String,
    method: StageMethod,
    keys: Values,
    /// Those that replace some of the others in the first round.
    first_round: Option<Values>,
}

impl Outline {
    pub fn of(recipe: Values) -> Result<Self> {
        let recipe =
            Recipe::deserialize(recipe).map_err(|cause| anyhow!("{cause}\nhint: {LIST_OF_STAGES}"))?;
        ensure!(!recipe.stages.is_empty(), "there are no stages\nhint: list at least one under `stages`");
        let mut outline = Self { defaults: recipe.defaults.unwrap_or_default(), ..Self::default() };
        outline.check_defaults().context("defaults")?;
        for (mut keys, number) in recipe.stages.into_iter().zip(1..) {
            if is_block(&keys) {
                outline.add_rounds(&mut keys, number)?;
                continue;
            }
            let stage = WrittenStage::of(keys, &number.to_string())?;
            ensure!(
                stage.first_round.is_none(),
                "stage {} has a `first_round`, and doesn't repeat\nhint: list it under the `stages` of a block with `rounds`",
                stage.name
            );
            outline.require_new(&stage.name)?;
            outline.add(&stage, None)?;
        }
        Ok(outline)
    }

    fn check_defaults(&self) -> Result<()> {
        let schemas = Vec::from_iter(StageMethod::all().map(StageMethod::schema));
        let mut problems = Problems::default();
        for key in self.defaults.keys().filter(|key| schemas.iter().all(|schema| schema.find(key).is_none()))
        {
            problems.add(unknown_key(key, "any method", &schemas));
        }
        problems.into_result()
    }

    fn add_rounds(&mut self, block: &mut Values, number: usize) -> Result<()> {
        let rounds = take_text(block, "rounds").and_then(|text| text.parse().ok());
        let Some(rounds) = rounds.filter(|rounds| (1..=MOST_ROUNDS).contains(rounds)) else {
            bail!(
                "stage {number} is a block, and needs `rounds`\nhint: give a whole number from 1 to {MOST_ROUNDS}"
            );
        };
        let stages = take(block, "stages").and_then(|stages| Vec::<Values>::deserialize(stages).ok());
        let Some(stages) = stages.filter(|stages| !stages.is_empty() && !stages.iter().any(is_block)) else {
            bail!("stage {number} has `rounds`, and needs plain stages to repeat\nhint: {LIST_OF_STAGES}");
        };
        if let Some(key) = block.keys().next() {
            bail!(
                "stage {number} is a block, which has only `rounds` and `stages`\nhint: move `{key}` into a stage"
            );
        }
        let mut written = Vec::new();
        for (keys, inner) in stages.into_iter().zip(1..) {
            let stage = WrittenStage::of(keys, &format!("{number}.{inner}"))?;
            self.require_new(&stage.name)?;
            self.rounds.insert(stage.name.clone(), Vec::new());
            written.push(stage);
        }
        for round in 1..=rounds {
            written.iter().try_for_each(|stage| self.add(stage, Some(round)))?;
        }
        Ok(())
    }

    fn add(&mut self, stage: &WrittenStage, round: Option<usize>) -> Result<()> {
        let name = round.map_or(stage.name.clone(), |round| format!("{}-{round}", stage.name));
        self.require_new(&name)?;
        let settings = self.settings(stage, round).with_context(|| format!("stage {name}"))?;
        if round == Some(2) {
            self.warn_of_a_moving_reference(stage, &settings);
        }
        if let Some(rounds) = self.rounds.get_mut(&stage.name) {
            rounds.push(name.clone());
        }
        let round = round.map(|number| Round { number, stage: stage.name.clone() });
        let listed = ListedStage { name, method: stage.method.name().into(), round };
        self.stages.push(PlannedStage { listed, method: stage.method, settings });
        Ok(())
    }

    fn require_new(&self, name: &str) -> Result<()> {
        let mut names = self.stages.iter().map(|stage| &stage.listed.name).chain(self.rounds.keys());
        ensure!(
            !names.any(|other| other.eq_ignore_ascii_case(name)),
            "two stages are named {name}\nhint: give one of them a `name` of its own"
        );
        Ok(())
    }

    fn settings(&self, stage: &WrittenStage, round: Option<usize>) -> Result<Given> {
        let schema = stage.method.schema();
        let name_of = |key: &str| schema.find(key).map(|setting| setting.name);
        let mut defaults = self.defaults.clone();
        defaults.retain(|key, _| name_of(key).is_some());
        let first_round = stage.first_round.clone().filter(|_| round == Some(1)).unwrap_or_default();
        let layers = [defaults, stage.keys.clone(), first_round];

        let mut settings = Given::new(schema.clone());
        for (index, layer) in layers.iter().enumerate() {
            let later = layers[index + 1..].iter().flat_map(Values::keys);
            let replaced = Vec::from_iter(later.filter_map(|key| name_of(key)));
            let mut keys = Values::new();
            for (key, value) in layer {
                let is_replaced = name_of(key).is_some_and(|name| replaced.contains(&name));
                let takes_all_rounds =
                    matches!(stage.method, StageMethod::Training(_)) && name_of(key) == Some("data");
                keys.insert(
                    key.clone(),
                    if is_replaced { value.clone() } else { self.in_this_round(value, takes_all_rounds)? },
                );
            }
            settings.set_all(&Keys::from(keys))?;
        }
        for key in ["output", "overwrite", "gpus"] {
            ensure!(
                settings.get(key).is_none(),
                "a recipe can't set `{key}`\nhint: give --{key} to `pistar run`"
            );
        }
        if let Some(round) = round.filter(|_| stage.method.name() != "eval") {
            vary_seed(&mut settings, &schema, round)?;
        }
        let reward_model = self.stages.iter().rfind(|earlier| earlier.method.name() == "reward");
        let is_given = layers.iter().flat_map(Values::keys).any(|key| name_of(key) == Some("reward_model"));
        if let Some(earlier) = reward_model.filter(|_| stage.method.name() == "label" && !is_given) {
            settings.set("reward_model", format_args!("{STAGE_PREFIX}{}", earlier.listed.name))?;
        }
        Ok(settings)
    }

    /// The name of a stage that repeats becomes that of its latest round, or those of all its rounds so far.
    fn in_this_round(&self, value: &Value, takes_all_rounds: bool) -> Result<Value> {
        let text = match value {
            Value::Array(items) => {
                return items.iter().map(|item| self.in_this_round(item, takes_all_rounds)).collect();
            }
            Value::Object(source) => source.get("path").and_then(Value::as_str),
            other => other.as_str(),
        };
        let stage = text.and_then(|text| text.strip_prefix(STAGE_PREFIX)).unwrap_or_default();
        let (stage, class) = stage.split_at(stage.find('#').unwrap_or(stage.len()));
        let Some(rounds) = self.rounds.get(stage) else { return Ok(value.clone()) };
        ensure!(
            !rounds.is_empty(),
            "`stage:{stage}` has not run when the first round needs it\n\
             hint: give this stage a `first_round`, as in `first_round: {{model: stage:sft}}`; a null there takes a setting back"
        );
        let renamed = |round: &String| {
            let mut value = value.clone();
            let name = if value.is_object() { &mut value["path"] } else { &mut value };
            *name = format!("{STAGE_PREFIX}{round}{class}").into();
            value
        };
        Ok(rounds[if takes_all_rounds { 0 } else { rounds.len() - 1 }..].iter().map(renamed).collect())
    }

    fn warn_of_a_moving_reference(&mut self, stage: &WrittenStage, settings: &Given) {
        let model =
            settings.get("model").and_then(Value::as_str).and_then(|name| name.strip_prefix(STAGE_PREFIX));
        let starts_from_a_round = self.rounds.values().flatten().any(|round| Some(round.as_str()) == model);
        if starts_from_a_round
            && settings.schema().find("ref_model").is_some()
            && settings.get("ref_model").is_none()
        {
            self.warnings.push(format!(
                "stage {} is held near the model that it starts from, so its reference moves with each round; \
                 `ref_model: stage:sft` keeps it in place",
                stage.name
            ));
        }
    }
}

const LIST_OF_STAGES: &str = "give `stages` a list, with each stage's settings as `name: value`";

impl WrittenStage {
    fn of(mut keys: Values, number: &str) -> Result<Self> {
        let Some(method) = take_text(&mut keys, "method") else {
            bail!("stage {number} has no `method`\nhint: add one, such as `method: sft`");
        };
        let name = take_text(&mut keys, "name").unwrap_or_else(|| method.to_lowercase());
        ensure!(
            Path::new(&name).file_name().is_some_and(|file| *file == *name),
            "stage {number} is named `{name}`, which can't be a folder's name\nhint: use a plain word"
        );
        let method = StageMethod::named(&method).with_context(|| format!("stage {name}"))?;
        let first_round = take(&mut keys, "first_round").map(Values::deserialize).transpose();
        let first_round = first_round.map_err(|_| {
            anyhow!("stage {name}: `first_round` holds no settings\nhint: write each as `name: value`")
        })?;
        Ok(Self { name, method, keys, first_round })
    }
}

/// So that each round has other prompts and other samples.
fn vary_seed(settings: &mut Given, schema: &Schema, round: usize) -> Result<()> {
    let Some(setting) = schema.find("seed").filter(|_| round > 1) else { return Ok(()) };
    let seed = settings.get("seed").or(setting.default.as_ref()).and_then(Value::as_u64).unwrap_or_default();
    settings.set("seed", seed.wrapping_add(SEEDS_BETWEEN_ROUNDS * (round as u64 - 1)))
}

fn is_block(keys: &Values) -> bool {
    keys.keys().any(|key| ["rounds", "stages"].contains(&normalised(key).as_str()))
}

/// Removes a key that is no setting.
fn take(keys: &mut Values, wanted: &str) -> Option<Value> {
    let key = keys.keys().find(|key| normalised(key) == wanted)?.clone();
    keys.shift_remove(&key)
}

fn take_text(keys: &mut Values, wanted: &str) -> Option<String> {
    take(keys, wanted)?.as_str().map(String::from)
}
