//! `[optimizer]`. Names and defaults are PyTorch's.

use crate::section::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Optimizers {
    pub dense: Optimizer,
    pub sparse: Optimizer,
    pub clip_norm: Option<f64>,
    /// The dense weights that score are a moving average over up to this many steps; 0 for none.
    pub average_steps: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Optimizer {
    pub rule: Rule,
    pub lr: f64,
    pub l2: f64,
    pub schedule: Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Sgd,
    Momentum { momentum: f64, nesterov: bool },
    Adagrad { eps: f64, initial_accumulator: f64 },
    RowwiseAdagrad { eps: f64, initial_accumulator: f64 },
    Rmsprop { alpha: f64, eps: f64 },
    Adam { betas: [f64; 2], eps: f64 },
    Ftrl { l1: f64, beta: f64, initial_accumulator: f64 },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Schedule {
    pub warmup_steps: u64,
    pub decay: Decay,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Decay {
    #[default]
    Constant,
    Exponential {
        rate: f64,
        steps: u64,
        staircase: bool,
    },
    /// Without `steps`, it lasts to the run's end.
    Cosine {
        steps: Option<u64>,
        min_lr: f64,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Sgd,
    Momentum,
    Adagrad,
    RowwiseAdagrad,
    Rmsprop,
    Adam,
    Ftrl,
}

const TYPES: Choice<Type> = Choice(&[
    ("sgd", Type::Sgd),
    ("momentum", Type::Momentum),
    ("adagrad", Type::Adagrad),
    ("rowwise_adagrad", Type::RowwiseAdagrad),
    ("rmsprop", Type::Rmsprop),
    ("adam", Type::Adam),
    ("ftrl", Type::Ftrl),
]);

pub(crate) fn read_optimizers(section: &mut Section) -> Result<Optimizers> {
    section.shorthand("dense", "type");
    section.shorthand("sparse", "type");
    let dense = section.table("dense", |section| read_optimizer(section, Type::Adam))?;
    if matches!(dense.rule, Rule::RowwiseAdagrad { .. }) {
        return Err(section
            .error("dense.type", "\"rowwise_adagrad\" is for tables only")
            .help("use \"adagrad\""));
    }
    let sparse = section.table("sparse", read_table_optimizer)?;
    let clip_norm = section.optional("clip_norm", POSITIVE)?;
    let average_steps = section.or("average_steps", Count(0..=100_000), 100)? as u64;
    Ok(Optimizers { dense, sparse, clip_norm, average_steps })
}

pub(crate) fn read_table_optimizer(section: &mut Section) -> Result<Optimizer> {
    read_optimizer(section, Type::Adagrad)
}

fn read_optimizer(section: &mut Section, default: Type) -> Result<Optimizer> {
    let kind = section.or("type", TYPES, default)?;
    let default_lr =
        if matches!(kind, Type::Sgd | Type::Momentum | Type::Adam) { 0.001 } else { 0.01 };
    let lr = section.or("lr", NOT_NEGATIVE, default_lr)?;
    let accumulator =
        |section: &mut Section| section.or("initial_accumulator_value", NOT_NEGATIVE, 0.0);
    let rule = match kind {
        Type::Sgd => Rule::Sgd,
        Type::Momentum => Rule::Momentum {
            momentum: section.or("momentum", FRACTION, 0.9)?,
            nesterov: section.or("nesterov", Flag, false)?,
        },
        Type::Adagrad => Rule::Adagrad {
            eps: section.or("eps", POSITIVE, 1e-10)?,
            initial_accumulator: accumulator(section)?,
        },
        Type::RowwiseAdagrad => Rule::RowwiseAdagrad {
            eps: section.or("eps", POSITIVE, 1e-10)?,
            initial_accumulator: accumulator(section)?,
        },
        Type::Rmsprop => Rule::Rmsprop {
            alpha: section.or("alpha", FRACTION, 0.99)?,
            eps: section.or("eps", POSITIVE, 1e-8)?,
        },
        Type::Adam => {
            let betas = section.or("betas", List(FRACTION), vec![0.9, 0.999])?.try_into();
            let betas = betas.map_err(|_| {
                section.error("betas", "needs two numbers").help("the default is [0.9, 0.999]")
            })?;
            Rule::Adam { betas, eps: section.or("eps", POSITIVE, 1e-8)? }
        }
        Type::Ftrl => Rule::Ftrl {
            l1: section.or("l1", NOT_NEGATIVE, 0.0)?,
            beta: section.or("beta", NOT_NEGATIVE, 0.0)?,
            initial_accumulator: accumulator(section)?,
        },
    };
    let l2 = section.or("l2", NOT_NEGATIVE, 0.0)?;
    section.shorthand("schedule", "type");
    Ok(Optimizer { rule, lr, l2, schedule: section.table("schedule", read_schedule)? })
}

fn read_schedule(section: &mut Section) -> Result<Schedule> {
    #[derive(Clone, Copy, PartialEq)]
    enum Type {
        Constant,
        Exponential,
        Cosine,
    }
    let types = Choice(&[
        ("constant", Type::Constant),
        ("exponential", Type::Exponential),
        ("cosine", Type::Cosine),
    ]);
    let decay = match section.or("type", types, Type::Constant)? {
        Type::Constant => Decay::Constant,
        Type::Exponential => Decay::Exponential {
            rate: section.or(
                "decay_rate",
                Number("a number above 0, up to 1", |x| x > 0.0 && x <= 1.0),
                0.96,
            )?,
            steps: section.or("decay_steps", POSITIVE_COUNT, 1000)? as u64,
            staircase: section.or("staircase", Flag, false)?,
        },
        Type::Cosine => Decay::Cosine {
            steps: section.optional("decay_steps", POSITIVE_COUNT)?.map(|steps| steps as u64),
            min_lr: section.or("min_lr", NOT_NEGATIVE, 0.0)?,
        },
    };
    Ok(Schedule {
        warmup_steps: section.or("warmup_steps", Count(0..=i64::MAX as usize), 0)? as u64,
        decay,
    })
}
