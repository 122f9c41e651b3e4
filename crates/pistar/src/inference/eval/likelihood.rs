//! A language model against rows that have responses, with no reward: what SFT and DPO are trained for.

use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_data::{Encoder, LongResponses};
use pistar_methods::evaluation::interval;
use pistar_methods::reward_model::Assessment;
use pistar_methods::{LanguageModel, Moments, Ranking, Sequence, dpo};
use pistar_model::Role;
use pistar_model::memory::Output;
use pistar_train::config::ModelVariant;
use pistar_train::reward::assessment_json;
use pistar_train::session::{ModelPlan, Session};
use pistar_train::source::{ModelFiles, Rows};
use pistar_train::wording::{counted, decimal};
use serde_json::{Value, json};

use super::reward_model;
use super::settings::Eval;
use super::text::with_interval;
use crate::inference::inputs;
use crate::inference::own_run::OwnRun;
use crate::machine::Workspace;
use crate::terminal::{Progress, table};

const SEQUENCES_AT_A_TIME: usize = 64;

impl Eval {
    /// As JSON, and in words.
    pub(super) fn measure_likelihood(
        &self,
        mut rows: Rows,
        model: Arc<ModelFiles>,
        run: &OwnRun,
        session: &Session,
        workspace: &Workspace,
    ) -> Result<(Value, String)> {
        self.refuse_sampling_settings("--reward")?;
        let reference = self.reference.clone().or_else(|| run.reference());
        let open = |name: String| inputs::language_model(&name, &ModelVariant::default(), workspace);
        let reference = reference.map(open).transpose()?;
        reference.iter().try_for_each(|reference| model.require_same_tokens(reference))?;

        rows.rows.truncate(self.max_prompts.map_or(usize::MAX, |most| most.get()));
        rows.adapt_to(&model.tokenizer);
        let limit = inputs::length_limit(self.max_length.or_else(|| run.setting("max_length")), &model);
        let encoder = Encoder::new(&model.tokenizer, limit).skipping_bad_rows(self.reading.skip_bad_rows);
        let totals = |sequences: &[&Sequence]| -> Result<Vec<Vec<f64>>> {
            let models = [("model", Some(&model)), ("reference", reference.as_ref())].into_iter();
            let present = models.filter_map(|(label, files)| Some((label, files?)));
            present.map(|(label, files)| total_log_probs(label, files, sequences, session)).collect()
        };

        let was_tuned_on_demonstrations = run.record.as_ref().is_some_and(|record| record.method == "sft");
        let first = &rows.rows[0];
        if !first.compares() || (was_tuned_on_demonstrations && encoder.sequence(first).is_ok()) {
            ensure!(
                first.exchanges().is_ok() || first.prompt().is_err(),
                "{} has prompts with no responses\nhint: give a --reward to measure the model's own",
                rows.name
            );
            let prepared = encoder.sequences(&rows.rows)?;
            inputs::note_losses(&rows.unread_and(prepared.report));
            return Ok(on_demonstrations(&prepared.items, &totals(&Vec::from_iter(&prepared.items))?));
        }
        ensure!(
            reference.is_some(),
            "{} is a language model, whose preferences are measured against the model that it started as\n\
             hint: give that as --reference",
            model.name
        );
        let beta = self.beta.or_else(|| run.setting("beta")).unwrap_or(dpo::Settings::default().beta);
        ensure!(beta > 0.0, "--beta is {beta}\nhint: give a β above 0");
        let prepared = encoder.rankings(&rows.rows, LongResponses::Cut)?;
        inputs::note_losses(&rows.unread_and(prepared.report));
        let rankings = Vec::from_iter(&prepared.items);
        Ok(on_rankings(&rankings, &totals(&Ranking::responses_of(&rankings))?, beta))
    }
}

/// One model is in memory at a time.
fn total_log_probs(
    label: &str,
    files: &Arc<ModelFiles>,
    sequences: &[&Sequence],
    session: &Session,
) -> Result<Vec<f64>> {
    let longest = sequences.iter().map(|sequence| sequence.tokens().len()).max().unwrap_or(0);
    let mut plan = ModelPlan::default();
    let declared = plan.causal(files, Role::Frozen, Output::LogProbs, longest)?;
    let model = session.loader(&plan, session.default_limits())?.load(&declared)?;
    let mut progress = Progress::new(label, sequences.len() as u64);
    let mut totals = Vec::new();
    for part in sequences.chunks(SEQUENCES_AT_A_TIME) {
        totals.extend(model.total_log_probs(part)?);
        progress.advance_to(totals.len() as u64, "sequences");
    }
    progress.finish();
    Ok(totals)
}

/// `totals` has the model's log-probability of each sequence, and then perhaps the reference's.
fn on_demonstrations(sequences: &[Sequence], totals: &[Vec<f64>]) -> (Value, String) {
    let losses = Vec::from_iter(totals.iter().map(|totals| token_losses(sequences, totals)));
    let moments = Vec::from_iter(losses.iter().map(|losses| losses.iter().copied().collect::<Moments>()));
    let figures = |loss: Moments| json!({"loss": loss.mean(), "perplexity": loss.mean().exp(), "intervals": {"loss": interval(loss)}});
    let row = |name: &str, cell: fn(Moments) -> String| {
        Vec::from_iter([name.into()].into_iter().chain(moments.iter().copied().map(cell)))
    };
    let rows =
        [row("loss, nats a token", with_interval), row("perplexity", |loss| decimal(loss.mean().exp()))];
    let mut text = format!(
        "{}; ± is a 95% interval over them\n\n{}",
        counted(sequences.len(), "sequence"),
        table(&["", "model", "reference"][..=moments.len()], rows)
    );
    let mut results = figures(moments[0]);
    results["sequences"] = json!(sequences.len());
    if let [ours, theirs] = &losses[..] {
        let gain: Moments = theirs.iter().zip(ours).map(|(theirs, ours)| theirs - ours).collect();
        results["reference"] = figures(moments[1]);
        results["loss_reduction"] = json!(gain.mean());
        results["intervals"]["loss_reduction"] = json!(interval(gain));
        text += &format!("\n\nThe reference's loss minus the model's is {}.", with_interval(gain));
    }
    (results, text)
}

/// A number for each sequence. Their mean is the loss over all tokens, and they vary as that ratio's error does.
fn token_losses(sequences: &[Sequence], totals: &[f64]) -> Vec<f64> {
    let lengths = Vec::from_iter(sequences.iter().map(|sequence| sequence.trained_count() as f64));
    let tokens: f64 = lengths.iter().sum();
    let loss = -totals.iter().sum::<f64>() / tokens;
    let mean_length = tokens / sequences.len() as f64;
    totals.iter().zip(lengths).map(|(total, length)| loss + (-total - loss * length) / mean_length).collect()
}

/// Measures the reward that the policy implies, β·log(π/π_ref), as any other.
fn on_rankings(rankings: &[&Ranking], totals: &[Vec<f64>], beta: f64) -> (Value, String) {
    let implied = totals[0].iter().zip(&totals[1]).map(|(policy, reference)| beta * (policy - reference));
    let seen = Assessment::of_rankings(rankings, Ranking::regroup(rankings, implied));
    let mut results = assessment_json(&seen);
    results["beta"] = json!(beta);
    let title = format!("The reward that the policy implies, β·log(π/π_ref), at β = {beta}");
    (results, format!("{title}\n\n{}", reward_model::describe(&seen)))
}
