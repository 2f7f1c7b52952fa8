//! Collects a GPU's work into batches, and submits them.
//!
//! What a batch brings from the host lies in one of a ring of staging buffers: the parameters of its launches, and then
//! its uploads. So steady work creates no buffer, and the host is never more than the ring ahead of the GPU.

use std::num::NonZeroU64;
use std::sync::Arc;

use foldspar_core::{Error, Result};
use wgpu::{
    BindGroup, BindingResource, Buffer, BufferUsages, ComputePass, MapMode, QuerySet, SubmissionIndex,
};

use super::buffers::{Buffers, Windows};
use super::driver::{Count, Driver, Ticket};
use super::faults::Faults;
use super::pipelines::{PARAM_BYTES, Pipeline, Pipelines};

const RING: usize = 8;

/// The room in a batch for parameters and tables.
const ARENA_BYTES: usize = 512 << 10;

/// The most words in a launch's table.
pub const TABLE_WORDS: usize = ARENA_BYTES / 8;

/// The room in a batch for uploads.
const UPLOAD_BYTES: usize = 4 << 20;

/// After a wait the GPU is idle, so the first batch is short. Each one after it is twice as long, up to the most.
const FIRST_LOAD: usize = 8;
const MOST_LOAD: usize = 256;

pub enum Command {
    Dispatch {
        pipeline: Arc<Pipeline>,
        operands: BindGroup,
        params: u32,
        groups: u32,
    },
    Copy {
        from: (Buffer, usize),
        to: (Buffer, usize),
        bytes: usize,
    },
    Clear {
        buffer: Buffer,
        start: usize,
        bytes: usize,
    },
    /// Maps the start of a buffer for reading when the batch is done.
    Map {
        buffer: Buffer,
        bytes: usize,
        ticket: Ticket,
    },
    /// Notes the time in a query.
    Stamp(QuerySet, u32),
    /// Copies the queries to a buffer.
    Resolve(QuerySet, Buffer),
}

/// A batch that has been submitted, and the ticket for the return of its staging buffer.
pub type Submitted = (SubmissionIndex, Ticket);

pub struct Queue {
    pub buffers: Buffers,
    pub faults: Faults,
    /// Each staging buffer, and the batch that has it. The first is the present batch's.
    ring: Vec<(Buffer, Option<Submitted>)>,
    arena: Buffer,
    common: BindGroup,
    /// Parameters start at multiples of this.
    alignment: usize,
    /// The most workgroups along one axis.
    width: u32,
    words: Vec<u8>,
    uploaded: usize,
    commands: Vec<Command>,
    load: usize,
    patience: usize,
}

impl Queue {
    pub fn new(driver: &Driver, pipelines: &Pipelines) -> Result<Queue> {
        let staging = |_| {
            Ok((
                driver
                    .buffer(ARENA_BYTES + UPLOAD_BYTES, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?,
                None,
            ))
        };
        let usage = BufferUsages::UNIFORM | BufferUsages::STORAGE | BufferUsages::COPY_DST;
        let (arena, faults) = (driver.buffer(ARENA_BYTES + PARAM_BYTES, usage)?, Faults::new(driver)?);
        let params =
            wgpu::BufferBinding { buffer: &arena, offset: 0, size: NonZeroU64::new(PARAM_BYTES as u64) };
        let resources =
            [BindingResource::Buffer(params), arena.as_entire_binding(), faults.buffer.as_entire_binding()];
        let entries: Vec<_> = (0..)
            .zip(resources)
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &pipelines.common, entries: &entries };
        let (common, limits) = (driver.device.create_bind_group(&descriptor), driver.device.limits());
        Ok(Queue {
            buffers: Buffers::default(),
            ring: (0..RING).map(staging).collect::<Result<_>>()?,
            alignment: limits.min_uniform_buffer_offset_alignment as usize,
            width: limits.max_compute_workgroups_per_dimension,
            words: Vec::new(),
            uploaded: 0,
            commands: Vec::new(),
            load: 0,
            patience: FIRST_LOAD,
            faults,
            arena,
            common,
        })
    }

    /// Adds a launch. The first of `params` is the number of workgroups, and the second gets the place of `table`.
    pub fn dispatch(
        &mut self,
        driver: &Driver,
        pipeline: Arc<Pipeline>,
        windows: &Windows,
        params: &mut [u32],
        table: &[u32],
    ) -> Result<()> {
        if self.words.len().next_multiple_of(self.alignment) + 4 * (params.len() + table.len()) > ARENA_BYTES
        {
            self.flush(driver)?;
        }
        let operands =
            self.buffers.group(&driver.device, &pipeline.operands, windows).ok_or_else(|| foreign(driver))?;
        let start = self.words.len().next_multiple_of(self.alignment);
        params[1] = (start / 4 + params.len()) as u32;
        self.words.resize(start, 0);
        params.iter().chain(table).for_each(|word| self.words.extend_from_slice(&word.to_le_bytes()));
        driver.note(Count::Dispatches);
        self.push(Command::Dispatch { pipeline, operands, params: start as u32, groups: params[0] });
        Ok(())
    }

    /// Adds a copy of `bytes` to `address`, where there is room for whole words.
    pub fn upload(&mut self, driver: &Driver, mut bytes: &[u8], mut address: usize) -> Result<()> {
        while !bytes.is_empty() {
            if self.uploaded == UPLOAD_BYTES {
                self.flush(driver)?;
            }
            let (to, room) = self.locate(driver, address)?;
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(room).min(UPLOAD_BYTES - self.uploaded));
            let from = (self.stage(driver, ARENA_BYTES + self.uploaded, part)?, ARENA_BYTES + self.uploaded);
            self.push(Command::Copy { from, to, bytes: part.len().next_multiple_of(4) });
            self.uploaded += part.len().next_multiple_of(8);
            address += part.len();
        }
        Ok(())
    }

    /// The buffer and offset of `address`, and the bytes from there to the end of its window.
    pub fn locate(&self, driver: &Driver, address: usize) -> Result<((Buffer, usize), usize)> {
        let (window, offset) = (address / driver.adapter.window, address % driver.adapter.window);
        let buffer = self.buffers.get(window).ok_or_else(|| foreign(driver))?;
        Ok(((buffer.clone(), offset), driver.adapter.window - offset))
    }

    pub fn push(&mut self, command: Command) {
        self.commands.push(command);
    }

    /// Notes about `load` small launches' worth of work, and submits the batch if it has become long enough.
    pub fn add_load(&mut self, driver: &Driver, load: usize) -> Result<()> {
        self.load += load;
        if self.load >= self.patience {
            self.flush(driver)?;
            self.patience = (2 * self.patience).min(MOST_LOAD);
        }
        Ok(())
    }

    /// Submits the batch for a caller that is going to wait for it.
    pub fn flush_to_wait(&mut self, driver: &Driver) -> Result<Submitted> {
        self.patience = FIRST_LOAD;
        match &self.ring[RING - 1].1 {
            Some(last) if self.commands.is_empty() => Ok(last.clone()),
            _ => self.flush(driver),
        }
    }

    /// Writes `bytes` to the batch's staging buffer, once the batch that had it last is done, and gives that buffer.
    fn stage(&mut self, driver: &Driver, start: usize, bytes: &[u8]) -> Result<Buffer> {
        let (staging, user) = &mut self.ring[0];
        user.take().map_or(Ok(()), |(submission, ticket)| driver.wait(&submission, &ticket))?;
        if !bytes.is_empty() {
            let view =
                staging.get_mapped_range_mut(start as u64..(start + bytes.len()).next_multiple_of(4) as u64);
            let mut view = view.map_err(|error| driver.fail(error))?;
            view.slice(..bytes.len()).copy_from_slice(bytes);
        }
        Ok(staging.clone())
    }

    fn flush(&mut self, driver: &Driver) -> Result<Submitted> {
        let mut words = std::mem::take(&mut self.words);
        let staging = self.stage(driver, 0, &words)?;
        staging.unmap();
        let mut encoder = driver.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&staging, 0, &self.arena, 0, words.len() as u64);
        for run in self.commands.chunk_by(|a, b| a.is_dispatch() && b.is_dispatch()) {
            self.encode(&mut encoder, run);
        }
        let returned = Ticket::default();
        map(&encoder, &staging, MapMode::Write, ARENA_BYTES + UPLOAD_BYTES, returned.clone());
        let submitted = (driver.submit(encoder)?, returned);
        self.ring[0].1 = Some(submitted.clone());
        self.ring.rotate_left(1);
        words.clear();
        self.commands.clear();
        (self.words, self.uploaded, self.load) = (words, 0, 0);
        Ok(submitted)
    }

    /// Encodes a run of dispatches, or any one other command.
    fn encode(&self, encoder: &mut wgpu::CommandEncoder, run: &[Command]) {
        match &run[0] {
            Command::Dispatch { .. } => {
                self.encode_dispatches(&mut encoder.begin_compute_pass(&Default::default()), run)
            }
            Command::Copy { from, to, bytes } => {
                encoder.copy_buffer_to_buffer(&from.0, from.1 as u64, &to.0, to.1 as u64, *bytes as u64)
            }
            Command::Clear { buffer, start, bytes } => {
                encoder.clear_buffer(buffer, *start as u64, Some(*bytes as u64))
            }
            Command::Map { buffer, bytes, ticket } => {
                map(encoder, buffer, MapMode::Read, *bytes, ticket.clone())
            }
            Command::Stamp(query_set, at) => {
                let writes = wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(*at),
                    end_of_pass_write_index: None,
                };
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
                    label: None,
                    timestamp_writes: Some(writes),
                });
            }
            Command::Resolve(queries, buffer) => encoder.resolve_query_set(queries, 0..2, buffer, 0),
        }
    }

    fn encode_dispatches(&self, pass: &mut ComputePass<'_>, run: &[Command]) {
        for command in run {
            let Command::Dispatch { pipeline, operands, params, groups } = command else { continue };
            pass.set_pipeline(&pipeline.compiled);
            pass.set_bind_group(0, &self.common, &[*params]);
            pass.set_bind_group(1, operands, &[]);
            // A shader numbers its workgroups across both axes, and skips those that are over.
            let rows = groups.div_ceil(self.width);
            pass.dispatch_workgroups(groups.div_ceil(rows), rows, 1);
        }
    }
}

impl Command {
    fn is_dispatch(&self) -> bool {
        matches!(self, Command::Dispatch { .. })
    }
}

fn map(encoder: &wgpu::CommandEncoder, buffer: &Buffer, mode: MapMode, bytes: usize, ticket: Ticket) {
    encoder.map_buffer_on_submit(buffer, mode, ..bytes as u64, move |mapped| _ = ticket.set(mapped.is_ok()));
}

fn foreign(driver: &Driver) -> Error {
    let cure = "an allocator for a GPU must pass requests on to a built-in one";
    Error::memory("allocate", format!("a tensor's memory is not on {}; {cure}", driver.name))
}
