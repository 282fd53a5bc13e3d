//! A flag whose value is one of a few names.

use clap::builder::{PossibleValuesParser, TypedValueParser};

pub fn one_of<T: Copy + Send + Sync + 'static>(
    all: Vec<T>,
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().copied().map(name)).map(move |word| {
        *all.iter()
            .find(|&&choice| name(choice).eq_ignore_ascii_case(&word))
            .expect("a listed name")
    })
}
