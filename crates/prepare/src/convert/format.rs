//! The text formats that can be converted.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    Jsonl,
    Criteo,
    Libsvm,
    Xdl,
    Libffm,
    Vw,
}

impl Format {
    pub const ALL: [Format; 8] = [
        Format::Csv,
        Format::Tsv,
        Format::Jsonl,
        Format::Criteo,
        Format::Libsvm,
        Format::Xdl,
        Format::Libffm,
        Format::Vw,
    ];

    pub fn name(self) -> &'static str {
        ["csv", "tsv", "jsonl", "criteo", "libsvm", "xdl", "libffm", "vw"][self as usize]
    }

    pub(super) fn is_table(self) -> bool {
        matches!(self, Format::Csv | Format::Tsv)
    }

    /// Whether a line names only the features that it has, so that two files may share few.
    pub(super) fn is_sparse(self) -> bool {
        matches!(self, Format::Libsvm | Format::Xdl | Format::Libffm | Format::Vw)
    }
}
