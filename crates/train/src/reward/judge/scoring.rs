//! From a judge's verdicts to rewards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use pistar_data::{Exchange, Message, Row};
use serde_json::json;

use super::cache::CachedChat;
use super::chat::Chat;
use super::template::Template;
use super::verdict::Verdicts;
use crate::events::Observers;
use crate::reward::completion::Completion;
use crate::reward::context::RewardContext;
use crate::reward::function::RewardFunction;
use crate::reward::http::start_of;

/// How often a judge is reminded of the form of its verdict.
const REMINDERS: usize = 2;

/// What a judge is asked, and how its answer is read.
pub struct Rubric {
    pub label: String,
    pub template: Template,
    pub verdicts: Verdicts,
}

pub struct LoadedJudge {
    rubric: Arc<Rubric>,
    chat: CachedChat,
    observers: Observers,
    has_warned: AtomicBool,
}

struct Question {
    /// The index of the completion that it is about.
    subject: usize,
    /// Whether that is shown as the second of two.
    is_swapped: bool,
    chat: Chat,
    reply: String,
    verdict: Option<f64>,
}

impl LoadedJudge {
    pub fn new(rubric: Arc<Rubric>, chat: CachedChat, observers: Observers) -> Self {
        Self { rubric, chat, observers, has_warned: AtomicBool::new(false) }
    }

    /// A comparison is asked for in both orders, so that a judge's liking for one place cancels out.
    fn questions(&self, subject: usize, completion: &Completion) -> Result<Vec<Question>> {
        let Completion { row, exchange: own, rivals, .. } = completion;
        let question = |shown, is_swapped| {
            let chat = vec![Message::user(&self.rubric.template.render(row, shown)?)];
            Ok(Question { subject, is_swapped, chat, reply: String::new(), verdict: None })
        };
        if !self.rubric.template.compares() {
            return Ok(vec![question([own; 2], false)?]);
        }
        let rivals = if rivals.is_empty() { &vec![baseline(row)?] } else { rivals };
        rivals
            .iter()
            .flat_map(|rival| [question([own, rival], false), question([rival, own], true)])
            .collect()
    }

    fn ask(&self, questions: &mut [Question]) -> Result<()> {
        let reminder =
            Message::user(&format!("Answer with nothing but {}.", self.rubric.verdicts.in_words()));
        for _ in 0..=REMINDERS {
            let mut open = Vec::from_iter(questions.iter_mut().filter(|question| question.verdict.is_none()));
            let replies = self.chat.replies(&Vec::from_iter(open.iter().map(|question| &question.chat)))?;
            for (question, reply) in open.iter_mut().zip(replies) {
                question.verdict = self.rubric.verdicts.read(&reply);
                question.chat.extend([Message::assistant(&reply.text), reminder.clone()]);
                question.reply = reply.text;
            }
        }
        Ok(())
    }

    /// A few are put up with, but a judge that mostly can't be read would leave little to learn from.
    fn check_unreadable(&self, rewards: &[Option<f64>], questions: &[Question]) -> Result<()> {
        let Some(example) = questions.iter().find(|question| question.verdict.is_none()) else {
            return Ok(());
        };
        let count = rewards.iter().filter(|reward| reward.is_none()).count();
        let finding = format!(
            "{count} of {} responses got no verdict that can be read; one reply was {:?}",
            rewards.len(),
            start_of(&example.reply)
        );
        if 2 * count > rewards.len() {
            let wanted = self.rubric.verdicts.in_words();
            bail!(
                "{finding}\nhint: have its `prompt` ask for {wanted}, correct `scale`, or raise `max_tokens`"
            );
        }
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            self.observers.warn(format_args!("{}: {finding}", self.rubric.label));
        }
        Ok(())
    }
}

impl RewardFunction for LoadedJudge {
    fn score(&self, completions: &[Completion], context: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        let mut questions = Vec::new();
        for (subject, completion) in completions.iter().enumerate() {
            questions.extend(self.questions(subject, completion)?);
        }
        self.ask(&mut questions)?;

        let by_subject = || questions.chunk_by(|a, b| a.subject == b.subject);
        let rewards = Vec::from_iter(by_subject().map(reward_from));
        self.check_unreadable(&rewards, &questions)?;
        for (index, reward) in rewards.iter().enumerate() {
            context.log_metric(
                format!("rewards/{}/unreadable_ratio", context.label),
                f64::from(reward.is_none()),
            );
            context.is_imputed[index] |= reward.is_none();
        }
        let replies = by_subject().map(|own| match own {
            [only] => json!(only.reply),
            several => several.iter().map(|question| question.reply.as_str()).collect(),
        });
        context.log_extra("judge_reply".into(), replies.collect())?;
        let filled = |(reward, completion): (&Option<f64>, _)| {
            reward.or_else(|| imputed(completion, completions, &rewards))
        };
        Ok(rewards.iter().zip(completions).map(filled).collect())
    }

    fn label(&self) -> String {
        self.rubric.label.clone()
    }
}

/// What a sample is compared with: the row's own response, or its chosen one. That makes the reward a fixed function.
pub fn baseline(row: &Row) -> Result<Exchange> {
    row.exchanges().ok().and_then(|own| own.into_iter().next()).with_context(|| {
        format!(
            "{}: a judge that compares sets each sample against the row's own response, and it has none\n\
             hint: give rows a `completion`, have the judge score one {{response}}, or label pairs with `pistar pairs`",
            row.source()
        )
    })
}

fn reward_from(questions: &[Question]) -> Option<f64> {
    let share = |question: &Question| {
        question.verdict.map(|first| if question.is_swapped { 1.0 - first } else { first })
    };
    questions.iter().map(share).collect::<Option<Vec<_>>>().and_then(|shares| mean(&shares))
}

/// The mean of the other responses to its prompt, which gives it no advantage either way, or else that of the batch.
fn imputed(subject: &Completion, batch: &[Completion], rewards: &[Option<f64>]) -> Option<f64> {
    let mean_of = |counts: &dyn Fn(&Completion) -> bool| {
        let known = Vec::from_iter(
            batch.iter().zip(rewards).filter_map(|(one, reward)| reward.filter(|_| counts(one))),
        );
        mean(&known)
    };
    mean_of(&|other| other.row.source() == subject.row.source()).or_else(|| mean_of(&|_| true))
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}
