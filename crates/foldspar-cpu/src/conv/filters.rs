//! A weight as the right factor of a product, and its packed form.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use foldspar_core::memory::Memory;
use foldspar_core::{Device, Result, View};

use crate::image::Image;
use crate::matmul::Number;
use crate::pool;

/// The elements that are worth a thread when they are only moved.
pub(super) const COPY_GRAIN: usize = 1 << 14;

/// For each group, a matrix with a row for each tap and channel of the source, and a column for each channel of the
/// target.
pub(super) struct Filters<T> {
    first: *mut T,
    pub shape: FilterShape,
}

// SAFETY: it is only an address, and each use of that is unsafe.
unsafe impl<T> Sync for Filters<T> {}

/// All that decides the packed form of a weight.
#[derive(Clone, PartialEq)]
pub(super) struct FilterShape {
    pub groups: usize,
    pub channels: usize,
    pub columns: usize,
    /// The columns in a vector, and in a panel.
    pub lanes: usize,
    pub width: usize,
    /// The offset in the weight of each tap.
    pub taps: Vec<isize>,
    group_stride: isize,
    channel_stride: isize,
    column_stride: isize,
}

impl FilterShape {
    /// The number of panels in a group.
    pub fn panels(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    /// The index, among those of all groups, and the columns of each panel that `columns` of `group` cover.
    pub fn each_panel(
        &self,
        group: usize,
        columns: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (first, width, end) = (group * self.panels(), self.width, columns.end);
        columns.step_by(width).map(move |start| (first + start / width, start..end.min(start + width)))
    }
}

/// Panels one after another, each `[tap][channel][width]`. Columns past the last are zeros.
pub(super) struct Packed<T> {
    memory: Memory,
    pub panels: usize,
    pub panel_len: usize,
    item: PhantomData<fn() -> T>,
}

impl<T> Packed<T> {
    /// Unset room for filters of `shape`, but with `taps` taps.
    pub fn new(shape: &FilterShape, taps: usize) -> Result<Packed<T>> {
        let (panels, panel_len) =
            (shape.groups * shape.panels(), (taps * shape.width).saturating_mul(shape.channels));
        let memory = Memory::allocate(Device::Cpu, panel_len.saturating_mul(panels * size_of::<T>()))?;
        Ok(Packed { memory, panels, panel_len, item: PhantomData })
    }

    pub fn panel(&self, index: usize) -> *mut T {
        self.memory.as_ptr().cast::<T>().wrapping_add(index * self.panel_len)
    }

    /// Calls `body` with each panel's index, in parallel.
    pub fn for_each_panel(&self, body: &(dyn Fn(usize) + Sync)) {
        pool::split(self.panels, COPY_GRAIN / self.panel_len.max(1), |panels| panels.for_each(body));
    }
}

/// What a weight's storage keeps until the next write: its packed forms, by shape and number of taps.
type Kept<T> = Mutex<Vec<(FilterShape, usize, Arc<Packed<T>>)>>;

impl<T: Number> Filters<T> {
    pub fn new(
        weight: Image<T>,
        groups: usize,
        is_transposed: bool,
        taps: Vec<isize>,
        sizes: [usize; 2],
    ) -> Self {
        let (outputs, inputs) =
            ((weight.sizes[0] / groups, weight.strides[0]), (weight.channels, weight.channel_stride));
        let ((channels, channel_stride), (columns, column_stride)) =
            if is_transposed { (outputs, inputs) } else { (inputs, outputs) };
        let [lanes, widest] = sizes;
        let (width, group_stride) =
            (widest.min(columns.next_multiple_of(lanes)), outputs.0 as isize * outputs.1);
        let shape = FilterShape {
            groups,
            channels,
            columns,
            lanes,
            width,
            taps,
            group_stride,
            channel_stride,
            column_stride,
        };
        Filters { first: weight.first, shape }
    }

    /// What `pack` gives, which has `taps` taps. For a model's weight, that is computed once between writes.
    pub fn kept(
        &self,
        weight: View<'_>,
        taps: usize,
        pack: &dyn Fn() -> Result<Packed<T>>,
    ) -> Result<Arc<Packed<T>>> {
        // One form for each direction and method.
        const MOST: usize = 4;
        if !weight.storage.is_weight() {
            return pack().map(Arc::new);
        }
        let kept = weight.storage.packed(weight.layout, || Ok(Kept::<T>::default()))?;
        let mut forms = kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., packed)) = forms.iter().find(|form| form.0 == self.shape && form.1 == taps) {
            return Ok(packed.clone());
        }
        let packed = Arc::new(pack()?);
        weight.storage.rest();
        forms.truncate(MOST - 1);
        forms.insert(0, (self.shape.clone(), taps, packed.clone()));
        Ok(packed)
    }

    /// # Safety
    /// The weight exists.
    pub unsafe fn pack(&self) -> Result<Packed<T>> {
        let packed = Packed::<T>::new(&self.shape, self.shape.taps.len())?;
        // SAFETY: the caller vouches for the weight, and each task writes its own panel.
        packed.for_each_panel(&|index| unsafe {
            if !self.shape.columns.is_multiple_of(self.shape.width) {
                packed.panel(index).write_bytes(0, packed.panel_len);
            }
            self.pair(index, packed.panel(index), |weight, packed| *packed = *weight);
        });
        Ok(packed)
    }

    /// The reverse of [`Filters::pack`].
    ///
    /// # Safety
    /// The weight exists, nothing else uses it meanwhile, and `packed` is set and has its shape.
    pub unsafe fn unpack(&self, packed: &Packed<T>) {
        // SAFETY: the caller vouches for both, and each task writes the weights of its own panel.
        packed.for_each_panel(&|index| unsafe {
            self.pair(index, packed.panel(index), |weight, packed| *weight = *packed)
        });
    }

    /// Calls `body` with each weight of panel `index` and its place in `panel`.
    #[inline(always)]
    fn pair(&self, index: usize, panel: *mut T, body: impl Fn(*mut T, *mut T)) {
        let FilterShape { channels, columns, width, group_stride, channel_stride, column_stride, .. } =
            self.shape;
        let (group, start) = (index / self.shape.panels(), index % self.shape.panels() * width);
        let first =
            self.first.wrapping_offset(group as isize * group_stride + start as isize * column_stride);
        for channel in 0..channels {
            for (tap, offset) in self.shape.taps.iter().enumerate() {
                let weights = first.wrapping_offset(channel as isize * channel_stride + offset);
                let row = panel.wrapping_add((tap * channels + channel) * width);
                for column in 0..width.min(columns - start) {
                    body(weights.wrapping_offset(column as isize * column_stride), row.wrapping_add(column));
                }
            }
        }
    }
}
