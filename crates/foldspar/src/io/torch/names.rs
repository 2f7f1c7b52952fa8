//! What the Python names in a pickle stand for. None is ever imported or called.

use super::pickle::{Pickle, Value};
use crate::io::elements::Encoding;
use crate::io::{LoadOptions, malformed, quoted};
use crate::{DType, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    /// Called with `(storage, offset, shape, strides, ...)`.
    Tensor,
    /// The same, with the dtype as its seventh argument.
    TypedTensor,
    /// Its first argument is the value, as for a `Parameter` or a `set`.
    Wrapper,
    /// Called with `(function, class, arguments, state)`, for a subclass or a tensor with attributes.
    Subclass,
    /// A dict, filled by its first argument or afterwards.
    Mapping,
    /// Its attributes are its entries.
    Namespace,
    /// Turns text into the bytes that its characters number.
    Latin1,
    NumpyScalar,
    /// Gets `(version, shape, dtype, is_fortran, bytes)` as its state.
    NumpyArray,
    /// Called with `(bytes, dtype, shape, order)`.
    NumpyBuffer,
    /// The class of a storage.
    Storage(Encoding),
    DType(Encoding),
    /// Harmless, but with no form in a state dict.
    Ignored,
}

impl Meaning {
    pub fn is_tensor(self) -> bool {
        use Meaning::*;
        matches!(self, Tensor | TypedTensor | NumpyScalar | NumpyArray | NumpyBuffer)
    }
}

const STORAGES: [(&str, DType); 13] = [
    ("BoolStorage", DType::Bool),
    ("ByteStorage", DType::U8),
    ("CharStorage", DType::I8),
    ("ShortStorage", DType::I16),
    ("IntStorage", DType::I32),
    ("LongStorage", DType::I64),
    ("HalfStorage", DType::F16),
    ("BFloat16Storage", DType::BF16),
    ("FloatStorage", DType::F32),
    ("DoubleStorage", DType::F64),
    ("ComplexFloatStorage", DType::C64),
    ("ComplexDoubleStorage", DType::C128),
    ("UntypedStorage", DType::U8),
];

pub(super) fn meaning((module, name): (&str, &str)) -> Option<Meaning> {
    use Meaning::*;
    Some(match (module, name) {
        ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2") => Tensor,
        ("torch._utils", "_rebuild_tensor_v3") => TypedTensor,
        ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state")
        | ("torch._utils", "_rebuild_device_tensor_from_cpu_tensor")
        | ("torch", "Size")
        | ("torch.torch_version", "TorchVersion")
        | ("builtins" | "__builtin__", "set" | "frozenset" | "list" | "bytes" | "bytearray") => Wrapper,
        ("torch._tensor" | "torch.tensor", "_rebuild_from_type" | "_rebuild_from_type_v2") => Subclass,
        ("collections", "OrderedDict" | "Counter" | "defaultdict") | ("builtins" | "__builtin__", "dict") => {
            Mapping
        }
        ("argparse", "Namespace") | ("types", "SimpleNamespace") => Namespace,
        ("_codecs", "encode") => Latin1,
        ("numpy.core.multiarray" | "numpy._core.multiarray", "scalar") => NumpyScalar,
        ("numpy.core.multiarray" | "numpy._core.multiarray", "_reconstruct") => NumpyArray,
        ("numpy.core.numeric" | "numpy._core.numeric", "_frombuffer") => NumpyBuffer,
        ("numpy", "dtype" | "ndarray")
        | ("torch", "Tensor" | "device")
        | ("torch.nn.parameter", "Parameter")
        | ("builtins" | "__builtin__", "complex" | "int" | "long" | "float" | "range" | "xrange" | "slice")
        | ("pathlib" | "pathlib._local", "PosixPath" | "WindowsPath")
        | ("datetime", "date" | "datetime" | "timedelta" | "timezone") => Ignored,
        ("torch", "uint16") => DType(Encoding::U16),
        ("torch", "uint32") => DType(Encoding::U32),
        ("torch", "uint64") => DType(Encoding::U64),
        ("torch" | "torch.cuda" | "torch.storage", _) => {
            match STORAGES.iter().find(|(class, _)| *class == name) {
                Some(&(_, dtype)) => Storage(Encoding::of(dtype)),
                None => DType(Encoding::of(*crate::DType::ALL.iter().find(|dtype| dtype.name() == name)?)),
            }
        }
        _ => return None,
    })
}

/// Refuses a pickle that needs code of its own, or tensors of a kind that foldspar lacks.
pub(super) fn check(pickle: &Pickle<'_>, options: &LoadOptions) -> Result<()> {
    let is_model = |value: &Value<'_>| match value {
        Value::Object(object) => object.state.is_some_and(|state| pickle.member(state, "_modules").is_some()),
        _ => false,
    };
    let unknown = pickle.values().filter_map(|value| match *value {
        Value::Global(module, name) if meaning((module, name)).is_none() => Some((module, name)),
        _ => None,
    });
    for (module, name) in unknown {
        let global = || quoted(&format!("{module}.{name}"));
        if module == "torch._utils"
            || module == "torch" && (name.starts_with("float") || name.ends_with("Storage"))
        {
            let kinds = "a sparse, quantised, nested or meta tensor, or a dtype that foldspar lacks";
            return Err(malformed!(
                "it needs {}, for {kinds}; save dense tensors of a usual dtype",
                global()
            ));
        }
        let root = pickle.get(pickle.root);
        if is_model(root) || !options.skip_objects && pickle.values().any(is_model) {
            let cure = "in Python, save its weights with `torch.save(model.state_dict(), path)`";
            return Err(malformed!(
                "it holds a whole pickled model, which only its Python code can rebuild; {cure}"
            ));
        }
        if !options.skip_objects {
            let cure = "save tensors and plain values only, or leave such objects out with the option `skip_objects`";
            return Err(malformed!(
                "its pickle asks for {}, and pickled code is never run; {cure}",
                global()
            ));
        }
    }
    Ok(())
}
