//! INT96 times are read as nanoseconds by default, and then a date such as 9999-12-31 wraps around unnoticed.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use floodmark_expr::Field;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type as PhysicalType;

use super::conform::find_by_name;

/// The file's schema with microseconds for each INT96 that is not declared finer, if it has any.
pub(super) fn schema_in_micros(file: &ArrowReaderMetadata, declared: &[Field]) -> Option<SchemaRef> {
    let mut leaves = file.parquet_schema().columns().iter().map(|column| column.physical_type());
    let declared = declared.iter().map(Field::to_arrow).collect();
    let read = fields_in_micros(file.schema().fields(), &declared, &mut leaves);
    (read != *file.schema().fields()).then(|| Arc::new(Schema::new(read)))
}

/// How the file stores each of the values that are still to be visited, depth first.
type Leaves<'a> = dyn Iterator<Item = PhysicalType> + 'a;

fn fields_in_micros(found: &Fields, declared: &Fields, leaves: &mut Leaves<'_>) -> Fields {
    let field = |field: &FieldRef| {
        let target = find_by_name(declared, field.name()).map(|place| declared[place].data_type());
        in_micros(field, target.unwrap_or(&DataType::Null), leaves)
    };
    found.iter().map(field).collect()
}

fn in_micros(field: &FieldRef, declared: &DataType, leaves: &mut Leaves<'_>) -> FieldRef {
    let parts = parts_of(declared);
    let part = |index: usize| parts.get(index).map_or(&DataType::Null, |part| part.data_type());
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields_in_micros(fields, &parts, leaves)),
        DataType::List(element) => DataType::List(in_micros(element, part(0), leaves)),
        map @ DataType::Map(entry, is_sorted) => {
            let pair = parts_of(map);
            let pair = pair.iter().enumerate().map(|(index, field)| in_micros(field, part(index), leaves));
            DataType::Map(with_type(entry, DataType::Struct(pair.collect())), *is_sorted)
        }
        found => match (leaves.next(), declared) {
            (_, DataType::Timestamp(TimeUnit::Nanosecond, _)) => found.clone(),
            (Some(PhysicalType::INT96), _) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => found.clone(),
        },
    };
    with_type(field, data_type)
}

/// A struct's fields, a list's element, or a map's key and value.
fn parts_of(data_type: &DataType) -> Fields {
    match data_type {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(element) => [element.clone()].into(),
        DataType::Map(entry, _) => parts_of(entry.data_type()),
        _ => Fields::empty(),
    }
}

fn with_type(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
