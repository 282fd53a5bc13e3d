//! The weight of DIN's first attention layer, folded. With `W = [Wq, Wk, Wd, Wp]`, each
//! `[units, width]`:
//!
//! ```text
//! W [q, k, q - k, q * k] + b  =  (Wk - Wd + Wp diag(q)) k  +  ((Wq + Wd) q + b)
//! ```
//!
//! Both brackets are the same for all of a sample's keys, so each key costs a quarter of the plain
//! product, and the concatenation is never built.

use ndarray::s;
use xdl_kernels::{Isa, Matrix, View};

#[derive(Default)]
pub(crate) struct FoldedWeight {
    /// `Wq + Wd`.
    pub query: WithTranspose,
    /// `Wk - Wd`.
    pub keys: WithTranspose,
    /// `Wp`.
    pub product: WithTranspose,
}

#[derive(Default)]
pub(crate) struct WithTranspose {
    /// `[units, width]`.
    pub plain: Matrix,
    /// `[width, units]`.
    pub transposed: Matrix,
}

impl FoldedWeight {
    /// `weight` is `[units, 4 * width]`.
    pub fn set(&mut self, isa: Isa, weight: View) {
        let width = weight.ncols() / 4;
        let [query, keys, difference, product] =
            [0, 1, 2, 3].map(|part| weight.slice(s![.., part * width..(part + 1) * width]));
        self.query.set(isa, query, 1.0, difference);
        self.keys.set(isa, keys, -1.0, difference);
        self.product.set(isa, product, 0.0, difference);
    }
}

impl WithTranspose {
    /// Makes it `base + factor * addend`.
    fn set(&mut self, isa: Isa, base: View, factor: f32, addend: View) {
        self.plain.resize(base.nrows(), base.ncols());
        self.transposed.resize(base.ncols(), base.nrows());
        isa.assign(base, self.plain.view_mut(), false);
        self.plain.view_mut().scaled_add(factor, &addend);
        isa.transpose(self.plain.view(), self.transposed.view_mut());
    }
}
