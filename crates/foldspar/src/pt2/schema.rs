//! The JSON in a `.pt2` archive, as `torch/_export/serde/schema.py` defines it. Fields that nothing here uses are
//! left out, and so skipped.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, IgnoredAny};

use crate::io::malformed;
use crate::{DType, Result};

/// PyTorch raises this number when it breaks the format.
const MAJOR_VERSION: u64 = 8;

/// Reads `text`. serde_json refuses more than 128 levels, which bounds every recursion over a graph.
pub(super) fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| {
        malformed!("corrupt, or from a newer PyTorch: {}", crate::io::quoted(&error.to_string()))
    })
}

#[derive(Deserialize)]
pub(super) struct Program {
    pub graph_module: GraphModule,
    pub range_constraints: BTreeMap<String, Range>,
    schema_version: Version,
    pub torch_version: String,
    #[serde(default)]
    pub guards_code: Vec<String>,
}

impl Program {
    pub fn parse(text: &[u8]) -> Result<Program> {
        #[derive(Deserialize)]
        struct Versioned {
            schema_version: Version,
        }

        let program = parse::<Program>(text);
        let Version { major, minor } = match &program {
            Ok(program) => program.schema_version,
            Err(error) => parse::<Versioned>(text).map_err(|_| error.clone())?.schema_version,
        };
        if major != MAJOR_VERSION {
            return Err(malformed!(
                "its schema has version {major}.{minor}, and only {MAJOR_VERSION}.x is read; export it again \
                 with a PyTorch that writes that, such as 2.16"
            ));
        }
        program
    }
}

#[derive(Clone, Copy, Deserialize)]
struct Version {
    major: u64,
    minor: u64,
}

/// Bounds are Python integers, which may be wider than any size.
#[derive(Deserialize)]
pub(super) struct Range {
    pub min_val: Option<f64>,
    pub max_val: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct GraphModule {
    pub graph: Graph,
    pub signature: Signature,
}

#[derive(Deserialize)]
pub(super) struct Graph {
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    pub nodes: Vec<Node>,
    pub tensor_values: HashMap<String, TensorMeta>,
    pub sym_int_values: HashMap<String, SymInt>,
}

#[derive(Deserialize)]
pub(super) struct Node {
    pub target: String,
    pub inputs: Vec<NamedArgument>,
    pub outputs: Vec<Argument>,
}

#[derive(Deserialize)]
pub(super) struct NamedArgument {
    pub name: String,
    pub arg: Argument,
}

#[derive(Deserialize)]
pub(super) struct Named {
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct Subgraph {
    pub graph: Graph,
}

/// PyTorch has a union for each kind of argument and of list item. Their tags agree, so this one reads them all.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names)]
pub(super) enum Argument {
    AsNone(IgnoredAny),
    AsName(String),
    AsTensor(Named),
    AsTensors(Vec<Named>),
    AsNestedTensors(Vec<Vec<Named>>),
    AsInt(i64),
    AsInts(Vec<i64>),
    AsIntLists(Vec<Vec<i64>>),
    AsFloat(Float),
    AsFloats(Vec<Float>),
    AsFloatLists(Vec<Vec<Float>>),
    AsBool(bool),
    AsBools(Vec<bool>),
    AsComplex {
        real: Float,
        imag: Float,
    },
    #[serde(alias = "as_operator")]
    AsString(String),
    AsStrings(Vec<String>),
    AsSymInt(Box<Argument>),
    AsSymFloat(Box<Argument>),
    AsSymBool(Box<Argument>),
    AsOptionalTensor(Box<Argument>),
    #[serde(alias = "as_sym_ints", alias = "as_sym_floats", alias = "as_sym_bools")]
    AsOptionalTensors(Vec<Argument>),
    AsScalarType(ScalarType),
    AsMemoryFormat(u8),
    AsLayout(u8),
    AsDevice(IgnoredAny),
    AsGraph(Box<Subgraph>),
    #[serde(alias = "as_string_to_argument")]
    AsCustomObj(IgnoredAny),
}

/// JSON has no infinity or NaN, so PyTorch writes those as strings.
impl Argument {
    pub fn tensors(&self) -> &[Named] {
        match self {
            Argument::AsTensor(tensor) => std::slice::from_ref(tensor),
            Argument::AsTensors(tensors) => tensors,
            _ => &[],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Float(pub f64);

impl<'de> Deserialize<'de> for Float {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Float, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a number")]
        enum Written {
            Number(f64),
            Text(String),
        }

        match Written::deserialize(deserializer)? {
            Written::Number(number) => Ok(Float(number)),
            Written::Text(text) => text.parse().map(Float).map_err(serde::de::Error::custom),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct ScalarType(u8);

impl ScalarType {
    pub fn dtype(self) -> Result<DType> {
        use DType::*;
        let lacking = match self.0 {
            code @ 1..=8 => return Ok([U8, I8, I16, I32, I64, F16, F32, F64][usize::from(code) - 1]),
            code @ 10..=13 => return Ok([C64, C128, Bool, BF16][usize::from(code) - 10]),
            9 => "complex32",
            28 | 34 | 35 => "an unsigned integer wider than 8 bits",
            29..=33 => "float8",
            code => return Err(malformed!("it uses dtype number {code}, which is unknown")),
        };
        Err(malformed!("it uses {lacking}, which foldspar lacks; convert that before exporting"))
    }
}

#[derive(Deserialize)]
pub(super) struct TensorMeta {
    pub dtype: ScalarType,
    pub sizes: Vec<SymInt>,
    pub strides: Vec<SymInt>,
    pub storage_offset: SymInt,
    pub requires_grad: bool,
    pub layout: u8,
}

/// The code of `torch.strided`.
pub(super) const STRIDED: u8 = 7;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SymInt {
    AsInt(i64),
    AsExpr { expr_str: String, hint: Option<Box<SymInt>> },
}

impl SymInt {
    /// The value at export, unless it depends on the values in a tensor.
    pub fn hint(&self) -> Option<i64> {
        match self {
            SymInt::AsInt(value) => Some(*value),
            SymInt::AsExpr { hint, .. } => hint.as_ref()?.hint(),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Signature {
    pub input_specs: Vec<InputSpec>,
    pub output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InputSpec {
    UserInput(IgnoredAny),
    ConstantInput(IgnoredAny),
    Parameter { parameter_name: String },
    Buffer { buffer_name: String, persistent: bool },
    TensorConstant { tensor_constant_name: String },
    CustomObj(IgnoredAny),
    Token(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OutputSpec {
    #[serde(alias = "loss_output", alias = "gradient_to_parameter", alias = "gradient_to_user_input")]
    UserOutput(IgnoredAny),
    #[serde(alias = "parameter_mutation")]
    BufferMutation {
        #[serde(alias = "parameter_name")]
        buffer_name: String,
    },
    UserInputMutation(IgnoredAny),
    Token(IgnoredAny),
}

#[derive(Deserialize)]
pub(super) struct Payloads {
    pub config: HashMap<String, Payload>,
}

#[derive(Deserialize)]
pub(super) struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
    pub tensor_meta: Option<TensorMeta>,
}
