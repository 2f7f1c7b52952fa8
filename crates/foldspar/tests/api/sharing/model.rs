//! Random sequences of clones, views, writes, shares and drops, against a plain model of the rules.

use fastrand::Rng;
use foldspar::Blob;
use foldspar::prelude::*;

use super::{Loan, plainly};
use crate::support::case_count;

/// What a storage should hold.
struct Buffer {
    values: Vec<f32>,
    loan: Option<Loan<f32>>,
    is_exposed: bool,
}

/// A matrix, and the place in a buffer of each of its elements in row-major order.
#[derive(Clone)]
struct Handle {
    tensor: Tensor,
    buffer: usize,
    places: Vec<usize>,
}

struct World {
    rng: Rng,
    buffers: Vec<Buffer>,
    handles: Vec<Handle>,
}

impl World {
    fn values(&self, handle: &Handle) -> Vec<f32> {
        handle.places.iter().map(|&place| self.buffers[handle.buffer].values[place]).collect()
    }

    fn users(&self, buffer: usize) -> usize {
        self.handles.iter().filter(|handle| handle.buffer == buffer).count()
    }

    fn numbers(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.rng.i8(..).into()).collect()
    }

    /// Notes that the handle `at` is now the whole of a new buffer.
    fn move_to(&mut self, at: usize, buffer: Buffer) {
        (self.handles[at].buffer, self.handles[at].places) =
            (self.buffers.len(), (0..buffer.values.len()).collect());
        self.buffers.push(buffer);
    }

    fn lend(&mut self, len: usize) -> (Buffer, Blob) {
        let (values, is_exposed) = (self.numbers(len), self.rng.bool());
        let (loan, blob) = Loan::new(values.clone());
        (Buffer { values, loan: Some(loan), is_exposed }, if is_exposed { blob } else { blob.read_only() })
    }

    fn create(&mut self) -> Result<()> {
        let shape = [self.rng.usize(1..4), self.rng.usize(1..4)];
        let (tensor, buffer) = if self.rng.bool() {
            let (buffer, blob) = self.lend(shape[0] * shape[1]);
            (Tensor::from_blob(blob, shape)?, buffer)
        } else {
            let values = self.numbers(shape[0] * shape[1]);
            (Tensor::from_slice(shape, &values)?, Buffer { values, loan: None, is_exposed: false })
        };
        self.handles.push(Handle { tensor, buffer: 0, places: Vec::new() });
        self.move_to(self.handles.len() - 1, buffer);
        Ok(())
    }

    fn view(&mut self, at: usize) -> Result<()> {
        let Handle { tensor, buffer, places } = &self.handles[at];
        let (rows, cols) = (tensor.shape()[0], tensor.shape()[1]);
        let (tensor, places) = if self.rng.bool() {
            (tensor.t()?, (0..rows * cols).map(|to| places[to % rows * cols + to / rows]).collect())
        } else {
            let start = self.rng.usize(..rows);
            (tensor.narrow(0, start as isize, rows - start)?, places[start * cols..].to_vec())
        };
        self.handles.push(Handle { tensor, buffer: *buffer, places });
        Ok(())
    }

    fn write(&mut self, at: usize, other: usize) -> Result<()> {
        let (buffer, address) = (self.handles[at].buffer, self.handles[at].tensor.data_ptr());
        let (mut values, operand) = (self.values(&self.handles[at]), self.values(&self.handles[other]));
        let fits = at != other && self.handles[at].tensor.shape() == self.handles[other].tensor.shape();
        let source = fits.then(|| self.handles[other].tensor.clone());
        let target = &mut self.handles[at].tensor;
        match (source, self.rng.bool()) {
            (Some(source), true) => target.copy_(source).map(|()| values = operand)?,
            (Some(source), false) => {
                target.sub_(source).map(|()| values.iter_mut().zip(operand).for_each(|(a, b)| *a -= b))?
            }
            (None, true) => target.fill_(5).map(|()| values.fill(5.))?,
            (None, false) => target.add_(1).map(|()| values.iter_mut().for_each(|value| *value += 1.))?,
        }
        let Buffer { is_exposed, loan, .. } = &self.buffers[buffer];
        let in_place = *is_exposed || loan.is_none() && self.users(buffer) == 1;
        assert_eq!(self.handles[at].tensor.data_ptr() == address, in_place);
        if in_place {
            self.handles[at]
                .places
                .iter()
                .zip(values)
                .for_each(|(&place, value)| self.buffers[buffer].values[place] = value);
        } else {
            self.move_to(at, Buffer { values, loan: None, is_exposed: false });
        }
        Ok(())
    }

    fn share(&mut self, at: usize, other: usize) {
        let (source, target) = (self.handles[other].clone(), &mut self.handles[at]);
        match target.tensor.share_data(&source.tensor) {
            Ok(()) => (target.buffer, target.places) = (source.buffer, source.places),
            Err(error) => assert!(
                source.places.len() != target.places.len() || !source.tensor.is_contiguous(),
                "{error}"
            ),
        }
    }

    fn step(&mut self) -> Result<()> {
        if self.handles.is_empty() {
            return self.create();
        }
        let (at, other) = (self.rng.usize(..self.handles.len()), self.rng.usize(..self.handles.len()));
        match self.rng.u8(..14) {
            0 => self.create()?,
            1 => self.handles.push(self.handles[at].clone()),
            2 | 3 => self.view(at)?,
            4..=6 => self.write(at, other)?,
            7 | 8 => self.share(at, other),
            9 => {
                let (buffer, blob) = self.lend(self.handles[at].places.len());
                self.handles[at].tensor.share_external_pointer(blob)?;
                self.move_to(at, buffer);
            }
            10 => {
                if let Buffer { values, loan: Some(loan), is_exposed: true } =
                    &mut self.buffers[self.handles[at].buffer]
                {
                    values.reverse();
                    loan.with(<[f32]>::reverse);
                }
            }
            _ => drop(self.handles.swap_remove(at)),
        }
        Ok(())
    }

    fn check(&self, what: &str) {
        for handle in &self.handles {
            assert_eq!(handle.tensor, self.values(handle), "{what}");
        }
        for (at, buffer) in self.buffers.iter().enumerate() {
            match &buffer.loan {
                Some(loan) if self.users(at) == 0 => assert_eq!(loan.deletions(), 1, "{what}"),
                Some(loan) => assert_eq!(loan.values(), buffer.values, "{what}"),
                None => {}
            }
        }
    }
}

#[test]
fn random_sequences_follow_the_rules() -> Result<()> {
    plainly(|| {
        for seed in 0..case_count(60) {
            let mut world = World { rng: Rng::with_seed(seed), buffers: Vec::new(), handles: Vec::new() };
            for step in 0..60 {
                world.step()?;
                world.check(&format!("seed {seed}, step {step}"));
            }
            world.handles.clear();
            world.check(&format!("seed {seed}, at the end"));
        }
        Ok(())
    })
}
