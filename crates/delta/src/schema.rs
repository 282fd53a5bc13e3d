//! A table's columns, with what it takes to find them in a file.

use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use serde::{Deserialize, Serialize};

/// A column, or a field of a struct.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub name: String,
    /// Its name in files and in partition values.
    pub stored_name: String,
    /// Its Parquet field id, if the table maps columns by id.
    pub id: Option<i64>,
    /// Whether older files may hold it in a narrower type.
    pub is_widened: bool,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Leaf(DataType),
    Struct(Vec<Field>),
    List(Box<Kind>),
    Map(Box<Kind>, Box<Kind>),
}

pub(crate) fn fields(schema: &StructType, mapping: ColumnMappingMode) -> Vec<Field> {
    schema.fields().map(|field| Field::new(field, mapping)).collect()
}

impl Field {
    fn new(field: &StructField, mapping: ColumnMappingMode) -> Field {
        Field {
            name: field.name().clone(),
            stored_name: field.physical_name(mapping).to_owned(),
            id: if mapping == ColumnMappingMode::Id { field.column_mapping_id() } else { None },
            is_widened: field.metadata().contains_key("delta.typeChanges"),
            kind: Kind::new(field.data_type(), mapping),
        }
    }

    /// Whether `path` is this field, or leads through it to one within.
    pub fn has(&self, path: &str) -> bool {
        self.kind.has_below(&self.name, path)
    }
}

impl Kind {
    fn new(declared: &DataType, mapping: ColumnMappingMode) -> Kind {
        let inner = |declared| Box::new(Kind::new(declared, mapping));
        match declared {
            DataType::Struct(schema) => Kind::Struct(fields(schema, mapping)),
            DataType::Array(list) => Kind::List(inner(list.element_type())),
            DataType::Map(map) => Kind::Map(inner(map.key_type()), inner(map.value_type())),
            leaf => Kind::Leaf(leaf.clone()),
        }
    }

    fn has_below(&self, name: &str, path: &str) -> bool {
        match path.strip_prefix(name) {
            Some("") => true,
            Some(rest) => rest.strip_prefix('.').is_some_and(|rest| self.has_within(rest)),
            None => false,
        }
    }

    fn has_within(&self, path: &str) -> bool {
        match self {
            Kind::Leaf(_) => false,
            Kind::Struct(fields) => fields.iter().any(|field| field.has(path)),
            Kind::List(item) => item.has_within(path),
            Kind::Map(key, value) => key.has_below("key", path) || value.has_below("value", path),
        }
    }
}
