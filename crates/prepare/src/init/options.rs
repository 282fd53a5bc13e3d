//! What the user asks of `xdl init`.

/// The architectures that a model file can be written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    DeepCtr,
    DeepFm,
    DcnV2,
    Dlrm,
    Din,
}

impl Arch {
    pub const ALL: [Arch; 5] = [Arch::DeepCtr, Arch::DeepFm, Arch::DcnV2, Arch::Dlrm, Arch::Din];

    pub fn name(self) -> &'static str {
        ["deepctr", "deepfm", "dcn-v2", "dlrm", "din"][self as usize]
    }
}

pub struct Init {
    pub data: Vec<String>,
    pub eval: Vec<String>,
    pub test: Vec<String>,
    /// Side tables: each a path, which may end in its key, as in `items.parquet:item=id`.
    pub join: Vec<String>,
    pub label: String,
    /// The label's values that are 1, or one comparison such as `>=4`.
    pub positive: Vec<String>,
    /// By default DIN where there are histories, DeepFM for a few fields with many ids, and otherwise DeepCTR.
    pub arch: Option<Arch>,
    /// Columns to use although they look like leaks, times, text or row ids.
    pub keep: Vec<String>,
    /// Columns to leave out.
    pub drop: Vec<String>,
}
