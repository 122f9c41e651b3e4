//! Metrics as a TensorBoard event file: `Event` protocol buffers, in TFRecord frames.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use pistar_train::disk::{self, cannot_write};
use pistar_train::events::{Event, Observer, Requests};
use pistar_train::folder::layout::TENSORBOARD;
use prost::Message;
use serde_json::Value;

#[derive(Default)]
pub struct TensorBoard(Option<EventFile>);

impl Observer for TensorBoard {
    fn observe(&mut self, event: &Event, _: &mut Requests) -> Result<()> {
        match (event, &mut self.0) {
            (Event::TrainingBegan { folder: Some(folder), history, .. }, _) => {
                let file = self.0.insert(EventFile::create(&folder.home)?);
                history.iter().try_for_each(|line| file.add(line))
            }
            (Event::Logged { line, .. }, Some(file)) => file.add(line),
            _ => Ok(()),
        }
    }
}

/// The fields that we use of `Event` in TensorBoard's event.proto.
#[derive(Message)]
struct Entry {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

struct EventFile {
    path: PathBuf,
    file: File,
}

impl EventFile {
    /// Replaces the run's earlier file, which may hold steps that are about to be taken again.
    fn create(home: &Path) -> Result<Self> {
        let folder = home.join(TENSORBOARD);
        disk::remove(&folder)?;
        disk::create_folder(&folder)?;
        let path = folder.join(format!("events.out.tfevents.{}.pistar", now() as u64));
        let mut file = Self { file: File::create(&path).map_err(cannot_write(&path))?, path };
        file.write(Entry { file_version: Some("brain.Event:2".into()), ..Entry::default() })?;
        Ok(file)
    }

    /// A line of metrics.jsonl, under the tags that transformers' trainers use.
    fn add(&mut self, line: &Value) -> Result<()> {
        let scalar = |(name, value): (&String, &Value)| Scalar {
            tag: name
                .strip_prefix("eval_")
                .map_or_else(|| format!("train/{name}"), |name| format!("eval/{name}")),
            simple_value: Some(value.as_f64().unwrap_or(f64::NAN) as f32),
        };
        let metrics = line.as_object().into_iter().flatten().filter(|(name, _)| *name != "step");
        let summary = Some(Summary { value: metrics.map(scalar).collect() });
        self.write(Entry { step: line["step"].as_i64().unwrap_or(0), summary, ..Entry::default() })
    }

    fn write(&mut self, entry: Entry) -> Result<()> {
        let bytes = Entry { wall_time: now(), ..entry }.encode_to_vec();
        let length = (bytes.len() as u64).to_le_bytes();
        let frame = [&length[..], &masked_checksum(&length), &bytes, &masked_checksum(&bytes)].concat();
        self.file.write_all(&frame).map_err(cannot_write(&self.path))
    }
}

fn masked_checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
