//! The types and operations that the library's kernels choose among at run time.

use std::any::TypeId;

use half::{bf16, f16};
use oxshmem_core::{Result, error};

use crate::collectives::{Number, Op};

macro_rules! number_types {
    ($($name:ident: $type:ty $(| $same:ty)?,)+) => {
        /// As `Element` in `combine.hpp`.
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

/// As `RuntimeOp` in `combine.hpp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Combining {
    /// A word of the operation's identities.
    identities: u64,
    number: NumberType,
    /// An [`Op`], with `Sum` for a `WideSum`.
    op: u8,
    wide: bool,
}

/// The order in which a reduction across nodes may combine its values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Within each node, and then as a tree over nodes.
    ByNode,
    /// The same, with each run of consecutive ranks as a node.
    ByRun,
    /// One member after another, since each step rounds.
    FromLeft,
}

impl Combining {
    pub(crate) fn of<T: Number>(op: Op) -> Result<Self> {
        let Some(identity) = T::identity(op) else {
            return Err(error!(InvalidArgument, "{} has no {op:?}", std::any::type_name::<T>()));
        };
        let identity = bytemuck::bytes_of(&identity);
        let word = std::array::from_fn(|byte| identity[byte % identity.len()]);
        let (number, wide) = (NumberType::of::<T>(), op == Op::WideSum);
        let op = if wide { Op::Sum } else { op } as u8;
        Ok(Self { identities: u64::from_ne_bytes(word), number, op, wide })
    }

    /// Whether it is a [`WideSum`](Op::WideSum).
    pub fn is_wide(self) -> bool {
        self.wide
    }

    /// Whether its partial results are twice as long as its values.
    pub(super) fn widens(self) -> bool {
        self.wide && self.number.size() == 2
    }

    pub(super) fn order(self) -> Order {
        use NumberType::{Bf16, F16, F32, F64};
        if self.wide || !matches!(self.number, F16 | Bf16 | F32 | F64) {
            return Order::ByNode;
        }
        if self.op <= Op::Prod as u8 { Order::FromLeft } else { Order::ByRun }
    }

    /// What tells it from other operations on the same type.
    pub(super) fn operation(self) -> (u8, bool) {
        (self.op, self.wide)
    }

    /// Whether `Partial` in `combine.hpp` has it inline.
    pub(super) fn is_common(self) -> bool {
        use NumberType::{Bf16, F16, F32};
        self.op == Op::Or as u8
            || self.op == Op::Sum as u8 && matches!(self.number, F16 | Bf16 | F32)
    }
}
