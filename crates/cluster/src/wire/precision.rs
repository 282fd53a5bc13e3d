//! Floats on the wire, which `train.wire_precision` may round to `bf16`.

use std::ops::Range;

use bytes::Bytes;
use half::bf16;
use xdl_inference::Network;
use xdl_kernels::Isa;
use xdl_model_server::PullPurpose;
use xdl_rpc::tensors::read_into;
use xdl_rpc::{Invalid, require};
use xdl_spec::{Float, Table};

/// How a tensor travels: some of its first floats as `bf16`, and the rest as they are.
#[derive(Clone, Copy)]
pub(crate) struct Rounding {
    rounded_floats: usize,
}

impl Rounding {
    pub const NONE: Rounding = Rounding { rounded_floats: 0 };

    pub fn of_row_gradients(network: &Network) -> Rounding {
        match network.model.train.wire_precision {
            Float::F32 => Rounding::NONE,
            _ => Rounding { rounded_floats: usize::MAX },
        }
    }

    /// The running statistics at the end of the dense weights are never rounded, since their error
    /// would not average out.
    pub fn of_dense_gradients(network: &Network, span: &Range<usize>) -> Rounding {
        let trained_floats = network.graph.layout.trained_floats().saturating_sub(span.start);
        match network.model.train.wire_precision {
            Float::F32 => Rounding::NONE,
            _ => Rounding { rounded_floats: trained_floats },
        }
    }

    /// Evaluation gets exact rows. So does any reader of a server tower, whose outputs may vary as
    /// little as its content does.
    pub fn of_pulled_rows(network: &Network, purpose: PullPurpose, table: &Table) -> Rounding {
        match purpose {
            PullPurpose::Training if table.tower.is_none() => Rounding::of_row_gradients(network),
            _ => Rounding::NONE,
        }
    }

    pub fn of_pulled_dense(
        network: &Network,
        purpose: PullPurpose,
        span: &Range<usize>,
    ) -> Rounding {
        match purpose {
            PullPurpose::Training => Rounding::of_dense_gradients(network, span),
            PullPurpose::Evaluation => Rounding::NONE,
        }
    }

    /// Takes the bytes of 32-bit floats, and copies them only if some are rounded.
    pub fn write(self, floats: Bytes) -> Bytes {
        if self.rounded_floats == 0 {
            return floats;
        }
        let rounded_bytes = self.rounded_floats.saturating_mul(size_of::<f32>()).min(floats.len());
        let (rounded, exact) = floats.split_at(rounded_bytes);
        let round = |float: &[u8; 4]| bf16::from_f32(f32::from_le_bytes(*float)).to_le_bytes();
        let halves: Vec<_> = rounded.as_chunks().0.iter().map(round).collect();
        let mut bytes = halves.into_flattened();
        bytes.extend_from_slice(exact);
        bytes.into()
    }

    /// Fills `out` with what [`Rounding::write`] has made.
    pub fn read_into(self, out: &mut [f32], bytes: &[u8]) -> Result<(), Invalid> {
        let (rounded, exact) = out.split_at_mut(self.rounded_floats.min(out.len()));
        let (halves, rest) = bytes
            .split_at_checked(rounded.len() * size_of::<bf16>())
            .ok_or("a tensor has the wrong length")?;
        for (float, half) in rounded.iter_mut().zip(halves.as_chunks().0) {
            *float = bf16::from_le_bytes(*half).to_f32();
        }
        read_into(exact, rest)
    }

    /// Reads exactly `len` floats, which must all be finite.
    pub fn read_finite(self, isa: Isa, bytes: &[u8], len: usize) -> Result<Vec<f32>, Invalid> {
        let mut floats = Vec::with_capacity(len);
        if self.rounded_floats == 0 && bytes.len() == len * size_of::<f32>() {
            // This spares the zeros a pass over the memory.
            floats.extend(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        } else {
            floats.resize(len, 0.0);
            self.read_into(&mut floats, bytes)?;
        }
        require(isa.all_finite(&floats), "a gradient is not finite")?;
        Ok(floats)
    }
}
