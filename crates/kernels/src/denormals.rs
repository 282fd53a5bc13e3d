//! Denormals read and come out as zero: on x86 each would cost a hundred cycles.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::arch::asm;

/// The bits of the control register that flush inputs and results.
const FLUSH: u64 = if cfg!(target_arch = "aarch64") { 1 << 24 } else { 1 << 15 | 1 << 6 };

/// Holds on this thread until it is dropped.
pub(crate) struct FlushDenormals {
    before: u64,
}

impl FlushDenormals {
    pub fn new() -> Self {
        let before = control_register();
        set_control_register(before | FLUSH);
        FlushDenormals { before }
    }
}

impl Drop for FlushDenormals {
    fn drop(&mut self) {
        set_control_register(self.before);
    }
}

fn control_register() -> u64 {
    let mut value = 0u64;
    // SAFETY: it only writes the register into a local.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &mut value, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", inout(reg) value, options(nostack));
    }
    value
}

fn set_control_register(value: u64) {
    // SAFETY: only the handling of denormals differs from the default, and no code here depends
    // for its memory safety on a value below 1e-38.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &value, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) value, options(nostack));
    }
}
