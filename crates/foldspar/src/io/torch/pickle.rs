//! Reads a pickle as data. Where Python would import a name or call it, this only writes down that it was asked.

use std::collections::HashMap;

use crate::Result;
use crate::io::bytes::Cursor;
use crate::io::{MAX_HEADER, malformed, quoted};

const MAX_INSTRUCTIONS: usize = 10_000_000;
const WHAT: &str = "the pickle";

/// A value's place in its [`Pickle`]. Values refer to each other by these, so that neither a cycle nor a deep
/// chain of them is any trouble to hold or to drop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id(u32);

pub(super) enum Value<'a> {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// A list, tuple or set.
    List(Vec<Id>),
    Dict(Vec<(Id, Id)>),
    /// A module, and a name in it.
    Global(&'a str, &'a str),
    Object(Box<Object>),
    /// Refers to something outside the pickle, as PyTorch does to a storage.
    Persistent(Id),
}

/// The result of a call that was never made, and what was done to it afterwards.
pub(super) struct Object {
    pub callee: Id,
    pub args: Id,
    pub state: Option<Id>,
    pub items: Vec<Id>,
    pub entries: Vec<(Id, Id)>,
}

pub(super) struct Pickle<'a> {
    values: Vec<Value<'a>>,
    pub root: Id,
    /// In bytes.
    pub len: usize,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle of protocol 2 to 5, and leaves `cursor` after it.
    pub fn parse(cursor: &mut Cursor<'a>) -> Result<Pickle<'a>> {
        let (start, mut machine) = (cursor.position, Machine::default());
        for _ in 0..MAX_INSTRUCTIONS {
            if cursor.position - start > MAX_HEADER {
                return Err(malformed!("{WHAT} is longer than the limit of {MAX_HEADER} bytes"));
            }
            match cursor.take(1, WHAT)?[0] {
                b'.' => {
                    return Ok(Pickle {
                        root: machine.pop()?,
                        values: machine.values,
                        len: cursor.position - start,
                    });
                }
                code => machine.step(code, cursor)?,
            }
        }
        Err(malformed!("{WHAT} has more than the limit of {MAX_INSTRUCTIONS} instructions"))
    }

    pub fn get(&self, id: Id) -> &Value<'a> {
        &self.values[id.0 as usize]
    }

    pub fn values(&self) -> impl Iterator<Item = &Value<'a>> {
        self.values.iter()
    }

    pub fn text(&self, id: Id) -> Option<&'a str> {
        if let Value::Text(text) = self.get(id) { Some(text) } else { None }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Value::Int(number) = *self.get(id) { number.try_into().ok() } else { None }
    }

    pub fn list(&self, id: Id) -> Option<&[Id]> {
        if let Value::List(items) = self.get(id) { Some(items) } else { None }
    }

    pub fn global(&self, id: Id) -> Option<(&'a str, &'a str)> {
        if let Value::Global(module, name) = *self.get(id) { Some((module, name)) } else { None }
    }

    /// The value under `key`, if `id` is a dict with that among its first 64. The bound keeps a file from making
    /// many searches of one large dict.
    pub fn member(&self, id: Id, key: &str) -> Option<&Value<'a>> {
        let Value::Dict(entries) = self.get(id) else { return None };
        entries
            .iter()
            .take(64)
            .find(|(name, _)| self.text(*name) == Some(key))
            .map(|&(_, value)| self.get(value))
    }
}

#[derive(Default)]
struct Machine<'a> {
    values: Vec<Value<'a>>,
    stack: Vec<Id>,
    /// The height of the stack at each open MARK.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

fn misused() -> crate::Error {
    malformed!("corrupt: an instruction of {WHAT} lacks its operands, or has the wrong ones")
}

impl<'a> Machine<'a> {
    /// Follows one instruction. The comments give their names in Python's `pickletools`.
    fn step(&mut self, code: u8, cursor: &mut Cursor<'a>) -> Result<()> {
        match code {
            0x80 => match cursor.number(1, WHAT)? {
                2..=5 => {} // PROTO
                other => return Err(malformed!("{WHAT} has protocol {other}; 2 to 5 are read")),
            },
            0x95 => _ = cursor.take(8, WHAT)?,         // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' => _ = self.pop()?,                   // POP
            b'1' => _ = self.pop_marked()?,            // POP_MARK
            b'2' => self.stack.push(self.top()?),      // DUP
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' => _ = self.memo.insert(cursor.size(1, WHAT)?, self.top()?),
            b'r' => _ = self.memo.insert(cursor.size(4, WHAT)?, self.top()?),
            0x94 => _ = self.memo.insert(self.memo.len(), self.top()?),
            // BINGET, LONG_BINGET
            b'h' => self.recall(cursor.size(1, WHAT)?)?,
            b'j' => self.recall(cursor.size(4, WHAT)?)?,
            // APPEND; APPENDS and ADDITEMS; SETITEM; SETITEMS
            b'a' => self.pop_many(1).and_then(|items| self.append(items))?,
            b'e' | 0x90 => self.pop_marked().and_then(|items| self.append(items))?,
            b's' => self.pop_many(2).and_then(|items| self.set_items(&items))?,
            b'u' => self.pop_marked().and_then(|items| self.set_items(&items))?,
            b'b' => match (self.pop()?, self.top_mut()?) {
                (state, Value::Object(object)) => object.state = Some(state), // BUILD
                _ => return Err(misused()),
            },
            _ => {
                let value = self.make(code, cursor)?;
                self.stack.push(Id(self.values.len() as u32));
                self.values.push(value);
            }
        }
        Ok(())
    }

    /// Follows an instruction that makes a value.
    fn make(&mut self, code: u8, cursor: &mut Cursor<'a>) -> Result<Value<'a>> {
        Ok(match code {
            b'N' => Value::None,
            0x88 | 0x89 => Value::Bool(code == 0x88),
            // BININT1, BININT2, BININT, LONG1, LONG4, BINFLOAT
            b'K' => Value::Int(cursor.number(1, WHAT)?.into()),
            b'M' => Value::Int(cursor.number(2, WHAT)?.into()),
            b'J' => integer(cursor.take(4, WHAT)?),
            0x8a => integer(counted(cursor, 1)?),
            0x8b => integer(counted(cursor, 4)?),
            b'G' => Value::Float(f64::from_bits(cursor.number(8, WHAT)?.swap_bytes())),
            // Python 3's strings and Python 2's, by the width of their length
            0x8c | b'U' => text(counted(cursor, 1)?),
            b'X' | b'T' => text(counted(cursor, 4)?),
            0x8d => text(counted(cursor, 8)?),
            // SHORT_BINBYTES, BINBYTES, BINBYTES8 and BYTEARRAY8
            b'C' => Value::Bytes(counted(cursor, 1)?),
            b'B' => Value::Bytes(counted(cursor, 4)?),
            0x8e | 0x96 => Value::Bytes(counted(cursor, 8)?),
            // EMPTY_TUPLE, EMPTY_LIST and EMPTY_SET; TUPLE1 to TUPLE3; TUPLE, LIST and FROZENSET; EMPTY_DICT
            b')' | b']' | 0x8f => Value::List(Vec::new()),
            0x85..=0x87 => Value::List(self.pop_many(usize::from(code - 0x84))?),
            b't' | b'l' | 0x91 => Value::List(self.pop_marked()?),
            b'}' => Value::Dict(Vec::new()),
            // GLOBAL, STACK_GLOBAL
            b'c' => Value::Global(line(cursor)?, line(cursor)?),
            0x93 => match [self.pop()?, self.pop()?].map(|id| &self.values[id.0 as usize]) {
                [Value::Text(name), Value::Text(module)] => Value::Global(module, name),
                _ => return Err(misused()),
            },
            // REDUCE, NEWOBJ, and NEWOBJ_EX with its keyword arguments
            b'R' | 0x81 | 0x92 => {
                let call = self.pop_many(if code == 0x92 { 3 } else { 2 })?;
                let (items, entries) = Default::default();
                Value::Object(Box::new(Object {
                    callee: call[0],
                    args: call[1],
                    state: None,
                    items,
                    entries,
                }))
            }
            b'Q' => Value::Persistent(self.pop()?), // BINPERSID
            _ => {
                let at = cursor.position - 1;
                return Err(malformed!(
                    "corrupt, or older than protocol 2: {WHAT} has instruction {code:#04x} at byte {at}"
                ));
            }
        })
    }

    fn recall(&mut self, key: usize) -> Result<()> {
        self.stack.push(*self.memo.get(&key).ok_or_else(misused)?);
        Ok(())
    }

    fn append(&mut self, new: Vec<Id>) -> Result<()> {
        match self.top_mut()? {
            Value::List(items) => items.extend(new),
            Value::Object(object) => object.items.extend(new),
            _ => return Err(misused()),
        }
        Ok(())
    }

    fn set_items(&mut self, flat: &[Id]) -> Result<()> {
        let (pairs, []) = flat.as_chunks() else { return Err(misused()) };
        let new = pairs.iter().map(|&[key, value]| (key, value));
        match self.top_mut()? {
            Value::Dict(entries) => entries.extend(new),
            Value::Object(object) => object.entries.extend(new),
            _ => return Err(misused()),
        }
        Ok(())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(misused)
    }

    fn top_mut(&mut self) -> Result<&mut Value<'a>> {
        self.top().map(|id| &mut self.values[id.0 as usize])
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(misused)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(misused)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(misused)?)
    }
}

/// Bytes that follow their count, which has `width` bytes.
fn counted<'a>(cursor: &mut Cursor<'a>, width: usize) -> Result<&'a [u8]> {
    let len = cursor.size(width, WHAT)?;
    cursor.take(len, WHAT)
}

fn line<'a>(cursor: &mut Cursor<'a>) -> Result<&'a str> {
    let len = cursor.rest().iter().take_while(|&&byte| byte != b'\n').count();
    let name = &cursor.take(len + 1, WHAT)?[..len];
    str::from_utf8(name)
        .map_err(|_| malformed!("corrupt: {WHAT} names {}", quoted(&String::from_utf8_lossy(name))))
}

/// Python 2 kept binary data in its strings.
fn text(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text)
}

/// Little-endian two's complement. One too long for 128 bits stays bytes.
fn integer(bytes: &[u8]) -> Value<'_> {
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    match bytes.len() {
        0..=16 => Value::Int(bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i128::from(byte))),
        _ => Value::Bytes(bytes),
    }
}
