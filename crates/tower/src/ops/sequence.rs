//! Ops along a sequence. Their input is `[positions, width]`.

use xdl_kernels::{Bags, Pooling};

use super::{Backward, Forward};

/// Over each sample's positions, on one column.
pub(crate) struct Softmax {
    pub input: usize,
}

impl Softmax {
    pub fn forward(&self, Forward { pass, chunk, node, values, out, .. }: Forward) {
        for (_, span) in chunk.sequences(pass.graph, node) {
            pass.isa
                .softmax(&values[self.input].column()[span.clone()], &mut out.column_mut()[span]);
        }
    }

    /// `dx = y * (dy - dot(y, dy))`.
    pub fn backward(
        &self,
        Backward { pass, chunk, node, values, d_out, mut d_inputs, .. }: Backward,
    ) {
        for (_, span) in chunk.sequences(pass.graph, node) {
            let (y, g) = (&values[node].column()[span.clone()], &mut d_out.column_mut()[span]);
            let dot: f32 = y.iter().zip(&*g).map(|(y, g)| y * g).sum();
            g.iter_mut().zip(y).for_each(|(g, y)| *g = y * (*g - dot));
        }
        d_inputs.add(self.input, d_out.view());
    }
}

/// Each sample's positions as one vector, or zeros when it has none.
pub(crate) struct Pool {
    pub input: usize,
    pub pooling: Pooling,
    /// A node with one weight for each position. It goes with a sum only.
    pub weights: Option<usize>,
}

impl Pool {
    pub fn forward(&self, Forward { pass, chunk, values, out, .. }: Forward) {
        let weights = self.weights.map_or(&[][..], |weights| values[weights].column());
        let bags =
            Bags { bounds: Some(chunk.bounds(pass.graph, self.input)), slots: None, weights };
        pass.isa.pool(self.pooling, bags, values[self.input].view(), out.view_mut());
    }

    pub fn backward(
        &self,
        Backward { pass, chunk, values, d_out, mut d_inputs, temporaries, .. }: Backward,
    ) {
        let x = &values[self.input];
        if let Some(dx) = d_inputs.sum(self.input) {
            let weights = self.weights.map_or(&[][..], |weights| values[weights].column());
            let bags =
                Bags { bounds: Some(chunk.bounds(pass.graph, self.input)), slots: None, weights };
            pass.isa.pool_backward(self.pooling, bags, x.view(), d_out.view(), dx.view_mut());
        }
        if let Some(weights) = self.weights {
            let dots = &mut temporaries[0];
            dots.resize(x.rows(), 1);
            for (sample, span) in chunk.sequences(pass.graph, self.input) {
                pass.isa.row_dots(
                    x.block(span.clone(), 0..x.cols()),
                    d_out.row(sample),
                    &mut dots.column_mut()[span],
                );
            }
            d_inputs.add(weights, dots.view());
        }
    }
}
