//! An operand, as kernels pass it among themselves.

use std::sync::Arc;

use foldspar_core::memory::Memory;
use foldspar_core::{DType, Dims, Layout, Shape, Strides, View};

/// Where the elements of an array come from.
#[derive(Clone)]
pub enum Home {
    /// A tensor's memory, at this address.
    Tensor(usize),
    /// Memory that lasts until the launches that use it are queued.
    Temporary(Arc<Memory>),
    /// None: each element is its own position, as an i32.
    Positions,
}

#[derive(Clone)]
pub struct Array {
    pub home: Home,
    pub layout: Layout,
    pub dtype: DType,
}

impl From<View<'_>> for Array {
    fn from(view: View<'_>) -> Array {
        Array {
            home: Home::Tensor(view.storage.memory().as_ptr().addr()),
            layout: view.layout.clone(),
            dtype: view.dtype,
        }
    }
}

impl Array {
    pub fn owning(memory: Arc<Memory>, layout: Layout, dtype: DType) -> Array {
        Array { home: Home::Temporary(memory), layout, dtype }
    }

    /// The sum of `index[d] * strides[d]` at each index of `shape`.
    pub fn positions(shape: Shape, strides: Strides) -> Array {
        Array { home: Home::Positions, layout: Layout { shape, strides, offset: 0 }, dtype: DType::I32 }
    }

    /// The address that the layout counts from.
    pub fn address(&self) -> Option<usize> {
        match &self.home {
            Home::Tensor(address) => Some(*address),
            Home::Temporary(memory) => Some(memory.as_ptr().addr()),
            Home::Positions => None,
        }
    }

    pub fn shape(&self) -> &Shape {
        &self.layout.shape
    }

    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    pub fn numel(&self) -> usize {
        self.shape().numel()
    }

    /// Whether `other`, which has this shape, starts at the same element.
    pub fn starts_with(&self, other: &Array) -> bool {
        (self.address(), self.layout.offset) == (other.address(), other.layout.offset)
    }

    pub fn with(&self, layout: Layout) -> Array {
        Array { home: self.home.clone(), layout, dtype: self.dtype }
    }

    /// The same bits as integers, for work that only moves them. That keeps NaNs whole, and shaders few.
    pub fn bits(&self) -> Array {
        let dtype = match self.dtype.element_size() {
            1 => DType::U8,
            2 => DType::I16,
            4 => DType::I32,
            8 => DType::I64,
            _ => self.dtype,
        };
        Array { dtype, ..self.clone() }
    }

    /// This array repeated to fill `shape`, to which it broadcasts.
    pub fn expand(&self, shape: &Shape) -> Array {
        self.with(self.layout.expand(shape).expect("the shape rule has checked that it broadcasts"))
    }

    pub fn narrow(&self, axis: usize, start: usize, count: usize) -> Array {
        self.with(self.layout.slice(axis, start, count, 1))
    }

    pub fn permute(&self, order: &[usize]) -> Array {
        self.with(self.layout.permute(order))
    }

    /// The last two dimensions, swapped.
    pub fn transposed(&self) -> Array {
        let mut order: Dims = (0..self.rank()).collect();
        order.swap(self.rank() - 2, self.rank() - 1);
        self.permute(&order)
    }

    /// The same elements in row-major order under `shape`, if strides can express that.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Option<Array> {
        self.layout.reshape(&shape.into()).map(|layout| self.with(layout))
    }

    /// `axis` as several dimensions of these `sizes`, which any strides can express.
    pub fn unflatten(&self, axis: usize, sizes: &[usize]) -> Array {
        let (shape, strides) = (self.shape(), self.strides());
        let steps = Layout::contiguous(sizes.into()).strides.into_iter().map(|step| step * strides[axis]);
        self.with(Layout {
            shape: shape[..axis].iter().chain(sizes).chain(&shape[axis + 1..]).copied().collect(),
            strides: strides[..axis]
                .iter()
                .copied()
                .chain(steps)
                .chain(strides[axis + 1..].iter().copied())
                .collect(),
            offset: self.layout.offset,
        })
    }

    /// This vector, laid along `axis` of `shape` and repeated along the other axes.
    pub fn spread(&self, axis: usize, shape: &Shape) -> Array {
        let mut strides = Strides::from_elem(0, shape.len());
        strides[axis] = self.strides()[0];
        self.with(Layout { shape: shape.clone(), strides, offset: self.layout.offset })
    }

    /// Whether every run of four elements along `axis` that starts at a multiple of four is one aligned vector.
    pub fn is_wide_along(&self, axis: usize) -> bool {
        let (shape, strides) = (self.shape(), self.strides());
        let keeps_alignment = |other: usize| other == axis || shape[other] == 1 || strides[other] % 4 == 0;
        strides[axis] == 1
            && shape[axis].is_multiple_of(4)
            && self.starts_aligned()
            && (0..shape.len()).all(keeps_alignment)
    }

    /// Whether a vector of four elements can start at the first.
    pub fn starts_aligned(&self) -> bool {
        self.address().is_some() && self.dtype.element_size() <= 4 && self.layout.offset.is_multiple_of(4)
    }
}
