//! `pistar lab`: the real trainers on a language so small that π* is known exactly.

mod audit;
mod experiment;
mod figure;
mod frontier;
mod journeys;
mod overoptimization;
mod routes;
mod start;
mod text;
mod transformer;

use anyhow::{Result, bail};
use clap::Subcommand;

use self::start::start;

#[derive(Subcommand)]
pub enum Experiments {
    /// Train by every route to π*, and measure exactly how near each one gets
    Routes(routes::Routes),
    /// Show π* for several β, and the most reward that each amount of KL can buy
    Frontier(frontier::Frontier),
    /// Optimise a learnt reward ever harder, and watch the true reward peak and fall
    Overoptimization(overoptimization::Overoptimization),
    /// Test whether your own settings reach π*, and find the one to blame if not
    #[command(mut_arg("lengths", |flag| flag.default_value("variable")))]
    Audit(audit::Audit),
}

impl Experiments {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Routes(routes) => start(routes.setup.clone(), routes),
            Self::Frontier(frontier) => start(frontier.setup.clone(), frontier),
            Self::Overoptimization(study) if study.setup.rare_reward => {
                bail!("this experiment draws its own rewards\nhint: leave out --rare-reward")
            }
            Self::Overoptimization(study) => start(study.setup.clone(), study),
            Self::Audit(audit) => start(audit.setup.clone(), audit.read()?),
        }
    }
}
