//! `pistar pairs`

use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use pistar_kernels::Backend;
use pistar_methods::{Episode, Prompt, Reward, SampleRequest};
use pistar_model::memory::Output;
use pistar_model::{CausalModel, Generation, Role};
use serde_json::{Value, json};

use super::{Decoding, length_limit, note_losses};
use crate::disk;
use crate::input::{Prompts, Reading, Scope, Use, Variant};
use crate::label::{FORMAT_VERSION, RESPONSES};
use crate::machine::{Engine, Machine, Task};
use crate::reward;
use crate::terminal::{Progress, counted, note, shell_word};

const PROMPTS_AT_A_TIME: usize = 128;
/// Of two responses each. A prompt is given up after so many.
const ROUNDS: u64 = 5;

#[derive(Args)]
#[command(mut_arg("reward", |flag| flag.long("judge").alias("reward").required(false).value_name("JUDGE")
    .help("Label each pair with this reward, of any kind that --reward takes [default: leave them to `pistar label`]")))]
pub struct Pairs {
    /// A folder or a Hugging Face hub name
    #[arg(long, visible_alias = "model-name-or-path")]
    model: String,
    /// The prompts: a file, a folder, a pattern or a hub data set
    #[arg(long, visible_alias = "dataset-name", value_name = "DATA")]
    data: PathBuf,
    /// The file to write
    #[arg(long, value_name = "PAIRS.jsonl")]
    output: PathBuf,
    /// Replace that file if it exists
    #[arg(long)]
    overwrite: bool,
    /// Prompts of this many tokens or more are dropped [default: the model's context]
    #[arg(long, value_name = "N")]
    max_length: Option<NonZero<usize>>,
    #[command(flatten)]
    judge: reward::Flags,
    #[command(flatten)]
    decoding: Decoding,
    #[command(flatten)]
    variant: Variant,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub machine: Machine,
}

impl Task for Pairs {
    type Output = ();

    fn run<B: Backend>(self, mut engine: Engine<B>) -> Result<()> {
        let (generation, scope, shown) =
            (self.decoding.generation()?, Scope::default(), self.output.display());
        ensure!(
            generation.sampling.temperature > 0.0 && generation.top_k != Some(1),
            "these settings always give the same response, and a pair needs two\nhint: leave out --temperature and --top-k"
        );
        ensure!(
            self.overwrite || !self.output.exists(),
            "{shown} exists\nhint: choose another --output, or give --overwrite"
        );
        let dataset = self.reading.find(Path::new(""), &self.data, Use::Training)?;
        dataset.refuse_as_output(&self.output)?;
        let (rows, model) = (dataset.read()?, self.variant.open(&self.model, &scope)?.for_language()?);
        let (prompts, report) =
            Prompts::read(rows, &model, length_limit(self.max_length, &model), generation.sampling)?;
        note_losses(&report);
        let judges = self.judge.open(&scope)?;
        prompts.check_readable_by(&judges)?;
        let mut footprint = model.footprint(Role::Frozen, Output::Samples, prompts.longest)?;
        judges.reserve(&mut footprint, prompts.longest)?;
        engine.fit(&footprint)?;
        disk::check_writable(&self.output)?;

        let (policy, judge) =
            (engine.language_model(&model, Role::Frozen)?, judges.load(&engine)?.for_responses_to(&prompts));
        let (mut progress, mut done) = (Progress::new("prompts", prompts.training.len() as u64), 0);
        let (mut rows, mut cut) = (Vec::new(), 0);
        for part in prompts.training.chunks(PROMPTS_AT_A_TIME) {
            let pairs = self.sample_pairs(&policy, &prompts, part, generation)?;
            let rewards =
                if judges.0.is_empty() { Vec::new() } else { judge.rewards(pairs.as_flattened())? };
            for (index, pair) in pairs.iter().enumerate() {
                rows.push(self.row(&prompts, pair, rewards.as_chunks().0.get(index))?);
                cut += pair.iter().filter(|episode| !episode.response.ended).count();
            }
            done += part.len();
            progress.advance_to(done as u64, "");
        }
        progress.finish();
        self.write(&rows, done - rows.len(), cut)
    }
}

impl Pairs {
    /// Responses differ as a reader sees them, and neither is empty.
    fn sample_pairs<B: Backend>(
        &self,
        policy: &CausalModel<B>,
        prompts: &Prompts,
        part: &[Prompt],
        generation: Generation,
    ) -> Result<Vec<[Episode; 2]>> {
        let mut found: Vec<Vec<Episode>> = vec![Vec::new(); part.len()];
        let text = |episode: &Episode| prompts.completion(episode).trim().to_owned();
        for round in 0..ROUNDS {
            let wanted: Vec<(usize, usize)> = (0..part.len())
                .filter(|&place| found[place].len() < 2)
                .flat_map(|place| [(place, 0), (place, 1)])
                .collect();
            let request = |&(place, side): &(usize, usize)| SampleRequest {
                prompt: &part[place].tokens,
                key: self.decoding.key().at_step(round).at_index(2 * part[place].id + side),
            };
            let responses =
                policy.generate(&Vec::from_iter(wanted.iter().map(request)), generation, &mut |_, _| ())?;
            for ((place, _), response) in wanted.into_iter().zip(responses) {
                let (episode, found) = (Episode { prompt: part[place].clone(), response }, &mut found[place]);
                let said = text(&episode);
                if found.len() < 2 && !said.is_empty() && found.iter().all(|earlier| text(earlier) != said) {
                    found.push(episode);
                }
            }
        }
        Ok(found.into_iter().filter_map(|pair| pair.try_into().ok()).collect())
    }

    /// An unlabelled row has no `chosen`, so that no trainer takes its order for a preference.
    fn row(&self, prompts: &Prompts, pair: &[Episode; 2], rewards: Option<&[f64; 2]>) -> Result<Value> {
        let (row, texts) =
            (prompts.row(&pair[0]), pair.each_ref().map(|episode| prompts.completion(episode)));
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
        let (count, shown, ties) =
            (rows.len(), self.output.display(), rows.iter().filter(|row| row["tie"] == true).count());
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
