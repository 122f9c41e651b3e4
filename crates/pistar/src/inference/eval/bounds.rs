//! The bounds of a reward, without which the distance to π* has no interval.

use anyhow::{Result, bail, ensure};
use pistar_methods::distance::RewardBounds;
use pistar_train::config::ToolSettings;
use pistar_train::reward::{lower_bound, upper_bound};

use super::settings::Eval;

impl Eval {
    /// Those that the user gave, or else the reward's own.
    pub(super) fn reward_bounds(&self, turns: &ToolSettings) -> Result<Option<RewardBounds>> {
        let min = self.reward_min.or(lower_bound(&self.rewards, turns)?).unwrap_or(0.0);
        let Some(max) = self.reward_max.or(upper_bound(&self.rewards, turns)?) else {
            ensure!(
                self.reward_min.is_none(),
                "--reward-min is given, and the reward has no known upper bound\nhint: give --reward-max too"
            );
            return Ok(None);
        };
        let bounds = RewardBounds { min, max };
        if bounds.range() > 0.0 && bounds.range().is_finite() {
            return Ok(Some(bounds));
        }
        // Weights of zero make a constant reward.
        if !self.has_given_bounds() {
            return Ok(None);
        }
        bail!("the reward's bounds are {min} and {max}\nhint: give a finite --reward-min below --reward-max")
    }

    fn has_given_bounds(&self) -> bool {
        self.reward_min.is_some() || self.reward_max.is_some()
    }
}
