//! What the user asks of `xdl init`.

/// The architectures that a model file can be written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    DeepCtr,
    DeepFm,
    DcnV2,
    Dlrm,
    Din,
    Sasrec,
    Hstu,
}

impl Arch {
    pub const ALL: [Arch; 7] =
        [Arch::DeepCtr, Arch::DeepFm, Arch::DcnV2, Arch::Dlrm, Arch::Din, Arch::Sasrec, Arch::Hstu];

    pub fn name(self) -> &'static str {
        ["deepctr", "deepfm", "dcn-v2", "dlrm", "din", "sasrec", "hstu"][self as usize]
    }

    pub fn predicts_next_item(self) -> bool {
        matches!(self, Arch::Sasrec | Arch::Hstu)
    }
}

/// What the model predicts, with its column.
pub enum Target {
    Label(String),
    NextItem(String),
}

pub struct Init {
    pub data: Vec<String>,
    pub eval: Vec<String>,
    pub test: Vec<String>,
    /// Side tables: each a path, which may end in its key, as in `items.parquet:item=id`.
    pub join: Vec<String>,
    pub target: Target,
    /// The label's values that are 1, or one comparison such as `>=4`.
    pub positive: Vec<String>,
    /// For a label, by default DIN where there are histories, DeepFM for a few fields with many ids, and otherwise DeepCTR.
    pub arch: Option<Arch>,
    /// Columns to use although they look like leaks, times, text or row ids.
    pub keep: Vec<String>,
    /// Columns to leave out.
    pub drop: Vec<String>,
}
