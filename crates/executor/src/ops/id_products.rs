//! `y = bias or addend + the sum of the products of the row's ids`.
//!
//! ```text
//! a field's products   [ids that repeat, units]     `id_blocks.rs` has computed them
//! addend, y            [samples, units]
//! ```
//!
//! An id that only one row of the batch has is multiplied here, so that its product never leaves
//! the cache.

use ndarray::ArrayView1;
use xdl_graph::ops::IdProducts;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for IdProducts {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, scratch: [embeddings, ..], .. } = args;
        let isa = context.isa;
        let blocks = context.id_blocks.expect("training has computed the products");
        let fields = self.fields.iter().enumerate();
        let repeated =
            fields.map(|(at, field)| blocks.products(node, at, field, chunk.samples.clone()));
        let bias = self.bias.map(|bias| ArrayView1::from(context.parameter(bias)));
        let start = match (self.addend, &bias) {
            (Some(addend), _) => Some(values[addend].view()),
            (None, Some(bias)) => bias.broadcast((out.rows(), out.cols())),
            (None, None) => None,
        };
        isa.sum_picked_rows(start, &Vec::from_iter(repeated), out.view_mut());

        let mut rows = Vec::new();
        for (place, field) in self.fields.iter().enumerate() {
            let ids = blocks.fields.of(field.feature);
            let lone = ids.lone_in(chunk.samples.clone(), &mut rows);
            ids.gather(isa, lone, context.table_rows(field.table), embeddings);
            let weight = &context.weights.columns(node, place).forward;
            isa.gemm_into_rows(embeddings.view(), weight, &rows, out.view_mut());
        }
    }

    /// `d_out` stays, here or with the addend, to be summed by id once all chunks are done.
    fn backward(&self, args: Backward) {
        let Backward { context, d_out, mut d_inputs, mut d_parameters, .. } = args;
        if let Some(bias) = self.bias {
            context.isa.add_column_sums(d_out.view(), d_parameters.of(bias));
        }
        if let Some(addend) = self.addend {
            d_inputs.hand_over(addend, d_out);
        }
    }
}
