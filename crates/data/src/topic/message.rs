//! A fetched message, and a batch's rows among such.

use std::sync::OnceLock;

use arrow_array::RecordBatch;
use bytes::Bytes;

use crate::error::Fault;

pub(super) struct Message {
    pub partition: i32,
    pub offset: i64,
    /// As it was planned.
    pub rows: u32,
    pub value: Bytes,
    /// An Arrow message's rows, once some batch has needed them.
    pub decoded: OnceLock<Box<Result<RecordBatch, Fault>>>,
}

impl Message {
    pub fn new(partition: i32, offset: i64, rows: u32, value: &[u8]) -> Message {
        let value = Bytes::copy_from_slice(value);
        Message { partition, offset, rows, value, decoded: OnceLock::new() }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub message: &'a Message,
    pub index: u32,
}

pub(super) fn rows_of(message: &Message) -> impl Iterator<Item = Row<'_>> {
    (0..message.rows).map(move |index| Row { message, index })
}
