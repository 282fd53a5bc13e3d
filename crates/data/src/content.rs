//! Files with a vector for each id: a server tower's content, or a table's first values.

use arrow_array::UInt32Array;
use xdl_spec::{IdColumn, Model, Vectors, nearest};

use crate::cells::Cells;
use crate::encode::dense_feature;
use crate::error::Fault;
use crate::footer::Footer;
use crate::sparse::{Budget, encode_column};
use crate::{Error, Listed, infer_dense_widths, list_files};

const BLOCK_FLOATS: usize = 1 << 20;

pub fn content_files(model: &Model, vectors: &Vectors) -> Result<Vec<Listed>, Error> {
    let key = format!("{}.{}", vectors.vector.key, vectors.files_key);
    list_files(&vectors.files).map_err(|error| {
        Error::Data(format!("{key}: {error}\n  --> {}", model.error(&key, "").place))
    })
}

/// The first of the two columns that the file lacks, as an error.
pub fn check_content(model: &Model, vectors: &Vectors, file: &Listed) -> Result<(), Error> {
    let (footer, path) = (Footer::open(file)?, &file.path);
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
        let (files, mut own) =
            (content_files(model, &tower.content)?, model.of_server_tower(&tower));
        check_content(model, &tower.content, &files[0])?;
        infer_dense_widths(&mut own, &files)?;
        if let (None, Some(width)) = (tower.content.vector.width, own.dense[0].width) {
            model.set_dense_width(&tower.content.vector.key, width);
        }
    }
    Ok(())
}

/// Hands the ids that are `wanted` to `visit` with their vectors, a block at a time. A row with no
/// id or no vector is left out. `visit` returns the place of an id that it has been given before.
pub fn read_content<E: From<Error>>(
    model: &Model,
    vectors: &Vectors,
    file: &Listed,
    wanted: impl Fn(u64) -> bool,
    mut visit: impl FnMut(&[u64], Vec<f32>) -> Result<Option<usize>, E>,
) -> Result<(), E> {
    check_content(model, vectors, file)?;
    let path = &file.path;
    let (footer, key, vector) = (Footer::open(file)?, &vectors.vector.key, &vectors.vector);
    let (all, block_rows) = (0..footer.rows(), BLOCK_FLOATS.div_ceil(vector.width.unwrap_or(1)));
    let mut reader =
        footer.read(&[vectors.id.clone(), vector.column.clone()], all, block_rows.min(4096))?;
    let id_column =
        IdColumn { name: vectors.id.clone(), spelling: vectors.id_spelling, ..IdColumn::default() };
    while !reader.rows.is_empty() {
        let (first, rows) = (reader.rows.start, reader.next(u64::MAX)?);
        let blame = |column: &str, fault: Fault| fault.of(key, column).in_file(model, path, first);
        let ids = encode_column(&rows, key, &id_column, false, &Budget::new(usize::MAX))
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
        let (kept, ids): (Vec<u32>, Vec<u64>) = present.filter(|(_, id)| wanted(*id)).unzip();
        let own = arrow_select::take::take_record_batch(&rows, &UInt32Array::from(kept.clone()))
            .expect("rows that it has");
        let in_file =
            |fault: Fault| Fault { row: fault.row.map(|row| kept[row] as usize), ..fault };
        let numbers =
            dense_feature(&own, vector).map_err(|fault| blame(&vector.column, in_file(fault)))?;
        if let Some(twice) = visit(&ids, numbers.values)? {
            let fault =
                Fault::new("its id has had a vector in an earlier row", "keep one row for each id");
            return Err(blame(&vectors.id, in_file(fault.at(twice))).into());
        }
    }
    Ok(())
}
