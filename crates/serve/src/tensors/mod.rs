//! The Open Inference Protocol's tensors, as a model's inputs.
//!
//! ```text
//! rows [3, 9], [] and [4]     X = 3 9 4     X.lengths = 2 0 1     a map also has X.weights
//! ```

mod contents;
pub(crate) mod grpc;
pub(crate) mod http;

use ahash::AHashMap;
use xdl_data::{BadRequest, Form, Input, ValueType};

use self::contents::Contents;
use crate::column::{Column, Value, Values};
use crate::refusal::Refusal;
use crate::signature::{Key, Signature, Table};
use crate::{limits, misspelt};

pub(crate) const PLATFORM: &str = "xdl";
pub(crate) const EXTENSIONS: [&str; 1] = ["binary_tensor_data"];
/// Parameters of an output that ask for a kind of answer that is not given here.
const UNSUPPORTED: [&str; 2] = ["classification", "shared_memory_region"];

struct Tensor<'a> {
    name: &'a str,
    datatype: &'a str,
    shape: &'a [i64],
    contents: Contents<'a>,
}

/// A tensor's name, datatype and shape, where -1 is any length.
pub(crate) type Description = (String, &'static str, Vec<i64>);

/// The model's input tensors, and its output tensors.
pub(crate) fn describe(signature: &Signature) -> [Vec<Description>; 2] {
    let inputs = signature.inputs.iter().flat_map(|Input { name, kind, .. }| {
        let datatype = match kind.value {
            ValueType::Bool => "BOOL",
            ValueType::Int64 => "INT64",
            ValueType::Uint64 => "UINT64",
            ValueType::Float32 => "FP32",
            ValueType::Float64 | ValueType::Timestamp => "FP64",
            ValueType::Date | ValueType::String | ValueType::Binary => "BYTES",
        };
        let all = [("", datatype), (".lengths", "INT64"), (".weights", "FP32")];
        let count = match kind.form {
            Form::Single => 1,
            Form::List => 2,
            Form::Map => 3,
        };
        all.into_iter()
            .take(count)
            .map(move |(end, datatype)| (format!("{name}{end}"), datatype, vec![-1]))
    });
    let outputs = signature
        .outputs
        .iter()
        .map(|(name, width)| (name.clone(), "FP32", output_shape(-1, *width)));
    [inputs.collect(), outputs.collect()]
}

fn output_shape(rows: i64, width: usize) -> Vec<i64> {
    if width == 1 { vec![rows] } else { vec![rows, width as i64] }
}

/// The tasks that a request names, or all if it names none.
fn wanted<'a>(
    signature: &Signature,
    names: impl Iterator<Item = &'a str>,
) -> Result<Vec<usize>, Refusal> {
    let mut tasks = Vec::new();
    for name in names {
        match signature.outputs.iter().position(|(task, _)| task == name) {
            Some(task) if tasks.contains(&task) => {
                return Err(Refusal::bad(format!("output {name:?} is asked for twice")));
            }
            Some(task) => tasks.push(task),
            None => {
                let known: Vec<_> = signature.outputs.iter().map(|(task, _)| task).collect();
                return Err(Refusal::bad(format!("the outputs are {known:?}, not {name:?}")));
            }
        }
    }
    Ok(if tasks.is_empty() { (0..signature.outputs.len()).collect() } else { tasks })
}

fn unsupported(output: &str, parameter: &str) -> Refusal {
    Refusal::bad(format!(
        "output {output:?}: the parameter \"{parameter}\" is not supported; leave it out"
    ))
}

fn raw(scores: &[f32]) -> impl Iterator<Item = u8> {
    scores.iter().flat_map(|score| score.to_le_bytes())
}

fn decode<'a>(signature: &'a Signature, tensors: &[Tensor]) -> Result<Table<'a>, Refusal> {
    if tensors.len() > limits::TENSORS {
        return Err(Refusal::bad(format!("more than the limit of {} tensors", limits::TENSORS)));
    }
    let mut request = Tensors { by_name: AHashMap::with_capacity(tensors.len()), values: 0 };
    if let Some(twice) =
        tensors.iter().find(|tensor| request.by_name.insert(tensor.name, tensor).is_some())
    {
        return Err(Refusal::bad(format!("input {:?} is given twice", twice.name)));
    }
    let mut columns = Vec::new();
    for input in &signature.inputs {
        match request.column(input).map_err(Refusal::bad)? {
            Some(column) => columns.push((input, column)),
            None if input.optional => {}
            None => {
                let others = tensors.iter().map(|tensor| tensor.name);
                let others = others.filter(|name| {
                    name.len() <= limits::KEY_BYTES && signature.key(name).is_none()
                });
                return Err(BadRequest::missing(&input.name, others.take(64)).into());
            }
        }
    }

    request.check_spelling(signature, tensors).map_err(Refusal::bad)?;

    let mut counts = columns
        .iter()
        .map(|(input, column)| (&input.name, column.ends.len()))
        .filter(|(_, rows)| *rows != 1);
    let first = counts.next();
    let mut table = Table { rows: first.map_or(1, |(_, rows)| rows), ..Table::default() };
    if let Some(((first, rows), (other, others))) =
        first.zip(counts.find(|(_, rows)| *rows != table.rows))
    {
        return Err(Refusal::bad(format!(
            "input \"{other}\" has {others} rows, and \"{first}\" has {rows}; give each input all rows, or one that holds for all"
        )));
    }
    for (input, column) in columns {
        let list = if column.ends.len() == table.rows { &mut table.own } else { &mut table.shared };
        list.push((&input.name, column.into_array(input).map_err(Refusal::bad)?));
    }
    Ok(table)
}

struct Tensors<'a> {
    by_name: AHashMap<&'a str, &'a Tensor<'a>>,
    /// The values that have been read.
    values: usize,
}

impl<'a> Tensors<'a> {
    /// The shape and the values of a tensor, if there is one of this name.
    fn read(&mut self, name: &str) -> Result<Option<(&'a [i64], Values)>, String> {
        let Some(&&Tensor { datatype, shape, ref contents, .. }) = self.by_name.get(name) else {
            return Ok(None);
        };
        let named = |why: String| format!("input \"{name}\": {why}");
        if shape.len() > limits::RANK {
            return Err(named(format!(
                "its shape has more than the limit of {} dimensions",
                limits::RANK
            )));
        }
        let count = shape
            .iter()
            .try_fold(1usize, |count, &side| Some(count.saturating_mul(side.try_into().ok()?)));
        let count =
            count.ok_or_else(|| named(format!("its shape {shape:?} has a negative length")))?;
        self.count(name, count)?;
        Ok(Some((shape, contents.read(datatype, count).map_err(named)?)))
    }

    fn count(&mut self, name: &str, values: usize) -> Result<(), String> {
        self.values = self.values.saturating_add(values);
        if self.values > limits::VALUES {
            let limit = limits::VALUES;
            return Err(format!(
                "input \"{name}\": the request has more than the limit of {limit} values"
            ));
        }
        Ok(())
    }

    /// Refuses a tensor that is nothing here, but nearly an optional input or some lengths that are absent.
    fn check_spelling(&self, signature: &Signature, tensors: &[Tensor]) -> Result<(), String> {
        let is_input = |name: &str| matches!(signature.key(name), Some(Key::Input(_)));
        let is_absent = |name: &str| !self.by_name.contains_key(name);
        let mut new_keys = 0;
        for &Tensor { name, .. } in tensors {
            let stem = name.strip_suffix(".lengths").or(name.strip_suffix(".weights"));
            if is_input(name) || stem.is_some_and(is_input) {
                continue;
            }
            let meant = signature.misspellings.meant_by(name, &mut new_keys)?;
            let mut meant = meant.iter().flat_map(|inputs| inputs.iter());
            if let Some(&at) = meant.find(|&&at| is_absent(&signature.inputs[at].name)) {
                return Err(misspelt::message(name, &signature.inputs[at].name));
            }
            if let Some((stem, _)) =
                name.rsplit_once(['.', '_', '-']).filter(|(stem, _)| is_input(stem))
            {
                let lengths = format!("{stem}.lengths");
                if is_absent(&lengths) && xdl_spec::near_miss(&lengths, [name]).is_some() {
                    return Err(misspelt::message(name, &lengths));
                }
            }
        }
        Ok(())
    }

    fn column(&mut self, input: &Input) -> Result<Option<Column>, String> {
        let (name, lengths_name) = (&input.name, format!("{}.lengths", input.name));
        let Some((shape, values)) = self.read(name)? else {
            return match self.by_name.contains_key(&*lengths_name) {
                true => Err(format!(
                    "input \"{name}\" is missing, although \"{lengths_name}\" is there"
                )),
                false => Ok(None),
            };
        };
        let (count, may_be_list) =
            (values.list.len(), input.kind.form != Form::Single || input.takes_any_form);
        let too_many_rows =
            || format!("input \"{name}\" has more than the limit of {} rows", limits::ROWS);
        let lengths: Vec<usize> = match (self.read(&lengths_name)?, shape) {
            (Some((_, lengths)), _) if lengths.list.len() > limits::ROWS => {
                return Err(too_many_rows());
            }
            (Some((_, lengths)), _) => {
                let length = |value: Value| match value {
                    Value::Int(length) => usize::try_from(length).ok(),
                    _ => None,
                };
                let lengths: Option<_> = lengths.list.into_iter().map(length).collect();
                lengths.ok_or_else(|| {
                    format!("input \"{lengths_name}\" must hold integers, 0 or more")
                })?
            }
            (None, [] | [_]) if input.kind.form != Form::Single && !input.takes_any_form => {
                return Err(format!(
                    "input \"{lengths_name}\" is missing; \"{name}\" holds lists, so give each row's length"
                ));
            }
            (None, []) => vec![1],
            (None, &[rows, ..]) if rows as usize > limits::ROWS => return Err(too_many_rows()),
            (None, &[rows, ..]) => {
                // A row takes room even if it holds no value.
                self.count(name, (rows as usize).saturating_sub(count))?;
                vec![count / (rows as usize).max(1); rows as usize]
            }
        };

        let (total, longest) = lengths
            .iter()
            .fold((0usize, 0), |(total, most), &n| (total.saturating_add(n), n.max(most)));
        if total != count {
            return Err(format!(
                "\"{lengths_name}\" adds up to {total}, and input \"{name}\" has {count} values"
            ));
        } else if longest > limits::LIST_LENGTH {
            return Err(format!(
                "input \"{name}\" has a list longer than the limit of {}",
                limits::LIST_LENGTH
            ));
        } else if longest > 1 && !may_be_list {
            return Err(format!(
                "input \"{name}\": expected {}, one for each row, found lists",
                input.kind
            ));
        }
        let weights_name = format!("{name}.weights");
        let weights = match input.kind.form {
            Form::Map => Some(
                self.read(&weights_name)?
                    .ok_or_else(|| format!("input \"{weights_name}\" is missing"))?
                    .1,
            ),
            _ => None,
        };
        if let Some(weights) =
            weights.as_ref().map(|weights| weights.list.len()).filter(|&weights| weights != count)
        {
            return Err(format!(
                "input \"{weights_name}\" has {weights} values, and \"{name}\" has {count}"
            ));
        }
        let ends = lengths.into_iter().scan(0, |end, length| {
            *end += length as i32;
            Some(*end)
        });
        let is_list = longest > 1 || input.kind.form != Form::Single;
        Ok(Some(Column { values, weights, ends: ends.collect(), is_list }))
    }
}
