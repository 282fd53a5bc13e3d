//! A window whose rows come in requests.
//!
//! Which batch a row goes to is known only once all of the window's requests are. So its blocks
//! stay in the files' order, and a batch is gathered from them a request at a time.

use std::ops::ControlFlow;

use xdl_spec::limits;

use super::deal::{Dealer, Hands};
use super::epoch::Piece;
use super::prepared::PreparedBatch;
use super::window::{Assignment, WindowDecoder};
use crate::encoding::{Encoder, FEWER_IDS, too_many_ids};
use crate::error::Error;
use crate::reading::Reader;
use crate::sharing::{BlockRows, NO_REQUEST, RequestBlock, gather};

/// A block, and its first row's place in the window.
pub(super) struct PlacedBlock {
    offset: usize,
    block: RequestBlock,
}

pub(super) struct RequestWindow {
    /// In the order of their places.
    blocks: Vec<PlacedBlock>,
    hands: Hands,
}

impl RequestWindow {
    /// Fills `prepared` with the rows of one of the window's batches.
    pub fn fill(
        &self,
        batch: usize,
        encoder: &Encoder,
        prepared: &mut PreparedBatch,
    ) -> Result<(), Error> {
        let mut sources = Vec::new();
        for rows in &self.hands[batch] {
            let first = self.blocks.partition_point(|placed| placed.offset <= rows.start) - 1;
            let blocks = self.blocks[first..].iter().take_while(|placed| placed.offset < rows.end);
            for PlacedBlock { offset, block } in blocks {
                let end = block.batch.rows.min(rows.end - offset);
                sources.push(BlockRows { block, rows: rows.start.saturating_sub(*offset)..end });
            }
        }
        prepared.shared = gather(encoder, &sources, &mut prepared.batch)?;
        Ok(())
    }
}

impl WindowDecoder {
    /// Hands the piece's rows to `visit` in order, until that has had enough.
    fn visit_requests(
        &self,
        piece: &Piece,
        reader: &mut Reader,
        mut visit: impl FnMut(PlacedBlock) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut next = piece.offset;
        self.visit_arrow(piece, reader, &mut |rows| {
            self.encoder.encode_requests(rows, &mut |block| {
                let offset = next;
                next += block.batch.rows;
                visit(PlacedBlock { offset, block })
            })
        })
    }

    pub(super) fn decode_requests(
        &self,
        piece: &Piece,
        reader: &mut Reader,
        assignment: &Assignment,
    ) -> Result<Vec<PlacedBlock>, Error> {
        let mut blocks = Vec::new();
        self.visit_requests(piece, reader, |placed| {
            assignment.count_ids(placed.block.stored_ids())?;
            blocks.push(placed);
            ControlFlow::Continue(())
        })?;
        Ok(blocks)
    }

    fn deal(&self, assignment: &Assignment, requests: &[u64]) -> Hands {
        let Assignment { pieces, batches, random, .. } = assignment;
        let data = &self.encoder.model.data;
        Dealer { data, pieces, row_batches: batches, random: *random }.deal(requests)
    }

    /// Deals the rows of all of a window's blocks into its batches.
    pub(super) fn request_window(
        &self,
        blocks: Vec<PlacedBlock>,
        assignment: &Assignment,
    ) -> RequestWindow {
        let mut requests = vec![NO_REQUEST; assignment.batches.len()];
        for PlacedBlock { offset, block } in &blocks {
            requests[*offset..][..block.batch.rows].copy_from_slice(&block.requests);
        }
        RequestWindow { hands: self.deal(assignment, &requests), blocks }
    }

    /// Fails if a batch of the window has too many ids. It keeps none of them.
    pub(super) fn check_request_batches(&self, assignment: &Assignment) -> Result<(), Error> {
        let rows = assignment.batches.len();
        let most_ids = limits::BATCH_IDS * rows.div_ceil(self.encoder.model.data.batch_size);
        let mut requests = vec![NO_REQUEST; rows];
        let mut row_ids = vec![0; rows];
        let mut all_ids = 0;
        for piece in &assignment.pieces {
            self.visit_requests(piece, &mut self.open(piece)?, |PlacedBlock { offset, block }| {
                for row in 0..block.batch.rows {
                    requests[offset + row] = block.requests[row];
                    row_ids[offset + row] = block.row_ids(row);
                    all_ids += row_ids[offset + row];
                }
                if all_ids > most_ids { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            if all_ids > most_ids {
                return Err(Error::new(too_many_ids(), FEWER_IDS));
            }
        }
        for hand in self.deal(assignment, &requests) {
            let ids: usize = hand.into_iter().flat_map(|rows| &row_ids[rows]).sum();
            if ids > limits::BATCH_IDS {
                return Err(Error::new(too_many_ids(), FEWER_IDS));
            }
        }
        Ok(())
    }
}
