//! A chat model that pistar runs itself.

use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_data::{Content, Encoder, Row, Source};
use pistar_methods::{
    LanguageModel, Purpose, RandomKey, Response, SampleRequest, Sampling, SingleTurn, Token,
};

use super::chat::{Chat, ChatModel, OnReply, Reply};
use crate::session::CausalHandle;
use crate::source::ModelFiles;

pub struct LocalChat {
    pub files: Arc<ModelFiles>,
    pub model: CausalHandle,
    pub max_tokens: usize,
}

impl LocalChat {
    fn tokens(&self, chat: &Chat) -> Result<Vec<Token>> {
        let row = Row::from_prompt(Content::Chat(chat.clone()), Source::new("the judge's prompt", 1));
        let tokens = Encoder::new(&self.files.tokenizer, usize::MAX).prompt(&row)?;
        self.files.check_tokens(&tokens, &row)?;
        ensure!(
            tokens.len() < self.files.context(),
            "a question to it has {} tokens, and it reads {}\nhint: shorten its `prompt` or the responses, or take another model",
            tokens.len(),
            self.files.context()
        );
        Ok(tokens)
    }
}

impl ChatModel for LocalChat {
    fn answer(&self, chats: &[&Chat], on_reply: OnReply) -> Result<()> {
        let prompts = chats.iter().map(|chat| self.tokens(chat)).collect::<Result<Vec<_>>>()?;
        let key = RandomKey::new(0, Purpose::Sampling);
        let requests = Vec::from_iter(prompts.iter().map(|prompt| SampleRequest { prompt, key }));
        let greedy = Sampling { temperature: 0.0, max_tokens: self.max_tokens };
        for (index, turns) in self.model.play(&requests, greedy, &mut SingleTurn)?.into_iter().enumerate() {
            let Response { tokens, ended, .. } = Response::first_of(turns);
            let text = self.files.tokenizer.decode_response(&prompts[index], &tokens);
            on_reply(index, Reply { text, is_whole: ended })?;
        }
        Ok(())
    }
}
