//! `pistar pairs`

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pistar_methods::{Prompt, Purpose, RandomKey, Response, SampleRequest, SingleTurn, Trajectory};
use pistar_model::memory::Output;
use pistar_model::{Generation, Role};
use pistar_train::config::OnResume::NotStored;
use pistar_train::config::{Condition, DatasetSettings, Machine, ModelVariant, RewardSettings};
use pistar_train::reward::{Completion, WeightedSum};
use pistar_train::session::{CausalHandle, ModelPlan, Priority, Session};
use pistar_train::source::{Prompts, Usage};
use pistar_train::wording::counted;
use pistar_train::{disk, settings};
use serde_json::{Value, json};

use super::decoding::Decoding;
use super::inputs;
use super::scoring::{scores_by_row, warn_of_no_verdict};
use crate::machine::{Task, Workspace};
use crate::preference::{self, Labeller, MOST_RESPONSES};
use crate::terminal::{Progress, note, shell_word};

const PROMPTS_AT_A_TIME: usize = 128;
/// A prompt that lacks responses gets as many samples again as a row needs. After so many tries, it is given up.
const TRIES: u64 = 5;

settings! {
    pub struct Pairs {
        /// A folder or a Hugging Face hub name
        #[setting(alias("model_name_or_path"))]
        model: String,
        /// The prompts: a file, a folder, a pattern or a hub data set
        #[setting(alias("dataset_name"), placeholder("DATA"))]
        data: PathBuf,
        /// The file to write
        #[setting(placeholder("PAIRS.jsonl"), on_resume(NotStored))]
        output: PathBuf,
        /// Replace that file if it exists
        #[setting(on_resume(NotStored))]
        overwrite: bool,
        /// Write so many rows, for prompts that [[seed]] chooses
        #[setting(otherwise("one for each prompt"))]
        num_pairs: Option<NonZero<usize>>,
        /// The responses in a row, from 2 to 4
        num_responses: usize = 2,
        /// Put first the rows whose order this reward is least sure of
        #[setting(placeholder("REWARD"), otherwise("none"))]
        reward_model: Option<String>,
        /// Sample this many times [[num_pairs]] rows for it to choose among
        #[setting(needs(Condition::On("reward_model")), needs(Condition::On("num_pairs")))]
        oversampling: NonZero<usize> = 2,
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

/// Different responses to one prompt.
type Group = Vec<Trajectory>;

impl Task for Pairs {
    /// What a recipe records.
    type Output = Value;
    const PRIORITY: Priority = Priority::Speed;

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, workspace: &Workspace) -> Result<Value> {
        let generation = self.generation()?;
        ensure!(
            self.overwrite || !self.output.exists(),
            "{} exists\nhint: choose another --output, or give --overwrite",
            self.output.display()
        );
        let dataset = inputs::dataset(&self.data, Usage::Training, &self.reading, workspace)?;
        dataset.refuse_as_output(&self.output)?;
        let rows = dataset.read()?;
        let model = inputs::language_model(&self.model, &self.variant, workspace)?;
        let prompts = inputs::prompts(rows, &model, self.max_length, generation.sampling)?;

        let mut plan = ModelPlan::default();
        let policy = plan.causal(&model, Role::Frozen, Output::Samples, prompts.longest)?;
        let mut declare = |settings: &RewardSettings| {
            let rewards = inputs::rewards(settings, workspace)?;
            rewards.check_prompts_of_pairs(&prompts)?;
            rewards.declare(&mut plan, prompts.longest)
        };
        let judge = declare(&self.judge)?;
        let reward_model =
            self.reward_model.as_ref().map(|name| declare(&self.judge.only(name))).transpose()?;
        let loader = session.loader(&plan, session.default_limits())?;
        disk::check_writable(&self.output)?;
        let policy = loader.load(&policy)?;
        let judge = judge.load(&loader)?;
        let reward_model = reward_model.map(|declared| declared.load(&loader)).transpose()?;

        let mut groups = self.sample(&policy, &prompts, generation)?;
        if let Some(reward_model) = &reward_model {
            groups = least_sure_first(groups, reward_model, &prompts)?;
        }
        groups.truncate(self.num_pairs.map_or(usize::MAX, NonZero::get));
        let cut = groups.iter().flatten().filter(|trajectory| !trajectory.ended()).count();
        if cut > 0 {
            note("warning", format_args!("--max-completion-length cut {}", counted(cut, "response")));
        }
        let rows = self.rows(&groups, &judge, &prompts)?;
        self.write(&rows, workspace)?;
        Ok(json!({"pairs": rows.len(), "cut_responses": cut}))
    }
}

/// For each group, its responses' scores, unless one of them got no verdict.
fn scores(reward: &WeightedSum, groups: &[Group], prompts: &Prompts) -> Result<Vec<Option<Vec<f64>>>> {
    let rivals = |group: &Group| {
        let completions = group.iter().map(|trajectory| Completion::sampled(trajectory, prompts));
        let mut completions = completions.collect::<Result<Vec<_>>>()?;
        Completion::make_rivals(&mut completions);
        Ok(completions)
    };
    let mut scores = Vec::new();
    for groups in groups.chunks(PROMPTS_AT_A_TIME) {
        scores.extend(scores_by_row(reward, groups.iter().map(rivals).collect::<Result<_>>()?)?);
    }
    Ok(scores)
}

/// By Bradley–Terry, the closer two scores are, the nearer their order is to a coin's toss.
fn least_sure_first(groups: Vec<Group>, reward: &WeightedSum, prompts: &Prompts) -> Result<Vec<Group>> {
    let gaps = |scores: Vec<f64>| -> f64 {
        scores.iter().flat_map(|one| scores.iter().map(move |other| (one - other).abs())).sum()
    };
    let gaps = scores(reward, &groups, prompts)?.into_iter().map(|scores| scores.map_or(0.0, gaps));
    let mut sorted = Vec::from_iter(gaps.zip(groups));
    sorted.sort_by(|(one, _), (other, _)| one.total_cmp(other));
    Ok(sorted.into_iter().map(|(_, group)| group).collect())
}

impl Pairs {
    pub fn generation(&self) -> Result<Generation> {
        let generation = self.decoding.generation()?;
        ensure!(
            generation.sampling.temperature > 0.0 && generation.top_k != Some(1),
            "these settings always give the same response, and a pair needs two\nhint: leave out --temperature and --top-k"
        );
        ensure!(
            (2..=MOST_RESPONSES).contains(&self.num_responses),
            "--num-responses is {}\nhint: give from 2 to {MOST_RESPONSES}",
            self.num_responses
        );
        Ok(generation)
    }

    /// Takes prompts until it has the groups that are wanted, or none is left.
    fn sample(&self, policy: &CausalHandle, prompts: &Prompts, generation: Generation) -> Result<Vec<Group>> {
        let all = prompts.training();
        let mut order = Vec::from_iter(0..all.len());
        let mut wanted = all.len();
        if let Some(rows) = self.num_pairs {
            order = RandomKey::new(self.decoding.seed, Purpose::DataOrder).permutation(all.len());
            let factor = if self.reward_model.is_some() { self.oversampling.get() } else { 1 };
            wanted = rows.get().saturating_mul(factor);
            if wanted > all.len() {
                note(
                    "warning",
                    format_args!("{wanted} prompts are needed, and there are only {}", all.len()),
                );
            }
        }
        let mut progress = Progress::new("prompts", wanted.min(all.len()) as u64);
        let mut groups = Vec::new();
        let mut taken = 0;
        while groups.len() < wanted && taken < all.len() {
            let count = PROMPTS_AT_A_TIME.min(wanted - groups.len());
            let part = Vec::from_iter(order[taken..].iter().take(count).map(|&index| &all[index]));
            groups.extend(self.sample_groups(policy, prompts, &part, generation)?);
            taken += part.len();
            progress.advance_to(groups.len() as u64, "");
        }
        progress.finish();

        let enough = format!("{} different responses", self.num_responses);
        ensure!(
            !groups.is_empty(),
            "no prompt got {enough}\nhint: raise --temperature, or use a model whose responses vary"
        );
        if taken > groups.len() {
            note(
                "warning",
                format_args!("left out {} that never got {enough}", counted(taken - groups.len(), "prompt")),
            );
        }
        Ok(groups)
    }

    /// Responses differ as a reader sees them, and none is empty.
    fn sample_groups(
        &self,
        policy: &CausalHandle,
        prompts: &Prompts,
        part: &[&Prompt],
        generation: Generation,
    ) -> Result<Vec<Group>> {
        let size = self.num_responses;
        let mut found: Vec<Group> = vec![Vec::new(); part.len()];
        let text = |trajectory: &Trajectory| prompts.completion(trajectory).trim().to_owned();
        for attempt in 0..TRIES {
            let wanted: Vec<(usize, usize)> = (0..part.len())
                .filter(|&place| found[place].len() < size)
                .flat_map(|place| (0..size).map(move |side| (place, side)))
                .collect();
            let request = |&(place, side): &(usize, usize)| SampleRequest {
                prompt: &part[place].tokens,
                key: self.decoding.key().at_step(attempt).at_index(size * part[place].id + side),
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
                if found.len() < size && !said.is_empty() && found.iter().all(|earlier| text(earlier) != said)
                {
                    found.push(trajectory);
                }
            }
        }
        found.retain(|group| group.len() == size);
        Ok(found)
    }

    fn rows(&self, groups: &[Group], judge: &WeightedSum, prompts: &Prompts) -> Result<Vec<Value>> {
        let row_of = |group: &Group| prompts.row(&group[0].prompt);
        let texts = |group: &Group| Vec::from_iter(group.iter().map(|one| prompts.completion(one)));
        if self.judge.reward.is_empty() {
            return groups
                .iter()
                .map(|group| Ok(preference::unlabelled(row_of(group), &texts(group))?))
                .collect();
        }
        let mut rows = Vec::new();
        for (group, scores) in groups.iter().zip(scores(judge, groups, prompts)?) {
            let Some(scores) = &scores else { continue };
            let row = row_of(group);
            let responses =
                texts(group).iter().map(|text| row.answered(text)).collect::<Result<Vec<_>, _>>()?;
            let by = Labeller::Judge { names: &self.judge.reward, scores };
            rows.push(preference::labelled(row, &responses, &preference::ranks_of(scores), by));
        }
        ensure!(!rows.is_empty(), "no pair got a verdict\nhint: see the judge's replies with `pistar score`");
        warn_of_no_verdict(groups.len() - rows.len());
        Ok(rows)
    }

    fn write(&self, rows: &[Value], workspace: &Workspace) -> Result<()> {
        disk::replace(&self.output, String::from_iter(rows.iter().map(|row| format!("{row}\n"))))?;
        let count = rows.len();
        let shown = self.output.display();
        let ties = rows.iter().filter(|row| row["tie"] == true).count();
        if self.judge.reward.is_empty() {
            let next =
                format!("; to rank: `pistar label {} --output labels.jsonl`", shell_word(&self.output));
            let is_in_recipe = !workspace.scope.stage_rows.is_empty();
            note(
                "saved",
                format_args!(
                    "{} in {shown}{}",
                    counted(count, "pair"),
                    if is_in_recipe { "" } else { &next }
                ),
            );
        } else {
            let pairs = counted(count, "model-labelled pair");
            note("saved", format_args!("{pairs} in {shown}, with {}", counted(ties, "tie")));
        }
        Ok(())
    }
}
