//! Small values, to and from terms. No reader here trusts a term's size or shape.

use foldspar::{Complex64, DType, Device, Error, MAX_RANK, MemoryFormat, Result, Scalar, Shape};
use rustler::types::tuple::{get_tuple, make_tuple};
use rustler::{Atom, Binary, Encoder, Env, Term, TermType};

rustler::atoms! { nan, infinity, neg_infinity, re, im, reference = "ref" }

const MAX_TEXT_BYTES: usize = 4096;

const FORMATS: [(&str, MemoryFormat); 3] = [
    ("contiguous", MemoryFormat::Contiguous),
    ("channels_last", MemoryFormat::ChannelsLast),
    ("channels_last_3d", MemoryFormat::ChannelsLast3d),
];

/// `name` is never a user's, so the table of atoms cannot fill.
pub fn atom<'a>(env: Env<'a>, name: &str) -> Term<'a> {
    Atom::from_str(env, name).expect("the name is short").to_term(env)
}

pub fn map<'a>(env: Env<'a>, fields: &[(&str, Term<'a>)]) -> Term<'a> {
    let (keys, values): (Vec<_>, Vec<_>) = fields.iter().map(|&(key, value)| (atom(env, key), value)).unzip();
    Term::map_from_term_arrays(env, &keys, &values).expect("the keys differ")
}

pub fn structure<'a>(env: Env<'a>, module: &str, fields: &[(&str, Term<'a>)]) -> Term<'a> {
    map(env, &[&[("__struct__", atom(env, module))], fields].concat())
}

pub fn tuple<'a>(env: Env<'a>, items: impl IntoIterator<Item: Encoder>) -> Term<'a> {
    make_tuple(env, &items.into_iter().map(|item| item.encode(env)).collect::<Vec<_>>())
}

/// The error for a `term` that is not what is `wanted`.
pub fn mismatch(term: Term<'_>, wanted: &str) -> Error {
    let got = match term.get_type() {
        TermType::Atom => format!(":{}", term.atom_to_string().unwrap_or_default()),
        TermType::Integer => {
            term.decode::<i64>().map_or("an integer past 64 bits".into(), |it| it.to_string())
        }
        TermType::Map if term.map_get(reference()).is_ok() => {
            "a struct of another kind, or from another VM".into()
        }
        other => format!("a {other:?}").to_lowercase(),
    };
    Error::value("", format!("got {got}; it must be {wanted}"))
}

/// The items of a proper list of at `most` so many.
pub fn list(term: Term<'_>, most: usize) -> Result<Vec<Term<'_>>> {
    let (mut items, mut rest) = (Vec::new(), term);
    while let Ok((item, tail)) = rest.list_get_cell() {
        if items.len() == most {
            return Err(Error::value("", format!("got a list of over {most} items, which is the limit")));
        }
        items.push(item);
        rest = tail;
    }
    if rest.is_empty_list() { Ok(items) } else { Err(mismatch(term, "a proper list")) }
}

/// [`list`], or the items of a tuple.
pub fn items(term: Term<'_>, most: usize) -> Result<Vec<Term<'_>>> {
    match get_tuple(term) {
        Ok(items) if items.len() <= most => Ok(items),
        Ok(_) => Err(Error::value("", format!("got a tuple of over {most} items, which is the limit"))),
        Err(_) => list(term, most),
    }
}

/// Refuses `terms` whose lists and tuples have over `most` items in all. One list may stand in many places.
pub fn check_total<'a>(terms: impl IntoIterator<Item = Term<'a>>, most: usize) -> Result<()> {
    let len =
        |term: Term<'_>| term.list_length().or_else(|_| get_tuple(term).map(|it| it.len())).unwrap_or(0);
    let left = terms.into_iter().try_fold(most, |left, term| left.checked_sub(len(term)));
    left.map(drop)
        .ok_or_else(|| Error::value("", format!("got lists of over {most} items in all, which is the limit")))
}

pub fn read<'a, T: rustler::Decoder<'a>>(term: Term<'a>, wanted: &str) -> Result<T> {
    term.decode().map_err(|_| mismatch(term, wanted))
}

pub fn count(term: Term<'_>) -> Result<usize> {
    read(term, "an integer, 0 or more")
}

pub fn flag(term: Term<'_>) -> Result<bool> {
    read(term, "true or false")
}

pub fn shape(term: Term<'_>) -> Result<Shape> {
    items(term, MAX_RANK)?.into_iter().map(count).collect()
}

/// An atom's name, or a short string.
pub fn text(term: Term<'_>) -> Result<String> {
    let string = || {
        let bytes = Binary::from_term(term).ok().filter(|bytes| bytes.len() <= MAX_TEXT_BYTES)?;
        String::from_utf8(bytes.to_vec()).ok()
    };
    let wanted = || mismatch(term, &format!("an atom, or a string of up to {MAX_TEXT_BYTES} bytes"));
    term.atom_to_string().ok().or_else(string).ok_or_else(wanted)
}

/// The pairs of a keyword list, or of a list whose keys are strings.
pub fn pairs(term: Term<'_>, most: usize) -> Result<Vec<(String, Term<'_>)>> {
    let pair = |item| read::<(Term<'_>, Term<'_>)>(item, "a name and a value");
    list(term, most)?
        .into_iter()
        .map(|item| pair(item).and_then(|(key, value)| Ok((text(key)?, value))))
        .collect()
}

/// `base`, changed by `set` for each pair of a keyword list whose keys Elixir has checked.
pub fn options<'a, T>(term: Term<'a>, base: T, set: impl Fn(T, &str, Term<'a>) -> Result<T>) -> Result<T> {
    pairs(term, 64)?.into_iter().try_fold(base, |options, (key, value)| {
        set(options, &key, value)
            .map_err(|error| Error::value("", format!("option :{key}: {}", error.message())))
    })
}

pub fn unknown_option() -> Error {
    Error::value("", "there is no such option")
}

pub fn dtype_named(name: &str) -> Option<DType> {
    DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
}

pub fn dtype(term: Term<'_>) -> Result<DType> {
    term.atom_to_string().ok().and_then(|name| dtype_named(&name)).ok_or_else(|| {
        let names: Vec<String> = DType::ALL.iter().map(|dtype| format!(":{dtype}")).collect();
        mismatch(term, &format!("a dtype: {}", names.join(", ")))
    })
}

pub fn format_named(name: &str) -> Option<MemoryFormat> {
    FORMATS.iter().find(|(known, _)| *known == name).map(|&(_, format)| format)
}

pub fn format_term(env: Env<'_>, format: MemoryFormat) -> Term<'_> {
    atom(env, FORMATS.iter().find(|(_, known)| *known == format).map_or("other", |(name, _)| name))
}

/// `:cpu`, `:gpu`, `{:cuda, 1}`, `"cuda:1"` or `:auto`.
pub fn device(term: Term<'_>) -> Result<Device> {
    let name = match term.decode::<(Term<'_>, usize)>() {
        Ok((kind, index)) => text(kind).map(|kind| format!("{kind}:{index}")),
        Err(_) => text(term),
    };
    device_named(&name.map_err(|_| mismatch(term, "a device, such as :cpu or {:gpu, 0}"))?)
}

pub fn device_named(name: &str) -> Result<Device> {
    if name == "auto" { foldspar::find_device(name) } else { name.parse() }
}

pub fn device_term(env: Env<'_>, device: Device) -> Term<'_> {
    match device {
        Device::Gpu(index) => (atom(env, "gpu"), index).encode(env),
        Device::Cuda(index) => (atom(env, "cuda"), index).encode(env),
        other => atom(env, &other.to_string()),
    }
}

/// The VM's floats are all finite, so the others are atoms.
fn real(term: Term<'_>) -> Option<f64> {
    let special = |name: Atom| {
        let values = [(nan(), f64::NAN), (infinity(), f64::INFINITY), (neg_infinity(), f64::NEG_INFINITY)];
        values.into_iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    };
    term.decode::<f64>().ok().or_else(|| special(term.decode().ok()?))
}

pub fn number(term: Term<'_>) -> Option<Scalar> {
    let part = |name| real(term.map_get(name).ok()?);
    let complex = || Some(Scalar::Complex(Complex64::new(part(re())?, part(im())?)));
    let whole = term.decode().map(Scalar::Int).or_else(|_| term.decode().map(Scalar::Bool));
    whole.ok().or_else(|| real(term).map(Scalar::Float)).or_else(complex)
}

pub fn number_term(env: Env<'_>, number: Scalar) -> Term<'_> {
    match number {
        Scalar::Bool(value) => value.encode(env),
        Scalar::Int(value) => value.encode(env),
        Scalar::Float(value) if value.is_finite() => value.encode(env),
        Scalar::Float(value) if value.is_nan() => nan().encode(env),
        Scalar::Float(value) => if value > 0.0 { infinity() } else { neg_infinity() }.encode(env),
        other => {
            let Complex64 { re, im } = other.to();
            let [re, im] = [re, im].map(|part| number_term(env, Scalar::Float(part)));
            structure(env, "Elixir.Foldspar.Complex", &[("re", re), ("im", im)])
        }
    }
}
