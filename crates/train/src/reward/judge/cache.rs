//! A judge's replies, kept so that no question is paid for twice. A run keeps them in its folder, where a resumed run
//! finds them, whatever its number of ranks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::chat::{Chat, ChatModel, Reply};
use crate::disk;

const FORMAT_VERSION: u64 = 1;

/// Where one rank of a run keeps replies.
pub struct ReplyStore {
    pub folder: PathBuf,
    pub rank: usize,
}

pub struct CachedChat {
    model: Arc<dyn ChatModel>,
    /// All but the chat that decides a reply.
    identity: Value,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    replies: HashMap<String, Reply>,
    file: Option<(File, PathBuf)>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    format_version: u64,
    question: String,
    #[serde(flatten)]
    reply: Reply,
}

impl CachedChat {
    pub fn new(model: Arc<dyn ChatModel>, identity: Value, store: Option<&ReplyStore>) -> Result<Self> {
        let state = store.map(State::open).transpose()?.unwrap_or_default();
        Ok(Self { model, identity, state: Mutex::new(state) })
    }

    pub fn replies(&self, chats: &[&Chat]) -> Result<Vec<Reply>> {
        let hash = |chat| format!("{:032x}", xxh3_128(json!([self.identity, chat]).to_string().as_bytes()));
        let questions = Vec::from_iter(chats.iter().map(hash));
        let mut new: Vec<usize> = Vec::new();
        for (index, question) in questions.iter().enumerate() {
            if !self.state().replies.contains_key(question)
                && new.iter().all(|&other| questions[other] != *question)
            {
                new.push(index);
            }
        }
        if !new.is_empty() {
            let keep = |index: usize, reply| self.state().add(questions[new[index]].clone(), reply);
            self.model.answer(&Vec::from_iter(new.iter().map(|&index| chats[index])), &keep)?;
        }
        let state = self.state();
        Ok(questions.iter().map(|question| state.replies[question].clone()).collect())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn open(ReplyStore { folder, rank }: &ReplyStore) -> Result<Self> {
        disk::create_folder(folder)?;
        let mut replies = HashMap::new();
        for name in disk::names_in(folder)? {
            let path = folder.join(name);
            let bytes = fs::read(&path).with_context(|| format!("can't read {}", path.display()))?;
            // A line that a crash cut short is asked for again.
            for value in bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Value>) {
                disk::require_known_format(&value, FORMAT_VERSION, path.display())?;
                replies.extend(Line::deserialize(value).map(|line| (line.question, line.reply)));
            }
        }
        let path = folder.join(format!("rank-{rank}.jsonl"));
        let file =
            File::options().append(true).create(true).open(&path).map_err(disk::cannot_write(&path))?;
        Ok(Self { replies, file: Some((file, path)) })
    }

    fn add(&mut self, question: String, reply: Reply) -> Result<()> {
        let line = Line { format_version: FORMAT_VERSION, question, reply };
        if let Some((file, path)) = &mut self.file {
            // The line break goes first, to part it from a line that was cut short.
            file.write_all(format!("\n{}", json!(line)).as_bytes()).map_err(disk::cannot_write(path))?;
        }
        self.replies.insert(line.question, line.reply);
        Ok(())
    }
}
