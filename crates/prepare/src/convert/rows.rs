//! What a format's reader writes to: one file's rows, less the dropped columns, and with those
//! that its `key=value` folders give.

use xdl_data::partition_values;

use super::cell::{Cell, Shape};
use super::fault::Fault;
use super::lines::Lines;
use super::names::{Names, Place};
use super::sink::Sink;
use super::text_file::TextFile;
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
    text_file: &'a TextFile,
    folders: Vec<FolderColumn>,
    /// The columns that the row under way has, if there are folders. A row's own value holds.
    given: Vec<usize>,
}

impl<'a, S: Sink> Rows<'a, S> {
    pub fn new(text_file: &'a TextFile, names: &'a mut Names, sink: &'a mut S) -> Self {
        let mut folders = Vec::<FolderColumn>::new();
        for (name, value) in partition_values(&text_file.name) {
            // Of two folders with one key, the inner comes first and holds.
            if !name.is_empty() && folders.iter().all(|inner| inner.name != name) {
                folders.insert(0, FolderColumn { name, value, place: None });
            }
        }
        Rows { names, sink, text_file, folders, given: Vec::new() }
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
            self.put_folders().map_err(|fault| fault.at(&self.text_file.name, number))?;
        }
        self.sink.end_row()
    }

    /// Reads a format that has a row on each line. `read` puts a line's cells, and returns whether
    /// the line was a row.
    pub fn read_lines(
        &mut self,
        lines: &mut Lines,
        mut read: impl FnMut(&str, &mut Rows<S>) -> Result<bool, Fault>,
    ) -> Result<(), Error> {
        while lines.advance()? {
            if lines.line().trim().is_empty() {
                continue;
            }
            let is_row =
                read(lines.line(), self).map_err(|fault| lines.error(lines.number, fault))?;
            if is_row {
                self.end_row(lines.number)?;
            }
        }
        Ok(())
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
