//! TensorBoard's event files: `Event` messages, each framed by its length and two checksums.

use prost::Message;

use crate::series::scalars;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    /// One of several kinds, so a zero must be written too.
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn record(event: Event) -> Vec<u8> {
    let payload = event.encode_to_vec();
    let length = (payload.len() as u64).to_le_bytes();
    [&length[..], &masked_crc(&length), &payload, &masked_crc(&payload)].concat()
}

/// A file's first records. They make a running TensorBoard forget what earlier files have told it.
pub fn start(wall_time: f64) -> Vec<u8> {
    const START: i32 = 1;
    let version =
        Event { wall_time, file_version: Some("brain.Event:2".into()), ..Event::default() };
    let restart =
        Event { wall_time, session_log: Some(SessionLog { status: START }), ..Event::default() };
    [record(version), record(restart)].concat()
}

pub fn of_point(point: &serde_json::Value) -> Vec<u8> {
    let values = scalars(point)
        .into_iter()
        .map(|(tag, number)| Scalar { tag, simple_value: Some(number as f32) });
    record(Event {
        wall_time: point["time"].as_f64().unwrap_or_default(),
        step: point["step"].as_i64().unwrap_or_default(),
        summary: Some(Summary { values: values.collect() }),
        ..Event::default()
    })
}
