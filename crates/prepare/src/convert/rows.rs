//! What a format's reader writes to: one file's rows, less the dropped columns, and with those
//! that its `key=value` folders give.

use xdl_data::partition_values;

use super::names::{Names, Place};
use super::source::Source;
use super::{Cell, Fault, Shape, Sink};
use crate::Error;

struct FolderColumn {
    name: String,
    value: Option<String>,
    /// Known from the end of the first row, so that it comes after the file's own.
    place: Option<Place>,
}

pub(super) struct Rows<'a, S> {
    pub names: &'a mut Names,
    pub sink: &'a mut S,
    source: &'a Source,
    folders: Vec<FolderColumn>,
    /// The columns that the row under way has, if there are folders. A row's own value holds.
    given: Vec<usize>,
}

impl<'a, S: Sink> Rows<'a, S> {
    pub fn new(source: &'a Source, names: &'a mut Names, sink: &'a mut S) -> Self {
        let mut folders = Vec::<FolderColumn>::new();
        for (name, value) in partition_values(&source.name) {
            // Of two folders with one key, the inner comes first and holds.
            if !name.is_empty() && folders.iter().all(|inner| inner.name != name) {
                folders.insert(0, FolderColumn { name, value, place: None });
            }
        }
        Rows { names, sink, source, folders, given: Vec::new() }
    }

    #[inline]
    pub fn put(&mut self, place: Place, shape: Shape, cells: &[Cell]) -> Result<(), Fault> {
        let Some(column) = place else { return Ok(()) };
        if !self.folders.is_empty() {
            self.given.push(column);
        }
        self.sink.put(column, shape, cells)
    }

    pub fn put_named(&mut self, name: &str, shape: Shape, cells: &[Cell]) -> Result<(), Fault> {
        let place = self.names.place(name)?;
        self.put(place, shape, cells)
    }

    pub fn put_single(&mut self, name: &str, cell: Cell) -> Result<(), Fault> {
        self.put_named(name, Shape::Single, &[cell])
    }

    /// Ends the row that began on the line `number`.
    #[inline]
    pub fn end_row(&mut self, number: u64) -> Result<(), Error> {
        if !self.folders.is_empty() {
            self.put_folders().map_err(|fault| fault.at(self.source, number))?;
        }
        self.sink.end_row()
    }

    fn put_folders(&mut self) -> Result<(), Fault> {
        for folder in &mut self.folders {
            let place = match folder.place {
                Some(place) => place,
                None => *folder.place.insert(self.names.place_beside_rows(&folder.name)?),
            };
            if let Some(column) = place.filter(|column| !self.given.contains(column)) {
                let cell = folder.value.as_deref().map_or(Cell::Null, Cell::Folder);
                self.sink.put(column, Shape::Single, &[cell])?;
            }
        }
        self.given.clear();
        Ok(())
    }
}
