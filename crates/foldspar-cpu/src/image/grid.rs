//! Cuts the positions of a window into blocks.

use std::array::from_fn;

use super::Axes;

/// Positions in four dimensions, in blocks that are whole along the inner ones and one thick along the outer ones.
///
/// So a block that the edge cuts short is a prefix of a whole one, and a single table of offsets serves them all.
pub(crate) struct Grid {
    pub sizes: Axes<usize>,
    /// The sizes of a whole block.
    pub extents: Axes<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub origin: Axes<usize>,
    pub positions: usize,
}

impl Grid {
    /// Even blocks of at most `most` positions. No size is 0.
    pub fn new(sizes: Axes<usize>, most: usize) -> Grid {
        let (mut extents, mut room) = ([1; 4], most.max(1));
        for axis in (0..4).rev() {
            extents[axis] = sizes[axis].div_ceil(sizes[axis].div_ceil(room));
            room = (room / sizes[axis]).max(1);
        }
        Grid { sizes, extents }
    }

    /// The number of positions in a whole block.
    pub fn positions(&self) -> usize {
        self.extents.iter().product()
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        (0..4).map(|axis| self.sizes[axis].div_ceil(self.extents[axis])).product()
    }

    pub fn block(&self, mut index: usize) -> Block {
        let mut origin = [0; 4];
        for axis in (0..4).rev() {
            let count = self.sizes[axis].div_ceil(self.extents[axis]);
            origin[axis] = index % count * self.extents[axis];
            index /= count;
        }
        let extents: Axes<usize> = from_fn(|axis| self.extents[axis].min(self.sizes[axis] - origin[axis]));
        Block { origin, positions: extents.iter().product() }
    }
}

/// Every sum of one term from each list, in row-major order.
pub(crate) fn sums<L: Iterator<Item = isize> + Clone>(lists: impl IntoIterator<Item = L>) -> Vec<isize> {
    lists.into_iter().fold(vec![0], |outer, list| {
        let mut sums = Vec::with_capacity(outer.len() * list.size_hint().0);
        outer.iter().for_each(|outer| sums.extend(list.clone().map(|term| outer + term)));
        sums
    })
}
