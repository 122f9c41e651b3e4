//! Which runs a page shows, and what has become of each.

use std::cmp::Ordering;
use std::fs;
use std::path::Path;

use anyhow::Result;
use pistar_train::disk;
use pistar_train::folder::layout::{INCOMING, LOCK, RECORD};
use pistar_train::folder::{Record, Status};
use serde::Serialize;

use super::run::{ShownRun, State};
use crate::manifest::{Manifest, Round};

/// Whether a run that says it is running still is.
#[derive(Clone, Copy)]
pub enum Liveness {
    Alive,
    Dead,
    /// Another process may have it.
    ByLock,
}

#[derive(Default, Serialize)]
pub struct Contents {
    sections: Vec<Section>,
    /// One for each folder that holds a recipe's stages.
    recipes: Vec<Recipe>,
}

#[derive(Serialize)]
struct Section {
    /// A recipe's stage.
    title: Option<String>,
    round: Option<Round>,
    runs: Vec<ShownRun>,
}

#[derive(Serialize)]
struct Recipe {
    name: String,
    stages: Vec<StageState>,
    warnings: Vec<String>,
    error: Option<String>,
}

#[derive(Serialize)]
struct StageState {
    name: String,
    state: State,
}

impl Liveness {
    fn state(self, status: Status, folder: &Path) -> State {
        match (status, self) {
            (Status::Running, Self::Alive) => State::Running,
            (Status::Running, Self::ByLock) if disk::is_locked(&folder.join(LOCK)) => State::Running,
            (Status::Running, _) => State::Killed,
            (Status::Stopped, _) => State::Stopped,
            (Status::Failed, _) => State::Failed,
            (Status::Finished, _) => State::Finished,
        }
    }
}

impl Contents {
    pub(super) fn of_finished(name: &str, home: &Path, record: &Record) -> Self {
        let mut contents = Self::default();
        contents.add(None, None, ShownRun::read(name, home, record.clone(), State::Finished));
        contents
    }

    pub fn is_empty(&self) -> bool {
        self.sections.is_empty() && self.recipes.is_empty()
    }

    pub(super) fn is_running(&self) -> bool {
        let runs = self.sections.iter().flat_map(|section| &section.runs).map(|run| run.state);
        let stages = self.recipes.iter().flat_map(|recipe| &recipe.stages).map(|stage| stage.state);
        runs.chain(stages).any(|state| state == State::Running)
    }

    /// A run that is replacing another comes first. Says whether the folder has a run.
    pub fn add_run(&mut self, folder: &Path, liveness: Liveness) -> Result<bool> {
        let name = folder.display().to_string();
        let Some(latest) = latest_run(&name, folder, liveness)? else { return Ok(false) };
        let earlier = Record::read(folder)?.filter(|_| latest.is_replacing);
        self.add(None, None, latest);
        if let Some(record) = earlier {
            let state = Liveness::Dead.state(record.status, folder);
            let title = "The earlier run, which is still in the folder".into();
            self.add(Some(title), None, ShownRun::read(&name, folder, record, state));
        }
        Ok(true)
    }

    /// The stages that the last recipe has reached, in its order, and then any other runs in the order in which they
    /// ran. Says whether there are any.
    pub fn add_recipe(&mut self, folder: &Path, liveness: Liveness) -> Result<bool> {
        let name = folder.display().to_string();
        let manifest = Manifest::read(folder)?.unwrap_or_else(|| Manifest::new(Vec::new(), Vec::new()));
        let mut recipe = Recipe {
            name: name.clone(),
            stages: Vec::new(),
            warnings: manifest.warnings,
            error: manifest.error,
        };
        for (index, stage) in manifest.stages.iter().enumerate() {
            let path = folder.join(&stage.name);
            let (state, run) = match index.cmp(&manifest.finished) {
                Ordering::Less => {
                    let run = latest_run(&name, &path, Liveness::Dead)?;
                    (run.as_ref().map_or(State::Finished, |run| run.state), run)
                }
                // What is finished here is from an earlier run of the recipe.
                Ordering::Equal => {
                    let state = liveness.state(manifest.status, &path);
                    let run = latest_run(&name, &path, liveness)?.filter(|run| run.state != State::Finished);
                    (state, run.map(|run| ShownRun { state, ..run }))
                }
                Ordering::Greater => (State::Waiting, None),
            };
            recipe.stages.push(StageState { name: stage.name.clone(), state });
            if let Some(run) = run {
                self.add(Some(stage.name.clone()), stage.round.clone(), run);
            }
        }
        if matches!(liveness, Liveness::ByLock) {
            self.add_unlisted(folder, &mut recipe)?;
        }
        let has_stages = !recipe.stages.is_empty();
        self.recipes.extend(has_stages.then_some(recipe));
        Ok(has_stages)
    }

    fn add_unlisted(&mut self, folder: &Path, recipe: &mut Recipe) -> Result<()> {
        let mut names =
            Vec::from_iter(if folder.is_dir() { disk::names_in(folder)? } else { Default::default() });
        names.retain(|name| recipe.stages.iter().all(|stage| stage.name != *name));
        names.sort_by_cached_key(|name| {
            fs::metadata(folder.join(name).join(RECORD)).and_then(|file| file.modified()).ok()
        });
        for name in names {
            if let Some(run) = latest_run(&recipe.name, &folder.join(&name), Liveness::ByLock)? {
                recipe.stages.push(StageState { name: name.clone(), state: run.state });
                self.add(Some(name), None, run);
            }
        }
        Ok(())
    }

    /// A stage that no earlier recipe has goes after the last one that this recipe has added, so each keeps its order.
    fn add(&mut self, title: Option<String>, round: Option<Round>, run: ShownRun) {
        if let Some(section) = self.sections.iter_mut().find(|section| section.title == title) {
            return section.runs.push(run);
        }
        let last_own =
            self.sections.iter().rposition(|section| section.runs.iter().any(|other| other.name == run.name));
        let place = last_own.map_or(self.sections.len(), |last| last + 1);
        self.sections.insert(place, Section { title, round, runs: vec![run] });
    }
}

/// The run that is replacing the folder's own, or else that.
fn latest_run(name: &str, folder: &Path, liveness: Liveness) -> Result<Option<ShownRun>> {
    for (home, is_replacing) in [(folder.join(INCOMING), true), (folder.into(), false)] {
        if let Some(record) = Record::read(&home)?.filter(|record| !(is_replacing && record.is_finished())) {
            let state = liveness.state(record.status, folder);
            return Ok(Some(ShownRun { is_replacing, ..ShownRun::read(name, &home, record, state) }));
        }
    }
    Ok(None)
}
