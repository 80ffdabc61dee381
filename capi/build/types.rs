//! The C types of the typed families, and the sets of them that the tables name.

/// One instance of a family.
#[derive(Clone, Copy)]
pub struct Type {
    /// Its part of a function's name.
    pub name: &'static str,
    pub c: &'static str,
    /// The name of the type that it is another word for, on LP64 Linux, or its own.
    pub base: &'static str,
    pub size: usize,
    /// A `Class` of `src/call.rs`, or `CHAR` for the one that a plain `char` has.
    pub class: &'static str,
}

impl Type {
    /// Its `SHMEMX_` constant, for calls on streams.
    pub fn constant(&self) -> String {
        let bits = 8 * self.size;
        match self.class {
            "REAL" => format!("SHMEMX_{}", self.name.to_uppercase()),
            "SIGNED" => format!("SHMEMX_INT{bits}"),
            "UNSIGNED" => format!("SHMEMX_UINT{bits}"),
            _ => "(CHAR_MIN < 0 ? SHMEMX_INT8 : SHMEMX_UINT8)".into(),
        }
    }

    /// The type that the device header is given for it.
    pub fn element(&self) -> &'static str {
        match (self.name, self.c, self.size) {
            ("half", ..) => "::oxshmem::f16",
            ("bfloat16", ..) => "::oxshmem::bf16",
            (_, "void", 1) => "::oxshmem::u8",
            (_, "void", 2) => "::oxshmem::u16",
            (_, "void", 4) => "::oxshmem::u32",
            (_, "void", 8) => "::oxshmem::u64",
            (_, "void", _) => "::oxshmem::skin::Bits128",
            _ => self.c,
        }
    }
}

const fn plain(name: &'static str, c: &'static str, size: usize, class: &'static str) -> Type {
    Type { name, c, base: name, size, class }
}

const fn alias(name: &'static str, c: &'static str, base: Type) -> Type {
    Type { name, c, ..base }
}

const SCHAR: Type = plain("schar", "signed char", 1, "SIGNED");
const SHORT: Type = plain("short", "short", 2, "SIGNED");
const INT: Type = plain("int", "int", 4, "SIGNED");
const LONG: Type = plain("long", "long", 8, "SIGNED");
const UCHAR: Type = plain("uchar", "unsigned char", 1, "UNSIGNED");
const USHORT: Type = plain("ushort", "unsigned short", 2, "UNSIGNED");
const UINT: Type = plain("uint", "unsigned int", 4, "UNSIGNED");
const ULONG: Type = plain("ulong", "unsigned long", 8, "UNSIGNED");

const TYPES: &[Type] = &[
    plain("float", "float", 4, "REAL"),
    plain("double", "double", 8, "REAL"),
    plain("half", "oxshmem_half_", 2, "REAL"),
    plain("bfloat16", "oxshmem_bfloat16_", 2, "REAL"),
    plain("longdouble", "long double", 16, "REAL"),
    plain("complexf", "float _Complex", 8, "COMPLEX"),
    plain("complexd", "double _Complex", 16, "COMPLEX"),
    plain("char", "char", 1, "CHAR"),
    SCHAR,
    SHORT,
    INT,
    LONG,
    plain("longlong", "long long", 8, "SIGNED"),
    UCHAR,
    USHORT,
    UINT,
    ULONG,
    plain("ulonglong", "unsigned long long", 8, "UNSIGNED"),
    alias("int8", "int8_t", SCHAR),
    alias("int16", "int16_t", SHORT),
    alias("int32", "int32_t", INT),
    alias("int64", "int64_t", LONG),
    alias("uint8", "uint8_t", UCHAR),
    alias("uint16", "uint16_t", USHORT),
    alias("uint32", "uint32_t", UINT),
    alias("uint64", "uint64_t", ULONG),
    alias("size", "size_t", ULONG),
    alias("ptrdiff", "ptrdiff_t", LONG),
    plain("-", "void", 1, "UNSIGNED"),
    plain("mem", "void", 1, "UNSIGNED"),
    plain("8", "void", 1, "UNSIGNED"),
    plain("16", "void", 2, "UNSIGNED"),
    plain("32", "void", 4, "UNSIGNED"),
    plain("64", "void", 8, "UNSIGNED"),
    plain("128", "void", 16, "UNSIGNED"),
];

const SETS: &[(&str, &str)] = &[
    ("real", "float+double+longdouble"),
    ("complex", "complexf+complexd"),
    ("old", "int+long+longlong"),
    ("bitwise_amo", "uint+ulong+ulonglong+int32+int64+uint32+uint64"),
    ("amo", "old+bitwise_amo+size+ptrdiff"),
    ("sync", "short+ushort+amo"),
    ("bitwise", "uchar+ushort+int8+int16+uint8+uint16+bitwise_amo+size"),
    ("rma", "real+char+schar+short+old+bitwise+ptrdiff"),
    ("bytes", "char+schar+uchar+int8+uint8"),
    ("floats", "half+bfloat16+float+double"),
    ("integers", "char+schar+short+old+bitwise+ptrdiff"),
    ("basic", "float+double+char+schar+uchar+short+ushort+old+uint+ulong+ulonglong"),
    ("gpu", "floats+integers"),
    ("sized", "8+16+32+64+128"),
];

/// The types of `names`: sets and types, joined by `+`.
pub fn set(names: &str) -> Vec<Type> {
    let one = |name: &str| match SETS.iter().find(|(set, _)| *set == name) {
        Some((_, members)) => set(members),
        None => {
            vec![*TYPES.iter().find(|ty| ty.name == name).expect("the tables name known types")]
        }
    };
    names.split('+').flat_map(one).collect()
}
