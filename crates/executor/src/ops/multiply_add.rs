//! `y = x * factor + addend`, element by element.
//!
//! ```text
//! x, factor, addend, y   [rows, width]
//! ```

use xdl_graph::ops::MultiplyAdd;

use crate::context::{Backward, CpuOp, Forward};

impl CpuOp for MultiplyAdd {
    fn forward(&self, args: Forward) {
        let Forward { context, values, out, .. } = args;
        let isa = context.isa;
        let x = values[self.input].view();
        match self.factor {
            Some(factor) => isa.assign_product(x, values[factor].view(), out.view_mut(), false),
            None => isa.assign(x, out.view_mut(), false),
        }
        if let Some(addend) = self.addend {
            isa.assign(values[addend].view(), out.view_mut(), true);
        }
    }

    fn backward(&self, args: Backward) {
        let Backward { context, values, d_out, mut d_inputs, .. } = args;
        let dy = d_out.view();
        if let Some(addend) = self.addend {
            d_inputs.add(addend, dy);
        }
        let Some(factor) = self.factor else {
            d_inputs.add(self.input, dy);
            return;
        };
        for (this, other) in [(self.input, factor), (factor, self.input)] {
            if let Some(slot) = d_inputs.slot(this) {
                let other = values[other].view();
                context.isa.assign_product(dy, other, slot.gradient.view_mut(), slot.accumulate);
            }
        }
    }
}
