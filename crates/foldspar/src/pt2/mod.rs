//! Runs and fine-tunes the models that PyTorch's `torch.export.save` writes, with no libtorch.
//!
//! ```
//! use foldspar::prelude::*;
//! use foldspar::pt2::Model;
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/models/mlp.pt2");
//! // In Python: torch.export.save(torch.export.export(model, (x,)), path)
//! let model = Model::load(path)?;
//! let outputs = model.run_named(&[("x", &Tensor::ones([3, 4])?)])?;
//! assert_eq!(*outputs[0].shape(), [3, 2]);
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! Archives of version 0 with schema 8.x and unpickled weights open, decomposed or not. Loading never runs code
//! from the file. To add an operator that foldspar lacks, see [`aten`](crate::aten).

mod archive;
mod arithmetic;
mod build;
mod cuts;
mod expression;
pub(crate) mod fragment;
mod frame;
mod graph;
mod higher_order;
mod schema;
pub(crate) mod serving;
mod signature;
mod stages;
mod summary;
mod weights;

use std::fmt;
use std::path::Path;

use archive::Package;
use build::Census;
use expression::Expression;
use frame::Frame;
use graph::{Graph, Slot};
use schema::{InputSpec, OutputSpec};
pub use signature::{Port, Size};
use signature::{Ports, Signature};
use stages::Stages;
pub use summary::Summary;
use weights::Weights;

use crate::autograd::no_grad;
use crate::io::bytes::Bytes;
use crate::io::{concerning, malformed};
use crate::nn::{Module, Visitor};
use crate::ops::named;
use crate::{Device, Error, Result, Tensor, device};

options! {
    /// The options of [`Model::load_with`] and [`inspect_with`].
    pub struct LoadOptions {
        /// The name of the program, in a package that holds several.
        program: Option<String> = None,
        /// Whether the weights point into the mapped file, as they do by default. If not, the file is copied.
        mmap: bool = true,
        /// Whether to compare the weights with their checksums, which reads them all once. On by default.
        verify: bool = true,
        /// The most bytes that the compressed entries may expand to, 16 GiB by default. PyTorch compresses none.
        max_decompressed: u64 = 16 << 30,
    }
}

/// An exported program with its weights.
///
/// It is a [`Module`] whose parameters and buffers have PyTorch's names, so it can be trained, saved, and given
/// other weights. Its graph is fixed in the mode that it was exported in: `train` and `eval` do not change it.
///
/// Many threads may call it at once. Buffers that the graph writes keep their values between calls, so the calls of
/// such a model should take turns. A call that fails leaves them as they were.
///
/// ```
/// use foldspar::optim::Sgd;
/// use foldspar::prelude::*;
///
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/models/mlp.pt2");
/// let model = foldspar::pt2::Model::load(path)?;
/// let mut sgd = Sgd::new(model.parameters(), 0.1)?;
/// let (x, target) = (Tensor::randn([8, 4])?, Tensor::zeros([8, 2])?);
/// model.forward(&[&x])?[0].mse_loss(&target, Reduction::Mean).backward()?;
/// sgd.step()?;
/// # Ok::<(), foldspar::Error>(())
/// ```
pub struct Model {
    summary: Summary,
    signature: Signature,
    weights: Weights,
    graph: Graph,
    stages: Stages,
    /// The slot of each input.
    inputs: Vec<Slot>,
    /// The place among the graph's outputs of each output.
    outputs: Vec<usize>,
    /// For a decomposed graph, each output that is a weight's new value, and that weight's cell.
    mutations: Vec<(usize, usize)>,
    /// For any other, the cells that its nodes may write to.
    written: Vec<usize>,
    sample_inputs: Option<Bytes>,
    /// See [`serving::keeps_rows`].
    keeps_rows: bool,
}

/// Describes the program at `path`, even one with operators that are missing.
pub fn inspect(path: impl AsRef<Path>) -> Result<Summary> {
    inspect_with(path, LoadOptions::new())
}

/// [`inspect`], with options.
pub fn inspect_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<Summary> {
    named("inspect", || Ok(Model::open(path.as_ref(), &options)?.summary))
}

impl Model {
    /// Opens a `.pt2` file.
    ///
    /// The weights are mapped, not copied, and training never writes to the file. While the model lives the file may
    /// be replaced or removed, but no program may overwrite it in place, as `torch.export.save` does. If one
    /// might, turn [`LoadOptions::mmap`] off.
    ///
    /// # Errors
    /// If the file is damaged or of another kind, or if it calls operators that foldspar lacks, all of which the
    /// message lists.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Model::load_with(path, LoadOptions::new())
    }

    /// [`Model::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<Model> {
        let path = path.as_ref();
        named("load", || {
            Model::open(path, &options)?.complete().map_err(|error| concerning(path.display(), error))
        })
    }

    /// [`Model::load`] for the content of a file, which is copied.
    pub fn load_bytes(content: &[u8]) -> Result<Model> {
        named("load_bytes", || Model::read(&Bytes::copy_of(content)?, &LoadOptions::new())?.complete())
    }

    /// The inputs, outputs and operators.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Where the weights are, and so where the inputs must be. [`Module::to`] moves them. A model that has none
    /// runs wherever its inputs are.
    pub fn device(&self) -> Option<Device> {
        self.weights.device()
    }

    /// Inputs that the model accepts: those that it was exported with, or else made-up ones of their sizes.
    pub fn example_inputs(&self) -> Result<Vec<Tensor>> {
        let stored = || serving::stored_inputs(self);
        let made_up = || self.signature.inputs.iter().map(|input| input.example()).collect();
        let placed = |input: &Tensor| input.to(self.device().unwrap_or_default());
        named("example_inputs", || stored().map_or_else(made_up, Ok)?.iter().map(placed).collect())
    }

    /// The outputs for `inputs`, in the order of [`Summary::inputs`]. It records no gradients, and is compiled once
    /// for each set of sizes.
    ///
    /// # Errors
    /// If an input has another dtype or size than the export allows, or an operator refuses its values.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        no_grad(|| self.call("run", inputs, true))
    }

    /// [`Model::run`] with each input under its name.
    pub fn run_named(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        self.run(&named("run", || self.signature.arrange(inputs))?)
    }

    /// [`Model::run`] for training: it runs operator by operator, and records gradients.
    pub fn forward(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.call("forward", inputs, false)
    }

    /// [`Model::forward`] with each input under its name.
    pub fn forward_named(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        self.forward(&named("forward", || self.signature.arrange(inputs))?)
    }

    fn call(&self, name: &str, inputs: &[&Tensor], is_inference: bool) -> Result<Vec<Tensor>> {
        if !device::is_any_open() {
            return self.call_here(name, inputs, is_inference);
        }
        let mut devices = inputs.iter().filter(|input| input.dim() > 0).map(|input| input.device());
        let device = self.weights.device().or_else(|| devices.next()).unwrap_or_default();
        if let Some(other) = devices.find(|&other| other != device) {
            return Err(device::mixed(name, device, other));
        }
        let inputs: Vec<Tensor> = named(name, || inputs.iter().map(|input| input.to(device)).collect())?;
        named(name, || self.weights.follow(device))?;
        device::with_ambient(device, || {
            self.call_here(name, &inputs.iter().collect::<Vec<_>>(), is_inference)
        })
    }

    fn call_here(&self, name: &str, inputs: &[&Tensor], is_inference: bool) -> Result<Vec<Tensor>> {
        let (graph, cells) = (&self.graph, &self.weights.cells[..]);
        let mut frame = Frame::new(graph, cells, !is_inference);
        let arguments = named(name, || self.signature.accept(inputs))?;
        self.inputs.iter().zip(arguments).for_each(|(&slot, value)| frame.set(slot, value));
        let before: Vec<Tensor> = self.written.iter().map(|&cell| cells[cell].get()).collect();
        let ran =
            if is_inference { self.stages.run(graph, cells, &mut frame) } else { frame.run(&graph.nodes) };
        let outputs = ran.and_then(|()| self.finish(&mut frame)).map_err(|error| {
            self.written.iter().zip(before).for_each(|(&cell, values)| cells[cell].set(values));
            error.context(name)
        })?;
        // An output can be an input or a parameter itself.
        Ok(if is_inference { outputs.iter().map(Tensor::detach).collect() } else { outputs })
    }

    /// Collects the outputs, and gives weights their new values.
    fn finish(&self, frame: &mut Frame<'_>) -> Result<Vec<Tensor>> {
        let mut output = |at: usize| frame::tensor(&frame.evaluate(&self.graph.outputs[at])?);
        let outputs = self.outputs.iter().map(|&at| output(at)).collect::<Result<_>>()?;
        let written = self.mutations.iter().map(|&(at, _)| output(at)?.snapshot());
        for (values, &(_, cell)) in written.collect::<Result<Vec<_>>>()?.into_iter().zip(&self.mutations) {
            self.weights.cells[cell].set(values);
        }
        Ok(outputs)
    }

    fn open(path: &Path, options: &LoadOptions) -> Result<Model> {
        let model = Bytes::of_file(path, options.mmap).and_then(|file| Model::read(&file, options));
        model.map_err(|error| concerning(path.display(), error))
    }

    fn read(file: &Bytes, options: &LoadOptions) -> Result<Model> {
        let package = Package::open(file, options)?;
        let program = package.json("models/{}.json", schema::Program::parse)?;
        let schema::GraphModule { graph: source, signature: specs } = &program.graph_module;
        if (specs.input_specs.len(), specs.output_specs.len()) != (source.inputs.len(), source.outputs.len())
        {
            return Err(malformed!("corrupt: the graph's inputs and outputs are not those of its signature"));
        }
        let (weights, cells) = Weights::read(&package, &specs.input_specs, options)?;
        let mut census = Census::default();
        let graph = Graph::main(source, &cells, &mut census)?;
        let guards = program.guards_code.iter().filter_map(|code| Expression::parse(code)).collect();
        let mut model = Model {
            summary: Summary::of(&program.torch_version, &weights, census),
            signature: Signature { inputs: Vec::new(), guards },
            stages: Stages::of(&graph, weights.cells.len()),
            written: graph.written().range(..weights.cells.len()).copied().collect(),
            weights,
            graph,
            inputs: Vec::new(),
            outputs: Vec::new(),
            mutations: Vec::new(),
            sample_inputs: package.sample_inputs(),
            keeps_rows: serving::program_keeps_rows(&program.graph_module),
        };
        model.connect(&program)?;
        Ok(model)
    }

    /// Finds the inputs, outputs and mutations among those of the graph.
    fn connect(&mut self, program: &schema::Program) -> Result<()> {
        let (schema::GraphModule { graph, signature }, ports) = (&program.graph_module, Ports::of(program));
        for ((spec, argument), slot) in
            signature.input_specs.iter().zip(&graph.inputs).zip(&self.graph.inputs)
        {
            if let (InputSpec::UserInput(_), Some(slot)) = (spec, slot) {
                let input = ports.input(argument)?;
                self.summary.inputs.push(input.port.clone());
                self.signature.inputs.push(input);
                self.inputs.push(*slot);
            }
        }
        for (at, (spec, argument)) in signature.output_specs.iter().zip(&graph.outputs).enumerate() {
            match spec {
                OutputSpec::UserOutput(_) => {
                    if let Some(port) = ports.output(argument, self.outputs.len())? {
                        self.summary.outputs.push(port);
                        self.outputs.push(at);
                    }
                }
                OutputSpec::BufferMutation { buffer_name } => {
                    self.mutations.push((at, self.weights.place(buffer_name)?));
                }
                OutputSpec::UserInputMutation(_) | OutputSpec::Token(_) => {}
            }
        }
        Ok(())
    }

    /// This model, unless operators are missing.
    fn complete(self) -> Result<Model> {
        if self.summary.missing.is_empty() {
            return Ok(self);
        }
        let cure = "add them with `foldspar::aten::register`, or export `program.run_decompositions()`, which \
                    uses fewer operators";
        let missing = self.summary.missing.join(", ");
        Err(Error::value("", format!("it calls operators that foldspar lacks: {missing}; {cure}")))
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.weights.visit(visitor);
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary { inputs, outputs, .. } = &self.summary;
        f.debug_struct("Model").field("inputs", inputs).field("outputs", outputs).finish_non_exhaustive()
    }
}
