//! `pistar pairs`

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pistar_methods::{Prompt, Response, SampleRequest, SingleTurn, Trajectory};
use pistar_model::memory::Output;
use pistar_model::{Generation, Role};
use pistar_train::config::{DatasetSettings, Machine, ModelVariant, RewardSettings};
use pistar_train::events::Observers;
use pistar_train::reward::{Completion, TrainerState, WeightedSum};
use pistar_train::session::{CausalHandle, ModelPlan, Priority, Session};
use pistar_train::source::{Prompts, Usage};
use pistar_train::wording::counted;
use pistar_train::{disk, settings};
use serde_json::{Value, json};

use super::decoding::Decoding;
use super::inputs;
use crate::label::{FORMAT_VERSION, RESPONSES};
use crate::machine::Task;
use crate::terminal::{Progress, note, shell_word};

const PROMPTS_AT_A_TIME: usize = 128;
/// Each round samples two more responses to a prompt. After so many, the prompt is given up.
const ROUNDS: u64 = 5;

settings! {
    pub struct Pairs {
        /// A folder or a Hugging Face hub name
        #[setting(alias("model_name_or_path"))]
        model: String,
        /// The prompts: a file, a folder, a pattern or a hub data set
        #[setting(alias("dataset_name"), placeholder("DATA"))]
        data: PathBuf,
        /// The file to write
        #[setting(placeholder("PAIRS.jsonl"))]
        output: PathBuf,
        /// Replace that file if it exists
        overwrite: bool,
        /// Prompts of this many tokens or more are dropped
        #[setting(otherwise("the model's context"))]
        max_length: Option<NonZero<usize>>,
    }
    includes {
        judge: RewardSettings,
        decoding: Decoding,
        variant: ModelVariant,
        reading: DatasetSettings,
        machine: Machine,
    }
    adjusts {
        reward.renamed("judge"),
        reward.optional(),
        reward.help("Label each pair with this reward, of any kind that --reward takes"),
        reward.otherwise("leave them to `pistar label`"),
    }
}

impl Task for Pairs {
    type Output = ();
    const PRIORITY: Priority = Priority::Speed;

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, observers: &Observers) -> Result<()> {
        let generation = self.decoding.generation()?;
        let shown = self.output.display();
        ensure!(
            generation.sampling.temperature > 0.0 && generation.top_k != Some(1),
            "these settings always give the same response, and a pair needs two\nhint: leave out --temperature and --top-k"
        );
        ensure!(
            self.overwrite || !self.output.exists(),
            "{shown} exists\nhint: choose another --output, or give --overwrite"
        );
        let dataset = inputs::dataset(&self.data, Usage::Training, &self.reading, observers)?;
        dataset.refuse_as_output(&self.output)?;
        let rows = dataset.read()?;
        let model = inputs::language_model(&self.model, &self.variant, observers)?;
        let prompts = inputs::prompts(rows, &model, self.max_length, generation.sampling)?;
        let judges = inputs::rewards(&self.judge, observers)?;
        judges.check_prompts_of_pairs(&prompts)?;

        let mut plan = ModelPlan::default();
        let policy = plan.causal(&model, Role::Frozen, Output::Samples, prompts.longest)?;
        let judge = judges.declare(&mut plan, prompts.longest)?;
        let loader = session.loader(&plan, session.default_limits())?;
        disk::check_writable(&self.output)?;
        let policy = loader.load(&policy)?;
        let judge = judge.load(&loader)?;

        let mut progress = Progress::new("prompts", prompts.training().len() as u64);
        let mut rows = Vec::new();
        let mut done = 0;
        let mut cut = 0;
        let mut unjudged = 0;
        for part in prompts.training().chunks(PROMPTS_AT_A_TIME) {
            let pairs = self.sample_pairs(&policy, &prompts, part, generation)?;
            let rewards =
                if judges.terms.is_empty() { Vec::new() } else { judged(&judge, &prompts, &pairs)? };
            for (index, pair) in pairs.iter().enumerate() {
                match rewards.as_chunks().0.get(index) {
                    Some(&[Some(first), Some(second)]) => {
                        rows.push(self.row(&prompts, pair, Some([first, second]))?)
                    }
                    Some(_) => unjudged += 1,
                    None => rows.push(self.row(&prompts, pair, None)?),
                }
                cut += pair.iter().filter(|trajectory| !trajectory.ended()).count();
            }
            done += part.len();
            progress.advance_to(done as u64, "");
        }
        progress.finish();
        if unjudged > 0 {
            note("warning", format_args!("left out {} with no verdict", counted(unjudged, "pair")));
        }
        self.write(&rows, done - rows.len() - unjudged, cut)
    }
}

/// Two rewards for each pair.
fn judged(judge: &WeightedSum, prompts: &Prompts, pairs: &[[Trajectory; 2]]) -> Result<Vec<Option<f64>>> {
    let completions = pairs.as_flattened().iter().map(|trajectory| Completion::sampled(trajectory, prompts));
    let mut completions = completions.collect::<Result<Vec<_>>>()?;
    completions.chunks_mut(2).for_each(Completion::make_rivals);
    Ok(judge.score(&completions, &TrainerState::default())?.known())
}

impl Pairs {
    /// Responses differ as a reader sees them, and neither is empty.
    fn sample_pairs(
        &self,
        policy: &CausalHandle,
        prompts: &Prompts,
        part: &[Prompt],
        generation: Generation,
    ) -> Result<Vec<[Trajectory; 2]>> {
        let mut found: Vec<Vec<Trajectory>> = vec![Vec::new(); part.len()];
        let text = |trajectory: &Trajectory| prompts.completion(trajectory).trim().to_owned();
        for round in 0..ROUNDS {
            let wanted: Vec<(usize, usize)> = (0..part.len())
                .filter(|&place| found[place].len() < 2)
                .flat_map(|place| [(place, 0), (place, 1)])
                .collect();
            let request = |&(place, side): &(usize, usize)| SampleRequest {
                prompt: &part[place].tokens,
                key: self.decoding.key().at_step(round).at_index(2 * part[place].id + side),
            };
            let responses = policy.generate(
                &Vec::from_iter(wanted.iter().map(request)),
                generation,
                &mut SingleTurn,
                &mut |_, _| (),
            )?;
            for ((place, _), response) in wanted.into_iter().zip(responses) {
                let trajectory = Trajectory::single_turn(part[place].clone(), Response::first_of(response));
                let found = &mut found[place];
                let said = text(&trajectory);
                if found.len() < 2 && !said.is_empty() && found.iter().all(|earlier| text(earlier) != said) {
                    found.push(trajectory);
                }
            }
        }
        Ok(found.into_iter().filter_map(|pair| pair.try_into().ok()).collect())
    }

    /// An unlabelled row has no `chosen`, so that no trainer takes its order for a preference.
    fn row(&self, prompts: &Prompts, pair: &[Trajectory; 2], rewards: Option<[f64; 2]>) -> Result<Value> {
        let row = prompts.row(&pair[0].prompt);
        let texts = pair.each_ref().map(|trajectory| prompts.completion(trajectory));
        let mut line = match rewards {
            None => row.with_extras(json!({"prompt": row.prompt()?, RESPONSES: texts})),
            Some(rewards) => {
                let [chosen, rejected] = if rewards[1] > rewards[0] { [1, 0] } else { [0, 1] };
                let mut line =
                    row.with_pair([&row.answered(&texts[chosen])?, &row.answered(&texts[rejected])?]);
                line["tie"] = json!(rewards[0] == rewards[1]);
                line["provenance"] = json!("model-labelled");
                line["judge"] = json!(self.judge.reward);
                line["judge_scores"] = json!([rewards[chosen], rewards[rejected]]);
                line
            }
        };
        line["format_version"] = json!(FORMAT_VERSION);
        row.add_columns_to(&mut line);
        Ok(line)
    }

    fn write(&self, rows: &[Value], given_up: usize, cut: usize) -> Result<()> {
        let remedy = "raise --temperature, or use a model whose responses vary";
        ensure!(!rows.is_empty(), "no prompt got two different responses\nhint: {remedy}");
        if given_up > 0 {
            let prompts = counted(given_up, "prompt");
            note("warning", format_args!("left out {prompts} that never got two different responses"));
        }
        if cut > 0 {
            note("warning", format_args!("--max-completion-length cut {}", counted(cut, "response")));
        }
        disk::replace(&self.output, String::from_iter(rows.iter().map(|row| format!("{row}\n"))))?;
        let count = rows.len();
        let shown = self.output.display();
        let ties = rows.iter().filter(|row| row["tie"] == true).count();
        if self.judge.reward.is_empty() {
            let next = format!("pistar label {} --output labels.jsonl", shell_word(&self.output));
            note("saved", format_args!("{} in {shown}; to rank: `{next}`", counted(count, "pair")));
        } else {
            let pairs = counted(count, "model-labelled pair");
            note("saved", format_args!("{pairs} in {shown}, with {}", counted(ties, "tie")));
        }
        Ok(())
    }
}
