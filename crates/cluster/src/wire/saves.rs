//! A save, and the files that the servers have written for it.

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Part, PartKind, TableSize, TowerCounts};
use xdl_model_server::{Save, Saved};
use xdl_rpc::proto::{self, saved};
use xdl_rpc::{Invalid, require};
use xdl_spec::Model;

/// The kinds of file that a server writes, in the order of their numbers on the wire.
const FILE_KINDS: [PartKind; 3] = [PartKind::Rows, PartKind::Pending, PartKind::Removed];

pub(crate) fn write_save(Save { step, parent }: Save) -> proto::Save {
    proto::Save { step, parent }
}

pub(crate) fn read_save(proto::Save { step, parent }: proto::Save) -> Save {
    Save { step, parent }
}

pub(crate) fn write_saved(model: &Model, saved: &Saved) -> proto::Saved {
    let table = |size: &TableSize| saved::Table { rows: size.rows, bytes: size.bytes };
    proto::Saved {
        files: saved.files.iter().map(|part| write_file(model, part)).collect(),
        tables: saved.tables.iter().map(table).collect(),
        towers: saved.towers.iter().map(write_tower_counts).collect(),
    }
}

pub(crate) fn read_saved(model: &Model, saved: proto::Saved) -> Result<Saved, Invalid> {
    require(saved.tables.len() == model.tables.len(), "it has sizes for another number of tables")?;
    Ok(Saved {
        files: saved.files.iter().map(|file| read_file(model, file)).collect::<Result<_, _>>()?,
        tables: saved.tables.iter().map(|table| TableSize::new(table.rows, table.bytes)).collect(),
        towers: saved.towers.iter().map(read_tower_counts).collect(),
    })
}

fn write_file(model: &Model, part: &Part) -> saved::File {
    let table = model.tables.iter().position(|table| Some(&table.name) == part.table.as_ref());
    let kind = FILE_KINDS.iter().position(|kind| *kind == part.kind).expect("all are listed");
    saved::File {
        table: table.map(|index| index as u32),
        kind: kind as i32,
        first_partition: part.partitions.start as u32,
        end_partition: part.partitions.end as u32,
        generation: part.generation,
        attempt: part.attempt,
        bytes: part.bytes,
        xxh3: u64::from_str_radix(&part.xxh3, 16).expect("written by this process"),
    }
}

fn read_file(model: &Model, file: &saved::File) -> Result<Part, Invalid> {
    let mut table = None;
    if let Some(index) = file.table {
        let named =
            model.tables.get(index as usize).ok_or("it names a table that the model lacks")?;
        table = Some(named.name.clone());
    }
    let partitions = file.first_partition as usize..file.end_partition as usize;
    require(
        !partitions.is_empty() && partitions.end <= PARTITIONS,
        "a file's partitions are out of range",
    )?;
    Ok(Part {
        table,
        kind: *FILE_KINDS.get(file.kind as usize).ok_or("a file is of no known kind")?,
        partitions,
        generation: file.generation,
        attempt: file.attempt,
        bytes: file.bytes,
        xxh3: format!("{:016x}", file.xxh3),
    })
}

fn write_tower_counts(counts: &TowerCounts) -> saved::Tower {
    saved::Tower {
        content_checksum: counts.content_checksum,
        content_rows: counts.content_rows,
        runs: counts.runs,
        ids_without_content: counts.ids_without_content,
    }
}

fn read_tower_counts(tower: &saved::Tower) -> TowerCounts {
    let mut counts = TowerCounts::default();
    counts.content_checksum = tower.content_checksum;
    counts.content_rows = tower.content_rows;
    counts.runs = tower.runs;
    counts.ids_without_content = tower.ids_without_content;
    counts
}
