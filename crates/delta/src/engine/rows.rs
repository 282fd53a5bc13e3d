//! Actions as JSON values, and the columns of them that the kernel visits.

use std::path::{Path, PathBuf};

use delta_kernel::engine_data::{ListItem, MapItem, StringArrayAccessor};
use delta_kernel::expressions::{ArrayData, ColumnName};
use delta_kernel::schema::SchemaRef;
use delta_kernel::{EngineData, GetData, KernelError, KernelResult, RowVisitor};
use serde_json::Value;

use super::not_needed;
use crate::Error;

pub(crate) struct Rows {
    /// The file that they come from.
    pub path: PathBuf,
    pub values: Vec<Value>,
}

impl Rows {
    pub fn view(data: &dyn EngineData) -> KernelResult<&Rows> {
        data.any_ref().downcast_ref().ok_or_else(|| KernelError::engine_data_type("Rows"))
    }

    pub fn take(data: Box<dyn EngineData>) -> KernelResult<Box<Rows>> {
        data.into_any().downcast().map_err(|_| KernelError::engine_data_type("Rows"))
    }
}

/// Null if the row lacks it.
pub(super) fn field<'a>(row: &'a Value, name: &ColumnName) -> &'a Value {
    name.iter().fold(row, |value, part| &value[part])
}

impl EngineData for Rows {
    fn visit_rows(&self, names: &[ColumnName], visitor: &mut dyn RowVisitor) -> KernelResult<()> {
        let columns: Vec<Column> = names.iter().map(|name| Column::new(self, name)).collect();
        let getters: Vec<&dyn GetData> = columns.iter().map(|column| column as _).collect();
        let visited = visitor.visit(self.values.len(), &getters);
        visited.map_err(|error| Error::from_kernel(&self.path, error).into())
    }

    fn len(&self) -> usize {
        self.values.len()
    }

    fn apply_selection_vector(
        mut self: Box<Self>,
        selected: Vec<bool>,
    ) -> KernelResult<Box<dyn EngineData>> {
        let mut selected = selected.into_iter();
        self.values.retain(|_| selected.next().unwrap_or(true));
        Ok(self)
    }

    fn has_field(&self, name: &ColumnName) -> bool {
        self.values.iter().any(|row| !field(row, name).is_null())
    }

    fn append_columns(&self, _: SchemaRef, _: Vec<ArrayData>) -> KernelResult<Box<dyn EngineData>> {
        not_needed("a write")
    }
}

#[derive(Default)]
struct Texts<'a>(Vec<Option<&'a str>>);

impl StringArrayAccessor for Texts<'_> {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn value(&self, index: usize) -> &str {
        self.0[index].unwrap_or_default()
    }

    fn is_valid(&self, index: usize) -> bool {
        self.0[index].is_some()
    }
}

/// One field of every row. Row `r`'s list or map is `offsets[r]..offsets[r + 1]` of `keys` and `items`.
struct Column<'a> {
    path: &'a Path,
    cells: Vec<&'a Value>,
    offsets: Vec<usize>,
    keys: Texts<'a>,
    items: Texts<'a>,
}

impl<'a> Column<'a> {
    fn new(rows: &'a Rows, name: &ColumnName) -> Column<'a> {
        let cells: Vec<&Value> = rows.values.iter().map(|row| field(row, name)).collect();
        let mut offsets = vec![0];
        let mut keys = Texts::default();
        let mut items = Texts::default();
        for cell in &cells {
            for item in cell.as_array().into_iter().flatten() {
                keys.0.push(None);
                items.0.push(item.as_str());
            }
            for (key, item) in cell.as_object().into_iter().flatten() {
                keys.0.push(Some(key));
                items.0.push(item.as_str());
            }
            offsets.push(items.len());
        }
        Column { path: &rows.path, cells, offsets, keys, items }
    }

    /// `read` gives `None` for a value of another type.
    fn get<T>(
        &self,
        row: usize,
        name: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> KernelResult<Option<T>> {
        let cell = self.cells[row];
        match read(cell) {
            None if !cell.is_null() => {
                Err(Error::damaged(self.path, format!("{name} cannot be {cell}")).into())
            }
            value => Ok(value),
        }
    }
}

impl<'a> GetData<'a> for Column<'_> {
    fn get_bool(&'a self, row: usize, name: &str) -> KernelResult<Option<bool>> {
        self.get(row, name, Value::as_bool)
    }

    fn get_int(&'a self, row: usize, name: &str) -> KernelResult<Option<i32>> {
        self.get(row, name, |cell| cell.as_i64()?.try_into().ok())
    }

    fn get_long(&'a self, row: usize, name: &str) -> KernelResult<Option<i64>> {
        self.get(row, name, Value::as_i64)
    }

    fn get_str(&'a self, row: usize, name: &str) -> KernelResult<Option<&'a str>> {
        self.get(row, name, Value::as_str)
    }

    fn get_list(&'a self, row: usize, name: &str) -> KernelResult<Option<ListItem<'a>>> {
        let range = self.offsets[row]..self.offsets[row + 1];
        self.get(row, name, |cell| cell.is_array().then(|| ListItem::new(&self.items, range)))
    }

    fn get_map(&'a self, row: usize, name: &str) -> KernelResult<Option<MapItem<'a>>> {
        let range = self.offsets[row]..self.offsets[row + 1];
        let map = MapItem::new(&self.keys, &self.items, range);
        self.get(row, name, |cell| cell.is_object().then_some(map))
    }
}
