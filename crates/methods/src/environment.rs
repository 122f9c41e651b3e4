//! What answers a policy between its turns: a tool, a game or a simulated user.

use crate::{Prompt, Response, Result, Token, Trajectory, Turn};

/// Samples every episode to its end, from these prompts.
pub type Player<'a> = &'a mut dyn FnMut(&[Prompt], &mut dyn Episodes) -> Result<Vec<Vec<Turn>>>;

pub trait Environment {
    /// Begins an episode for each prompt, to which it may add, and has `player` play them.
    ///
    /// A failure of the environment's own is an [`Error::RewardFailed`](crate::Error::RewardFailed).
    fn play(&self, prompts: &[&Prompt], player: Player) -> Result<Vec<Trajectory>>;
}

/// The environment's side of a batch of episodes, which are numbered as their prompts are.
pub trait Episodes: Send {
    /// Whether the policy's turn so far is whole.
    fn ends_turn(&self, response: &Response) -> bool {
        response.ended
    }

    /// Takes a turn that is whole or has been cut short, and says whether a reply is on its way. It doesn't wait for
    /// that. `room` is the number of tokens that the episode may still have.
    fn act(&mut self, episode: usize, response: &Response, room: usize) -> Result<bool>;

    /// Waits for the reply, which leaves room for at least one more token. `None` ends the episode instead.
    fn reply(&mut self, episode: usize) -> Result<Option<Vec<Token>>>;
}

/// Episodes that end with the policy's first turn.
pub struct SingleTurn;

impl Episodes for SingleTurn {
    fn act(&mut self, _: usize, _: &Response, _: usize) -> Result<bool> {
        Ok(false)
    }

    fn reply(&mut self, _: usize) -> Result<Option<Vec<Token>>> {
        Ok(None)
    }
}

impl Environment for SingleTurn {
    fn play(&self, prompts: &[&Prompt], player: Player) -> Result<Vec<Trajectory>> {
        play_unchanged(prompts, &mut Self, player)
    }
}

/// For an environment that adds nothing to the prompts, and keeps no record.
pub fn play_unchanged(
    prompts: &[&Prompt],
    episodes: &mut dyn Episodes,
    player: Player,
) -> Result<Vec<Trajectory>> {
    let prompts = Vec::from_iter(prompts.iter().copied().cloned());
    let turns = player(&prompts, episodes)?;
    Ok(prompts
        .into_iter()
        .zip(turns)
        .map(|(prompt, turns)| Trajectory { prompt, turns, record: None })
        .collect())
}
