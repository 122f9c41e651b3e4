//! One row of Arrow's arrays as a JSON object.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float16Type, Float32Type, Float64Type};
use arrow_array::{
    Array, RecordBatch, downcast_dictionary_array, downcast_integer_array, downcast_temporal_array,
};
use arrow_schema::{DataType, Field};
use serde_json::{Map, Value};

use super::json::parse_line;
use super::record::is_known_column;
use crate::limits::MOST_ROW_BYTES;
use crate::{Renames, RowProblem};

/// Marks text that is itself JSON, as Parquet's JSON type and the `Json` feature of `datasets` are.
const JSON_EXTENSION: &str = "arrow.json";

/// Gives the row, and about how many bytes it has.
pub(super) fn row_of_batch(
    batch: &RecordBatch,
    index: usize,
    renames: &Renames,
) -> (Result<Value, RowProblem>, usize) {
    let mut converter = Converter { bytes: 0 };
    let convert = |(field, column): (&arrow_schema::FieldRef, &arrow_array::ArrayRef)| {
        let value = match converter.field(field, column, index) {
            // A column that pistar doesn't read may hold an image.
            Err(RowProblem::NotText) if !is_known_column(&renames.meaning(field.name())) => Value::Null,
            value => value?,
        };
        Ok((field.name().clone(), value))
    };
    let row = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .map(convert)
        .collect::<Result<Map<_, _>, _>>();
    (row.map(Value::Object), converter.bytes)
}

struct Converter {
    bytes: usize,
}

impl Converter {
    fn field(&mut self, field: &Field, array: &dyn Array, index: usize) -> Result<Value, RowProblem> {
        match self.value(array, index)? {
            Value::String(text) if field.extension_type_name() == Some(JSON_EXTENSION) => {
                parse_line(text.as_bytes())
            }
            value => Ok(value),
        }
    }

    fn value(&mut self, array: &dyn Array, index: usize) -> Result<Value, RowProblem> {
        self.count(8)?;
        if array.is_null(index) {
            return Ok(Value::Null);
        }
        Ok(match array.data_type() {
            DataType::Null => Value::Null,
            DataType::Boolean => array.as_boolean().value(index).into(),
            DataType::Float16 => shortest(array.as_primitive::<Float16Type>().value(index).to_f32()),
            DataType::Float32 => shortest(array.as_primitive::<Float32Type>().value(index)),
            DataType::Float64 => array.as_primitive::<Float64Type>().value(index).into(),
            DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(index).into(),
            DataType::Decimal256(..) => array.as_primitive::<Decimal256Type>().value_as_string(index).into(),
            DataType::Utf8 => self.text(array.as_string::<i32>().value(index))?,
            DataType::LargeUtf8 => self.text(array.as_string::<i64>().value(index))?,
            DataType::Utf8View => self.text(array.as_string_view().value(index))?,
            // Impala, Hive and others write text without marking it as such.
            DataType::Binary => self.bytes(array.as_binary::<i32>().value(index))?,
            DataType::LargeBinary => self.bytes(array.as_binary::<i64>().value(index))?,
            DataType::BinaryView => self.bytes(array.as_binary_view().value(index))?,
            DataType::FixedSizeBinary(_) => self.bytes(array.as_fixed_size_binary().value(index))?,
            DataType::List(item) => self.list(item, &array.as_list::<i32>().value(index))?,
            DataType::LargeList(item) => self.list(item, &array.as_list::<i64>().value(index))?,
            DataType::ListView(item) => self.list(item, &array.as_list_view::<i32>().value(index))?,
            DataType::LargeListView(item) => self.list(item, &array.as_list_view::<i64>().value(index))?,
            DataType::FixedSizeList(item, _) => self.list(item, &array.as_fixed_size_list().value(index))?,
            DataType::Struct(fields) => {
                let mut object = Map::new();
                for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                    object.insert(field.name().clone(), self.field(field, column, index)?);
                }
                object.into()
            }
            DataType::Map(..) => {
                let entries = array.as_map().value(index);
                let mut object = Map::new();
                for entry in 0..entries.len() {
                    let key = self.value(entries.column(0), entry)?;
                    let key = key.as_str().map_or_else(|| key.to_string(), String::from);
                    object.insert(key, self.field(&entries.fields()[1], entries.column(1), entry)?);
                }
                object.into()
            }
            DataType::Dictionary(..) => downcast_dictionary_array!(
                array => self.value(array.values(), array.key(index).unwrap_or_default())?,
                _ => return Err(RowProblem::NotText),
            ),
            kind if kind.is_integer() => downcast_integer_array!(
                array => array.value(index).into(),
                _ => return Err(RowProblem::NotText),
            ),
            kind => downcast_temporal_array!(
                array => match kind {
                    DataType::Date32 | DataType::Date64 => array.value_as_date(index).map(|date| date.to_string()),
                    DataType::Timestamp(..) => array.value_as_datetime(index).map(|time| time.to_string()),
                    _ => array.value_as_time(index).map(|time| time.to_string()),
                }.into(),
                _ => return Err(RowProblem::NotText),
            ),
        })
    }

    fn list(&mut self, item: &Field, items: &dyn Array) -> Result<Value, RowProblem> {
        (0..items.len()).map(|index| self.field(item, items, index)).collect()
    }

    fn bytes(&mut self, bytes: &[u8]) -> Result<Value, RowProblem> {
        self.text(str::from_utf8(bytes).or(Err(RowProblem::NotText))?)
    }

    fn text(&mut self, text: &str) -> Result<Value, RowProblem> {
        self.count(text.len())?;
        Ok(text.into())
    }

    fn count(&mut self, bytes: usize) -> Result<(), RowProblem> {
        self.bytes += bytes;
        if self.bytes > MOST_ROW_BYTES { Err(RowProblem::TooLarge) } else { Ok(()) }
    }
}

/// The number that was typed: 0.1, where widening the float would give 0.10000000149.
fn shortest(value: f32) -> Value {
    value.to_string().parse::<f64>().ok().into()
}
