//! Files with a vector for each id: a server tower's content, or a table's first values.

use arrow_array::{RecordBatch, UInt32Array};
use xdl_spec::{Dense, IdColumn, Model, Vectors, nearest};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::encoding::{encode_column, fixed_width};
use crate::error::{Error, Fault};
use crate::files::{ListedFile, list_files};
use crate::inferring::infer_dense_widths;
use crate::reading::Footer;
use crate::values::{Budget, Cells};

const BLOCK_FLOATS: usize = 1 << 20;

pub fn content_files(model: &Model, vectors: &Vectors) -> Result<Vec<ListedFile>, Error> {
    let key = format!("{}.{}", vectors.vector.key, vectors.files_key);
    list_files(&vectors.files).map_err(|error| {
        Error::Data(format!("{key}: {error}\n  --> {}", model.error(&key, "").place))
    })
}

/// The first of the two columns that the file lacks, as an error.
pub fn check_content(model: &Model, vectors: &Vectors, file: &ListedFile) -> Result<(), Error> {
    let footer = Footer::open(file)?;
    let path = &file.path;
    let columns = [("id", &vectors.id), ("vector", &vectors.vector.column)];
    let Some((key, column)) =
        columns.into_iter().find(|(_, column)| footer.rows() > 0 && !footer.has(column))
    else {
        return Ok(());
    };
    let names = footer.column_names();
    let near = nearest(column, names.iter().map(String::as_str));
    let help = near.map_or(format!("the file has {:?}", &names[..names.len().min(20)]), |near| {
        format!("the file has \"{near}\"")
    });
    Err(model
        .error(
            &format!("{}.{key}", vectors.vector.key),
            format!("column \"{column}\" is not in {}", path.display()),
        )
        .help(help)
        .into())
}

/// Gives each tower that has no `shape` the length of its first vector.
pub fn infer_content_widths(model: &mut Model) -> Result<(), Error> {
    for tower in model.server_towers.clone() {
        let files = content_files(model, &tower.content)?;
        let mut own = model.of_server_tower(&tower);
        check_content(model, &tower.content, &files[0])?;
        infer_dense_widths(&mut own, &files)?;
        if tower.content.vector.width.is_none()
            && let Some(width) = own.dense[0].width
        {
            model.set_dense_width(&tower.content.vector.key, width);
        }
    }
    Ok(())
}

/// What reading has found out about all vectors of some files, wanted or not.
#[derive(Default)]
pub struct ContentSummary {
    /// It depends on the ids and their vectors, and neither on their order nor on their files.
    pub checksum: u64,
    /// The first vector with a NaN or a null, which has been read as 0. Only a model that has
    /// already been trained on it may go on.
    pub gap: Option<Error>,
}

impl ContentSummary {
    pub fn add(&mut self, other: ContentSummary) {
        self.checksum = self.checksum.wrapping_add(other.checksum);
        self.gap = self.gap.take().or(other.gap);
    }

    /// Fails if there is a gap.
    pub fn whole(self) -> Result<(), Error> {
        self.gap.map_or(Ok(()), Err)
    }
}

fn checksum(ids: &[u64], numbers: &[f32], width: usize) -> u64 {
    let mut bytes = Vec::new();
    let mut sum = 0u64;
    for (&id, vector) in ids.iter().zip(numbers.chunks(width)) {
        bytes.clear();
        bytes.extend(vector.iter().flat_map(|number| number.to_le_bytes()));
        sum = sum.wrapping_add(xxh3_64_with_seed(&bytes, id));
    }
    sum
}

/// The rows' vectors, one after another, and the first gap in them.
fn vector_numbers(rows: &RecordBatch, vector: &Dense) -> Result<(Vec<f32>, Option<Fault>), Fault> {
    const MEND: &str = "give the id finite numbers, or leave its row out";
    let width = vector.width.expect("the network has been compiled");
    let scaled = |x: f64| (x * vector.scale + vector.offset) as f32;
    let convert = |number: Option<f64>| match number {
        None => Ok(f32::NAN),
        Some(x) if scaled(x).is_finite() => Ok(scaled(x)),
        Some(x) => Err(Fault::new(format!("holds {x:e}, which is no finite 32-bit float"), MEND)),
    };
    let width_help = "every vector has the table's `dim`, or the server tower's `shape`, which defaults to the first vector's length";
    let mut numbers = fixed_width(rows, &vector.column, width, width_help, convert)?.values;
    let Some(first) = numbers.iter().position(|number| number.is_nan()) else {
        return Ok((numbers, None));
    };
    for number in numbers.iter_mut().filter(|number| number.is_nan()) {
        *number = scaled(0.0);
    }
    Ok((numbers, Some(Fault::new("its vector holds a NaN or a null", MEND).at(first / width))))
}

/// Hands the ids that are `wanted` to `visit` with their vectors, a block at a time. A row with no
/// id or no vector is left out. `visit` returns the place of an id that it has been given before.
pub fn read_content<E: From<Error>>(
    model: &Model,
    vectors: &Vectors,
    file: &ListedFile,
    wanted: impl Fn(u64) -> bool,
    mut visit: impl FnMut(&[u64], Vec<f32>) -> Result<Option<usize>, E>,
) -> Result<ContentSummary, E> {
    check_content(model, vectors, file)?;
    let path = &file.path;
    let footer = Footer::open(file)?;
    let key = &vectors.vector.key;
    let vector = &vectors.vector;
    let all = 0..footer.rows();
    let block_rows = BLOCK_FLOATS.div_ceil(vector.width.unwrap_or(1));
    let mut reader =
        footer.read(&[vectors.id.clone(), vector.column.clone()], all, block_rows.min(4096))?;
    let id_column =
        IdColumn { name: vectors.id.clone(), spelling: vectors.id_spelling, ..IdColumn::default() };
    let width = vector.width.expect("the network has been compiled");
    let mut reading = ContentSummary::default();
    while !reader.rows.is_empty() {
        let first = reader.rows.start;
        let rows = reader.next(u64::MAX)?;
        let blame = |column: &str, fault: Fault| fault.of(key, column).in_file(model, path, first);
        let ids = encode_column(&rows, key, &id_column, false, &[], &Budget::new(usize::MAX))
            .map_err(|fault| blame(&vectors.id, fault))?;
        if let Some(row) = (0..rows.num_rows()).find(|&row| ids.span(row..row + 1).len() > 1) {
            return Err(blame(
                &vectors.id,
                Fault::new("holds several ids", "give each row one").at(row),
            )
            .into());
        }
        let cells =
            Cells::of(&rows, &vector.column).map_err(|fault| blame(&vector.column, fault))?;
        let id = |row: usize| Some((row as u32, ids.ids[ids.span(row..row + 1).next()?]));
        let present = (0..rows.num_rows()).filter(|&row| !cells.is_blank(row)).filter_map(id);
        let (kept, ids): (Vec<u32>, Vec<u64>) = present.unzip();
        let own = arrow_select::take::take_record_batch(&rows, &UInt32Array::from(kept.clone()))
            .expect("rows that it has");
        let blame_kept = |column: &str, fault: Fault| {
            blame(column, Fault { row: fault.row.map(|row| kept[row] as usize), ..fault })
        };
        let (numbers, gap) =
            vector_numbers(&own, vector).map_err(|fault| blame_kept(&vector.column, fault))?;
        let gap = gap.map(|fault| blame_kept(&vector.column, fault));
        reading.add(ContentSummary { checksum: checksum(&ids, &numbers, width), gap });

        let places: Vec<usize> = (0..ids.len()).filter(|&at| wanted(ids[at])).collect();
        let wanted_ids: Vec<u64> = places.iter().map(|&at| ids[at]).collect();
        let vectors_wanted: Vec<_> =
            places.iter().map(|at| &numbers[at * width..][..width]).collect();
        if let Some(twice) = visit(&wanted_ids, vectors_wanted.concat())? {
            let fault =
                Fault::new("its id has had a vector in an earlier row", "keep one row for each id");
            return Err(blame_kept(&vectors.id, fault.at(places[twice])).into());
        }
    }
    Ok(reading)
}
