//! The choice of instruction set.

use std::fmt;

/// An instruction set that this CPU has. Holding one is the proof that kernels rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
    /// AVX-512's lanes and tiles in plain arrays, so that any CPU tests those shapes.
    #[cfg(test)]
    Wide,
}

impl Isa {
    /// All that this CPU has, fastest first.
    pub fn available() -> Vec<Isa> {
        let mut kinds = vec![
            #[cfg(target_arch = "aarch64")]
            Kind::Neon,
        ];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            if is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512bw")
            {
                kinds.push(Kind::Avx512);
            }
            kinds.push(Kind::Avx2);
        }
        kinds.push(Kind::Portable);
        #[cfg(test)]
        kinds.push(Kind::Wide);
        kinds.into_iter().map(Isa).collect()
    }

    pub fn best() -> Isa {
        Isa::available()[0]
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => "neon",
            Kind::Portable => "portable",
            #[cfg(test)]
            Kind::Wide => "wide",
        }
    }

    /// Whether it multiplies pairs of `bf16`.
    pub fn has_bf16(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self.0 == Kind::Avx512 && is_x86_feature_detected!("avx512bf16");
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    pub(crate) fn kind(self) -> Kind {
        self.0
    }

    /// Runs `work` compiled for this instruction set, so that its plain loops become vector code.
    ///
    /// Only what is inlined gains: mark the closure `#[inline(always)]`.
    #[inline]
    pub fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => {
                // SAFETY: an `Isa` of this kind is only made where the CPU has it.
                unsafe { with_avx512(work) }
            }
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => {
                // SAFETY: as above.
                unsafe { with_avx2(work) }
            }
            _ => work(),
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")]
fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Evaluates `$body` with `$simd` naming the vector type of `$isa`, compiled for that instruction
/// set. It needs an `unsafe` block, whose reason has only the body's memory accesses to cover.
///
/// Each use has functions of its own, so that a profile names the kernel. The body takes what it
/// uses by value, so that its stores do not make the compiler load those values again.
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.kind() {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Kind::Avx512 => {
                type $simd = $crate::simd::Avx512;
                #[target_feature(enable = "avx512f,avx2,fma")]
                fn avx512<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                avx512(
                    #[inline(always)]
                    move || $body,
                )
            }
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Kind::Avx2 => {
                type $simd = $crate::simd::Avx2;
                #[target_feature(enable = "avx2,fma")]
                fn avx2<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                avx2(
                    #[inline(always)]
                    move || $body,
                )
            }
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Kind::Neon => {
                type $simd = $crate::simd::Neon;
                $body
            }
            $crate::isa::Kind::Portable => {
                type $simd = $crate::simd::Portable<4, 2>;
                $body
            }
            #[cfg(test)]
            $crate::isa::Kind::Wide => {
                type $simd = $crate::simd::Portable<16, 4>;
                $body
            }
        }
    };
}
pub(crate) use dispatch;
