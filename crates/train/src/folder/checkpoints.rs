//! A run's `checkpoints` folder. A checkpoint appears whole, by a rename, and is checked before it is used.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use pistar_methods::Ranks;
use pistar_model::writer_of;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::layout::CHECKPOINTS;
use super::logs::{Lengths, Logs};
use crate::disk::{self, fingerprint};
use crate::ranks::fail_together;

const FORMAT_VERSION: u64 = 1;
const MANIFEST: &str = "checkpoint.json";
const STATE: &str = "state.json";
const PARTIAL: &str = ".partial";

/// How far a run has got, which names its checkpoint.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Milestone {
    /// The stage is still preparing its training rows, and has got through so many prompts.
    Prompts(u64),
    Step(u64),
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format_version: u64,
    /// Whether `save_steps` or an epoch's end asked for it.
    scheduled: bool,
    /// The checksum of every file in the checkpoint except this manifest.
    checksums: BTreeMap<String, String>,
}

/// All of a run's state that is not in its models.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CheckpointState {
    /// The training loop's `RunState`, as JSON.
    pub training: Value,
    /// What the stage prepared before its first step. Format 1 calls this `collection`.
    #[serde(rename = "collection")]
    pub preparation: Value,
    pub logs: Lengths,
    /// The last step's line of metrics, if the evaluation that completes it failed. Resuming evaluates again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished_line: Option<Value>,
}

impl CheckpointState {
    /// Before the first step.
    pub fn preparing(preparation: &impl Serialize) -> Result<Self> {
        Ok(Self { preparation: serde_json::to_value(preparation)?, ..Self::default() })
    }
}

/// Which checkpoints are kept.
#[derive(Clone, Copy)]
pub enum Retention {
    Latest(usize),
    ScheduledAndLatest(usize),
}

pub struct Checkpoints {
    folder: PathBuf,
    /// The run's logs. A checkpoint stores their lengths, so that resuming can truncate them.
    logs: Logs,
}

impl Checkpoints {
    /// Another of the run's files.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.folder.with_file_name(name)
    }

    /// `home` is the folder of the run's logs.
    pub fn of(home: &Path) -> Self {
        Self { folder: home.join(CHECKPOINTS), logs: Logs(home.into()) }
    }

    pub fn path(&self, milestone: Milestone) -> PathBuf {
        self.folder.join(milestone.to_string())
    }

    /// The latest first.
    pub fn list(&self) -> Vec<Milestone> {
        let mut all = Vec::from_iter(
            disk::names_in(&self.folder).unwrap_or_default().iter().filter_map(|name| Milestone::named(name)),
        );
        all.sort_by(|a, b| b.cmp(a));
        all
    }

    pub fn exist(&self) -> bool {
        !self.list().is_empty()
    }

    pub fn state(&self, milestone: Milestone) -> Result<CheckpointState> {
        let path = self.path(milestone).join(STATE);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        read().with_context(|| format!("can't read {}", path.display()))
    }

    /// Later ones that are damaged are set aside, each with a warning. Fails if there are only such ones.
    pub fn latest_whole(&self, warnings: &mut Vec<String>) -> Result<Option<Milestone>> {
        let mut damaged: Vec<(PathBuf, _)> = Vec::new();
        for milestone in self.list() {
            if let Some(damage) = self.damage(milestone)? {
                damaged.push((self.path(milestone), damage));
                continue;
            }
            for (path, damage) in damaged {
                warnings
                    .push(format!("{} is damaged ({damage}), so the one before it is used", path.display()));
                let aside = path.with_extension("damaged");
                disk::remove(&aside)?;
                disk::rename(&path, &aside)?;
            }
            return Ok(Some(milestone));
        }
        let Some((path, damage)) = damaged.first() else { return Ok(None) };
        bail!(
            "{} is damaged ({damage}), and no earlier checkpoint is whole\nhint: restore it from a copy, or remove {} to start again",
            path.display(),
            self.folder.display()
        )
    }

    fn manifest(&self, milestone: Milestone) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.path(milestone).join(MANIFEST)).ok()?).ok()
    }

    fn damage(&self, milestone: Milestone) -> Result<Option<String>> {
        let folder = self.path(milestone);
        let json = self.manifest(milestone).unwrap_or_default();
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

    /// Every rank calls it, and `store` writes that rank's files. Only rank 0's `state` is used.
    pub fn write(
        &self,
        ranks: &dyn Ranks,
        milestone: Milestone,
        scheduled: bool,
        state: CheckpointState,
        store: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let partial = self.folder.join(PARTIAL);
        let is_first = ranks.rank() == 0;
        let begin = || {
            disk::remove(&partial)?;
            disk::create_folder(&partial)?;
            let logs = self.logs.sync()?;
            disk::replace(&partial.join(STATE), serde_json::to_vec(&CheckpointState { logs, ..state })?)
        };
        let end = |checksums| {
            let manifest = Manifest { format_version: FORMAT_VERSION, scheduled, checksums };
            disk::replace(&partial.join(MANIFEST), serde_json::to_string_pretty(&manifest)? + "\n")?;
            disk::rename(&partial, &self.path(milestone))
        };
        let write = || {
            fail_together(ranks, if is_first { begin() } else { Ok(()) })?;
            fail_together(ranks, store(&partial))?;
            let checksums = ranks.gather(fail_together(ranks, sync_own_files(&partial, ranks.rank()))?)?;
            fail_together(
                ranks,
                if is_first { end(checksums.into_iter().flatten().collect()) } else { Ok(()) },
            )
        };
        write().map_err(|error: anyhow::Error| {
            if is_first {
                // This frees the disk. The first error is the one to report.
                disk::remove(&partial).ok();
            }
            anyhow!("the checkpoint {milestone} was not saved: {error:#}")
        })
    }

    pub fn prune(&self, retention: Retention, spared: Option<Milestone>) -> Result<()> {
        let (Retention::Latest(latest) | Retention::ScheduledAndLatest(latest)) = retention;
        let keeps_scheduled = matches!(retention, Retention::ScheduledAndLatest(_));
        for milestone in self.list().into_iter().skip(latest) {
            let is_scheduled = self.manifest(milestone).is_some_and(|json| json["scheduled"] == true);
            if !(keeps_scheduled && is_scheduled || Some(milestone) == spared) {
                disk::remove(&self.path(milestone))?;
            }
        }
        disk::remove(&self.folder.join(PARTIAL))
    }
}

/// Syncs the files that this rank wrote, and gives their checksums.
fn sync_own_files(folder: &Path, rank: usize) -> Result<Vec<(String, String)>> {
    let mut checksums = Vec::new();
    for file in disk::files_in(folder)?.into_iter().filter(|file| writer_of(Path::new(file)) == rank) {
        let path = folder.join(&file);
        disk::sync(&path)?;
        disk::sync(path.parent().unwrap_or(folder))?;
        checksums.push((file, fingerprint(&[path])?));
    }
    Ok(checksums)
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
