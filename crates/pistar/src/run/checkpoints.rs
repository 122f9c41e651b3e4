//! A run's `checkpoints` folder. A checkpoint appears whole, by a rename, and is checked before it is used.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use pistar_model::writer_of;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::logs::{Lengths, Logs};
use crate::disk;
use crate::input::fingerprint;
use crate::ranks::{self, together};
use crate::terminal::note;

pub const CHECKPOINTS: &str = "checkpoints";
const FORMAT_VERSION: u64 = 1;
const MANIFEST: &str = "checkpoint.json";
const STATE: &str = "state.json";
const PARTIAL: &str = ".partial";

/// How far a run has got, which names its checkpoint.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Milestone {
    /// Rejection sampling has sampled so many prompts, and taken no step.
    Prompts(u64),
    Step(u64),
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format_version: u64,
    /// Whether `--save-steps` or an epoch's end asked for it.
    scheduled: bool,
    /// Of every other file.
    checksums: BTreeMap<String, String>,
}

/// All of a run's state that is not in its models.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// The training loop's.
    pub training: Value,
    /// Rejection sampling's.
    pub collection: Value,
    pub logs: Lengths,
}

/// How many of the latest checkpoints are kept.
#[derive(Clone, Copy)]
pub enum Keeping {
    Only(usize),
    ScheduledAnd(usize),
}

pub struct Checkpoints(PathBuf);

impl Checkpoints {
    /// `home` is the folder of the run's logs.
    pub fn of(home: &Path) -> Self {
        Self(home.join(CHECKPOINTS))
    }

    pub fn path(&self, milestone: Milestone) -> PathBuf {
        self.0.join(milestone.to_string())
    }

    /// The latest first.
    pub fn list(&self) -> Vec<Milestone> {
        let mut all = Vec::from_iter(
            disk::names_in(&self.0).unwrap_or_default().iter().filter_map(|name| Milestone::named(name)),
        );
        all.sort_by(|a, b| b.cmp(a));
        all
    }

    pub fn exist(&self) -> bool {
        !self.list().is_empty()
    }

    pub fn state(&self, milestone: Milestone) -> Result<State> {
        let path = self.path(milestone).join(STATE);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("can't read {}", path.display()))
    }

    /// Later ones that are damaged are set aside. Fails if there are only such ones.
    pub fn latest_whole(&self) -> Result<Option<Milestone>> {
        let mut damaged: Vec<(PathBuf, _)> = Vec::new();
        for milestone in self.list() {
            let Some(damage) = self.damage(milestone)? else {
                for (path, damage) in damaged {
                    let aside = path.with_extension("damaged");
                    note(
                        "warning",
                        format_args!(
                            "{} is damaged ({damage}), so the one before it is used",
                            path.display()
                        ),
                    );
                    disk::remove(&aside).and_then(|()| disk::rename(&path, &aside))?;
                }
                return Ok(Some(milestone));
            };
            damaged.push((self.path(milestone), damage));
        }
        let Some((path, damage)) = damaged.first() else { return Ok(None) };
        bail!(
            "{} is damaged ({damage}), and no earlier checkpoint is whole\nhint: restore it from a copy, or remove {} to start again",
            path.display(),
            self.0.display()
        )
    }

    fn manifest(&self, milestone: Milestone) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.path(milestone).join(MANIFEST)).ok()?).ok()
    }

    fn damage(&self, milestone: Milestone) -> Result<Option<String>> {
        let (folder, json) = (self.path(milestone), self.manifest(milestone).unwrap_or_default());
        disk::require_known_format(&json, FORMAT_VERSION, folder.display())?;
        let manifest = serde_json::from_value(json)
            .ok()
            .filter(|manifest: &Manifest| manifest.checksums.contains_key(STATE));
        let Some(Manifest { checksums, .. }) = manifest else {
            return Ok(Some(format!("{MANIFEST} can't be read")));
        };
        Ok(checksums.iter().find_map(|(file, expected)| match fingerprint(&[folder.join(file)]) {
            Ok(found) if found == *expected => None,
            Ok(_) => Some(format!("{file} doesn't match its checksum")),
            Err(_) => Some(format!("{file} can't be read")),
        }))
    }

    /// Every rank calls it, and `store` writes that rank's files. `logs` is rank 0's.
    pub fn write(
        &self,
        milestone: Milestone,
        scheduled: bool,
        state: State,
        logs: Option<&Logs>,
        store: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let partial = self.0.join(PARTIAL);
        let begin = |logs: &Logs| {
            disk::remove(&partial).and_then(|()| disk::create_folder(&partial))?;
            disk::replace(&partial.join(STATE), serde_json::to_vec(&State { logs: logs.sync()?, ..state })?)
        };
        let end = |checksums| {
            let manifest = Manifest { format_version: FORMAT_VERSION, scheduled, checksums };
            disk::replace(&partial.join(MANIFEST), serde_json::to_string_pretty(&manifest)? + "\n")?;
            disk::rename(&partial, &self.path(milestone))
        };
        let write = || {
            together(logs.map_or(Ok(()), begin))?;
            together(store(&partial))?;
            let checksums = together(seal_own_files(&partial))?.into_iter().flatten().collect();
            together(logs.map_or(Ok(()), |_| end(checksums)))
        };
        write().map(drop).map_err(|error| {
            if logs.is_some() {
                // This frees the disk. The first error is the one to report.
                disk::remove(&partial).ok();
            }
            anyhow!("the checkpoint {milestone} was not saved: {error:#}")
        })
    }

    pub fn prune(&self, keeping: Keeping) -> Result<()> {
        let (Keeping::Only(latest) | Keeping::ScheduledAnd(latest)) = keeping;
        let is_scheduled = |&milestone: &Milestone| {
            matches!(keeping, Keeping::ScheduledAnd(_))
                && self.manifest(milestone).is_some_and(|json| json["scheduled"] == true)
        };
        let mut surplus = self.list().into_iter().skip(latest).filter(|milestone| !is_scheduled(milestone));
        surplus.try_for_each(|milestone| disk::remove(&self.path(milestone)))?;
        disk::remove(&self.0.join(PARTIAL))
    }
}

/// Syncs the files that this rank wrote, and gives their checksums.
fn seal_own_files(folder: &Path) -> Result<Vec<(String, String)>> {
    let own =
        disk::files_in(folder)?.into_iter().filter(|file| writer_of(Path::new(file)) == ranks::all().rank());
    own.map(|file| {
        let path = folder.join(&file);
        [Some(&*path), path.parent()].into_iter().flatten().try_for_each(disk::sync)?;
        Ok((file, fingerprint(&[path])?))
    })
    .collect()
}

impl Milestone {
    fn named(name: &str) -> Option<Self> {
        let milestone = match name.split_once('-')? {
            ("prompts", count) => Self::Prompts(count.parse().ok()?),
            ("step", count) => Self::Step(count.parse().ok()?),
            _ => return None,
        };
        (milestone.to_string() == name).then_some(milestone)
    }
}

impl fmt::Display for Milestone {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Prompts(count) => write!(formatter, "prompts-{count}"),
            Self::Step(count) => write!(formatter, "step-{count}"),
        }
    }
}
