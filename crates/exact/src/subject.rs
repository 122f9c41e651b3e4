//! The kind of model that the lab trains.

use pistar_methods::{Critic, Result, Student};

use crate::{Problem, Table, TableCritic};

pub trait Subject: Sync {
    type Policy: Student<Self::Policy>;
    type Critic: Critic;

    /// A new copy of π_ref, with a fresh optimiser.
    fn reference(&self) -> Result<Self::Policy>;

    /// For PPO with this many epochs on each batch.
    fn critic(&self, problem: &Problem, epochs: usize) -> Result<Self::Critic>;

    /// π*, or as near to it as this kind of model comes.
    fn teacher(&self, problem: &Problem) -> Result<Self::Policy>;
}

/// The table, starting from the π_ref that this holds.
pub struct TableSubject(pub Table);

impl Subject for TableSubject {
    type Policy = Table;
    type Critic = TableCritic;

    fn reference(&self) -> Result<Table> {
        Ok(self.0.clone())
    }

    fn critic(&self, problem: &Problem, epochs: usize) -> Result<TableCritic> {
        Ok(TableCritic::new(problem, epochs))
    }

    fn teacher(&self, problem: &Problem) -> Result<Table> {
        Ok(Table::from_distribution(&problem.optimum))
    }
}
