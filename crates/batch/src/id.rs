//! The id rule, and the partition that an id belongs to.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The units in which tables are placed on servers, owned by threads and restored.
pub const PARTITIONS: usize = 256;

/// How a column spelt its ids in training. It decides the values that could be read two ways, and
/// stays with the table for as long as its rows do. Where files differ, the later of two holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spelling {
    /// The folder `hour=07` gives 7, and a UUID is the same id as its text.
    #[default]
    Plain,
    /// Text, so the folder `zip=07` gives the text `07`.
    Text,
    /// Folders such as `hour=07`, so the text `07` is 7 too.
    Padded,
    /// UUIDs, so text in any usual form, or 16 bytes, is that UUID.
    Uuid,
    /// Bytes in checkpoint format 1, where a UUID is hashed as its 16 bytes.
    Bytes,
}

/// An integer's plain decimal form is that integer. All other bytes are hashed.
#[inline]
pub fn of_bytes(bytes: &[u8]) -> u64 {
    plain_integer(bytes).unwrap_or_else(|| xxh3_64(bytes))
}

/// The 64 bits of an integer written with no `+`, leading zero or space.
#[inline]
pub fn plain_integer(bytes: &[u8]) -> Option<u64> {
    let magnitude = |digits: &[u8]| {
        digits.iter().try_fold(0u64, |sum, digit| {
            let digit = digit.is_ascii_digit().then(|| u64::from(digit - b'0'))?;
            sum.checked_mul(10)?.checked_add(digit)
        })
    };
    match bytes {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] => magnitude(bytes),
        [b'-', b'1'..=b'9', ..] => {
            magnitude(&bytes[1..]).filter(|&n| n <= 1 << 63).map(u64::wrapping_neg)
        }
        _ => None,
    }
}

/// An integer written with leading zeros, such as `07`.
pub fn padded_integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_padded = digits.len() > 1 && digits.starts_with('0');
    if is_padded { text.parse().ok() } else { None }
}

/// The id of an ordered pair. Longer crosses fold from the left.
#[inline]
pub fn of_pair(first: u64, second: u64) -> u64 {
    xxh3_64(&(u128::from(second) << 64 | u128::from(first)).to_le_bytes())
}

/// Spreads sequential and strided ids evenly. Its top byte is the partition.
#[inline]
pub fn hash(id: u64) -> u64 {
    xxh3_64(&id.to_le_bytes())
}

#[inline]
pub fn partition(id: u64) -> usize {
    partition_of_hash(hash(id))
}

#[inline]
pub fn partition_of_hash(hash: u64) -> usize {
    (hash >> 56) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_decimal_forms_are_integers() {
        for n in [0, 7, -7, -1, (1 << 53) + 1, i128::from(i64::MIN), i128::from(u64::MAX)] {
            assert_eq!(of_bytes(n.to_string().as_bytes()), n as u64);
        }
        let others =
            ["042", "+7", "-0", " 7", "7.0", "-", "18446744073709551616", "-9223372036854775809"];
        for text in others {
            assert_eq!(plain_integer(text.as_bytes()), None, "{text}");
        }
    }

    /// The expected values are from Python's `xxhash` package.
    #[test]
    fn stored_hashes_do_not_change() {
        assert_eq!(of_bytes(b"Drama"), 0x28d0_6e23_859e_3bc2);
        assert_eq!(of_pair(1, 2), 0x07ee_86c2_8144_6bef);
        assert_eq!(hash(42), 0xd5a6_f8c8_38df_27c8);
    }

    #[test]
    fn strided_ids_spread_evenly() {
        for stride in [1, 8, 256, 1 << 32] {
            let mut counts = [0; PARTITIONS];
            for i in 0..256_000 {
                counts[partition(i * stride)] += 1;
            }
            assert!(counts.iter().all(|count| (850..1150).contains(count)), "stride {stride}");
        }
    }
}
