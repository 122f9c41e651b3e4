//! `pistar chat`

use std::io::{self, IsTerminal};
use std::num::NonZero;

use anyhow::{Context, Result, ensure};
use pistar_data::{Content, Encoder, Message, Row, Source};
use pistar_methods::{SampleRequest, Token};
use pistar_model::memory::Output;
use pistar_model::{Generation, Limits, Role};
use pistar_train::config::{Machine, ModelVariant};
use pistar_train::events::Observers;
use pistar_train::session::{CausalHandle, ModelPlan, Session};
use pistar_train::settings;
use pistar_train::source::ModelFiles;

use super::decoding::Decoding;
use super::inputs::{self, length_limit};
use crate::machine::Task;
use crate::terminal::{print, print_line, say, say_inline};

settings! {
    pub struct Chat {
        /// A folder or a Hugging Face hub name
        #[setting(alias("model_name_or_path"))]
        model: String,
        /// The system turn
        #[setting(placeholder("TEXT"), prose(), otherwise("the chat template's own"))]
        system: Option<String>,
        /// The oldest turns are forgotten to keep the chat within this many tokens, and within the model's context
        max_length: NonZero<usize> = 4096,
    }
    includes {
        decoding: Decoding,
        machine: Machine,
    }
}

impl Task for Chat {
    type Output = ();

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, observers: &Observers) -> Result<()> {
        let generation = self.decoding.generation()?;
        let model = inputs::language_model(&self.model, &ModelVariant::default(), observers)?;
        if !model.tokenizer.has_chat_template() {
            ensure!(self.system.is_none(), "{} has no chat template\nhint: leave out --system", model.name);
            say(format_args!("{} has no chat template, so it will continue each line as text.", model.name));
        }
        let limit = length_limit(Some(self.max_length), &model);
        let longest = limit.saturating_add(generation.sampling.max_tokens).min(model.context());
        let mut plan = ModelPlan::default();
        let policy = plan.causal(&model, Role::Frozen, Output::Samples, longest)?;
        let policy =
            session.loader(&plan, Limits { decode_batch: 1, ..session.default_limits() })?.load(&policy)?;
        let mut history = History {
            model: &model,
            system: self.system.as_deref().map(Message::system),
            turns: Vec::new(),
            limit,
            room: generation.sampling.max_tokens.min(limit / 2),
        };

        let invite = |text| io::stdin().is_terminal().then(|| say_inline(text));
        invite("Type a message. Ctrl-D ends the chat.\n> ");
        for (line, number) in io::stdin().lines().zip(1..) {
            let line = line.with_context(|| format!("can't read line {number} of stdin"))?;
            let line = line.trim_start_matches('\u{feff}');
            if !line.trim().is_empty() {
                match history.prompt(line, Source::new("stdin", number))? {
                    Some(prompt) => {
                        let key = self.decoding.key().at_index(number);
                        let reply =
                            stream(&policy, &model, SampleRequest { prompt: &prompt, key }, generation)?;
                        history.turns.extend([Message::user(line), Message::assistant(&reply)]);
                    }
                    None => say(format_args!("That doesn't fit in the model's {limit} tokens.")),
                }
            }
            invite("> ");
        }
        invite("\n");
        Ok(())
    }
}

struct History<'a> {
    model: &'a ModelFiles,
    system: Option<Message>,
    /// The user's and the assistant's, in pairs.
    turns: Vec<Message>,
    limit: usize,
    /// The tokens to leave free for a reply.
    room: usize,
}

impl History<'_> {
    /// The tokens to continue, forgetting the oldest turns to make room. None if `line` alone is too long.
    fn prompt(&mut self, line: &str, source: Source) -> Result<Option<Vec<Token>>> {
        let tokenizer = &self.model.tokenizer;
        let context = self.limit;
        let mut forgotten = if tokenizer.has_chat_template() { 0 } else { self.turns.len() };
        loop {
            let content = if tokenizer.has_chat_template() {
                let earlier = self.system.iter().chain(&self.turns[forgotten..]).cloned();
                Content::Chat(earlier.chain([Message::user(line)]).collect())
            } else {
                Content::Text(line.into())
            };
            let row = Row::from_prompt(content, source.clone());
            let tokens = Encoder::new(tokenizer, context).prompt(&row)?;
            if tokens.len() + self.room > context && forgotten < self.turns.len() {
                forgotten += 2;
            } else if (1..context).contains(&tokens.len()) {
                self.model.check_tokens(&tokens, &row)?;
                self.turns.drain(..forgotten);
                return Ok(Some(tokens));
            } else {
                return Ok(None);
            }
        }
    }
}

/// Prints the reply as it is sampled, and returns it.
fn stream(
    policy: &CausalHandle,
    model: &ModelFiles,
    request: SampleRequest,
    generation: Generation,
) -> Result<String> {
    let mut text = model.tokenizer.stream(request.prompt);
    let mut reply = String::new();
    let mut printed = Ok(());
    policy.generate(&[request], generation, &mut |_, token| {
        let piece = text.push(token);
        if printed.is_ok() {
            printed = print(&piece);
        }
        reply += &piece;
    })?;
    printed?;
    let rest = text.finish();
    print_line(&rest)?;
    Ok(reply + &rest)
}
