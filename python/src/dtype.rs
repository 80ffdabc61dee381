//! Element types, as NumPy, the buffer protocol, DLPack and the runtime name them.

use std::ffi::CStr;
use std::fmt;

use oxshmem::sys::{Combining, Element, Family, NumberType, Reducer};
use oxshmem::{Op, bf16, f16};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;

use crate::error::exception;

/// Numbered as DLPack's `DLDataTypeCode`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Class {
    Signed = 0,
    Unsigned = 1,
    Float = 2,
    BrainFloat = 4,
    Complex = 5,
    Bool = 6,
}

/// The type of an array's elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DType {
    pub class: Class,
    pub size: usize,
}

/// Each type's name, class, size and format in the buffer protocol.
const TABLE: [(&str, Class, usize, Option<&CStr>); 15] = [
    ("float32", Class::Float, 4, Some(c"f")),
    ("float64", Class::Float, 8, Some(c"d")),
    ("float16", Class::Float, 2, Some(c"e")),
    ("bfloat16", Class::BrainFloat, 2, None),
    ("uint8", Class::Unsigned, 1, Some(c"B")),
    ("uint16", Class::Unsigned, 2, Some(c"H")),
    ("uint32", Class::Unsigned, 4, Some(c"I")),
    ("uint64", Class::Unsigned, 8, Some(c"L")),
    ("int8", Class::Signed, 1, Some(c"b")),
    ("int16", Class::Signed, 2, Some(c"h")),
    ("int32", Class::Signed, 4, Some(c"i")),
    ("int64", Class::Signed, 8, Some(c"l")),
    ("complex64", Class::Complex, 8, Some(c"Zf")),
    ("complex128", Class::Complex, 16, Some(c"Zd")),
    ("bool", Class::Bool, 1, Some(c"?")),
];

/// A reduction, for the host and for kernels.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub host: Reducer,
    pub kernel: Combining,
    /// The size of the numbers that it combines: half of a complex element.
    pub size: usize,
}

impl DType {
    pub fn names() -> impl Iterator<Item = &'static str> {
        TABLE.iter().map(|row| row.0)
    }

    pub fn named(name: &str) -> PyResult<Self> {
        let row = TABLE.iter().find(|row| row.0 == name);
        row.map(|&(_, class, size, _)| Self { class, size }).ok_or_else(|| {
            let known = Vec::from_iter(Self::names()).join(", ");
            PyTypeError::new_err(format!("the dtype {name} is none of: {known}"))
        })
    }

    pub fn of_dlpack(code: u8, size: usize) -> Option<Self> {
        let row = TABLE.iter().find(|row| (row.1 as u8, row.2) == (code, size));
        row.map(|row| Self { class: row.1, size })
    }

    pub fn of_format(format: &[u8], size: usize) -> Option<Self> {
        let plain = if let [b'@' | b'=' | b'<', rest @ ..] = format { rest } else { format };
        let class = match plain {
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Class::Signed,
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N'] => Class::Unsigned,
            [b'e' | b'f' | b'd'] => Class::Float,
            [b'Z', b'f' | b'd'] => Class::Complex,
            [b'?'] => Class::Bool,
            _ => return None,
        };
        Self::of_dlpack(class as u8, size)
    }

    fn row(self) -> &'static (&'static str, Class, usize, Option<&'static CStr>) {
        let row = TABLE.iter().find(|row| (row.1, row.2) == (self.class, self.size));
        row.expect("every type comes from the table")
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn format(self) -> Option<&'static CStr> {
        self.row().3
    }

    pub fn is_integer(self) -> bool {
        matches!(self.class, Class::Signed | Class::Unsigned)
    }

    /// What the members of a collective compare.
    pub fn element(self) -> Element {
        let family = match self.class {
            Class::Signed => Family::Signed,
            Class::Unsigned | Class::Bool => Family::Unsigned,
            Class::Float => Family::Float,
            Class::BrainFloat => Family::BrainFloat,
            Class::Complex => Family::Complex,
        };
        Element::number(family, self.size)
    }

    /// The kernels' type for this, or for each half of it.
    pub fn number(self) -> NumberType {
        use NumberType::*;
        let width = self.size.trailing_zeros() as usize;
        match self.class {
            Class::Signed => [I8, I16, I32, I64][width],
            Class::Unsigned | Class::Bool => [U8, U16, U32, U64][width],
            Class::Float => [F16, F32, F64][width - 1],
            Class::BrainFloat => Bf16,
            Class::Complex => [F32, F64][width - 3],
        }
    }

    pub fn reduction(self, op: Op) -> PyResult<Reduction> {
        let is_bitwise = matches!(op, Op::And | Op::Or | Op::Xor);
        let op = match (self.class, op) {
            (Class::Bool, Op::Sum | Op::WideSum) => Op::Max,
            (Class::Signed | Class::Unsigned, Op::WideSum) => Op::Sum,
            (Class::Bool, Op::Prod) => Op::Min,
            (Class::Bool | Class::Signed | Class::Unsigned, _)
            | (Class::Complex, Op::Sum | Op::WideSum) => op,
            (Class::Float | Class::BrainFloat, _) if !is_bitwise => op,
            _ => {
                let op = format!("{op:?}").to_lowercase();
                return Err(PyTypeError::new_err(format!("{self} has no reduction by {op}")));
            }
        };
        let number = self.number();
        let host = match number {
            NumberType::I8 => Reducer::of::<i8>(op),
            NumberType::U8 => Reducer::of::<u8>(op),
            NumberType::I16 => Reducer::of::<i16>(op),
            NumberType::U16 => Reducer::of::<u16>(op),
            NumberType::I32 => Reducer::of::<i32>(op),
            NumberType::U32 => Reducer::of::<u32>(op),
            NumberType::I64 => Reducer::of::<i64>(op),
            NumberType::U64 => Reducer::of::<u64>(op),
            NumberType::F16 => Reducer::of::<f16>(op),
            NumberType::Bf16 => Reducer::of::<bf16>(op),
            NumberType::F32 => Reducer::of::<f32>(op),
            NumberType::F64 => Reducer::of::<f64>(op),
        };
        let (host, kernel) = (host.map_err(exception)?, number.with(op).map_err(exception)?);
        Ok(Reduction { host, kernel, size: number.size() })
    }

    /// A Python number as an element, in the low bits.
    pub fn encode(self, value: &Bound<'_, PyAny>) -> PyResult<u64> {
        let bits = 8 * self.size as u32;
        let too_large = || PyOverflowError::new_err(format!("{value} does not fit in {self}"));
        Ok(match (self.class, self.size) {
            (Class::Signed, _) => {
                let number: i64 = value.extract()?;
                let fits = matches!(number >> (bits - 1), 0 | -1);
                fits.then_some(number as u64 & u64::MAX >> (64 - bits)).ok_or_else(too_large)?
            }
            (Class::Unsigned, _) => {
                let number: u64 = value.extract()?;
                (number >> (bits - 1) <= 1).then_some(number).ok_or_else(too_large)?
            }
            (Class::Bool, _) => value.is_truthy()?.into(),
            (Class::BrainFloat, _) => bf16::from_f64(value.extract()?).to_bits().into(),
            (Class::Float, 2) => f16::from_f64(value.extract()?).to_bits().into(),
            (Class::Float, 4) => (value.extract::<f64>()? as f32).to_bits().into(),
            (Class::Float, _) => value.extract::<f64>()?.to_bits(),
            (Class::Complex, _) => {
                return Err(PyTypeError::new_err(format!("give an array of {self}, not a number")));
            }
        })
    }

    /// The Python number for the word of an atomic.
    pub fn decode(self, py: Python<'_>, bits: u64) -> PyResult<Py<PyAny>> {
        use pyo3::IntoPyObjectExt;
        match (self.class, self.size) {
            (Class::Signed, 4) => (bits as i32).into_py_any(py),
            (Class::Signed, _) => (bits as i64).into_py_any(py),
            (Class::Float, 4) => f32::from_bits(bits as u32).into_py_any(py),
            (Class::Float, _) => f64::from_bits(bits).into_py_any(py),
            _ => bits.into_py_any(py),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
