//! Ops that make one vector of several.

use super::{Backward, Forward, Pass, dot};
use crate::loss::log_sum_exp;

/// `y = input * factor + addend`, element by element.
pub(crate) struct Combine {
    pub input: usize,
    pub factor: Option<usize>,
    pub addend: Option<usize>,
}

impl Combine {
    pub fn forward(&self, Forward { pass: Pass { isa, .. }, values, out, .. }: Forward) {
        let x = values[self.input].view();
        match self.factor {
            Some(factor) => isa.assign_product(x, values[factor].view(), out.view_mut(), false),
            None => isa.assign(x, out.view_mut(), false),
        }
        self.addend.inspect(|&addend| isa.assign(values[addend].view(), out.view_mut(), true));
    }

    pub fn backward(&self, Backward { pass, values, d_out, mut d_inputs, .. }: Backward) {
        self.addend.inspect(|&addend| d_inputs.add(addend, d_out.view()));
        let Some(factor) = self.factor else { return d_inputs.add(self.input, d_out.view()) };
        for (this, other) in [(self.input, factor), (factor, self.input)] {
            if let Some((gradient, begun)) = d_inputs.target(this) {
                pass.isa.assign_product(
                    d_out.view(),
                    values[other].view(),
                    gradient.view_mut(),
                    begun,
                );
            }
        }
    }
}

/// The sum of the fields that lie side by side in a row, each weighted by the softmax of `gate`.
pub(crate) struct Mix {
    pub input: usize,
    pub gate: Option<usize>,
}

impl Mix {
    pub fn forward(&self, Forward { pass, values, out, memory, .. }: Forward) {
        let (x, dim) = (&values[self.input], out.cols());
        memory.resize(x.rows(), x.cols() / dim);
        for row in 0..out.rows() {
            let (weights, y) = (memory.row_mut(row), out.row_mut(row));
            match self.gate {
                Some(gate) => pass.isa.softmax(values[gate].row(row), weights),
                None => weights.fill(1.0),
            }
            if let [only] = y {
                *only = dot(x.row(row), weights);
                continue;
            }
            y.fill(0.0);
            for (field, weight) in x.row(row).chunks_exact(dim).zip(&*weights) {
                y.iter_mut().zip(field).for_each(|(y, x)| *y += weight * x);
            }
        }
    }

    pub fn backward(
        &self,
        Backward { pass, values, d_out, memory, mut d_inputs, temporaries, .. }: Backward,
    ) {
        let dim = d_out.cols();
        if let Some(dx) = d_inputs.sum(self.input) {
            for row in 0..d_out.rows() {
                if let [g] = d_out.row(row) {
                    dx.row_mut(row)
                        .iter_mut()
                        .zip(memory.row(row))
                        .for_each(|(dx, weight)| *dx += weight * g);
                    continue;
                }
                for (field, weight) in dx.row_mut(row).chunks_exact_mut(dim).zip(memory.row(row)) {
                    field.iter_mut().zip(d_out.row(row)).for_each(|(dx, g)| *dx += weight * g);
                }
            }
        }
        let (Some(gate), d_gate) = (self.gate, &mut temporaries[0]) else { return };
        d_gate.resize(memory.rows(), memory.cols());
        for row in 0..d_out.rows() {
            let (weights, g) = (memory.row(row), d_gate.row_mut(row));
            pass.isa.row_dots(super::matrix(values[self.input].row(row), dim), d_out.row(row), g);
            let mean = dot(weights, g);
            g.iter_mut().zip(weights).for_each(|(g, weight)| *g = weight * (*g - mean));
        }
        d_inputs.add(gate, d_gate.view());
    }
}

/// The logit of `sigmoid(a) * sigmoid(b)`, which is `-ln(e^-a + e^-b + e^(-a - b))`.
pub(crate) struct Both {
    pub logits: [usize; 2],
}

impl Both {
    pub fn forward(&self, Forward { values, out, .. }: Forward) {
        for row in 0..out.rows() {
            let [a, b] = self.logits.map(|node| values[node].row(row));
            for (y, (a, b)) in out.row_mut(row).iter_mut().zip(a.iter().zip(b)) {
                *y = -log_sum_exp(&[-a, -b, -a - b]);
            }
        }
    }

    /// The slope for `a` is `1 - e^(y - b)`.
    pub fn backward(&self, Backward { node, values, d_out, mut d_inputs, .. }: Backward) {
        let [a, b] = self.logits;
        for (this, other) in [(a, b), (b, a)] {
            let Some(gradient) = d_inputs.sum(this) else { continue };
            for row in 0..d_out.rows() {
                let slopes = values[node]
                    .row(row)
                    .iter()
                    .zip(values[other].row(row))
                    .map(|(y, other)| -(y - other).exp_m1());
                let pairs = gradient.row_mut(row).iter_mut().zip(d_out.row(row));
                pairs.zip(slopes).for_each(|((sum, g), slope)| *sum += g * slope);
            }
        }
    }
}
