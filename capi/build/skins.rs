//! Turns `skins.txt` into the inline functions of `<rocshmem/rocshmem.hpp>` and `<nvshmem.h>`.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use crate::prototype::{Prototype, parameters, split, typed};
use crate::types::{self, Type};

#[derive(Clone, Copy, PartialEq)]
enum Library {
    Rocshmem,
    Nvshmem,
}
use Library::{Nvshmem, Rocshmem};

/// Who makes a call.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Host,
    Thread,
    HostAndThread,
    Wave,
    Block,
    Stream,
}

/// Headers that programs name besides the main ones, to which they lead here.
const FORWARDS: [(&str, &str); 2] = [
    (
        "nvshmem.h",
        "nvshmemx.h nvshmem_host.h host/nvshmem_api.h host/nvshmemx_api.h host/nvshmem_coll_api.h \
         host/nvshmemx_coll_api.h device/nvshmem_defines.h device/nvshmemx_defines.h \
         device/nvshmem_coll_defines.cuh device/nvshmemx_coll_defines.cuh \
         device_host/nvshmem_common.cuh device_host/nvshmem_types.h c_api/nvshmem_api.h \
         c_api/nvshmemx_api.h c_api/nvshmem_coll_api.h c_api/nvshmemx_coll_api.h c_api/nvshmem_types.h",
    ),
    (
        "rocshmem/rocshmem.hpp",
        "rocshmem/rocshmem_config.h rocshmem/rocshmem_common.hpp rocshmem/rocshmem_device.hpp \
         rocshmem/rocshmem_TILE.hpp rocshmem/rocshmem_TILE_impl.hpp",
    ),
];

/// One function to define.
struct Function<'a> {
    prototype: &'a Prototype<'a>,
    /// The family's indented lines.
    lines: &'a [(&'a str, &'a str)],
    library: Library,
    ty: Type,
    op: &'a str,
    form: Form,
    /// Whether it is the variant with a context or a queue pair.
    variant: bool,
    extension: bool,
}

/// `text` with those identifiers replaced that `with` knows.
fn replace_words(text: &str, with: impl Fn(&str) -> Option<String>) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_$".contains(c);
    let replace = |piece: &str| {
        let word = piece.trim_end_matches(|c| !is_word(c));
        with(word).map_or(piece.into(), |new| new + &piece[word.len()..])
    };
    text.split_inclusive(|c| !is_word(c)).map(replace).collect()
}

impl Function<'_> {
    fn with_op(&self, text: &str) -> String {
        let (upper, at) = (self.op.to_uppercase(), self.op.len().min(1));
        let capital = format!("{}{}", &upper[..at], &self.op[at..]);
        text.replace("{op}", self.op).replace("{Op}", &capital).replace("{OP}", &upper)
    }

    fn name(&self) -> String {
        let mut stem = self.with_op(self.prototype.name);
        if let Some(rest) = stem.strip_prefix("@_").filter(|_| self.ty.c == "void") {
            let (verb, rest) = rest.split_at(rest.find('_').unwrap_or(rest.len()));
            stem = format!("{verb}@{rest}");
        }
        let suffix = match (self.form, self.library) {
            (Form::Stream, _) => "_on_stream",
            (Form::Wave, Rocshmem) => "_wave",
            (Form::Wave, Nvshmem) => "_warp",
            (Form::Block, Rocshmem) => "_wg",
            (Form::Block, Nvshmem) => "_block",
            _ => "",
        };
        let prefix = match (self.library, self.variant) {
            (Rocshmem, true) => "rocshmem_ctx_",
            (Rocshmem, false) => "rocshmem_",
            (Nvshmem, true) => "nvshmemx_qp_",
            (Nvshmem, false) if self.extension || !suffix.is_empty() => "nvshmemx_",
            (Nvshmem, false) => "nvshmem_",
        };
        if self.library == Nvshmem {
            stem = stem.replace("reduce_scatter", "reducescatter");
        }
        format!("{prefix}{}{suffix}", stem.replace('@', self.ty.name))
    }

    fn params(&self) -> Vec<&str> {
        let has = |library| self.variant && self.library == library;
        let first = has(Rocshmem).then_some("rocshmem_ctx_t ctx").into_iter();
        (first.chain(self.prototype.params.iter().copied()))
            .chain(has(Nvshmem).then_some("nvshmemx_qp_handle_t qp"))
            .chain((self.form == Form::Stream).then_some("oxshmem_stream_t_ stream"))
            .collect()
    }

    fn has_ctx(&self) -> bool {
        self.params().first() == Some(&"rocshmem_ctx_t ctx")
    }

    fn number_of(&self, team: &str) -> String {
        if self.library == Rocshmem { format!("oxshmem_number_({team})") } else { team.into() }
    }

    /// The expression on the line `key`. `convert` is given each parameter's type and name, and then
    /// every other word with an empty type.
    fn expression(&self, key: &str, convert: impl Fn(&str, &str) -> Option<String>) -> String {
        let found = self.lines.iter().find(|(other, _)| *other == key);
        let (_, text) = found.unwrap_or_else(|| panic!("skins.txt: {} has no {key}", self.name()));
        let params: Vec<_> = self.prototype.params.iter().map(|param| split(param)).collect();
        let names: Vec<_> = params.iter().map(|(_, name)| *name).collect();
        let text = self
            .with_op(text)
            .replace("...", &names.join(", "))
            .replace('#', &self.ty.size.to_string());
        replace_words(&text, |word| {
            convert(params.iter().find(|(_, name)| *name == word).map_or("", |(ty, _)| ty), word)
        })
    }

    fn on_host(&self) -> String {
        let Type { c, size, class, .. } = self.ty;
        let key = if self.form == Form::Stream { "stream" } else { "host" };
        let value = self.expression(key, |ty, word| match (ty, word) {
            ("T ", _) => Some(format!("oxshmem_bits_(&{word}, {size})")),
            ("Team ", _) => Some(self.number_of(word)),
            (_, "CTX") if self.has_ctx() => Some("(shmem_ctx_t)ctx.ctx_opaque".into()),
            (_, "CTX") => Some("SHMEM_CTX_DEFAULT".into()),
            (_, "BYTES") => Some(format!("oxshmem_bytes_(nelems, {size})")),
            (_, "TYPE") => Some(self.ty.constant()),
            _ => word.strip_prefix('$').map(|entry| format!("shmemx_entry_{entry}")),
        });
        let statement = match self.prototype.result {
            "void " => format!("{value};"),
            "T " => format!("OXSHMEM_RETURN_BITS_({c}, {value})"),
            _ => format!("return {value};"),
        };
        format!("OXSHMEM_NAME_CALL_({}, {size}, {class}); {statement}", self.name())
    }

    fn in_kernel(&self, number: u32) -> String {
        let (c, element) = (self.ty.c, self.ty.element());
        let differs = element != c;
        let value = self.expression("kernel", |ty, word| match (ty, word) {
            ("T *" | "const T *", _) if differs => {
                Some(format!("({}){word}", typed(ty, element, element)))
            }
            ("T ", _) if differs => Some(format!("::oxshmem::detail::bit_cast<{element}>({word})")),
            ("Team ", _) => Some(format!("::oxshmem::team_at(context, {})", self.number_of(word))),
            (_, "cmp") => Some("::oxshmem::Cmp(cmp)".into()),
            (_, "TILES") => Some("OXSHMEM_TILES_(dest, source, start, end)".into()),
            (_, "sig_op") => Some("::oxshmem::Signal(sig_op)".into()),
            (_, "pe") if self.has_ctx() => Some("oxshmem_job_pe_(context, ctx, pe)".into()),
            ("", "scope") => Some(match self.form {
                Form::Wave => "::oxshmem::Wave{}".into(),
                Form::Block => "::oxshmem::Block{}".into(),
                _ => "::oxshmem::Thread{}".into(),
            }),
            _ => word.strip_prefix('$').map(|name| format!("::oxshmem::{name}")),
        });
        let context = match self.library {
            Rocshmem if self.has_ctx() => ".context(oxshmem_index_(ctx))",
            Nvshmem if self.variant => {
                ".context(::oxshmem::skin::index_of(qp, ::oxshmem::default_context().n_pes()))"
            }
            _ => "",
        };
        let statement = match self.prototype.result {
            "T " if differs => format!("return ::oxshmem::detail::bit_cast<{c}>({value});"),
            _ => format!("return {value};"),
        };
        format!("OXSHMEM_CONTEXT_({number}){context}; {statement}")
    }

    /// Adds the definition to its part of `header`.
    fn define(&self, header: &mut Header, numbers: &mut CallNumbers) {
        let team = if self.library == Rocshmem { "rocshmem_team_t " } else { "nvshmem_team_t " };
        let (name, params) = (self.name(), parameters(self.params()).replace("Team ", team));
        let head =
            typed(&format!("{}{name}({params})", self.prototype.result), self.ty.c, self.ty.c);
        let mut in_kernel = || self.in_kernel(numbers.of(name.clone()));
        let (part, text) = match self.form {
            Form::Host | Form::Stream => {
                (&mut header.host, format!("static inline {head} {{\n  {}\n}}\n", self.on_host()))
            }
            Form::HostAndThread => {
                let (host, kernel) = (self.on_host(), in_kernel());
                let body = format!("OXSHMEM_ON_HOST_({host})\n  OXSHMEM_IN_KERNEL_({kernel})");
                (&mut header.both, format!("OXSHMEM_FOR_BOTH_ {head} {{\n  {body}\n}}\n"))
            }
            Form::Thread | Form::Wave | Form::Block => {
                let kind = if params.contains("Dest dest") { "TILES" } else { "KERNELS" };
                let text = format!("OXSHMEM_FOR_{kind}_ {head} {{\n  {}\n}}\n", in_kernel());
                (&mut header.kernels, text)
            }
        };
        *part += &text;
    }
}

/// One library's definitions, by where they can be called.
#[derive(Default)]
struct Header {
    host: String,
    both: String,
    kernels: String,
}

/// The numbers by which kernels name their calls in errors and stall reports. A number is the name's
/// hash, or the next that is free, so nearly all stay the same when the table grows.
#[derive(Default)]
struct CallNumbers(BTreeMap<u32, String>);

impl CallNumbers {
    /// `Context::named` takes 1 to this.
    const MOST: u32 = (1 << 19) - 1;

    fn of(&mut self, name: String) -> u32 {
        let fnv = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let mut number = name.bytes().fold(0x811c_9dc5, fnv) % Self::MOST + 1;
        while *self.0.entry(number).or_insert_with(|| name.clone()) != name {
            number = number % Self::MOST + 1;
        }
        number
    }
}

/// The forms that `flags` ask for.
fn forms(flags: &[&str]) -> impl Iterator<Item = Form> {
    let has = |flag| flags.contains(&flag);
    let plain = match (has("host"), has("thread")) {
        (true, true) => Some(Form::HostAndThread),
        (true, false) => Some(Form::Host),
        (false, true) => Some(Form::Thread),
        (false, false) => None,
    };
    let others = [
        (has("group"), Form::Wave),
        (has("group") || has("block"), Form::Block),
        (has("stream"), Form::Stream),
    ];
    plain.into_iter().chain(others.into_iter().filter_map(|(wanted, form)| wanted.then_some(form)))
}

/// Each prototype with its indented lines, as their first word and the rest.
fn families(table: &str) -> Vec<(Prototype<'_>, Vec<(&str, &str)>)> {
    let mut families: Vec<(_, Vec<_>)> = Vec::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let added = match line.strip_prefix("    ") {
            Some(rest) => {
                families.last_mut().zip(rest.split_once(' ')).map(|(last, new)| last.1.push(new))
            }
            None => Prototype::parse(line).map(|prototype| families.push((prototype, Vec::new()))),
        };
        added.unwrap_or_else(|| panic!("skins.txt: malformed line: {line}"));
    }
    families
}

fn expand(table: &str, library: Library, key: &str, numbers: &mut CallNumbers) -> String {
    let mut header = Header::default();
    for (prototype, lines) in &families(table) {
        let values = |key| lines.iter().filter(move |line| line.0 == key).map(|line| line.1);
        for flags in values(key).map(|line| line.split(' ').collect::<Vec<_>>()) {
            let plain = forms(&flags).map(|form| (form, false));
            let variants = forms(&flags).filter_map(|form| match form {
                _ if flags.contains(&"ctx") => Some((form, true)),
                Form::Host | Form::Stream => None,
                Form::HostAndThread => flags.contains(&"qp").then_some((Form::Thread, true)),
                _ => flags.contains(&"qp").then_some((form, true)),
            });
            let extension = flags.contains(&"x");
            for (form, variant) in plain.chain(variants) {
                for ty in types::set(flags[0]) {
                    for op in values("each").next().unwrap_or_default().split(' ') {
                        Function { prototype, lines, library, ty, op, form, variant, extension }
                            .define(&mut header, numbers);
                    }
                }
            }
        }
    }
    let Header { host, both, kernels } = header;
    format!(
        "/* Generated from the table skins.txt. */\n#ifdef __GNUC__\n#pragma GCC system_header\n#endif\n\n\
         #ifdef OXSHMEM_HAS_HOST_\n{host}#endif\n\n{both}\n#ifdef OXSHMEM_HAS_KERNELS_\n{kernels}#endif\n"
    )
}

/// Writes the generated headers under `compat`, and gives the rows of `c/names.c`.
pub fn generate(table: &str, compat: &Path) -> io::Result<String> {
    let write = |name: &str, text: String| {
        let path = compat.join(name);
        fs::create_dir_all(path.parent().expect("it is under `compat`"))?;
        fs::write(path, text)
    };
    let mut numbers = CallNumbers::default();
    for (library, key) in [(Rocshmem, "rocshmem"), (Nvshmem, "nvshmem")] {
        write(&format!("oxshmem_skin/{key}_calls.h"), expand(table, library, key, &mut numbers))?;
    }
    for (header, names) in FORWARDS {
        for name in names.split(' ') {
            let up = "../".repeat(name.matches('/').count());
            write(name, format!("#include \"{up}{header}\"\n"))?;
        }
    }
    Ok(numbers.0.iter().map(|(number, name)| format!("{{{number}, \"{name}\"}},\n")).collect())
}
