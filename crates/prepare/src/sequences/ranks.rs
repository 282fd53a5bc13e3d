//! A column of any type as ranks, so that one set of statistics serves for all.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, UInt64Array, make_array};
use arrow_cast::cast;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType};
use arrow_select::take::take;

/// For each row, how many distinct values are below its own. Rows with one code form a group.
#[derive(Clone)]
pub(super) struct Codes {
    pub of_row: Vec<u32>,
    pub distinct: usize,
}

impl Codes {
    pub fn new<T: Ord>(values: impl IntoIterator<Item = T>) -> Codes {
        let mut sorted: Vec<(T, u32)> = values.into_iter().zip(0..).collect();
        sorted.sort_unstable();
        let mut codes = Codes { of_row: vec![0; sorted.len()], distinct: 0 };
        for equal in sorted.chunk_by(|a, b| a.0 == b.0) {
            for (_, row) in equal {
                codes.of_row[*row as usize] = codes.distinct as u32;
            }
            codes.distinct += 1;
        }
        codes
    }

    /// The groups of rows that agree in both.
    pub fn and(&self, other: &Codes) -> Codes {
        Codes::new(self.of_row.iter().zip(&other.of_row).map(|(a, b)| (*a, *b)))
    }

    /// Whether enough rows share a value for equality to say anything.
    pub fn has_repeats(&self) -> bool {
        10 * self.distinct < 9 * self.of_row.len()
    }

    /// How many rows have each code.
    pub fn sizes(&self) -> Vec<u32> {
        let mut sizes = vec![0; self.distinct];
        for &code in &self.of_row {
            sizes[code as usize] += 1;
        }
        sizes
    }

    /// For each row, the share of the rows that are below it, with equal ones counted as half.
    pub fn quantiles(&self) -> Vec<f32> {
        let mut below = 0.0;
        let mut of_code = Vec::with_capacity(self.distinct);
        for size in self.sizes() {
            of_code.push((below + size as f32 / 2.0) / self.of_row.len() as f32);
            below += size as f32;
        }
        self.of_row.iter().map(|&code| of_code[code as usize]).collect()
    }

    /// Neighbouring values joined into `count` groups of about one size.
    pub fn ranges(&self, count: usize) -> Codes {
        let range = |quantile: f32| ((quantile * count as f32) as u32).min(count as u32 - 1);
        Codes { of_row: self.quantiles().into_iter().map(range).collect(), distinct: count }
    }
}

/// One value for each row: a plain column, a struct's field, or a list's length or first element.
pub(super) struct Leaf {
    pub codes: Codes,
    /// A number such as a sum of money, as opposed to a name or a code.
    pub is_amount: bool,
}

pub(super) fn leaves(values: &ArrayRef) -> Result<Vec<Leaf>, ArrowError> {
    match values.data_type() {
        DataType::Struct(_) => {
            let mut all = Vec::new();
            for field in values.as_struct().columns() {
                all.extend(leaves(field)?);
            }
            Ok(all)
        }
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => {
            let lists = cast(values, &DataType::LargeList(element.clone()))?;
            let lists = lists.as_list::<i64>();
            let length = |row: usize| lists.is_valid(row).then(|| lists.value_length(row));
            let first = |row: usize| {
                length(row).filter(|&length| length > 0).map(|_| lists.value_offsets()[row] as u64)
            };
            let firsts = UInt64Array::from_iter((0..lists.len()).map(first));
            let mut all = leaves(&take(lists.values(), &firsts, None)?)?;
            all.push(Leaf { codes: Codes::new((0..lists.len()).map(length)), is_amount: false });
            all.push(as_text(values)?);
            Ok(all)
        }
        DataType::Timestamp(..) => {
            let ticks = values.to_data().into_builder().data_type(DataType::Int64).build()?;
            Ok(vec![as_numbers(&make_array(ticks))?])
        }
        kind if kind.is_numeric() => Ok(vec![as_numbers(values)?]),
        _ => Ok(vec![as_text(values)?]),
    }
}

fn as_numbers(values: &ArrayRef) -> Result<Leaf, ArrowError> {
    let numbers = cast(values, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    // Bits that sort as the numbers do.
    let ordered = |number: f64| {
        if number.is_sign_negative() { !number.to_bits() } else { number.to_bits() | 1 << 63 }
    };
    let codes = Codes::new(numbers.iter().map(|number| number.map(ordered)));
    let has_fractions = numbers.iter().flatten().any(|number| number.fract().abs() > 0.0);
    Ok(Leaf { is_amount: has_fractions || codes.distinct > 200, codes })
}

fn as_text(values: &ArrayRef) -> Result<Leaf, ArrowError> {
    // What cannot be shown, such as a list of times in a named zone, counts as one value.
    let formatter = ArrayFormatter::try_new(values, &FormatOptions::default()).ok();
    let text = |row: usize| formatter.as_ref()?.value(row).try_to_string().ok();
    Ok(Leaf { codes: Codes::new((0..values.len()).map(text)), is_amount: false })
}
