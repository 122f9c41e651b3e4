//! Metrics as a TensorBoard event file: `Event` protocol buffers, in TFRecord frames.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde_json::Value;

use crate::disk::{self, cannot_write};

pub const TENSORBOARD: &str = "tensorboard";

pub struct Events {
    path: PathBuf,
    file: File,
}

impl Events {
    /// Replaces the run's earlier file, which may hold steps that are about to be taken again.
    pub fn start(home: &Path) -> Result<Self> {
        let folder = home.join(TENSORBOARD);
        disk::remove(&folder).and_then(|()| disk::create_folder(&folder))?;
        let path = folder.join(format!("events.out.tfevents.{}.pistar", now() as u64));
        let mut events = Self { file: File::create(&path).map_err(cannot_write(&path))?, path };
        events.write(&nested(FILE_VERSION, b"brain.Event:2"))?;
        Ok(events)
    }

    /// A line of metrics.jsonl, under the tags that transformers' trainers use.
    pub fn add(&mut self, line: &Value) -> Result<()> {
        let mut summary = Vec::new();
        for (name, value) in line.as_object().into_iter().flatten().filter(|(name, _)| *name != "step") {
            let tag = name
                .strip_prefix("eval_")
                .map_or_else(|| format!("train/{name}"), |name| format!("eval/{name}"));
            let number = (value.as_f64().unwrap_or(f64::NAN) as f32).to_le_bytes();
            summary.extend(nested(
                VALUE,
                &[&nested(TAG, tag.as_bytes())[..], &[SIMPLE_VALUE], &number].concat(),
            ));
        }
        self.write(
            &[vec![STEP], varint(line["step"].as_u64().unwrap_or(0)), nested(SUMMARY, &summary)].concat(),
        )
    }

    fn write(&mut self, fields: &[u8]) -> Result<()> {
        let event = [&[WALL_TIME][..], &now().to_le_bytes(), fields].concat();
        let length = (event.len() as u64).to_le_bytes();
        let frame = [&length[..], &checksum(&length), &event, &checksum(&event)].concat();
        self.file.write_all(&frame).map_err(cannot_write(&self.path))
    }
}

// Each is a field's number times 8, plus its wire type. Of `Event`:
const WALL_TIME: u8 = 8 + 1;
const STEP: u8 = 2 * 8;
const FILE_VERSION: u8 = 3 * 8 + 2;
const SUMMARY: u8 = 5 * 8 + 2;
// Of `Summary`, and of its `Value`:
const VALUE: u8 = 8 + 2;
const TAG: u8 = 8 + 2;
const SIMPLE_VALUE: u8 = 2 * 8 + 5;

fn nested(key: u8, bytes: &[u8]) -> Vec<u8> {
    [&[key][..], &varint(bytes.len() as u64), bytes].concat()
}

fn varint(number: u64) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
