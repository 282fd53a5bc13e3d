//! The two ways to shuffle a window: row by row, or a request at a time.

use super::epoch::Piece;
use super::prepared::PreparedBatch;
use super::request_window::{PlacedBlock, RequestWindow};
use super::window::{Assignment, Block, WindowDecoder};
use crate::encoding::Encoder;
use crate::error::Error;
use crate::reading::Reader;

/// The blocks of some pieces. All are of one kind, which the encoder decides.
#[derive(Default)]
pub(super) struct Blocks {
    of_rows: Vec<Block>,
    of_requests: Vec<PlacedBlock>,
}

impl Blocks {
    pub fn extend(&mut self, later: Blocks) {
        self.of_rows.extend(later.of_rows);
        self.of_requests.extend(later.of_requests);
    }
}

/// A piece once it has been decoded.
pub(super) struct DecodedPiece {
    pub blocks: Blocks,
    /// Its reader, if the next window goes on with it.
    pub reader: Option<Reader>,
}

/// A window that has been decoded and shuffled.
pub(super) enum WindowRows {
    Rows(Vec<Block>),
    Requests(RequestWindow),
}

impl WindowRows {
    /// Fills `prepared` with the rows of one of the window's batches.
    pub fn fill(
        &self,
        batch: u32,
        encoder: &Encoder,
        prepared: &mut PreparedBatch,
    ) -> Result<(), Error> {
        match self {
            WindowRows::Requests(window) => window.fill(batch as usize, encoder, prepared),
            WindowRows::Rows(blocks) => {
                prepared.batch.clear();
                prepared.shared = None;
                for block in blocks {
                    let start = block.batches.partition_point(|&own| own < batch);
                    let end = block.batches.partition_point(|&own| own <= batch);
                    if start < end {
                        prepared.batch.append(&block.rows, start..end);
                    }
                }
                Ok(())
            }
        }
    }
}

impl WindowDecoder {
    pub(super) fn decode(
        &self,
        piece: &Piece,
        mut reader: Reader,
        assignment: &Assignment,
    ) -> Result<DecodedPiece, Error> {
        let mut blocks = Blocks::default();
        if self.encoder.has_requests() {
            blocks.of_requests = self.decode_requests(piece, &mut reader, assignment)?;
        } else {
            blocks.of_rows = self.decode_rows(piece, &mut reader, assignment)?;
        }
        let has_more_rows = piece.picks.end < piece.span_pass.len();
        Ok(DecodedPiece { blocks, reader: has_more_rows.then_some(reader) })
    }

    /// The window that all of its pieces' blocks make.
    pub(super) fn window(&self, blocks: Blocks, assignment: &Assignment) -> WindowRows {
        if self.encoder.has_requests() {
            WindowRows::Requests(self.request_window(blocks.of_requests, assignment))
        } else {
            WindowRows::Rows(blocks.of_rows)
        }
    }

    /// Fails if a batch of the window has too many ids. It keeps none of them.
    pub(super) fn check_batches(&self, assignment: &Assignment) -> Result<(), Error> {
        if self.encoder.has_requests() {
            self.check_request_batches(assignment)
        } else {
            self.check_row_batches(assignment)
        }
    }
}
