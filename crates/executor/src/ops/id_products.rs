//! `y = bias + addend + the sum of the products of the row's ids`.
//!
//! ```text
//! a field's products   [ids that repeat, units]     `id_blocks.rs` has computed them
//! addend, y            [samples, units]
//! ```
//!
//! An id that only one row of the batch has is multiplied here, so that its product never leaves
//! the cache.

use xdl_graph::ops::IdProducts;
use xdl_kernels::RowSums;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for IdProducts {
    fn forward(&self, args: Forward) {
        let Forward { context, chunk, node, values, out, scratch: [embeddings, ..], .. } = args;
        let isa = context.isa;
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
            for product in fields.iter().filter_map(|field| field.of_row(sample)) {
                sums.push(product);
            }
            sums.end_sum();
        }
        isa.sum_rows(&sums, out.view_mut());

        let mut rows = Vec::with_capacity(out.rows());
        for (place, (field, products)) in self.fields.iter().zip(&fields).enumerate() {
            let lone = products.ids.lone_in(chunk.samples.clone());
            products.ids.gather(isa, lone.clone(), context.table_rows(field.table), embeddings);
            rows.clear();
            rows.extend(lone.map(|id| products.ids.rows_of(id)[0] as usize - chunk.samples.start));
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
