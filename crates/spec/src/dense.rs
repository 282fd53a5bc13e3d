//! `[dense]`: features that are numbers, or lists of numbers of one length.

use crate::columns::{ColumnKeys, read_members};
use crate::error::Result;
use crate::keys::{Defaulted, Optional, keys};
use crate::kinds::{ANY_NUMBER, Choice, Count, List};
use crate::limits;
use crate::section::Section;

#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    pub name: String,
    /// Its entry in the model file, such as `dense.price`.
    pub key: String,
    pub column: String,
    pub transform: Transform,
    pub scale: f64,
    pub offset: f64,
    pub default: f64,
    /// The shape that the model file gives. It is empty if the file gives none.
    pub shape: Vec<usize>,
    /// The product of `shape`. Without one it is `None` until the data has shown it.
    pub width: Option<usize>,
    pub optional: bool,
}

impl Dense {
    /// What the network gets for a number of the column, or for a null.
    #[inline]
    pub fn encode(&self, number: Option<f64>) -> f32 {
        let x = number.unwrap_or(self.default);
        let transformed = match self.transform {
            Transform::Identity | Transform::Gaps => x,
            Transform::Log1p => x.abs().ln_1p().copysign(x),
        };
        (transformed * self.scale + self.offset) as f32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    Identity,
    /// `sign(x) * ln(1 + |x|)`.
    Log1p,
    /// Of a list of times, the seconds from each one's predecessor. The last `width` are kept, and a
    /// shorter list has zeros before it.
    Gaps,
}

const TRANSFORMS: Choice<Transform> = Choice(&[
    ("none", Transform::Identity),
    ("log1p", Transform::Log1p),
    ("gaps", Transform::Gaps),
]);

keys! {
    /// The keys of an entry of `[dense]`.
    struct DenseKeys includes ColumnKeys, VectorKeys {
        /// Before scale and offset; gaps is for a list of times
        transform: Defaulted<Transform> = TRANSFORMS, default Transform::Identity;
        /// What a null reads as
        default: Defaulted<f64> = ANY_NUMBER, default 0.0;
    }
}

keys! {
    /// The keys that a dense feature and a server tower's content have in common.
    struct VectorKeys {
        /// x * scale + offset
        scale: Defaulted<f64> = ANY_NUMBER, default 1.0;
        /// x * scale + offset
        offset: Defaulted<f64> = ANY_NUMBER, default 0.0;
        /// By default the first row's length
        shape: Optional<Vec<usize>> = List(Count(1..=limits::WIDTH));
    }
}

pub(crate) fn read_dense(
    name: &str,
    section: &mut Section<DenseKeys>,
    features_left: &mut usize,
) -> Result<Vec<Dense>> {
    let members = read_members(name, section, features_left)?;
    let transform = section.get(DenseKeys::transform())?;
    let scale = section.get(VectorKeys::scale())?;
    let offset = section.get(VectorKeys::offset())?;
    let default = section.get(DenseKeys::default())?;
    let shape = section.get(VectorKeys::shape())?;
    let width = shape.as_deref().map(width_of);
    check_width(section, width)?;
    if transform == Transform::Gaps && width.is_none() {
        let error = section.error("shape", "missing");
        return Err(error.help("give it the `max_length` of the history that the times go with"));
    }
    let optional = section.get(ColumnKeys::optional())?;

    let mut features = Vec::new();
    for member in members {
        features.push(Dense {
            name: member.name,
            key: section.dotted_key().to_owned(),
            column: member.column,
            transform,
            scale,
            offset,
            default,
            shape: shape.clone().unwrap_or_default(),
            width,
            optional,
        });
    }
    Ok(features)
}

/// The number of values in a shape.
pub(crate) fn width_of(shape: &[usize]) -> usize {
    shape.iter().copied().fold(1, usize::saturating_mul)
}

pub(crate) fn check_width<T>(section: &Section<T>, width: Option<usize>) -> Result<()> {
    if width.is_some_and(|width| width > limits::WIDTH) {
        let message = format!("more than the limit of {} values", limits::WIDTH);
        return Err(section.error("shape", message));
    }
    Ok(())
}
