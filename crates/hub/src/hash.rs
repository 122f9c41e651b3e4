//! The hashes by which the hub names a file's contents.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use ring::digest::{self, Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// In lower-case hexadecimal.
pub(crate) enum Hash {
    /// Of a large file.
    Sha256(String),
    /// Of a file that Git holds.
    Sha1(String),
}

impl Hash {
    /// `None` for a tag of another kind, as a proxy may make up.
    pub fn from_etag(etag: &str) -> Option<Self> {
        let digits = etag.trim_start_matches("W/").trim_matches('"').to_lowercase();
        match digits.len() {
            _ if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) => None,
            64 => Some(Self::Sha256(digits)),
            40 => Some(Self::Sha1(digits)),
            _ => None,
        }
    }

    pub fn digits(&self) -> &str {
        match self {
            Self::Sha256(digits) | Self::Sha1(digits) => digits,
        }
    }

    pub fn matches(&self, path: &Path) -> io::Result<bool> {
        Ok(match self {
            Self::Sha256(digits) => *digits == of_file(&SHA256, "", path)?,
            // Git hashes a header before the contents. Some mirrors hash the contents alone.
            Self::Sha1(digits) => {
                let header = format!("blob {}\0", path.metadata()?.len());
                *digits == of_file(&SHA1_FOR_LEGACY_USE_ONLY, &header, path)?
                    || *digits == of_file(&SHA1_FOR_LEGACY_USE_ONLY, "", path)?
            }
        })
    }
}

pub(crate) fn of_text(text: &str) -> String {
    hexadecimal(digest::digest(&SHA256, text.as_bytes()))
}

fn of_file(algorithm: &'static Algorithm, header: &str, path: &Path) -> io::Result<String> {
    let mut context = Context::new(algorithm);
    context.update(header.as_bytes());
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let length = chunk.len();
        context.update(chunk);
        reader.consume(length);
    }
    Ok(hexadecimal(context.finish()))
}

fn hexadecimal(digest: digest::Digest) -> String {
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
