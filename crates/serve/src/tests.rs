//! The request decoders, on their own and under a seeded fuzzer.

use std::sync::Arc;

use prost::Message;
use serde_json::{Value, json};
use xdl_batch::{Request, id};
use xdl_data::{Encoder, Input, Purpose};
use xdl_inference::Network;

use crate::proto::model_infer_request::InferInputTensor;
use crate::proto::{InferTensorContents, ModelInferRequest};
use crate::protocol::RawRequest;
use crate::signature::Signature;
use crate::{limits, tensors};

const MODEL: &str = r#"
data.train = "/unread"
tasks.click = {}
layers.past = { type = "pool", inputs = ["seen", "kinds"] }
layers.logit = { type = "mlp", inputs = ["item", "past", "pair", "tags", "likes", "key", "town", "day", "price", "vector", "at"], output_units = 1 }
[sparse]
item = {}
seen = { share = "item", pool = "none" }
kinds = { pool = "none", optional = true }
pair = { cross = ["user", "item"] }
tags = { separator = "|", optional = true }
likes = { optional = true }
key = { optional = true }
town = { column = "place.town", optional = true }
day = { optional = true }
[dense]
price = { shape = 1 }
vector = { shape = 2, optional = true }
at = { shape = 1, optional = true }
"#;

const TYPES: [(&str, &str); 12] = [
    ("item", "int64"),
    ("seen", "list<int64>"),
    ("kinds", "list<string>"),
    ("user", "string"),
    ("tags", "string"),
    ("likes", "map<int64>"),
    ("key", "binary"),
    ("place.town", "string"),
    ("day", "date"),
    ("price", "float32"),
    ("vector", "list<float32>"),
    ("at", "timestamp"),
];

struct Decoder {
    signature: Signature,
    encoder: Arc<Encoder>,
}

impl Decoder {
    fn new() -> Decoder {
        let network =
            Network::compile(xdl_spec::Model::parse(MODEL, "m".as_ref(), &[]).unwrap()).unwrap();
        let inputs =
            Input::of(&network.model, &TYPES.map(|(name, kind)| (name.into(), kind.into())).into());
        Decoder {
            signature: Signature::new(&network, inputs, 1),
            encoder: network.encoder(Purpose::Score),
        }
    }

    fn decode(&self, raw: RawRequest) -> Result<Request, String> {
        let (request, format) = raw.decode(&self.signature, &self.encoder).map_err(|refusal| {
            assert!(refusal.status.is_client_error());
            refusal.message
        })?;
        let rows = request.batch.rows;
        assert!(format.reply(&self.signature, rows, &[&vec![0.5; rows]]).is_ok());
        Ok(request)
    }

    fn predict(&self, body: impl ToString) -> Result<Request, String> {
        self.decode(RawRequest::Predict(body.to_string().into()))
    }

    fn infer(&self, inputs: &[Value]) -> Result<Request, String> {
        let body = json!({ "inputs": inputs }).to_string().into();
        self.decode(RawRequest::Infer { body, json_length: None })
    }
}

fn ranking() -> Value {
    json!({
        "shared": { "user": "u1", "seen": [3, null, 9], "kinds": ["a", "b", null] },
        "instances": [
            { "item": 7, "price": 0.5, "tags": "x|y", "likes": { "4": 0.5 }, "key": { "b64": "/wA=" },
              "place": { "town": "Ulm" }, "day": "2024-02-29", "vector": [1, 2.5], "at": "1970-01-01T01:00:00+01:00" },
            { "item": -1, "price": null, "label": 1 },
        ],
    })
}

fn tensor(name: &str, datatype: &str, data: Value) -> Value {
    json!({ "name": name, "datatype": datatype, "shape": [data.as_array().unwrap().len()], "data": data })
}

fn plain_tensors() -> Vec<Value> {
    vec![
        tensor("item", "INT64", json!([7, -1])),
        tensor("user", "BYTES", json!(["u1"])),
        tensor("seen", "INT32", json!([3, -9])),
        tensor("seen.lengths", "UINT8", json!([2])),
        tensor("price", "FP32", json!([0.5, 2])),
    ]
}

/// The same tensors as [`plain_tensors`], as raw bytes.
fn raw_tensors() -> ModelInferRequest {
    let inputs = plain_tensors().into_iter().map(|tensor| InferInputTensor {
        name: tensor["name"].as_str().unwrap().into(),
        datatype: tensor["datatype"].as_str().unwrap().into(),
        shape: vec![tensor["shape"][0].as_i64().unwrap()],
        contents: None,
    });
    let raw = [
        [7i64, -1].map(i64::to_le_bytes).concat(),
        b"\x02\0\0\0u1".to_vec(),
        [3i32, -9].map(i32::to_le_bytes).concat(),
        vec![2],
        [0.5f32, 2.0].map(f32::to_le_bytes).concat(),
    ];
    ModelInferRequest {
        inputs: inputs.collect(),
        raw_input_contents: raw.map(Into::into).into(),
        ..Default::default()
    }
}

fn typed_tensors() -> ModelInferRequest {
    let mut contents: [InferTensorContents; 5] = Default::default();
    contents[0].int64_contents = vec![7, -1];
    contents[1].bytes_contents = vec!["u1".into()];
    contents[2].int_contents = vec![3, -9];
    contents[3].uint_contents = vec![2];
    contents[4].fp32_contents = vec![0.5, 2.0];
    let mut request = ModelInferRequest { raw_input_contents: Vec::new(), ..raw_tensors() };
    for (input, contents) in request.inputs.iter_mut().zip(contents) {
        input.contents = Some(contents);
    }
    request
}

/// The same tensors as a binary HTTP body, and the length of its JSON.
fn binary_http() -> (Vec<u8>, usize) {
    let raw = raw_tensors().raw_input_contents;
    let inputs = plain_tensors().into_iter().zip(&raw).map(|(mut tensor, bytes)| {
        tensor["data"].take();
        tensor["parameters"] = json!({ "binary_data_size": bytes.len() });
        tensor
    });
    let header = json!({ "inputs": inputs.collect::<Value>(), "outputs": [{ "name": "click" }] })
        .to_string();
    ([header.as_bytes(), &raw.concat()].concat(), header.len())
}

#[test]
fn each_kind_of_json_value_has_its_documented_meaning() {
    let Request { batch, shared } = Decoder::new().predict(ranking()).unwrap();
    let text = |text: &str| id::of_bytes(text.as_bytes());
    let ids: Vec<_> = batch.sparse.iter().map(|sparse| &sparse.ids[..]).collect();
    let pairs = [7, u64::MAX].map(|item| id::of_pair(text("u1"), item));
    let want: [&[u64]; 9] = [
        &[3, 0, 9],
        &[text("a"), text("b"), 0],
        &[7, u64::MAX],
        &pairs,
        &[text("x"), text("y")],
        &[4],
        &[id::of_bytes(&[255, 0])],
        &[text("Ulm")],
        &[text("2024-02-29")],
    ];
    assert_eq!(ids, want);
    assert_eq!(batch.sparse[0].values[..], [1.0, 0.0, 1.0]);
    assert_eq!(batch.sparse[5].values[..], [0.5]);
    let numbers: Vec<_> = batch.dense.iter().map(|dense| dense.values.clone()).collect();
    assert_eq!(numbers, [vec![0.5, 0.0], vec![1.0, 2.5, 0.0, 0.0], vec![0.0, 0.0]]);
    assert_eq!(
        shared.unwrap().sparse,
        [true, true, false, false, false, false, false, false, false]
    );
}

#[test]
fn ids_keep_all_their_bits_whatever_else_is_in_their_column() {
    let ids =
        ["0", "-1", "16777217", "9007199254740993", "-9223372036854775808", "18446744073709551614"];
    for (other, other_id) in [("7", 7), ("7.0", 7), ("\"7\"", 7), ("-7", -7i64 as u64), ("true", 1)]
    {
        for id in ids {
            let body = format!(
                r#"{{"shared": {{"user": 1, "price": 1, "seen": null}}, "instances": [{{"item": {id}}}, {{"item": {other}}}]}}"#
            );
            let request = Decoder::new().predict(body).unwrap();
            assert_eq!(request.batch.sparse[2].ids, [id.parse::<i128>().unwrap() as u64, other_id]);
        }
    }
}

#[test]
fn all_five_encodings_give_one_request() {
    let decoder = Decoder::new();
    let (body, json_length) = binary_http();
    let want = decoder.predict(json!({
        "shared": { "user": "u1", "seen": [3, -9] },
        "instances": [{ "item": 7, "price": 0.5 }, { "item": -1, "price": 2 }],
    }));
    assert!(want.as_ref().is_ok_and(|request| request.shared.is_some()));
    assert_eq!(decoder.infer(&plain_tensors()), want);
    assert_eq!(
        decoder.decode(RawRequest::Infer { body: body.into(), json_length: Some(json_length) }),
        want
    );
    assert_eq!(decoder.decode(RawRequest::Grpc(raw_tensors())), want);
    assert_eq!(decoder.decode(RawRequest::Grpc(typed_tensors())), want);
}

#[test]
fn a_wrong_instance_is_refused_by_name() {
    let decoder = Decoder::new();
    for (pointer, value, says) in [
        (
            "/instances/1",
            json!({ "itme": 1, "price": 1 }),
            "row 1: input \"item\" is missing (there is \"itme\")",
        ),
        ("/instances/0", json!({ "price": 1 }), "row 0: input \"item\" is missing"),
        ("/instances/1", json!({ "item": 1, "price": 1, "user": 2 }), "\"user\" is both shared"),
        ("/instances/1", json!(3), "row 1 to be an object"),
        ("/instances/1/item", json!(1.5), "input \"item\", row 1: 1.5 is not a whole number"),
        ("/instances/1/item", json!(1e19), "input \"item\", row 1"),
        ("/instances/1/item", json!([1]), "input \"item\", row 1: expected int64, found a list"),
        ("/instances/1/item", json!({}), "input \"item\", row 1: expected int64, found an object"),
        ("/instances/1/price", json!("cheap"), "row 1: expected a number, found \"cheap\""),
        ("/instances/1/price", json!(1e300), "input \"price\", row 1"),
        (
            "/instances/0/vector",
            json!([1]),
            "input \"vector\", row 0: has a length of 1, where 2 is needed",
        ),
        ("/instances/0/day", json!("29.2.2024"), "input \"day\", row 0: expected a date"),
        ("/instances/0/likes", json!([4]), "input \"likes\", row 0"),
        (
            "/instances/0/place",
            json!(5),
            "input \"place\": expected objects with the field \"town\"",
        ),
        (
            "/instances/0/tags",
            json!("|".repeat(limits::SPREAD_IDS)),
            "input \"tags\": makes more than the limit",
        ),
        (
            "/shared/seen",
            json!("3,9"),
            "input \"seen\": expected list<int64>, found a single value",
        ),
        ("/shared/seen", json!([[3]]), "limit on nesting"),
        ("/shared/seen", json!([3]), "input \"seen\": has 1 ids, but pairs up with \"kinds\""),
        (
            "/shared/seen",
            json!(vec![1; limits::LIST_LENGTH + 1]),
            "input \"seen\" is longer than the limit",
        ),
        ("/instances", json!(vec![json!({}); limits::ROWS + 1]), "limit of 100000 rows"),
        ("", json!({ "inputs": [] }), "not \"inputs\""),
    ] {
        let mut body = ranking();
        *body.pointer_mut(pointer).unwrap() = value;
        let message = decoder.predict(body).unwrap_err();
        assert!(message.contains(says), "{pointer}: {message}");
    }
    let shared = json!({ "user": 1, "item": 1, "price": 1, "seen": vec![1; 20_000] });
    let spread = decoder.predict(json!({ "shared": shared, "instances": vec![json!({}); 1000] }));
    assert!(spread.unwrap_err().contains("send fewer"));
}

#[test]
fn a_cross_is_refused_before_its_ids_are_made() {
    let mut decoder = Decoder::new();
    for input in &mut decoder.signature.inputs {
        input.takes_any_form = true;
    }
    for (users, items, rows, says) in [
        (90_000, 3000, 2, "has 270000000 ids; the limits are 100000 in a row"),
        (900, 100, 3000, "makes more than the limit"),
    ] {
        let shared = json!({ "user": vec![1; users], "seen": null, "price": 1 });
        let instances = vec![json!({ "item": vec![1; items] }); rows];
        let crossed = decoder.predict(json!({ "shared": shared, "instances": instances }));
        let message = crossed.unwrap_err();
        assert!(message.contains(says), "{message}");
    }
}

#[test]
fn a_wrong_tensor_is_refused_by_name() {
    let decoder = Decoder::new();
    for (at, key, value, says) in [
        (0, "name", json!("items"), "input \"item\" is missing (there is \"items\")"),
        (3, "name", json!("other"), "input \"seen.lengths\" is missing"),
        (3, "data", json!([3]), "\"seen.lengths\" adds up to 3, and input \"seen\" has 2 values"),
        (3, "data", json!([-1]), "input \"seen.lengths\": invalid value"),
        (0, "shape", json!([3]), "input \"item\": it has 2 values of INT64, and its shape needs 3"),
        (0, "shape", json!([1, 2]), "input \"item\": expected int64, one for each row"),
        (0, "shape", json!([1i64 << 40, 1i64 << 40]), "more than the limit"),
        (0, "data", json!(["a", "b"]), "input \"item\": invalid type: a string, expected INT64"),
        (0, "data", json!([[[[[[[[[7, 1]]]]]]]]]), "on nesting"),
        (0, "datatype", json!("INT"), "input \"item\": the datatypes are"),
        (4, "name", json!("item"), "input \"item\" is given twice"),
    ] {
        let mut inputs = plain_tensors();
        inputs[at][key] = value;
        let message = decoder.infer(&inputs).unwrap_err();
        assert!(message.contains(says), "{key}: {message}");
    }
    let mut uneven = plain_tensors();
    uneven[4] = tensor("price", "FP64", json!([1, 2, 3]));
    assert!(
        decoder
            .infer(&uneven)
            .unwrap_err()
            .contains("input \"price\" has 3 rows, and \"item\" has 2")
    );
    let empty_inputs = [0x2a, 0].repeat(1 << 20);
    assert!(tensors::grpc::check_size(&empty_inputs).is_err());
}

/// Flips bits, moves stretches, and puts in words that parsers treat specially.
fn mutate(rng: &mut fastrand::Rng, seed: &[u8]) -> Vec<u8> {
    const WORDS: [&str; 20] = [
        "null",
        "[]",
        "{}",
        "[[",
        "\"\"",
        "-1",
        "0",
        "1e400",
        "1e-7",
        "4294967296",
        "9223372036854775807",
        "true",
        "\"BYTES\"",
        "\"FP16\"",
        "\"seen\"",
        "\"likes\"",
        "\"vector\"",
        "\"day\"",
        "[0,9223372036854775807]",
        "\\ud800",
    ];
    let mut bytes = seed.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        let token =
            at..at + bytes[at..].iter().position(|byte| b",:]}".contains(byte)).unwrap_or(0);
        match rng.u8(..6) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 => bytes[at] = [0, 1, 0x7f, 0x80, 0xff][rng.usize(..5)],
            2 => drop(bytes.splice(
                at..at,
                seed[rng.usize(..seed.len())..].iter().copied().take(rng.usize(..40)),
            )),
            _ => {
                let start = bytes[..at]
                    .iter()
                    .rposition(|byte| b",:[{".contains(byte))
                    .map_or(at, |before| before + 1);
                drop(bytes.splice(start..token.end, WORDS[rng.usize(..WORDS.len())].bytes()));
            }
        }
    }
    bytes
}

/// `XDL_FUZZ=10000000` runs for longer.
#[test]
fn no_mutation_of_a_request_panics_or_gives_a_malformed_batch() {
    let decoder = Decoder::new();
    let (binary, json_length) = binary_http();
    let mut wide = plain_tensors();
    wide.extend([
        tensor("likes", "INT64", json!([4])),
        tensor("likes.lengths", "INT64", json!([1, 0])),
        tensor("likes.weights", "FP32", json!([0.5])),
        tensor("day", "BYTES", json!(["2024-02-29"])),
        json!({ "name": "vector", "datatype": "FP16", "shape": [2, 2], "data": [[1, 2], [3, 4]] }),
    ]);
    assert!(decoder.infer(&wide).is_ok());
    let seeds = [
        ranking().to_string().into_bytes(),
        json!({ "id": "a", "inputs": wide }).to_string().into_bytes(),
        binary,
        raw_tensors().encode_to_vec(),
        typed_tensors().encode_to_vec(),
    ];
    let rounds = std::env::var("XDL_FUZZ").map_or(50_000, |text| text.parse().unwrap());
    let mut accepted = [0; 5];
    for round in 0..rounds {
        let kind = round % seeds.len();
        let bytes = mutate(&mut fastrand::Rng::with_seed(round as u64), &seeds[kind]);
        let raw = match kind {
            0 => RawRequest::Predict(bytes.into()),
            1 => RawRequest::Infer { body: bytes.into(), json_length: None },
            2 => {
                let json_length = (json_length + bytes.len()).saturating_sub(seeds[2].len());
                RawRequest::Infer { body: bytes.into(), json_length: Some(json_length) }
            }
            _ => match (tensors::grpc::check_size(&bytes), ModelInferRequest::decode(&bytes[..])) {
                (Ok(_), Ok(request)) => RawRequest::Grpc(request),
                _ => continue,
            },
        };
        let Ok(Request { batch, shared }) = decoder.decode(raw) else { continue };
        accepted[kind] += 1;
        let samples =
            |is_shared: Option<bool>| if is_shared == Some(true) { 1 } else { batch.rows };
        for (at, sparse) in batch.sparse.iter().enumerate() {
            assert_eq!(
                sparse.segments.len() - 1,
                samples(shared.as_ref().map(|shared| shared.sparse[at])),
                "{round}"
            );
            assert!(
                sparse.segments.is_sorted()
                    && sparse.segments.last() == Some(&(sparse.ids.len() as u32)),
                "{round}"
            );
        }
        for (at, dense) in batch.dense.iter().enumerate() {
            assert_eq!(
                dense.values.len(),
                dense.width * samples(shared.as_ref().map(|shared| shared.dense[at])),
                "{round}"
            );
            assert!(dense.values.iter().all(|x| x.is_finite()), "{round}");
        }
        assert_eq!(batch.sparse[0].segments, batch.sparse[1].segments, "{round}");
    }
    assert!(
        accepted.iter().all(|&count| count > rounds / 2000),
        "too few get past the parser: {accepted:?}"
    );
}

#[test]
fn a_near_miss_of_an_absent_optional_input_is_refused_in_every_encoding() {
    let decoder = Decoder::new();
    let predict = |shared: Value, rows: Value| {
        let mut body = json!({ "shared": shared, "instances": rows });
        for (key, value) in
            [("user", json!(1)), ("seen", json!([])), ("item", json!(1)), ("price", json!(1))]
        {
            body["shared"][key] = value;
        }
        decoder.predict(body)
    };
    for (shared, rows, says) in [
        (
            json!({}),
            json!([{ "Tags": "x" }]),
            "row 0: \"Tags\" is no input, and the optional input \"tags\"",
        ),
        (json!({}), json!([{ "tags": "x" }, { "tgas": "x" }]), "row 1: \"tgas\" is no input"),
        (json!({ "vectors": [1, 2] }), json!([{}, {}]), "\"vectors\" is no input"),
        (json!({}), json!([{ "place_town": "Ulm" }]), "\"place_town\" is no input"),
        (json!({}), json!([{ "Place": { "town": "Ulm" } }]), "\"Place\" is no input"),
        (json!({}), json!([{ "place": { "Town": "Ulm" } }]), "\"place.Town\" is no input"),
    ] {
        let message = predict(shared, rows).unwrap_err();
        assert!(message.contains(says), "{message}");
    }
    for (shared, rows) in [
        (json!({}), json!([{ "Tags": "x", "tags": null }, { "tags2": 1, "label": 1 }])),
        (json!({ "tags": "x" }), json!([{ "Tags": "x" }, {}])),
        (json!({ "Tags": "x" }), json!([{ "tags": "x" }, { "tags": null }])),
    ] {
        predict(shared, rows).unwrap();
    }

    for name in ["TAGS", "item.lenghts"] {
        let mut inputs = plain_tensors();
        inputs.push(tensor(name, "BYTES", json!(["x"])));
        let mut typed = typed_tensors();
        typed.inputs.push(InferInputTensor { name: name.into(), ..typed.inputs[1].clone() });
        for refused in [decoder.infer(&inputs), decoder.decode(RawRequest::Grpc(typed))] {
            assert!(refused.unwrap_err().contains(&format!("\"{name}\" is no input")));
        }
    }
}

#[test]
fn lists_of_tensors_and_of_sides_are_refused_as_they_are_read() {
    let decoder = Decoder::new();
    // What follows the limit is never parsed.
    for start in [
        format!("{{\"inputs\": [{{\"shape\": [{}", "1,".repeat(100)),
        format!("{{\"outputs\": [{}", "{\"name\": \"\"},".repeat(limits::TENSORS + 1)),
    ] {
        let message = decoder
            .decode(RawRequest::Infer { body: start.into(), json_length: None })
            .unwrap_err();
        assert!(message.contains("more than the limit"), "{message}");
    }
    let mut request = typed_tensors();
    request.inputs[0].shape = vec![1; 1000];
    assert!(tensors::grpc::check_size(&request.encode_to_vec()).is_err());
}
