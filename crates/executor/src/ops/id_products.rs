//! `y = bias + addend + the sum of the products of the row's ids`, which `id_blocks.rs` has computed.
//!
//! ```text
//! a field's products   [distinct ids, units]
//! addend, y            [samples, units]
//! ```

use xdl_graph::ops::IdProducts;
use xdl_kernels::RowSums;

use crate::context::{Backward, CpuOp, Forward};
use crate::field_ids::NO_ID;

impl CpuOp for IdProducts {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, .. } = args;
        let blocks = context.id_blocks.expect("training has computed the products");
        let fields = self.fields.iter().enumerate();
        let fields: Vec<_> = fields.map(|(at, field)| blocks.products(node, at, field)).collect();
        let mut sums = RowSums::with_capacity(out.rows(), out.rows() * (fields.len() + 1));
        for (row, sample) in chunk.samples.clone().enumerate() {
            if let Some(bias) = self.bias {
                sums.push(context.parameter(bias));
            }
            if let Some(addend) = self.addend {
                sums.push(values[addend].row(row));
            }
            for field in &fields {
                let place = field.ids.places[sample];
                if place != NO_ID {
                    sums.push(field.of(place as usize));
                }
            }
            sums.end_sum();
        }
        context.isa.sum_rows(&sums, out.view_mut());
    }

    /// `d_out` stays, to be summed by id once all chunks are done.
    fn backward(&self, args: Backward) {
        let Backward { context, d_out, mut d_inputs, mut d_parameters, .. } = args;
        if let Some(bias) = self.bias {
            context.isa.add_column_sums(d_out.view(), d_parameters.of(bias));
        }
        if let Some(addend) = self.addend {
            d_inputs.add(addend, d_out.view());
        }
    }
}
