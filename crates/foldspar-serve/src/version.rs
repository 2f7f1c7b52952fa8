//! One loaded model, warmed up, with what the warm-up showed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Mutex;

use foldspar::nn::Module;
use foldspar::pt2::{LoadOptions, Model, Size};
use foldspar::{Device, Error, Result, Shape, Tensor, bindings, no_grad};

use crate::pace::Pace;
use crate::port::listed;
use crate::source::{Function, Origin};
use crate::{Failure, Options, Port, Source, rows};

pub(crate) struct Version {
    pub number: u64,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The most rows in a batch. It is 1 unless rows are known to be independent.
    pub max_batch: usize,
    /// Whether calls may write to buffers, and so must neither overlap nor stop halfway.
    pub takes_turns: bool,
    /// Whether a call that was quick once will be so again on inputs of the same sizes.
    pub is_predictable: bool,
    /// The sizes of some inputs that it accepts.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    pub example_shapes: Vec<Shape>,
    pub pace: Mutex<Pace>,
    device: Device,
    body: Body,
}

enum Body {
    Model(Box<Model>),
    Function(Function),
}

impl Version {
    pub fn load(source: Source, number: u64, options: &Options) -> Result<Version> {
        let loaded = unpanicked(|| match source.0 {
            Origin::File(path) => Version::of_file(&path, options),
            Origin::Function { inputs, outputs, function } => {
                Version::of_function(inputs, outputs, function, options)
            }
        });
        Ok(Version { number, ..loaded.flatten()? })
    }

    fn new(
        body: Body,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        examples: &[Tensor],
        device: Device,
    ) -> Version {
        Version {
            number: 0,
            inputs,
            outputs,
            max_batch: 1,
            takes_turns: false,
            is_predictable: false,
            example_shapes: examples.iter().map(|example| example.shape().clone()).collect(),
            pace: Mutex::default(),
            device,
            body,
        }
    }

    fn of_file(path: &Path, options: &Options) -> Result<Version> {
        let model = Model::load_with(path, LoadOptions::new().mmap(false))?;
        model.to(options.device)?;
        let examples = moved(&model.example_inputs()?, options.device)?;
        let takes_turns = match bindings::rehearse(&model, &borrowed(&examples)) {
            Ok(has_written) => has_written,
            // A sound model may refuse made-up values. Nothing is known of it then, so the worst is assumed.
            Err(error) if !rows::is_passing(&error) && bindings::stored_inputs(&model).is_none() => true,
            Err(error) => return Err(error.context(&format!("load: {}: warm-up", path.display()))),
        };
        let summary = model.summary();
        let inputs = summary.inputs.iter().map(|port| Port::of(port.name.clone(), port)).collect();
        let outputs =
            summary.outputs.iter().map(|port| Port::of(format!("output_{}", port.name), port)).collect();
        let (mut least, mut most) = (1, options.max_batch);
        for port in &summary.inputs {
            if let Some(Size::Dynamic { min, max, .. }) = port.shape.first() {
                (least, most) = (least.max(*min), most.min(max.unwrap_or(most)));
            }
        }
        let may_batch = !takes_turns && bindings::keeps_rows(&model);
        let is_predictable = options.device.is_cpu() && bindings::has_fixed_work(&model);
        let version = Version::new(Body::Model(Box::new(model)), inputs, outputs, &examples, options.device);
        let version = Version { takes_turns, is_predictable, ..version };
        if may_batch { version.batching_if_sound(&examples, least, most) } else { Ok(version) }
    }

    fn of_function(
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        function: Function,
        options: &Options,
    ) -> Result<Version> {
        let example = |port: &Port| {
            Tensor::ones_with(port.shape.iter().map(|size| size.unwrap_or(2)).collect::<Shape>(), port.dtype)
        };
        let examples: Vec<Tensor> = inputs.iter().map(example).collect::<Result<_>>()?;
        let may_batch = inputs.iter().chain(&outputs).all(|port| port.shape.first() == Some(&None));
        let version = Version::new(Body::Function(function), inputs, outputs, &examples, options.device);
        match version.call(&examples) {
            Ok(_) if may_batch => version.batching_if_sound(&examples, 1, options.max_batch),
            Ok(_) | Err(Failure::Invalid(_)) => Ok(version),
            Err(failure) => Err(Error::value("load", format!("warm-up: {failure}"))),
        }
    }

    /// A request has at `least` so many rows, and a batch at `most` so many.
    fn batching_if_sound(self, examples: &[Tensor], least: usize, most: usize) -> Result<Version> {
        let is_sound =
            least <= most / 2 && rows::are_independent(|inputs| self.call(inputs), examples, least)?;
        Ok(Version { max_batch: if is_sound { most } else { 1 }, ..self })
    }

    /// Whether the export allows these sizes, which fit the ports. A batch would hide a fault in the first.
    pub fn accepts(&self, inputs: &[Tensor]) -> bool {
        match &self.body {
            Body::Model(model) => bindings::accepts(model, &borrowed(inputs)),
            Body::Function(_) => true,
        }
    }

    /// Whether a call that nobody waits for may be stopped between two kernels.
    pub fn is_interruptible(&self) -> bool {
        matches!(self.body, Body::Model(_)) && !self.takes_turns
    }

    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Failure> {
        let outputs = unpanicked(|| {
            let inputs = moved(inputs, self.device)?;
            let outputs = match &self.body {
                Body::Model(model) => model.run(&borrowed(&inputs)),
                Body::Function(function) => no_grad(|| function(&inputs)),
            };
            // A GPU reports an index out of range only now, and only to this thread.
            moved(&outputs?, Device::Cpu)
        });
        let outputs = outputs.map_err(Failure::Internal)??;
        if matches!(self.body, Body::Function(_)) {
            self.check_outputs(&outputs).map_err(Failure::Internal)?;
        }
        Ok(outputs)
    }

    fn check_outputs(&self, outputs: &[Tensor]) -> Result<()> {
        if outputs.len() != self.outputs.len() {
            let (count, ports) = (outputs.len(), listed(&self.outputs));
            return Err(Error::value(
                "run",
                format!("the function gave {count} outputs; it declares {ports}"),
            ));
        }
        self.outputs.iter().zip(outputs).try_for_each(|(port, output)| port.check(output))
    }
}

/// What `work` gives, or its panic as an error.
pub(crate) fn unpanicked<T>(work: impl FnOnce() -> T) -> Result<T> {
    let describe = |panic: Box<_>| format!("the model panicked: {}", bindings::panic_message(&*panic));
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| Error::value("run", describe(panic)))
}

fn moved(tensors: &[Tensor], device: Device) -> Result<Vec<Tensor>> {
    tensors.iter().map(|tensor| tensor.to(device)).collect()
}

fn borrowed(tensors: &[Tensor]) -> Vec<&Tensor> {
    tensors.iter().collect()
}
