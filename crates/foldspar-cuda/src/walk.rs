//! A copy between any two layouts, reduced to the fewest axes and the widest unit.

use foldspar_core::{MAX_RANK, View};

/// The widest load of a GPU's thread.
const MAX_UNIT: usize = 16;

/// One dimension of a [`Walk`]. Its strides count bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Axis {
    pub size: usize,
    pub from: isize,
    pub to: isize,
}

/// The argument of the kernel in `walk.ptx`: `count` copies of `unit` bytes, over `rank` axes, innermost first.
#[repr(C)]
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Walk {
    pub from: usize,
    pub to: usize,
    pub count: usize,
    pub unit: usize,
    /// At least 1.
    pub rank: usize,
    /// Only the first may have size 1, and a tensor has fewer than 2^60 elements, so there is room.
    pub axes: [Axis; MAX_RANK],
}

const _: () = assert!(usize::BITS < 64 || size_of::<Walk>() == 1576, "walk.ptx declares this size");

impl Walk {
    /// The copy of `from` to `to`, which have one shape and type and are not empty.
    pub(crate) fn new(from: View<'_>, to: View<'_>) -> Walk {
        let element = to.dtype.element_size();
        let mut axes = vec![Axis { size: element, from: 1, to: 1 }];
        for axis in to.layout.order().into_iter().rev().filter(|&axis| to.shape()[axis] > 1) {
            let [from, to_stride] = [from, to].map(|view| view.layout.strides[axis] * element as isize);
            let next = Axis { size: to.shape()[axis], from, to: to_stride };
            match axes.last_mut() {
                Some(last) if last.is_continued_by(next) => last.size *= next.size,
                _ => axes.push(next),
            }
        }
        let (from, to) = (from.first().addr(), to.first().addr());
        let strides = axes[1..].iter().fold(0, |bits, axis| bits | axis.from | axis.to) as usize;
        let unit = 1 << (MAX_UNIT | axes[0].size | from | to | strides).trailing_zeros();
        axes[0] = Axis { size: axes[0].size / unit, from: unit as isize, to: unit as isize };
        if axes[0].size == 1 && axes.len() > 1 {
            axes.remove(0);
        }
        let (count, rank) = (axes.iter().map(|axis| axis.size).product(), axes.len());
        let axes = std::array::from_fn(|at| axes.get(at).copied().unwrap_or_default());
        Walk { from, to, count, unit, rank, axes }
    }

    /// Whether both sides are one run of bytes.
    pub(crate) fn is_run(&self) -> bool {
        self.rank == 1 && [self.axes[0].from, self.axes[0].to] == [self.unit as isize; 2]
    }
}

impl Axis {
    fn is_continued_by(self, outer: Axis) -> bool {
        [self.from, self.to].map(|stride| stride * self.size as isize) == [outer.from, outer.to]
    }
}
