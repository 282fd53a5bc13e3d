//! `[optimizer]`. Names and defaults are PyTorch's.

use std::ops::Bound::{Excluded, Included};

use crate::error::Result;
use crate::keys::{Conditional, Defaulted, Optional, Subtable, keys};
use crate::kinds::{
    ANY_COUNT, Choice, Count, FRACTION, Flag, List, NOT_NEGATIVE, Number, POSITIVE, POSITIVE_COUNT,
    Refusal,
};
use crate::section::Section;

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

keys! {
    /// The keys of `[optimizer]`.
    struct OptimizersKeys {
        /// Of the layers; by default Adam
        dense: Subtable<OptimizerKeys>;
        /// Of the tables; by default Adagrad
        sparse: Subtable<OptimizerKeys>;
        /// Scores use the dense weights' average over up to this many steps
        average_steps: Defaulted<usize> = Count(0..=100_000), default 100;
        /// Bounds the whole gradient's norm
        clip_norm: Optional<f64> = POSITIVE;
    }
}

pub(crate) fn read_optimizers(section: &mut Section<OptimizersKeys>) -> Result<Optimizers> {
    let dense =
        section.table(OptimizersKeys::dense(), |dense| read_optimizer(dense, RuleType::Adam))?;
    if matches!(dense.rule, Rule::RowwiseAdagrad { .. }) {
        let error = section.error("dense.type", "\"rowwise_adagrad\" is for tables only");
        return Err(error.help("use \"adagrad\""));
    }
    let sparse = section.table(OptimizersKeys::sparse(), read_table_optimizer)?;
    let clip_norm = section.get(OptimizersKeys::clip_norm())?;
    let average_steps = section.get(OptimizersKeys::average_steps())? as u64;
    Ok(Optimizers { dense, sparse, clip_norm, average_steps })
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RuleType {
    Sgd,
    Momentum,
    Adagrad,
    RowwiseAdagrad,
    Rmsprop,
    Adam,
    Ftrl,
}

const RULE_TYPES: Choice<RuleType> = Choice(&[
    ("sgd", RuleType::Sgd),
    ("momentum", RuleType::Momentum),
    ("adagrad", RuleType::Adagrad),
    ("rowwise_adagrad", RuleType::RowwiseAdagrad),
    ("rmsprop", RuleType::Rmsprop),
    ("adam", RuleType::Adam),
    ("ftrl", RuleType::Ftrl),
]);

keys! {
    /// The keys of one optimiser, for all types. A type has those that it reads.
    struct OptimizerKeys shorthand r#type {
        /// The update rule
        r#type: Conditional<RuleType> = RULE_TYPES;
        /// The learning rate
        lr: Conditional<f64> = NOT_NEGATIVE;
        /// Weight decay
        l2: Defaulted<f64> = NOT_NEGATIVE, default 0.0;
        /// Warm-up and decay
        schedule: Subtable<ScheduleKeys>;
        /// momentum only
        momentum: Defaulted<f64> = FRACTION, default 0.9;
        /// momentum only
        nesterov: Defaulted<bool> = Flag, default false;
        /// Added to the divisor
        eps: Conditional<f64> = POSITIVE;
        /// Adagrad and FTRL
        initial_accumulator_value: Defaulted<f64> = NOT_NEGATIVE, default 0.0;
        /// rmsprop only
        alpha: Defaulted<f64> = FRACTION, default 0.99;
        /// adam only
        betas: Defaulted<Vec<f64>> = List(FRACTION).with_length(
            2..=2,
            Refusal::new("needs two numbers").help("the default is [0.9, 0.999]"),
        ), default vec![0.9, 0.999];
        /// ftrl only
        l1: Defaulted<f64> = NOT_NEGATIVE, default 0.0;
        /// ftrl only
        beta: Defaulted<f64> = NOT_NEGATIVE, default 0.0;
    }
}

pub(crate) fn read_table_optimizer(section: &mut Section<OptimizerKeys>) -> Result<Optimizer> {
    read_optimizer(section, RuleType::Adagrad)
}

fn read_optimizer(section: &mut Section<OptimizerKeys>, default: RuleType) -> Result<Optimizer> {
    let rule_type = section.get(OptimizerKeys::r#type().or(default))?;
    let default_lr = match rule_type {
        RuleType::Sgd | RuleType::Momentum | RuleType::Adam => 0.001,
        RuleType::Adagrad | RuleType::RowwiseAdagrad | RuleType::Rmsprop | RuleType::Ftrl => 0.01,
    };
    let lr = section.get(OptimizerKeys::lr().or(default_lr))?;
    let rule = read_rule(section, rule_type)?;
    let l2 = section.get(OptimizerKeys::l2())?;
    let schedule = section.table(OptimizerKeys::schedule(), read_schedule)?;
    Ok(Optimizer { rule, lr, l2, schedule })
}

fn read_rule(section: &mut Section<OptimizerKeys>, rule_type: RuleType) -> Result<Rule> {
    Ok(match rule_type {
        RuleType::Sgd => Rule::Sgd,
        RuleType::Momentum => Rule::Momentum {
            momentum: section.get(OptimizerKeys::momentum())?,
            nesterov: section.get(OptimizerKeys::nesterov())?,
        },
        RuleType::Adagrad => Rule::Adagrad {
            eps: section.get(OptimizerKeys::eps().or(1e-10))?,
            initial_accumulator: section.get(OptimizerKeys::initial_accumulator_value())?,
        },
        RuleType::RowwiseAdagrad => Rule::RowwiseAdagrad {
            eps: section.get(OptimizerKeys::eps().or(1e-10))?,
            initial_accumulator: section.get(OptimizerKeys::initial_accumulator_value())?,
        },
        RuleType::Rmsprop => Rule::Rmsprop {
            alpha: section.get(OptimizerKeys::alpha())?,
            eps: section.get(OptimizerKeys::eps().or(1e-8))?,
        },
        RuleType::Adam => Rule::Adam {
            betas: section.get(OptimizerKeys::betas())?.try_into().expect("the key allows two"),
            eps: section.get(OptimizerKeys::eps().or(1e-8))?,
        },
        RuleType::Ftrl => Rule::Ftrl {
            l1: section.get(OptimizerKeys::l1())?,
            beta: section.get(OptimizerKeys::beta())?,
            initial_accumulator: section.get(OptimizerKeys::initial_accumulator_value())?,
        },
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DecayType {
    Constant,
    Exponential,
    Cosine,
}

const DECAY_TYPES: Choice<DecayType> = Choice(&[
    ("constant", DecayType::Constant),
    ("exponential", DecayType::Exponential),
    ("cosine", DecayType::Cosine),
]);

keys! {
    /// The keys of an optimiser's `schedule`.
    struct ScheduleKeys shorthand r#type {
        /// How the rate falls after the warm-up
        r#type: Defaulted<DecayType> = DECAY_TYPES, default DecayType::Constant;
        /// Steps over which the rate rises
        warmup_steps: Defaulted<usize> = ANY_COUNT, default 0;
        /// exponential: the factor for each decay_steps
        decay_rate: Defaulted<f64> =
            Number::new("a number above 0, up to 1", Excluded(0.0), Included(1.0)), default 0.96;
        /// exponential: 1000; cosine: the rest of the run
        decay_steps: Conditional<usize> = POSITIVE_COUNT;
        /// exponential: fall in steps
        staircase: Defaulted<bool> = Flag, default false;
        /// cosine: the last rate
        min_lr: Defaulted<f64> = NOT_NEGATIVE, default 0.0;
    }
}

fn read_schedule(section: &mut Section<ScheduleKeys>) -> Result<Schedule> {
    let decay = match section.get(ScheduleKeys::r#type())? {
        DecayType::Constant => Decay::Constant,
        DecayType::Exponential => Decay::Exponential {
            rate: section.get(ScheduleKeys::decay_rate())?,
            steps: section.get(ScheduleKeys::decay_steps().or(1000))? as u64,
            staircase: section.get(ScheduleKeys::staircase())?,
        },
        DecayType::Cosine => Decay::Cosine {
            steps: section.get(ScheduleKeys::decay_steps().optional())?.map(|steps| steps as u64),
            min_lr: section.get(ScheduleKeys::min_lr())?,
        },
    };
    let warmup_steps = section.get(ScheduleKeys::warmup_steps())? as u64;
    Ok(Schedule { warmup_steps, decay })
}
