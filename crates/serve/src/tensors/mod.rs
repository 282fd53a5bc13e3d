//! The Open Inference Protocol's tensors, as a model's inputs.
//!
//! ```text
//! rows [3, 9], [] and [4]     X = 3 9 4     X.lengths = 2 0 1     a map also has X.weights
//! ```

mod contents;
pub(crate) mod grpc;
pub(crate) mod http;
pub(crate) mod metadata;

use ahash::AHashMap;
use xdl_data::json::{Column, Value, Values};
use xdl_data::{BadRequest, Form, Input};

use self::contents::Contents;
use crate::refusal::Refusal;
use crate::signature::{Key, Signature, Table};
use crate::{limits, misspelt};

/// Of the tensors that are no input, this many are searched for the name of a missing one.
const SEARCHED_NAMES: usize = 64;

struct Tensor<'a> {
    name: &'a str,
    datatype: &'a str,
    shape: &'a [i64],
    contents: Contents<'a>,
}

/// The tasks that a request names, or all if it names none.
fn wanted_tasks<'a>(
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

/// Refuses a parameter of an output that asks for a kind of answer that is not given here.
fn unsupported(output: &str, parameter: &str) -> Refusal {
    Refusal::bad(format!(
        "output {output:?}: the parameter \"{parameter}\" is not supported; leave it out"
    ))
}

fn score_bytes(scores: &[f32]) -> impl Iterator<Item = u8> {
    scores.iter().flat_map(|score| score.to_le_bytes())
}

fn decode<'a>(signature: &'a Signature, tensors: &[Tensor]) -> Result<Table<'a>, Refusal> {
    if tensors.len() > limits::TENSORS {
        return Err(Refusal::bad(format!("more than the limit of {} tensors", limits::TENSORS)));
    }
    let mut request = Tensors { by_name: AHashMap::with_capacity(tensors.len()), values: 0 };
    for tensor in tensors {
        if request.by_name.insert(tensor.name, tensor).is_some() {
            return Err(Refusal::bad(format!("input {:?} is given twice", tensor.name)));
        }
    }
    let mut columns = Vec::new();
    for input in &signature.inputs {
        match request.column(input).map_err(Refusal::bad)? {
            Some(column) => columns.push((input, column)),
            None if input.may_be_absent() => {}
            None => {
                let others = tensors.iter().map(|tensor| tensor.name);
                let others = others.filter(|name| {
                    name.len() <= limits::KEY_BYTES && signature.key(name).is_none()
                });
                return Err(BadRequest::missing(&input.name, others.take(SEARCHED_NAMES)).into());
            }
        }
    }

    request.check_spelling(signature, tensors).map_err(Refusal::bad)?;

    let mut table = Table { rows: count_rows(&columns)?, ..Table::default() };
    for (input, column) in columns {
        let list = if column.ends.len() == table.rows { &mut table.own } else { &mut table.shared };
        list.push((&input.name, column.into_array(input).map_err(Refusal::bad)?));
    }
    Ok(table)
}

/// The rows of a request. Each input has that many, or one that holds for all.
fn count_rows(columns: &[(&Input, Column)]) -> Result<usize, Refusal> {
    let mut unshared = columns.iter().filter(|(_, column)| column.ends.len() != 1);
    let Some((first, column)) = unshared.next() else { return Ok(1) };
    let rows = column.ends.len();
    for (other, column) in unshared {
        if column.ends.len() != rows {
            return Err(Refusal::bad(format!(
                "input \"{}\" has {} rows, and \"{}\" has {rows}; give each input all rows, or one that holds for all",
                other.name,
                column.ends.len(),
                first.name
            )));
        }
    }
    Ok(rows)
}

struct TensorValues<'a> {
    shape: &'a [i64],
    values: Values,
}

/// A request's tensors, as they are read into columns.
struct Tensors<'a> {
    by_name: AHashMap<&'a str, &'a Tensor<'a>>,
    /// How many values have been read.
    values: usize,
}

impl<'a> Tensors<'a> {
    /// Reads a tensor, if there is one of this name.
    fn read(&mut self, name: &str) -> Result<Option<TensorValues<'a>>, String> {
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
        let values = contents.read(datatype, count).map_err(named)?;
        Ok(Some(TensorValues { shape, values }))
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
            if let Some((stem, _)) = name.rsplit_once(['.', '_', '-'])
                && is_input(stem)
            {
                let lengths = format!("{stem}.lengths");
                if is_absent(&lengths) && xdl_spec::near_miss(&lengths, [name]).is_some() {
                    return Err(misspelt::message(name, &lengths));
                }
            }
        }
        Ok(())
    }

    /// Reads an input with its lengths and weights, if the request has it.
    fn column(&mut self, input: &Input) -> Result<Option<Column>, String> {
        let name = &input.name;
        let lengths_name = format!("{name}.lengths");
        let Some(tensor) = self.read(name)? else {
            if self.by_name.contains_key(&*lengths_name) {
                return Err(format!(
                    "input \"{name}\" is missing, although \"{lengths_name}\" is there"
                ));
            }
            return Ok(None);
        };
        let count = tensor.values.list.len();
        let lengths = self.row_lengths(input, &tensor, &lengths_name)?;

        let total = lengths.iter().copied().fold(0, usize::saturating_add);
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let may_be_list = input.kind.form != Form::Single || input.takes_any_form;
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
        let weights = match input.kind.form {
            Form::Map => Some(self.weights(name, count)?),
            _ => None,
        };
        let mut ends = Vec::with_capacity(lengths.len());
        let mut end = 0;
        for length in lengths {
            end += length as i32;
            ends.push(end);
        }
        let is_list = longest > 1 || input.kind.form != Form::Single;
        Ok(Some(Column { values: tensor.values, weights, ends, is_list }))
    }

    /// How many of an input's values each row has, by its tensor of lengths or else by its shape.
    fn row_lengths(
        &mut self,
        input: &Input,
        tensor: &TensorValues,
        lengths_name: &str,
    ) -> Result<Vec<usize>, String> {
        let name = &input.name;
        let too_many_rows =
            || format!("input \"{name}\" has more than the limit of {} rows", limits::ROWS);
        if let Some(TensorValues { values: lengths, .. }) = self.read(lengths_name)? {
            if lengths.list.len() > limits::ROWS {
                return Err(too_many_rows());
            }
            let length = |value: Value| match value {
                Value::Int(length) => usize::try_from(length).ok(),
                _ => None,
            };
            let lengths: Option<_> = lengths.list.into_iter().map(length).collect();
            return lengths
                .ok_or_else(|| format!("input \"{lengths_name}\" must hold integers, 0 or more"));
        }
        match *tensor.shape {
            [] | [_] if input.kind.form != Form::Single && !input.takes_any_form => Err(format!(
                "input \"{lengths_name}\" is missing; \"{name}\" holds lists, so give each row's length"
            )),
            [] => Ok(vec![1]),
            [rows, ..] if rows as usize > limits::ROWS => Err(too_many_rows()),
            [rows, ..] => {
                let rows = rows as usize;
                let count = tensor.values.list.len();
                // A row takes room even if it holds no value.
                self.count(name, rows.saturating_sub(count))?;
                Ok(vec![count / rows.max(1); rows])
            }
        }
    }

    /// Reads the weights of the map `name`, which has `count` ids.
    fn weights(&mut self, name: &str, count: usize) -> Result<Values, String> {
        let weights_name = format!("{name}.weights");
        let Some(TensorValues { values: weights, .. }) = self.read(&weights_name)? else {
            return Err(format!("input \"{weights_name}\" is missing"));
        };
        if weights.list.len() != count {
            return Err(format!(
                "input \"{weights_name}\" has {} values, and \"{name}\" has {count}",
                weights.list.len()
            ));
        }
        Ok(weights)
    }
}
