//! Reads a column whose lists repeat from row to row, and decodes each of them once.
//!
//! On its way to the decoder, each page has its repeated rows emptied and noted. The decoded column
//! then becomes an Arrow dictionary, in which a repeat has the key of the row before it.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_array::{Array, ArrayRef, DictionaryArray, RecordBatch, UInt32Array};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result;

use super::footer::Footer;
use super::list_page::{ListLayout, ListPage};

/// Writing a page anew pays if at least one in so many of its rows is a repeat.
const LEAST_REPEATS: usize = 4;

/// One column of lists, for one decoder.
pub(super) struct RepeatedLists {
    pub leaf: usize,
    name: String,
    layout: ListLayout,
    /// The decoder skips the rows before this one, so it must stay whole.
    first_row: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The file's rows that have been emptied and not yet restored, in rising order.
    emptied: VecDeque<Range<u64>>,
    /// The last row that was restored, which the next block may begin by repeating.
    last_row: Option<ArrayRef>,
}

impl RepeatedLists {
    /// The columns of lists among these leaves, for a decoder that begins at `first_row`.
    pub fn among(footer: &Footer, leaves: &[usize], first_row: u64) -> Vec<Arc<RepeatedLists>> {
        // A repeat might follow a deleted row, which is never decoded.
        if !footer.deleted.is_empty() {
            return Vec::new();
        }
        let leaves = BTreeSet::from_iter(leaves).into_iter();
        let columns = leaves.filter_map(|&leaf| RepeatedLists::new(footer, leaf, first_row));
        columns.map(Arc::new).collect()
    }

    /// `None` unless the leaf is all of a column of plain lists.
    fn new(footer: &Footer, leaf: usize, first_row: u64) -> Option<RepeatedLists> {
        let schema = footer.described.schema_descr();
        let layout = ListLayout::of(schema.columns().get(leaf)?)?;
        let field = footer.schema.fields.get(schema.get_column_root_idx(leaf))?;
        let (DataType::List(item) | DataType::LargeList(item)) = field.data_type() else {
            return None;
        };
        if item.data_type().is_nested() {
            return None;
        }
        let name = field.name().clone();
        Some(RepeatedLists { leaf, name, layout, first_row, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a reader is dropped at its first failure")
    }

    /// The pages of a row group that begins at the file's row `first_row`, with repeats emptied.
    pub fn pages(
        self: Arc<Self>,
        pages: Box<dyn PageReader>,
        first_row: u64,
    ) -> Box<dyn PageReader> {
        Box::new(EmptyingPages { pages, column: self, next_row: Some(first_row) })
    }

    /// The page without its repeats, if it has enough. It begins at the file's row `first_row`.
    fn empty_repeats(&self, page: &ListPage, first_row: u64) -> Option<Page> {
        let mut repeats = Vec::<Range<usize>>::new();
        for row in 0..page.rows() {
            if first_row + row as u64 == self.first_row || !page.is_repeat(row) {
                continue;
            }
            match repeats.last_mut() {
                Some(last) if last.end == row => last.end += 1,
                _ => repeats.push(row..row + 1),
            }
        }
        let count: usize = repeats.iter().map(Range::len).sum();
        if count * LEAST_REPEATS <= page.rows() {
            return None;
        }
        let in_file =
            |rows: &Range<usize>| first_row + rows.start as u64..first_row + rows.end as u64;
        self.state().emptied.extend(repeats.iter().map(in_file));
        Some(page.without(&repeats))
    }

    /// Gives the emptied rows of the decoder's next block their lists back. The block begins at the
    /// file's row `first_row`.
    pub fn restore(&self, block: RecordBatch, first_row: u64) -> Result<RecordBatch, ArrowError> {
        let at = block.schema_ref().index_of(&self.name)?;
        let rows = block.num_rows();
        if rows == 0 {
            return Ok(block);
        }
        let end = first_row + rows as u64;
        let mut state = self.state();
        let mut is_repeat = vec![false; rows];
        for emptied in state.emptied.iter().take_while(|emptied| emptied.start < end) {
            let within = |row: u64| (row.clamp(first_row, end) - first_row) as usize;
            is_repeat[within(emptied.start)..within(emptied.end)].fill(true);
        }
        state.emptied.retain(|emptied| emptied.end > end);

        let mut lists = block.column(at).clone();
        if let Some(last_row) = &state.last_row
            && is_repeat[0]
        {
            lists = arrow_select::concat::concat(&[last_row, &lists])?;
        }
        let mut keys = Vec::with_capacity(rows);
        let mut key = 0;
        for (place, &is_repeat) in (lists.len() - rows..).zip(&is_repeat) {
            if !is_repeat {
                key = place;
            }
            keys.push(key as u32);
        }
        state.last_row = Some(lists.slice(key, 1));
        if !is_repeat.contains(&true) {
            return Ok(block);
        }

        let restored = DictionaryArray::try_new(UInt32Array::from(keys), lists)?;
        let mut fields = block.schema_ref().fields().to_vec();
        fields[at] = Field::clone(&fields[at]).with_data_type(restored.data_type().clone()).into();
        let mut columns = block.columns().to_vec();
        columns[at] = Arc::new(restored);
        RecordBatch::try_new(Schema::new(fields).into(), columns)
    }
}

struct EmptyingPages {
    pages: Box<dyn PageReader>,
    column: Arc<RepeatedLists>,
    /// The file's row that begins next. After a page whose rows could not be counted there is none,
    /// and the rest of the row group is left as it is.
    next_row: Option<u64>,
}

impl PageReader for EmptyingPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(page) = self.pages.get_next_page()? else { return Ok(None) };
        if page.is_data_page()
            && let Some(first_row) = self.next_row.take()
            && let Some(lists) = ListPage::parse(&page, self.column.layout)
        {
            self.next_row = Some(first_row + lists.rows() as u64);
            return Ok(Some(self.column.empty_repeats(&lists, first_row).unwrap_or(page)));
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        if let Some(PageMetadata { is_dict: false, num_rows, .. }) = self.pages.peek_next_page()? {
            self.next_row = self.next_row.zip(num_rows).map(|(row, rows)| row + rows as u64);
        }
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for EmptyingPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
