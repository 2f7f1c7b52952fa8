//! Which instruction set the kernels use.

use std::sync::LazyLock;

/// An instruction set. Kernels may be given only those of [`Isa::available`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// Plain Rust, for any processor.
    Scalar,
    /// 64-bit Arm.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

#[cfg(test)]
thread_local!(static UNDER_TEST: std::cell::Cell<Option<Isa>> = const { std::cell::Cell::new(None) });

impl Isa {
    /// The best set that this machine has, or the one that `FOLDSPAR_ISA` names if it has that.
    ///
    /// A kernel asks once, on the calling thread, and hands the answer to its tasks.
    #[inline]
    pub fn current() -> Isa {
        static CHOSEN: LazyLock<Isa> = LazyLock::new(|| Isa::choose(std::env::var("FOLDSPAR_ISA").ok()));
        #[cfg(test)]
        if let Some(isa) = UNDER_TEST.get() {
            return isa;
        }
        *CHOSEN
    }

    fn choose(wanted: Option<String>) -> Isa {
        let is_wanted = |isa: &Isa| wanted.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(isa.name()));
        Isa::available().find(is_wanted).or(Isa::available().next()).unwrap_or(Isa::Scalar)
    }

    /// The sets that this machine has, best first.
    pub fn available() -> impl Iterator<Item = Isa> {
        [Isa::Avx512, Isa::Avx2, Isa::Neon, Isa::Scalar].into_iter().filter(|isa| isa.is_available())
    }

    fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Isa::Avx2.is_available() && has!("avx512f", "avx512bw", "avx512dq", "avx512vl"),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => has!("avx2", "fma", "f16c", "bmi2"),
            Isa::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            other => other == Isa::Scalar,
        }
    }

    /// The name that `FOLDSPAR_ISA` takes.
    pub fn name(self) -> &'static str {
        match self {
            Isa::Scalar => "scalar",
            Isa::Neon => "neon",
            Isa::Avx2 => "avx2",
            Isa::Avx512 => "avx512",
        }
    }

    /// Calls `test` once per available set, with that set current on this thread.
    #[cfg(test)]
    pub fn for_each(mut test: impl FnMut(Isa)) {
        for isa in Isa::available().take(if crate::tests::support::is_emulated() { 1 } else { usize::MAX }) {
            let before = UNDER_TEST.replace(Some(isa));
            test(isa);
            UNDER_TEST.set(before);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_set_is_chosen_only_if_the_machine_has_it() {
        let best = Isa::choose(None);
        for isa in [Isa::Avx512, Isa::Avx2, Isa::Neon, Isa::Scalar] {
            assert_eq!(Isa::choose(Some(isa.name().into())), if isa.is_available() { isa } else { best });
        }
        assert_eq!(Isa::choose(Some("sse9".into())), best);
    }
}
