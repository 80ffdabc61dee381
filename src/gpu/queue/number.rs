//! The types and operations that the kernels of `stream.hip` choose among at run time.

use std::any::TypeId;

use half::{bf16, f16};
use oxshmem_core::{Result, error};

use crate::collectives::{Number, Op};

macro_rules! number_types {
    ($($name:ident: $type:ty $(| $same:ty)?,)+) => {
        /// As `Element` in `stream.hip`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        #[allow(missing_docs, reason = "the names say it")]
        pub enum NumberType { $($name,)+ }

        impl NumberType {
            /// All, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            pub(crate) fn of<T: Number>() -> Self {
                let id = TypeId::of::<T>();
                $(if id == TypeId::of::<$type>() $(|| id == TypeId::of::<$same>())? {
                    return Self::$name;
                })+
                unreachable!("`Number` is sealed")
            }

            /// The bytes of one.
            pub fn size(self) -> usize {
                match self { $(Self::$name => size_of::<$type>(),)+ }
            }

            /// The operation `op` on this type, if it has that.
            pub fn with(self, op: Op) -> Result<Combining> {
                match self { $(Self::$name => Combining::of::<$type>(op),)+ }
            }
        }
    };
}

number_types! {
    I8: i8, U8: u8, I16: i16, U16: u16, I32: i32, U32: u32, I64: i64 | isize, U64: u64 | usize,
    F16: f16, Bf16: bf16, F32: f32, F64: f64,
}

/// As `RuntimeOp` in `stream.hip`: a word of the operation's identities, the type and the operation.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Combining(u64, NumberType, u8);

impl Combining {
    pub(crate) fn of<T: Number>(op: Op) -> Result<Self> {
        if op == Op::WideSum {
            return Err(error!(
                InvalidArgument,
                "streams have no WideSum: use Sum, or the team's call on the host"
            ));
        }
        let Some(identity) = T::identity(op) else {
            return Err(error!(InvalidArgument, "{} has no {op:?}", std::any::type_name::<T>()));
        };
        let identity = bytemuck::bytes_of(&identity);
        let word = std::array::from_fn(|byte| identity[byte % identity.len()]);
        Ok(Self(u64::from_ne_bytes(word), NumberType::of::<T>(), op as u8))
    }
}
