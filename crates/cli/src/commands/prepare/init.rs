//! `xdl init`, with its flags.

use crate::error::Error;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use xdl_prepare::{Arch, Target};

use crate::choices::one_of;
use crate::{meter, text};

#[derive(Args)]
#[command(after_help = "Examples:
  xdl init clicks.parquet --label clicked > model.toml
  xdl init ratings.parquet --label rating --positive '>=4' > model.toml
  xdl init log.parquet --label clicked --join items.parquet --join users.parquet:buyer=id > model.toml
  xdl init data --label liked --arch din > din.toml    # a folder that `xdl sequences` has written
  xdl init data --next item > model.toml               # the same, for each user's next item")]
pub struct Init {
    /// Parquet files, folders, globs or URLs. A folder with `train`, and `valid` or `test`, in it gives those sets
    #[arg(required = true)]
    data: Vec<String>,
    /// What to predict
    #[arg(long, value_name = "COLUMN", required_unless_present = "next")]
    label: Option<String>,
    /// In place of a label, predict the next value of this column from its history
    #[arg(long, value_name = "COLUMN", conflicts_with_all = ["label", "positive"])]
    next: Option<String>,
    /// A side table whose columns are joined to the data (may be repeated). Its key is found, or given as in items.parquet:item=id, with the data's column first; a=b,c=d is a key of two columns, and item=id@time=valid_from takes the row that held at the time. With --next, the one table of items
    #[arg(long, value_name = "PATH[:KEY]", value_parser = NonEmptyStringValueParser::new())]
    join: Vec<String>,
    /// Which labels are 1: a value (may be repeated), or a comparison such as '>=4'. The rest are 0
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    positive: Vec<String>,
    /// [default: din where there are histories, deepfm for a few fields with many ids, and otherwise deepctr; with --next, sasrec or hstu]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = one_of(Arch::ALL.into(), Arch::name))]
    arch: Option<Arch>,
    /// Validation rows, to choose, stop and calibrate on [default: `valid`, or a tenth of DATA]
    #[arg(long, value_name = "DATA")]
    eval: Vec<String>,
    /// Test rows, which are scored once, at the end [default: `test`, if DATA has it]
    #[arg(long, value_name = "DATA")]
    test: Vec<String>,
    /// Use this column although it looks like a leak, a time, text or a row id (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    keep: Vec<String>,
    /// Leave this column out (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    drop: Vec<String>,
}

impl Init {
    pub fn model_file(self) -> Result<String, Error> {
        let Init { data, label, next, join, positive, arch, eval, test, keep, drop } = self;
        let target = match next {
            Some(item) => Target::NextItem(item),
            None => Target::Label(label.expect("one of the two flags is required")),
        };
        let job = xdl_prepare::Init { data, eval, test, join, target, positive, arch, keep, drop };
        let pool = xdl_trainer::start_pool(xdl_trainer::cores(), xdl_kernels::Isa::best())?;
        Ok(job.model_file(&pool)?)
    }
}

pub fn init(flags: Init) -> Result<(), Error> {
    let file = meter::watch("trying a sample", |_| flags.model_file())?;
    // The file itself is seldom on the screen.
    if !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        for line in file.lines() {
            if let Some(how) = line.strip_prefix("# Joined ") {
                tracing::info!("joined {how}");
            } else if let Some(why) = line.strip_prefix("#   ") {
                tracing::info!("left out {why}");
            }
        }
    }
    text::print(file)
}
