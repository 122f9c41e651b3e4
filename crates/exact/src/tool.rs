//! A toy language's tool, as the methods meet it.

use pistar_methods::{
    Environment, Episodes, Player, Prompt, Response, Result, SingleTurn, Token, Trajectory, play_unchanged,
};

use crate::Grammar;

impl Environment for Grammar {
    fn play(&self, prompts: &[&Prompt], player: Player) -> Result<Vec<Trajectory>> {
        let Some(turn_length) = self.tool_after else { return SingleTurn.play(prompts, player) };
        let mut calls = Calls { grammar: *self, turn_length, prompts, results: vec![None; prompts.len()] };
        play_unchanged(prompts, &mut calls, player)
    }
}

struct Calls<'a> {
    grammar: Grammar,
    turn_length: usize,
    prompts: &'a [&'a Prompt],
    /// For each episode that has called the tool.
    results: Vec<Option<Token>>,
}

impl Episodes for Calls<'_> {
    /// The second turn is no longer than the first.
    fn ends_turn(&self, response: &Response) -> bool {
        response.tokens.len() == self.turn_length
    }

    fn act(&mut self, episode: usize, response: &Response, room: usize) -> Result<bool> {
        let calls_tool = self.results[episode].is_none() && room > 1;
        if calls_tool {
            self.results[episode] =
                Some(self.grammar.tool_result(self.prompts[episode].id, &response.tokens));
        }
        Ok(calls_tool)
    }

    fn reply(&mut self, episode: usize) -> Result<Option<Vec<Token>>> {
        Ok(self.results[episode].map(|symbol| vec![symbol]))
    }
}
