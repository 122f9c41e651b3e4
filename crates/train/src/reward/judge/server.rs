//! A chat model behind OpenAI's protocol.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::chat::{Chat, ChatModel, OnReply, Reply};
use super::file::JudgeFile;
use crate::events::Observers;
use crate::reward::http::{Endpoint, start_of};

const ROUTE: &str = "/chat/completions";

pub struct ChatServer {
    endpoint: Endpoint,
    model: String,
    max_tokens: usize,
    concurrency: usize,
}

impl ChatServer {
    pub fn open(url: &str, file: &JudgeFile, timeout: Duration, observers: &Observers) -> Result<Self> {
        ensure!(
            url.starts_with("http://") || url.starts_with("https://"),
            "`url` doesn't start with http:// or https://\nhint: write it as http://localhost:8080/v1"
        );
        let endpoint = Endpoint::new(&with_route(url), file.key()?, timeout, observers.clone())?;
        endpoint.require_reachable()?;
        Ok(Self {
            endpoint,
            model: file.model.clone(),
            max_tokens: file.max_tokens.get(),
            concurrency: file.concurrency.get().into(),
        })
    }

    pub fn name(&self) -> String {
        format!("{} at {}", self.model, self.endpoint.name())
    }

    fn ask(&self, chat: &Chat) -> Result<Reply> {
        let request =
            json!({"model": self.model, "messages": chat, "temperature": 0, "max_tokens": self.max_tokens});
        let text = self.endpoint.post(&request)?;
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        let choice = Some(&answer["choices"][0]).filter(|choice| choice["message"].is_object());
        let choice = choice.with_context(|| {
            format!(
                "it answered {}\nhint: `url` must be that of a server with OpenAI's chat protocol",
                start_of(&text)
            )
        })?;
        // A refusal has no content.
        let text = choice["message"]["content"].as_str().unwrap_or_default().into();
        Ok(Reply { text, is_whole: choice["finish_reason"] != "length" })
    }
}

impl ChatModel for ChatServer {
    fn answer(&self, chats: &[&Chat], on_reply: OnReply) -> Result<()> {
        let next = AtomicUsize::new(0);
        let work = || loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(chat) = chats.get(index) else { return Ok(()) };
            // After a failure, the other threads start nothing new.
            let outcome = self.ask(chat).and_then(|reply| on_reply(index, reply));
            outcome.inspect_err(|_| next.store(chats.len(), Ordering::Relaxed))?;
        };
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..self.concurrency.min(chats.len())).map(|_| scope.spawn(work)));
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a request's thread failed"))?)
        })
    }
}

/// Takes a bare host, a base URL as OpenAI's clients take it, or the whole route.
fn with_route(url: &str) -> String {
    let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let base = base.trim_end_matches('/').trim_end_matches(ROUTE);
    let version = if base.matches('/').count() == 2 && !url.contains(ROUTE) { "/v1" } else { "" };
    format!("{base}{version}{ROUTE}{query}")
}
