//! What a judge needs of a chat model.

use anyhow::Result;
use pistar_data::Message;
use serde::{Deserialize, Serialize};

pub type Chat = Vec<Message>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// Whether it ended before the limit on its length.
    pub is_whole: bool,
}

/// Takes a chat's index and its reply, from any thread.
pub type OnReply<'a> = &'a (dyn Fn(usize, Reply) -> Result<()> + Sync);

pub trait ChatModel: Send + Sync {
    /// Hands over each reply as it comes, so that a later failure loses none.
    fn answer(&self, chats: &[&Chat], on_reply: OnReply) -> Result<()>;
}
