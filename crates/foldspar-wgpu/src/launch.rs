//! One run of one shader. A call that gives it a value also declares that value in its source, so the two agree.

use foldspar_core::{DType, Scalar};
use smallvec::{SmallVec, smallvec};

use crate::array::{Array, Home};
use crate::job::{Failure, Job, Outcome};
use crate::nest::Nest;
use crate::runtime::{PARAM_BYTES, Windows, own_slot};
use crate::shader::{self, Number, Operand, Part, Shader, Source, THREADS};

/// Shaders count in 32 bits, and may go a little past a count before they test it.
const MOST_COUNTED: usize = (1 << 31) - 1;

/// How a shader reaches the elements of an array.
#[derive(Clone, Copy)]
pub struct Access {
    /// The type that it sees them as.
    pub dtype: DType,
    /// The stride that it is given as `p.NAME_step`.
    pub step: isize,
    /// Whether it takes four neighbours as one vector, and never a single one.
    pub is_wide: bool,
}

pub struct Launch<'a> {
    job: &'a Job,
    shader: Shader,
    /// In the order of the shader's parts, after the header that `shader::source` declares.
    params: SmallVec<[u32; 96]>,
    table: &'a [u32],
    windows: Windows,
    /// Keeps temporary memory from being reused before this is queued.
    homes: SmallVec<[Home; 2]>,
    may_fault: bool,
    failure: Option<Failure>,
}

impl<'a> Launch<'a> {
    /// A launch of `source`, whose type `T` is the one that `dtype` is computed in.
    pub fn new(job: &'a Job, source: &'static Source, dtype: DType) -> Launch<'a> {
        let (shader, params) = (Shader { dtype, parts: smallvec![Part::Source(source)] }, smallvec![0; 6]);
        let (windows, homes) = Default::default();
        Launch { job, shader, params, table: &[], windows, homes, may_fault: false, failure: None }
    }

    pub fn add(&mut self, part: Part) -> &mut Self {
        self.shader.parts.push(part);
        self
    }

    /// A constant, which each value of makes another shader.
    pub fn constant(&mut self, name: &'static str, value: usize) -> &mut Self {
        self.add(Part::Constant(name, value as u32))
    }

    /// A constant for `#if`.
    pub fn flag(&mut self, name: &'static str, is_set: bool) -> &mut Self {
        self.constant(name, is_set.into())
    }

    /// Sets the flag `has_subgroups`, if the adapter has them.
    pub fn use_subgroups(&mut self) -> &mut Self {
        if self.job.adapter().has_subgroups { self.add(Part::Subgroups) } else { self }
    }

    /// `p.NAME`, a size or a position.
    pub fn count(&mut self, name: &'static str, count: usize) -> &mut Self {
        self.check(count <= MOST_COUNTED);
        self.words(name, &[count as u32])
    }

    /// `p.NAME` if there is one word, and otherwise the vector `NAME()`. Signed numbers wrap.
    pub fn words(&mut self, name: &'static str, words: &[u32]) -> &mut Self {
        self.params.extend_from_slice(words);
        self.add(Part::Words(name, words.len() as u8))
    }

    /// `NAME()`, which is `value` as a `T`.
    pub fn value(&mut self, name: &'static str, value: Scalar) -> &mut Self {
        self.params.extend(shader::words_of(value, self.shader.dtype));
        self.add(Part::Value(name))
    }

    /// `table(at)`, a list of up to `TABLE_WORDS`.
    pub fn table(&mut self, words: &'a [u32]) -> &mut Self {
        self.table = words;
        self
    }

    /// `NAME(visit)`, the position of each operand of `nest` in that visit, and `p.NAME_count`.
    pub fn nest(&mut self, name: &'static str, nest: &Nest) -> &mut Self {
        // A shader has room for this many loops, and is told how many there are.
        let room = [4, 8, 32].into_iter().find(|&room| nest.loops.len() <= room).unwrap_or(0);
        self.check(nest.count() <= MOST_COUNTED && room > 0);
        self.params.extend([nest.count() as u32, nest.loops.len() as u32]);
        let end = self.params.len() + room * (nest.operands + 1);
        // The outermost loop comes first. It needs no division.
        for each in nest.loops.last().into_iter().chain(&nest.loops[..nest.loops.len().saturating_sub(1)]) {
            self.params.push(each.size as u32);
            self.params.extend(each.steps.iter().map(|&step| step as u32));
        }
        self.params.resize(end, 0);
        self.add(Part::Nest { name, room: room as u8, operands: nest.operands as u8 })
    }

    /// `NAME(at)`, the element of `array` at a position that counts from its first, as a `T`.
    pub fn read(&mut self, name: &'static str, array: &Array, step: isize) -> &mut Self {
        self.bind(name, array, Access { dtype: self.shader.dtype, step, is_wide: false }, false)
    }

    /// [`Launch::read`], and `set_NAME(at, value)`.
    pub fn write(&mut self, name: &'static str, array: &Array, step: isize) -> &mut Self {
        self.bind(name, array, Access { dtype: self.shader.dtype, step, is_wide: false }, true)
    }

    /// [`Launch::read`] or [`Launch::write`] in full. `NAME_4(at)` and `set_NAME_4` take four elements, a step apart.
    pub fn bind(&mut self, name: &'static str, array: &Array, access: Access, is_written: bool) -> &mut Self {
        let (size, window) = (array.dtype.element_size(), self.job.adapter().window);
        let (mut first, mut windows) = (array.layout.offset, 0);
        if let Some(address) = array.address() {
            let (low, high) = array.layout.reach().expect("a view lies within its storage");
            let address_of = |reach: isize| address + array.layout.offset.wrapping_add_signed(reach) * size;
            let (start, last) = (address_of(low) / window, address_of(high) / window);
            self.check(u32::try_from((address_of(high) - start * window) / size).is_ok());
            self.windows.extend((start..=last).take(self.job.adapter().bindings + 1));
            (first, windows) = ((address_of(0) - start * window) / size, last + 1 - start);
        }
        if let Home::Temporary(_) = array.home {
            self.homes.push(array.home.clone());
        }
        self.params.extend([first as u32, access.step as u32]);
        let Access { dtype: seen, is_wide, .. } = access;
        self.add(Part::Operand(Operand {
            name,
            stored: array.dtype,
            seen,
            windows: windows as u8,
            is_wide,
            is_written,
        }))
    }

    /// Lets the shader report a fault.
    pub fn may_fault(&mut self) -> &mut Self {
        self.may_fault = true;
        self
    }

    /// The type `T` of the shader.
    pub fn number(&self) -> Outcome<Number> {
        Number::of(self.shader.dtype)
    }

    /// Fails the launch unless its sizes `fit`.
    pub fn check(&mut self, fit: bool) -> &mut Self {
        if !fit {
            self.failure = Some(Failure::TooLarge);
        }
        self
    }

    /// Queues a thread for each of `count` things, and some more.
    pub fn run_threads(&mut self, count: usize) -> Outcome {
        self.run(count.div_ceil(THREADS))
    }

    /// Queues `groups` workgroups, of which there is one at least.
    pub fn run(&mut self, groups: usize) -> Outcome {
        let (gpu, bindings) = (self.job.gpu, self.windows.len());
        self.check(
            groups <= MOST_COUNTED
                && bindings <= gpu.adapter().bindings
                && self.params.len() <= PARAM_BYTES / 4,
        );
        self.failure.take().map_or(Ok(()), Err)?;
        let pipeline = gpu.pipelines.get(&gpu.driver, &self.shader, bindings)?;
        let mut queue = gpu.queue();
        self.params[0] = groups as u32;
        if self.may_fault {
            self.job.may_fault.set(true);
            let name = queue.faults.arm(own_slot(), self.job.name);
            self.params[2..5].copy_from_slice(&[self.job.serial, own_slot(), name]);
        }
        Ok(queue.dispatch(&gpu.driver, pipeline, &self.windows, &mut self.params, self.table)?)
    }
}
