//! `pistar chat`

use std::io::{self, IsTerminal};
use std::num::NonZero;

use anyhow::{Context, Result, ensure};
use pistar_data::{Content, Encoder, Message, Row, Source, Tokenizer};
use pistar_methods::{
    self as methods, Episodes, RandomKey, Response, SampleRequest, SingleTurn, Token, Turn,
};
use pistar_model::memory::Output;
use pistar_model::{Generation, Limits, Role};
use pistar_train::config::{Interpreter, Machine, ModelVariant, ToolSettings};
use pistar_train::environment::ChatEnvironment;
use pistar_train::session::{CausalHandle, ModelPlan, Priority, Session};
use pistar_train::settings;
use pistar_train::source::{EpisodeRecord, ModelFiles};

use super::decoding::Decoding;
use super::inputs::{self, length_limit};
use crate::machine::{Task, Workspace};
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
        /// Keep the linear modules in four bits, as bitsandbytes' NF4
        load_in_4bit: bool,
    }
    includes {
        decoding: Decoding,
        turns: ToolSettings,
        interpreter: Interpreter,
        machine: Machine,
    }
}

impl Task for Chat {
    type Output = ();
    const PRIORITY: Priority = Priority::Speed;

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, workspace: &Workspace) -> Result<()> {
        let generation = self.decoding.generation()?;
        let model = inputs::language_model(
            &self.model,
            &ModelVariant { load_in_4bit: self.load_in_4bit, ..ModelVariant::default() },
            workspace,
        )?;
        if !model.tokenizer.has_chat_template() {
            ensure!(self.system.is_none(), "{} has no chat template\nhint: leave out --system", model.name);
            say(format_args!("{} has no chat template, so it will continue each line as text.", model.name));
        }
        ensure!(
            self.turns.environment.is_none(),
            "an environment is reset for each episode, and a chat has none\nhint: give --tools, or use `pistar generate`"
        );
        let environment = inputs::environment(&self.turns, &self.interpreter, &model)?;
        let limit = length_limit(Some(self.max_length), &model);
        let longest = limit.saturating_add(generation.sampling.max_tokens).min(model.context());
        let mut plan = ModelPlan::default();
        let policy = plan.causal(&model, Role::Frozen, Output::Samples, longest)?;
        let policy =
            session.loader(&plan, Limits { decode_batch: 1, ..session.default_limits() })?.load(&policy)?;
        let mut history = History {
            model: &model,
            system: self.system.as_deref().map(Message::system),
            environment: environment.as_ref(),
            exchanges: Vec::new(),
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
                    Some((row, prompt)) => {
                        let speaker = Speaker {
                            policy: &policy,
                            model: &model,
                            generation,
                            key: self.decoding.key().at_index(number),
                        };
                        let replies = match &environment {
                            Some(environment) => speaker.reply_with_tools(&row, environment)?,
                            None => vec![Message::assistant(&speaker.reply(&prompt)?)],
                        };
                        history.exchanges.push([vec![Message::user(line)], replies].concat());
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
    environment: Option<&'a ChatEnvironment>,
    /// Each of the user's turns, with all that answered it.
    exchanges: Vec<Vec<Message>>,
    limit: usize,
    /// The tokens to leave free for a reply.
    room: usize,
}

impl History<'_> {
    /// The chat to continue and its tokens, forgetting the oldest turns to make room. None if `line` alone is too long.
    fn prompt(&mut self, line: &str, source: Source) -> Result<Option<(Row, Vec<Token>)>> {
        let tokenizer = &self.model.tokenizer;
        let context = self.limit;
        let mut forgotten = if tokenizer.has_chat_template() { 0 } else { self.exchanges.len() };
        loop {
            let content = if tokenizer.has_chat_template() {
                let earlier = self.system.iter().chain(self.exchanges[forgotten..].iter().flatten()).cloned();
                Content::Chat(earlier.chain([Message::user(line)]).collect())
            } else {
                Content::Text(line.into())
            };
            let row = Row::from_prompt(content, source.clone());
            let row =
                self.environment.map(|environment| environment.with_tools(&row)).transpose()?.unwrap_or(row);
            let tokens = Encoder::new(tokenizer, context).prompt(&row)?;
            if tokens.len() + self.room > context && forgotten < self.exchanges.len() {
                forgotten += 1;
            } else if (1..context).contains(&tokens.len()) {
                self.model.check_tokens(&tokens, &row)?;
                self.exchanges.drain(..forgotten);
                return Ok(Some((row, tokens)));
            } else {
                return Ok(None);
            }
        }
    }
}

/// Prints replies as they are sampled.
struct Speaker<'a> {
    policy: &'a CausalHandle,
    model: &'a ModelFiles,
    generation: Generation,
    key: RandomKey,
}

impl Speaker<'_> {
    fn reply(&self, prompt: &[Token]) -> Result<String> {
        let response = Response::first_of(self.stream(prompt, &mut SingleTurn)?);
        Ok(self.model.tokenizer.decode_response(prompt, &response.tokens))
    }

    fn reply_with_tools(&self, row: &Row, environment: &ChatEnvironment) -> Result<Vec<Message>> {
        let trajectories = environment.play_rows(&[(0, row)], &mut |prompts, episodes| {
            let mut shown = ShownReplies { episodes, tokenizer: &self.model.tokenizer };
            Ok(vec![self.stream(&prompts[0].tokens, &mut shown)?])
        })?;
        Ok(EpisodeRecord::of(&trajectories[0])?.unwrap_or_default().messages)
    }

    fn stream(&self, prompt: &[Token], episodes: &mut dyn Episodes) -> methods::Result<Vec<Turn>> {
        let mut text = self.model.tokenizer.stream(prompt);
        let mut printed = Ok(());
        let end_tokens = self.model.tokenizer.end_tokens();
        let request = SampleRequest { prompt, key: self.key };
        let mut turns = self.policy.generate(&[request], self.generation, episodes, &mut |_, token| {
            if printed.is_ok() && !end_tokens.contains(&token) {
                printed = print(text.push(token));
            }
        })?;
        printed.and_then(|()| print_line(text.finish())).map_err(methods::Error::external)?;
        Ok(turns.swap_remove(0))
    }
}

/// Shows what the tools answer, on stderr.
struct ShownReplies<'a> {
    episodes: &'a mut dyn Episodes,
    tokenizer: &'a Tokenizer,
}

impl Episodes for ShownReplies<'_> {
    fn act(&mut self, episode: usize, response: &Response, room: usize) -> methods::Result<bool> {
        self.episodes.act(episode, response, room)
    }

    fn reply(&mut self, episode: usize) -> methods::Result<Option<Vec<Token>>> {
        let reply = self.episodes.reply(episode)?;
        if let Some(tokens) = &reply {
            say(format_args!("\n{}", self.tokenizer.decode(tokens).trim()));
        }
        Ok(reply)
    }
}
