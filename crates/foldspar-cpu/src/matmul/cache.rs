//! What the kernels know of the processor's caches.

use std::sync::LazyLock;

/// The bytes in a cache line.
pub(super) const LINE: usize = 64;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// A walk through memory that is needed next, in steps so short that fetching it hides behind the present work.
#[derive(Clone, Copy)]
pub(crate) struct Upcoming {
    address: *const u8,
    step: usize,
}

impl Upcoming {
    /// A walk that stays at `address`, and so fetches nothing if that is in use.
    pub(crate) fn none<T>(address: *const T) -> Upcoming {
        Upcoming { address: address.cast(), step: 0 }
    }

    /// A walk from `first` that passes `len` elements in every `steps` steps.
    pub(crate) fn new<T>(first: *const T, len: usize, steps: usize) -> Upcoming {
        Upcoming { address: first.cast(), step: (len * size_of::<T>()).div_ceil(steps.max(1)) }
    }

    /// The walk after `steps` steps.
    #[inline(always)]
    pub(crate) fn after(self, steps: usize) -> Upcoming {
        self.beside(steps * self.step)
    }

    /// The same walk, `bytes` further on.
    #[inline(always)]
    pub(crate) fn beside(self, bytes: usize) -> Upcoming {
        Upcoming { address: self.address.wrapping_add(bytes), ..self }
    }

    /// Asks for the line that it has reached to be in the L2 cache. The address need not be valid.
    #[inline(always)]
    pub(crate) fn fetch(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, and it never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(self.address.cast());
        }
    }
}

/// The size of a core's L2 cache, within the range over which block sizes should follow it.
pub(super) fn level_2_bytes() -> usize {
    static BYTES: LazyLock<usize> =
        LazyLock::new(|| ask_level_2().unwrap_or(512 << 10).clamp(256 << 10, 3 << 19));
    *BYTES
}

#[cfg(target_arch = "x86_64")]
fn ask_level_2() -> Option<usize> {
    #[allow(unused_unsafe)]
    // SAFETY: every x86-64 processor has the instruction.
    let ask = |leaf, index| unsafe { std::arch::x86_64::__cpuid_count(leaf, index) };
    // Intel lists its caches in leaf 4, and some of its servers understate the size in the leaf that AMD uses.
    let listed = (0..8)
        .filter(|_| ask(0, 0).eax >= 4)
        .map(|index| ask(4, index))
        .take_while(|cache| cache.eax & 31 != 0);
    let mut sizes = listed.filter(|cache| (cache.eax >> 5) & 7 == 2).map(|cache| {
        let ways_partitions_line_sets =
            [cache.ebx >> 22, (cache.ebx >> 12) & 0x3ff, cache.ebx & 0xfff, cache.ecx];
        ways_partitions_line_sets.into_iter().map(|less_one| less_one as usize + 1).product()
    });
    sizes.next().or_else(|| Some((ask(0x8000_0006, 0).ecx as usize >> 16) << 10)).filter(|&bytes| bytes > 0)
}

#[cfg(not(target_arch = "x86_64"))]
fn ask_level_2() -> Option<usize> {
    None
}
