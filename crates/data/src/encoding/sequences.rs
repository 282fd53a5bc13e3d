//! Lines up sequences that belong together, such as a history's items and their categories.

use xdl_batch::Sparse;

/// The length of one feature's sequence in a row.
#[derive(Clone, Copy)]
pub(super) struct SequenceLength {
    pub feature: usize,
    pub length: usize,
}

/// Two sequences of a row that cannot be lined up.
pub(super) struct LengthMismatch {
    pub row: usize,
    pub shorter: SequenceLength,
    pub longest: SequenceLength,
}

/// About how many gaps [`align_sequences`] would add.
pub(super) fn count_gaps(features: &[Sparse], group: &[usize]) -> usize {
    let lengths = || group.iter().map(|&feature| features[feature].ids.len());
    lengths().max().unwrap_or(0) * group.len() - lengths().sum::<usize>()
}

/// Makes sequences that pair up equally long. One that is empty in a row is filled with gaps, and
/// a position that is a gap in all of them is dropped.
pub(super) fn align_sequences(
    features: &mut [Sparse],
    group: &[usize],
) -> Result<(), LengthMismatch> {
    let first = &features[group[0]];
    let are_equally_long =
        group.iter().all(|&feature| features[feature].segments == first.segments);
    if are_equally_long && !first.values.contains(&0.0) {
        return Ok(());
    }
    let mut aligned = vec![Sparse::default(); group.len()];
    for row in 0..first.segments.len() - 1 {
        let length_of = |&feature: &usize| SequenceLength {
            feature,
            length: features[feature].span(row..row + 1).len(),
        };
        let lengths = || group.iter().map(length_of);
        let longest = lengths().max_by_key(|own| own.length).expect("a group has members");
        if let Some(shorter) = lengths().find(|own| own.length != 0 && own.length != longest.length)
        {
            return Err(LengthMismatch { row, shorter, longest });
        }
        for position in 0..longest.length {
            let id_and_value = |&feature: &usize| {
                let sparse = &features[feature];
                match sparse.span(row..row + 1).nth(position) {
                    Some(at) => (sparse.ids[at], sparse.value(at)),
                    None => (0, 0.0),
                }
            };
            if group.iter().map(id_and_value).any(|(_, value)| value != 0.0) {
                for (feature, sparse) in group.iter().zip(&mut aligned) {
                    let (id, value) = id_and_value(feature);
                    sparse.push(id, value);
                }
            }
        }
        for sparse in &mut aligned {
            sparse.end_sample();
        }
    }
    for (&feature, sparse) in group.iter().zip(aligned) {
        features[feature] = sparse;
    }
    Ok(())
}
