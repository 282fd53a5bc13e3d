//! The first pass: each column's type, from all of its values or from `--like`.

use std::path::Path;

use xdl_data::{ListTextError, parse_list_text};

use super::cell::{Cell, Shape, item_cell};
use super::column::{Column, Kind};
use super::evidence::{Conventions, Doubt, Scalars};
use super::fault::Fault;
use super::like::{Like, Wanted};
use super::names::Names;
use super::options::Convert;
use super::records::Separator;
use super::scalar::{is_missing, is_null};
use super::sink::Sink;
use crate::Error;
use crate::error::{find_column, shown};

#[derive(Clone, Default)]
struct Evidence {
    whole: Scalars,
    /// What the cells' items show, for as long as every cell is in brackets.
    items: Scalars,
    has_plain_cell: bool,
    is_list: bool,
    /// The last row that gave it a value, from 1.
    row: u64,
}

impl Evidence {
    fn add_items(&mut self, cells: &[Cell]) {
        match cells {
            [Cell::Loose(text)] if is_null(text) || is_missing(text) => {}
            [Cell::Loose(text)] => match parse_list_text(text) {
                Ok(items) => {
                    for item in &items {
                        self.items.add(item_cell(item));
                    }
                }
                // The second pass refuses it, if the column is one of lists.
                Err(ListTextError::CutShort) => {}
                Err(ListTextError::NotAList) => self.has_plain_cell = true,
            },
            _ => self.has_plain_cell = true,
        }
    }

    fn column(
        &self,
        name: &str,
        wanted: Option<Wanted>,
        conventions: &Conventions,
    ) -> Result<Column, Doubt<'_>> {
        let has_brackets = self.whole.has_value && !self.has_plain_cell;
        let is_bracketed = match wanted {
            Some(wanted) => wanted.is_list && !self.is_list,
            None => has_brackets && !self.whole.are_fractions(),
        };
        let scalars = if is_bracketed && has_brackets { &self.items } else { &self.whole };
        let mut column = match wanted.and_then(|wanted| wanted.kind) {
            Some(kind) => scalars.column_of(kind, conventions)?,
            None => scalars.column(conventions)?,
        };
        column.is_list = wanted.map_or(self.is_list || is_bracketed, |wanted| wanted.is_list);
        column.is_bracketed = is_bracketed;
        column.is_imposed = wanted.is_some();
        if let (Kind::Text, None, Some((count, word))) =
            (column.kind, wanted, scalars.stray_words())
        {
            tracing::warn!(
                "column \"{name}\" stays strings for {count} value(s) such as {word}; if it is numbers, empty those"
            );
        }
        if let (Kind::Number, [one, other]) = (column.kind, &scalars.currencies[..]) {
            tracing::warn!("column \"{name}\" mixes {one} with {other}; only the numbers are kept");
        }
        Ok(column)
    }
}

#[derive(Default)]
pub(super) struct Survey {
    columns: Vec<Evidence>,
    pub rows: u64,
    has_semicolons: bool,
}

impl Sink for Survey {
    const IS_FIRST_PASS: bool = true;

    fn record_separator(&mut self, separator: &Separator) {
        self.has_semicolons |= *separator == Separator::Byte(b';');
    }

    fn put(&mut self, column: usize, shape: Shape, cells: &[Cell]) -> Result<(), Fault> {
        if column >= self.columns.len() {
            self.columns.resize(column + 1, Evidence::default());
        }
        let own = &mut self.columns[column];
        if std::mem::replace(&mut own.row, self.rows + 1) > self.rows {
            return Err(Fault::new(
                "it gives one name twice".into(),
                "join the two, or rename one",
            ));
        }
        own.is_list |= shape == Shape::List || cells.len() > 1;
        for &cell in cells {
            own.whole.add(cell);
        }
        if !own.has_plain_cell {
            own.add_items(cells);
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), Error> {
        self.rows += 1;
        Ok(())
    }
}

impl Survey {
    fn conventions(&self, options: &Convert) -> Conventions {
        let mut marks = self.columns.iter().filter_map(|own| own.whole.proven_mark());
        Conventions {
            decimal: options.decimal,
            dates: options.dates,
            usual_mark: marks.next().filter(|&first| marks.all(|mark| mark == first)),
            has_semicolons: self.has_semicolons,
        }
    }

    /// A column for each of `names`. `--text` holds over `--like`.
    pub fn columns(
        mut self,
        names: &Names,
        options: &Convert,
        like: Option<&Like>,
        first: &Path,
    ) -> Result<Vec<Column>, Error> {
        self.columns.resize(names.all.len(), Evidence::default());
        let text = options.text.iter().filter(|name| !options.drop.contains(name));
        let text = text.map(|name| find_column(&names.all, name, "--text"));
        let text = text.collect::<Result<Vec<_>, _>>()?;
        let conventions = self.conventions(options);
        let mut columns = Vec::new();
        for (name, own) in names.all.iter().zip(&self.columns) {
            if text.contains(&name) {
                let whole = names.kept_whole.get(name);
                let is_list = whole.map_or(own.is_list, |&shape| shape == Shape::List);
                columns.push(Column { is_list, ..Column::of(Kind::Text) });
                continue;
            }
            let wanted = match like {
                Some(like) => like.wanted(name)?,
                None => None,
            };
            let column = own.column(name, wanted, &conventions).map_err(|Doubt { value, help }| {
                let message = format!(
                    "{}: column \"{name}\" has values such as {}, which can be read in two ways",
                    first.display(),
                    shown(value)
                );
                Error::input(message, format!("{help}, or keep it as strings with --text {name:?}"))
            })?;
            columns.push(column);
        }
        Ok(columns)
    }
}
