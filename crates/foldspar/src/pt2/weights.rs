//! The tensors that a program holds: parameters, buffers and constants.

use std::collections::HashMap;
use std::sync::Arc;

use foldspar_core::memory::Mapping;
use foldspar_core::{Layout, MAX_RANK, Storage};

use super::LoadOptions;
use super::archive::Package;
use super::schema::{self, InputSpec, Payloads, STRIDED, SymInt, TensorMeta};
use crate::io::elements::Encoding;
use crate::io::{concerning, malformed, quoted};
use crate::nn::{Buffer, Module, Param, Visitor};
use crate::{DType, Device, Result, Tensor};

/// Weights up to this size are copied. Each run reads a bias where it lies, which would keep the file resident far
/// around it.
const MOST_COPIED: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Parameter,
    Buffer,
    /// Not in the state dict: a constant, or a buffer that is not persistent.
    Private,
}

#[derive(Default)]
pub(super) struct Weights {
    /// One for each tensor, however many names it is tied to.
    pub cells: Vec<Param>,
    names: indexmap::IndexMap<String, (Role, usize)>,
}

impl Weights {
    /// Reads the tensors that `specs` name. The list gives the cell of each spec that names one.
    pub fn read(
        package: &Package,
        specs: &[InputSpec],
        options: &LoadOptions,
    ) -> Result<(Weights, Vec<Option<usize>>)> {
        let mut reader = Reader {
            package,
            verify: options.verify,
            weights: package.json("data/weights/{}_weights_config.json", schema::parse)?,
            constants: package.json("data/constants/{}_constants_config.json", schema::parse)?,
            storages: HashMap::new(),
            places: HashMap::new(),
            cells: Vec::new(),
        };
        let (mut names, mut places) = (indexmap::IndexMap::new(), Vec::new());
        for spec in specs {
            let (name, role) = match spec {
                InputSpec::Parameter { parameter_name } => (parameter_name, Role::Parameter),
                InputSpec::Buffer { buffer_name, persistent: true } => (buffer_name, Role::Buffer),
                InputSpec::Buffer { buffer_name: name, .. }
                | InputSpec::TensorConstant { tensor_constant_name: name } => (name, Role::Private),
                _ => {
                    places.push(None);
                    continue;
                }
            };
            let in_weight = |error| concerning(format!("weight {}", quoted(name)), error);
            let place = reader.cell(name, role).map_err(in_weight)?;
            names.insert(name.clone(), (role, place));
            places.push(Some(place));
        }
        Ok((Weights { cells: reader.cells, names }, places))
    }

    /// The device of the parameters and buffers, if there are any.
    pub fn device(&self) -> Option<Device> {
        let (_, place) = self.names.values().find(|(role, _)| *role != Role::Private)?;
        Some(self.cells[*place].lock().device())
    }

    /// Brings the constants to `device`. They are not parts of the module, so they do not move with it.
    pub fn follow(&self, device: Device) -> Result<()> {
        for &(_, place) in self.names.values().filter(|(role, _)| *role == Role::Private) {
            let values = self.cells[place].lock().detach();
            if values.device() != device {
                self.cells[place].set(values.to(device)?);
            }
        }
        Ok(())
    }

    /// The place among the cells of the tensor `name`.
    pub fn place(&self, name: &str) -> Result<usize> {
        let found = self.names.get(name).map(|&(_, place)| place);
        found.ok_or_else(|| malformed!("corrupt: it writes to {}, which is not a weight", quoted(name)))
    }
}

impl Module for Weights {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (name, &(role, place)) in &self.names {
            match role {
                Role::Parameter => visitor.child(name, &self.cells[place]),
                Role::Buffer => visitor.child(name, &Buffer(self.cells[place].clone())),
                Role::Private => {}
            }
        }
    }
}

/// The entry that a tensor lies in, its type, and its shape, strides and offset in one list.
type Identity = (String, DType, Vec<usize>);

struct Reader<'a> {
    package: &'a Package,
    verify: bool,
    weights: Payloads,
    constants: Payloads,
    storages: HashMap<(String, DType), Arc<Storage>>,
    places: HashMap<Identity, usize>,
    cells: Vec<Param>,
}

impl Reader<'_> {
    fn cell(&mut self, name: &str, role: Role) -> Result<usize> {
        let (folder, payload) = [("weights", &self.weights), ("constants", &self.constants)]
            .into_iter()
            .find_map(|(folder, payloads)| Some((folder, payloads.config.get(name)?)))
            .ok_or_else(|| malformed!("corrupt: the graph uses it, but the archive does not list it"))?;
        let meta = payload.tensor_meta.as_ref().filter(|meta| !payload.use_pickle && meta.layout == STRIDED);
        let meta = meta.ok_or_else(|| {
            malformed!("it is sparse or a subclass of Tensor, and pickled code is never run; make it plain")
        })?;
        let (path, dtype) = (format!("data/{folder}/{}", payload.path_name), meta.dtype.dtype()?);
        let layout = layout(meta).ok_or_else(|| malformed!("corrupt: its sizes or strides are not valid"))?;
        let strides = layout.strides.iter().map(|stride| stride.unsigned_abs());
        let numbers = layout.shape.iter().copied().chain(strides).chain([layout.offset]).collect();
        let identity = (path.clone(), dtype, numbers);
        // Empty tensors can share an entry without being tied.
        if let Some(&place) = self.places.get(&identity).filter(|_| !layout.shape.contains(&0)) {
            return Ok(place);
        }
        let is_trained = role == Role::Parameter && meta.requires_grad;
        let values = Tensor::within(self.storage(path, dtype)?, layout, dtype)
            .map_err(|error| malformed!("corrupt, or exported without values: {}", error.message()))?;
        let cell = Param::new(values);
        cell.set_requires_grad(is_trained);
        self.places.insert(identity, self.cells.len());
        self.cells.push(cell);
        Ok(self.cells.len() - 1)
    }

    fn storage(&mut self, path: String, dtype: DType) -> Result<Arc<Storage>> {
        let key = (path, dtype);
        if let Some(storage) = self.storages.get(&key) {
            return Ok(storage.clone());
        }
        let storage = self.package.read(&key.0, |entry| {
            let bytes = if self.verify { entry.verified()? } else { entry.bytes()? };
            let bytes = if bytes.len() <= MOST_COPIED {
                bytes.lending(false)
            } else {
                // Verifying made the pages resident, and a weight that is packed or unused should not stay so.
                bytes.release_pages();
                bytes
            };
            let whole = bytes.len() - bytes.len() % dtype.element_size();
            Encoding::of(dtype).storage(&bytes.part(0, whole, "its data")?)
        })?;
        self.storages.insert(key, storage.clone());
        Ok(storage)
    }
}

fn layout(meta: &TensorMeta) -> Option<Layout> {
    fn fixed<T: TryFrom<i64>>(size: &SymInt) -> Option<T> {
        size.hint().filter(|&size| size >= 0)?.try_into().ok()
    }

    // One more than the limit is kept, so that the limit is what the error names.
    Some(Layout {
        shape: meta.sizes.iter().take(MAX_RANK + 1).map(fixed).collect::<Option<_>>()?,
        strides: meta.strides.iter().take(MAX_RANK + 1).map(fixed).collect::<Option<_>>()?,
        offset: fixed(&meta.storage_offset)?,
    })
}
