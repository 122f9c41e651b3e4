//! The bytes of version 3 of the format: a header with metadata and a list of tensors, and then their values.

use crate::store::quantization::Quantization;

const VERSION: u32 = 3;
/// The header and each tensor are padded to a multiple of this.
pub(super) const ALIGNMENT: usize = 32;

pub type Metadata = Vec<(String, Value)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Unsigned(u32),
    Signed(i32),
    Float(f32),
    Bool(bool),
    Text(String),
    /// Of one type.
    Array(Vec<Value>),
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Unsigned(number.try_into().unwrap_or(u32::MAX))
    }
}

impl From<f32> for Value {
    fn from(number: f32) -> Self {
        Self::Float(number)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl Value {
    fn type_code(&self) -> u32 {
        match self {
            Self::Unsigned(_) => 4,
            Self::Signed(_) => 5,
            Self::Float(_) => 6,
            Self::Bool(_) => 7,
            Self::Text(_) => 8,
            Self::Array(_) => 9,
        }
    }

    fn put(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Unsigned(number) => bytes.extend(number.to_le_bytes()),
            Self::Signed(number) => bytes.extend(number.to_le_bytes()),
            Self::Float(number) => bytes.extend(number.to_le_bytes()),
            Self::Bool(flag) => bytes.push((*flag).into()),
            Self::Text(text) => put_text(text, bytes),
            Self::Array(items) => {
                bytes.extend(items.first().unwrap_or(&"".into()).type_code().to_le_bytes());
                put_size(items.len(), bytes);
                for item in items {
                    item.put(bytes);
                }
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct TensorInfo {
    pub name: String,
    /// The slowest first, as in PyTorch.
    pub dimensions: Vec<usize>,
    /// `None` is float32.
    pub quantization: Option<Quantization>,
}

impl TensorInfo {
    pub fn padded_bytes(&self) -> usize {
        let elements = self.dimensions.iter().product();
        self.quantization.map_or(4 * elements, |format| format.bytes(elements)).next_multiple_of(ALIGNMENT)
    }

    fn type_code(&self) -> u32 {
        match self.quantization {
            None => 0,
            Some(Quantization::F16) => 1,
            Some(Quantization::Q8_0) => 8,
            Some(Quantization::Bf16) => 30,
        }
    }
}

/// The value of `general.file_type`.
pub(super) fn file_type(quantization: Quantization) -> usize {
    match quantization {
        Quantization::F16 => 1,
        Quantization::Q8_0 => 7,
        Quantization::Bf16 => 32,
    }
}

pub(super) fn header(metadata: &[&(String, Value)], tensors: &[&TensorInfo]) -> Vec<u8> {
    let mut bytes = Vec::from(b"GGUF");
    bytes.extend(VERSION.to_le_bytes());
    put_size(tensors.len(), &mut bytes);
    put_size(metadata.len(), &mut bytes);
    for (key, value) in metadata {
        put_text(key, &mut bytes);
        bytes.extend(value.type_code().to_le_bytes());
        value.put(&mut bytes);
    }
    let mut offset = 0;
    for tensor in tensors {
        put_text(&tensor.name, &mut bytes);
        bytes.extend((tensor.dimensions.len() as u32).to_le_bytes());
        for &size in tensor.dimensions.iter().rev() {
            put_size(size, &mut bytes);
        }
        bytes.extend(tensor.type_code().to_le_bytes());
        put_size(offset, &mut bytes);
        offset += tensor.padded_bytes();
    }
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    bytes
}

fn put_size(size: usize, bytes: &mut Vec<u8>) {
    bytes.extend((size as u64).to_le_bytes());
}

fn put_text(text: &str, bytes: &mut Vec<u8>) {
    put_size(text.len(), bytes);
    bytes.extend(text.as_bytes());
}
