//! Tags: the name and the arguments of a collective call, which its members compare.
//!
//! PEs that make different calls then get an error that describes both, and not a hang or wrong
//! data.

use std::fmt;

use oxshmem_core::segment::{Addr, MemoryKind};

use super::Element;
use super::reducer::Signature;

macro_rules! calls {
    ($($name:ident => |$a:pat_param, $b:pat_param| ($($text:tt)+),)+) => {
        /// A collective call.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each one's text stands beside it")]
        pub enum CallKind { $($name,)+ }

        fn describe(call: u16, a: u64, b: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            $(if call == CallKind::$name as u16 {
                let ($a, $b) = (a, b);
                return write!(f, $($text)+);
            })+
            f.write_str("an unknown call")
        }
    };
}

calls! {
    Join => |heap, per_node| ("the job's start with a heap size of {heap} and OXSHMEM_PES_PER_NODE of {per_node} (0 is unset)"),
    Finish => |_, _| ("the job's end"),
    Barrier => |_, _| ("a barrier"),
    Refusal => |_, _| ("a call that it refuses"),
    Explanation => |_, _| ("a call that a PE has refused"),
    SplitStrided => |ranks, stride| ("a split with start {}, stride {} and size {}", ranks >> 32, stride as i64, ranks as u32),
    Split2d => |width, _| ("a 2-D split into rows of {width}"),
    Split => |_, _| ("a split by colour and key"),
    NumberTeam => |wanted, _| ("the numbering of a team with {wanted} (0 is any number)"),
    Broadcast => |bytes, root| ("a broadcast of {bytes} bytes from root {root}"),
    Fcollect => |bytes, _| ("an fcollect of {bytes} bytes a PE"),
    Collect => |_, _| ("a collect"),
    Alltoall => |bytes, _| ("an alltoall of {bytes} bytes a pair"),
    AlltoallStrided => |count, element| ("a strided alltoall of {count} elements of {element} bytes a pair"),
    Alltoallv => |_, _| ("an alltoallv"),
    Gather => |root, _| ("a gather to root {root}"),
    Scatter => |root, _| ("a scatter from root {root}"),
    Reduce => |count, how| ("a reduction of {count} elements by {}", Signature(how)),
    ReduceScatter => |count, how| ("a reduce-scatter of {count} elements a PE by {}", Signature(how)),
    InclusiveScan => |count, how| ("an inclusive scan of {count} elements by {}", Signature(how)),
    ExclusiveScan => |count, how| ("an exclusive scan of {count} elements by {}", Signature(how)),
    OpenHeap => |_, _| ("the opening of a heap"),
    GrowHeap => |bytes, _| ("the heap's growth by {bytes} bytes"),
    Announce => |segment, _| ("the announcement of segment {segment}"),
    Alloc => |bytes, align| ("an allocation of {bytes} bytes aligned to {align}"),
    Initialize => |addr, _| ("the initialization of the atomic at {}", Addr(addr)),
    Channel => |bytes, _| ("the making of a channel for items of {bytes} bytes"),
    SliceChannel => |bytes, align| ("the making of a channel for slices of {bytes}-byte elements aligned to {align}"),
    ChannelMemory => |addr, _| ("the making of a channel at {}", Addr(addr)),
    Resize => |bytes, addr| ("a resize to {bytes} bytes of the allocation at {}", Addr(addr)),
    Free => |_, addr| ("a free of the allocation at {}", Addr(addr)),
    Adopt => |bytes, wish| ("the registration of a symmetric buffer of {bytes} bytes, preferably at {}", Addr(wish)),
    Disown => |_, addr| ("the end of the symmetric buffer at {}", Addr(addr)),
    Exclusive => |first, _| ("an exclusive phase on allocations that begin with {}", Addr(first)),
    Subdomain => |addr, _| ("the making of a subdomain at {}", Addr(addr)),
    ExclusiveEnd => |_, _| ("the end of an exclusive phase"),
}

/// A call and the two of its arguments that all PEs must agree on. The first word has 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub [u64; 3]);

const ON_GPU: u64 = 1 << 16;
/// Where the [`Element`] lies in the first word.
const ELEMENT_SHIFT: u32 = 24;

impl Tag {
    /// The tag of `call`.
    #[inline]
    pub const fn new(call: CallKind, a: u64, b: u64) -> Self {
        Self([call as u64, a, b])
    }

    /// The same call on this kind of memory.
    #[inline]
    #[must_use]
    pub fn on(mut self, kind: MemoryKind) -> Self {
        self.0[0] |= if kind == MemoryKind::Gpu { ON_GPU } else { 0 };
        self
    }

    /// The same call on elements of this type.
    #[inline(always)]
    pub(super) fn of(mut self, element: Element) -> Self {
        self.0[0] |= u64::from(element.0) << ELEMENT_SHIFT;
        self
    }

    pub(super) fn element(self) -> Element {
        Element((self.0[0] >> ELEMENT_SHIFT) as u8)
    }

    /// Whether members with these tags are in one call.
    pub(super) fn goes_with(self, other: Self) -> bool {
        match (self.element(), other.element()) {
            (Element::DATA, element) => self.of(element) == other,
            (element, Element::DATA) => self == other.of(element),
            _ => self == other,
        }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [call, a, b] = self.0;
        describe(call as u16, a, b, f)?;
        f.write_str(if call & ON_GPU == 0 { "" } else { " on the GPU heap" })?;
        match self.element() {
            Element::DATA => Ok(()),
            element => write!(f, " (as {element})"),
        }
    }
}
