//! Keeps a run's report.html up to date, and its recipe's.

use std::time::{Duration, Instant};

use anyhow::Result;
use pistar_train::events::{Event, Observer, Requests};
use pistar_train::folder::RunFolder;

use crate::pages::report;
use crate::terminal::note;

const INTERVAL: Duration = Duration::from_secs(15);
/// A long run's report is refreshed more seldom, so that training takes at least this many times as long.
const TRAINING_PER_REPORT: u32 = 100;

/// The default is for a run that is no stage of a recipe.
#[derive(Default)]
pub struct Reports {
    /// Of the recipe that the run is a stage of, if there is one.
    stages: Vec<String>,
    due: Option<Instant>,
    has_warned: bool,
}

impl Reports {
    pub(crate) fn in_recipe(stages: Vec<String>) -> Self {
        Self { stages, ..Self::default() }
    }

    /// A page that can't be written is no reason to lose a run.
    fn write(&mut self, folder: &RunFolder) {
        let own = report::write_own(&folder.home, &folder.path, &folder.record);
        let recipe =
            folder.path.parent().map_or(Ok(()), |parent| report::write_for_recipe(parent, &self.stages));
        if let Err(error) = own.and(recipe)
            && !self.has_warned
        {
            self.has_warned = true;
            let error = error.to_string();
            note(
                "warning",
                format_args!("the report is out of date: {}", error.lines().next().unwrap_or_default()),
            );
        }
    }
}

impl Observer for Reports {
    fn observe(&mut self, event: &Event, _: &mut Requests) -> Result<()> {
        let now = Instant::now();
        match event {
            Event::TrainingBegan { folder: Some(folder), .. } | Event::Closing(folder) => self.write(folder),
            Event::Logged { folder, .. } if self.due.is_none_or(|due| now >= due) => {
                self.write(folder);
                self.due = Some(now + INTERVAL.max(TRAINING_PER_REPORT * now.elapsed()));
            }
            _ => {}
        }
        Ok(())
    }
}
