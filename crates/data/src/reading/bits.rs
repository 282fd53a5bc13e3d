//! Strings of bits, in which Parquet's levels and values are compared and copied without being
//! unpacked.

use std::ops::Range;

/// Bit `i` is bit `i % 64` of word `i / 64`, which is Parquet's order. Bits past the end are 0.
#[derive(Default)]
pub(super) struct Bits {
    /// It has a spare word after the one that the next bit goes to, so any 64 bits can be read.
    words: Vec<u64>,
    len: usize,
}

/// A word whose lowest `count` bits are set, for a `count` from 1 to 64.
#[inline]
fn low_bits(count: usize) -> u64 {
    u64::MAX >> (64 - count)
}

/// Takes the number that begins one of Parquet's runs.
pub(super) fn run_header(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(5).position(|byte| *byte < 0x80)? + 1;
    let digits = bytes.split_off(..length)?.iter().rev();
    Some(digits.fold(0, |header, byte| header << 7 | usize::from(byte & 0x7f)))
}

/// Up to 8 bytes as a little-endian number.
fn word_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Bits {
    pub fn of_bytes(bytes: &[u8]) -> Bits {
        let mut bits = Bits::default();
        bits.push_bytes(bytes);
        bits
    }

    /// The first `count` numbers of Parquet's mix of repeated and bit-packed runs, side by side.
    /// Each has `width` bits, from 1 to 32. `None` if the runs are damaged or end too soon.
    pub fn of_runs(mut bytes: &[u8], width: usize, count: usize) -> Option<Bits> {
        let wanted = count * width;
        let mut bits = Bits::default();
        bits.make_room(wanted);
        while bits.len < wanted {
            let header = run_header(&mut bytes)?;
            if header & 1 == 1 {
                let packed = bytes.split_off(..bytes.len().min((header >> 1) * width))?;
                bits.push_bytes(packed);
            } else {
                let number = word_of(bytes.split_off(..width.div_ceil(8))?);
                if number > low_bits(width) {
                    return None;
                }
                bits.push_copies(number, width, ((header >> 1) * width).min(wanted - bits.len));
            }
        }
        Some(bits)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn make_room(&mut self, more: usize) {
        let words = (self.len + more) / 64 + 2;
        if self.words.len() < words {
            self.words.resize(words, 0);
        }
    }

    /// Adds the `count` bits that `word` holds. There must be room for them.
    #[inline]
    fn put(&mut self, word: u64, count: usize) {
        let shifted = u128::from(word) << (self.len % 64);
        let at = self.len / 64;
        self.words[at] |= shifted as u64;
        self.words[at + 1] = (shifted >> 64) as u64;
        self.len += count;
    }

    /// Adds a number of `width` bits.
    #[inline]
    pub fn push(&mut self, number: u64, width: usize) {
        self.make_room(width);
        self.put(number, width);
    }

    /// Adds `length` bits, which are copies of a number of `width` bits.
    #[inline]
    fn push_copies(&mut self, number: u64, width: usize, mut length: usize) {
        self.make_room(length);
        let mut pattern = number;
        let mut filled = width;
        while filled <= 32 {
            pattern |= pattern << filled;
            filled *= 2;
        }
        while length > 0 {
            let count = length.min(filled);
            self.put(pattern & low_bits(count), count);
            length -= count;
        }
    }

    #[inline]
    fn push_bytes(&mut self, bytes: &[u8]) {
        self.make_room(8 * bytes.len());
        let (whole, rest) = bytes.as_chunks();
        let first = self.len / 64;
        let shift = self.len % 64;
        let mut carry = self.words[first];
        for (word, bytes) in self.words[first..].iter_mut().zip(whole) {
            let shifted = u128::from(u64::from_le_bytes(*bytes)) << shift;
            *word = carry | shifted as u64;
            carry = (shifted >> 64) as u64;
        }
        self.words[first + whole.len()] = carry;
        self.len += 64 * whole.len();
        self.put(word_of(rest), 8 * rest.len());
    }

    /// The 64 bits from `at` on.
    #[inline]
    fn word(&self, at: usize) -> u64 {
        let pair = &self.words[at / 64..][..2];
        ((u128::from(pair[1]) << 64 | u128::from(pair[0])) >> (at % 64)) as u64
    }

    /// Calls `visit` with each word of the range, and how many of its bits lie within that.
    #[inline]
    fn for_words(&self, range: Range<usize>, mut visit: impl FnMut(u64, usize)) {
        let mut at = range.start;
        while at < range.end {
            let count = (range.end - at).min(64);
            visit(self.word(at) & low_bits(count), count);
            at += count;
        }
    }

    pub fn extend(&mut self, other: &Bits, range: Range<usize>) {
        self.make_room(range.len());
        other.for_words(range, |word, count| self.put(word, count));
    }

    /// Whether two ranges hold the same bits.
    #[inline]
    pub fn are_equal(&self, a: Range<usize>, b: Range<usize>) -> bool {
        if a.len() != b.len() {
            return false;
        }
        let whole = a.len() / 64;
        let words = |start: usize| {
            let pairs = self.words[start / 64..][..=whole].windows(2);
            // The high word is shifted twice, since a shift by 64 is not defined.
            pairs.map(move |pair| pair[0] >> (start % 64) | pair[1] << 1 << (63 - start % 64))
        };
        // With no early exit, the comparison compiles to vectors.
        let pairs = words(a.start).zip(words(b.start));
        let mut difference = pairs.fold(0, |difference, (a, b)| difference | (a ^ b));
        let rest = a.len() % 64;
        if rest > 0 {
            difference |= (self.word(a.end - rest) ^ self.word(b.end - rest)) & low_bits(rest);
        }
        difference == 0
    }

    /// The places of the zeros among the first `count` bits.
    pub fn zeros(&self, count: usize) -> Vec<usize> {
        let mut places = Vec::new();
        let mut first = 0;
        self.for_words(0..count, |word, length| {
            let mut zeros = !word & low_bits(length);
            while zeros != 0 {
                places.push(first + zeros.trailing_zeros() as usize);
                zeros &= zeros - 1;
            }
            first += length;
        });
        places
    }

    /// How many of the numbers in a range of bits are `number`. Each has a `width` of 1 or 2.
    #[inline]
    pub fn count(&self, range: Range<usize>, number: u64, width: usize) -> usize {
        let lowest = if width == 1 { u64::MAX } else { u64::MAX / 3 };
        let mut equal = range.len() / width;
        self.for_words(range, |word, length| {
            let difference = (word ^ (lowest * number)) & low_bits(length);
            if difference != 0 {
                equal -= ((difference | difference >> (width - 1)) & lowest).count_ones() as usize;
            }
        });
        equal
    }

    /// Writes its bits as `length` bytes, with zeros after the last.
    pub fn write(&self, length: usize, out: &mut Vec<u8>) {
        let end = out.len() + length;
        for word in &self.words {
            out.extend_from_slice(&word.to_le_bytes());
        }
        out.resize(end, 0);
    }

    /// Writes its numbers of `width` bits as one of Parquet's bit-packed runs.
    pub fn write_run(&self, width: usize, out: &mut Vec<u8>) {
        let eights = (self.len / width).div_ceil(8);
        let mut header = eights << 1 | 1;
        while header >= 0x80 {
            out.push(header as u8 | 0x80);
            header >>= 7;
        }
        out.push(header as u8);
        self.write(eights * width, out);
    }
}
