//! Writes the WGSL of a launch: its kernel, what the launch declares, and the library functions that those call.

mod formula;
mod library;
mod number;
mod operand;
mod template;

use std::hash::{Hash, Hasher};

use foldspar_core::DType;
pub use formula::{INPUTS, OUTPUTS, SCALARS, Slot, Stage};
pub use number::{Number, halves, words_of};
pub use operand::Operand;
use smallvec::SmallVec;

use crate::job::{Failure, Outcome};
use crate::runtime::Adapter;

/// The threads of every workgroup.
pub const THREADS: usize = 256;

/// A file of WGSL, with the directives of [`template`]. A kernel's has `fn run(group: u32, thread: u32)`.
pub struct Source {
    pub name: &'static str,
    pub text: &'static str,
}

/// The [`Source`] in `NAME.wgsl`, beside the file that calls this.
macro_rules! source {
    ($name:literal) => {
        &$crate::shader::Source { name: $name, text: include_str!(concat!($name, ".wgsl")) }
    };
}
pub(crate) use source;

impl PartialEq for Source {
    fn eq(&self, other: &Source) -> bool {
        self.name == other.name
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// Something that a launch has declared. [`Launch`](crate::launch::Launch) says what each looks like to a kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Part {
    Source(&'static Source),
    Constant(&'static str, u32),
    Words(&'static str, u8),
    Value(&'static str),
    Nest {
        name: &'static str,
        room: u8,
        operands: u8,
    },
    Operand(Operand),
    /// `combine(a, b)` is this library function.
    Combine(&'static str),
    /// Steps of the function `formula`.
    Stage(Stage),
    Subgroups,
}

/// All that the source of a launch follows from. It holds no size, so it is the key of a pipeline.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shader {
    /// The type that it computes in.
    pub dtype: DType,
    pub parts: SmallVec<[Part; 32]>,
}

/// The declarations of a shader so far.
#[derive(Default)]
struct Declarations {
    /// The members of `p`, each a u32.
    params: Vec<String>,
    constants: Vec<(String, u32)>,
    bindings: usize,
    code: String,
}

impl Declarations {
    /// Declares `count` parameters, and gives the vector of them.
    fn words(&mut self, name: &str, count: usize) -> String {
        let names: Vec<String> = (0..count).map(|at| format!("{name}_word{at}")).collect();
        let vector = if count == 1 {
            format!("p.{}", names[0])
        } else {
            format!("vec{count}(p.{})", names.join(", p."))
        };
        self.params.extend(names);
        vector
    }

    fn nest(&mut self, name: &str, room: usize, operands: usize) {
        self.params.extend([format!("{name}_count"), format!("{name}_rank")]);
        for level in 0..room {
            self.params.push(format!("{name}_size{level}"));
            self.params.extend((0..operands).map(|operand| format!("{name}_step{level}_{operand}")));
        }
        let text = include_str!("nest.wgsl").replace("NAME", name);
        self.code +=
            &template::expand(&text, &[("room".into(), room as u32), ("operands".into(), operands as u32)]);
    }
}

impl Shader {
    /// The name of its kernel.
    pub fn name(&self) -> &'static str {
        if let Part::Source(source) = self.parts[0] { source.name } else { "" }
    }

    pub fn source(&self, adapter: &Adapter) -> Outcome<String> {
        let number = Number::of(self.dtype)?;
        let header = ["groups", "table", "serial", "fault_slot", "fault_name", "zero"];
        let mut known = Declarations { params: header.map(String::from).into(), ..Default::default() };
        known.constants.push(("is_software".into(), adapter.is_software.into()));
        for part in &self.parts {
            match *part {
                Part::Source(_) | Part::Stage(_) => {}
                Part::Subgroups => known.constants.push(("has_subgroups".into(), 1)),
                Part::Constant(name, value) => known.constants.push((name.into(), value)),
                Part::Words(name, 1) => known.params.push(name.into()),
                Part::Words(name, count) => {
                    let vector = known.words(name, count.into());
                    known.code += &format!("fn {name}() -> vec{count}<u32> {{ return {vector}; }}\n");
                }
                Part::Value(name) => {
                    let value = number.with_bits(&known.words(name, number.words()));
                    known.code += &format!("fn {name}() -> T {{ return {value}; }}\n");
                }
                Part::Nest { name, room, operands } => known.nest(name, room.into(), operands.into()),
                Part::Operand(ref operand) => operand.declare(&mut known, adapter.window)?,
                Part::Combine(function) => {
                    known.code += &format!("fn combine(a: T, b: T) -> T {{ return {function}(a, b); }}\n")
                }
            }
        }
        let Declarations { params, constants, mut code, .. } = known;
        code += &formula::function(self, number);
        code +=
            &format!("alias T = {};\nstruct Params {{ {}: u32 }}\n", number.wgsl(), params.join(": u32, "));
        code.extend(
            constants.iter().map(|(name, value)| format!("const {} = {value}u;\n", name.to_uppercase())),
        );
        let sources = self
            .parts
            .iter()
            .filter_map(|part| if let Part::Source(source) = part { Some(source.text) } else { None });
        code.extend(
            sources.chain([include_str!("entry.wgsl")]).map(|text| template::expand(text, &constants)),
        );
        let code = library::link(code, number, self.parts.contains(&Part::Subgroups))?;
        if library::identifiers(&code).all(|word| word != "f64") {
            return Ok(code);
        }
        if adapter.has_f64 { Ok(format!("enable wgpu_f64;\n{code}")) } else { Err(Failure::Lacking) }
    }
}
