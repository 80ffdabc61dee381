//! Turns `api.txt` into the headers, and into C stubs that call the entry points in `src/`; and
//! `skins.txt` into the functions of rocSHMEM's and NVSHMEM's headers, which call them too.
//!
//! The stubs are C because it has weak aliases, which the profiling interface needs, and `long double`.

mod prototype;
mod skins;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::{env, fs};

use prototype::{Prototype, parameters, split, typed};
use types::Type;

/// One row of the table.
struct Family<'a> {
    types: Vec<Type>,
    ctx: bool,
    generic: bool,
    noreturn: bool,
    result: &'a str,
    name: &'a str,
    params: Vec<&'a str>,
    entry: &'a str,
    shortcut: Option<&'a str>,
}

impl<'a> Family<'a> {
    fn parse(row: &'a str) -> Option<Self> {
        let [head, prototype, entry, ref rest @ ..] = row.split(" | ").collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let head: Vec<_> = head.split(' ').collect();
        let Prototype { result, name, params } = Prototype::parse(prototype)?;
        let (ctx, generic) = (head.contains(&"ctx"), head.contains(&"generic"));
        let (types, shortcut) = (types::set(head[0]), rest.first().copied());
        let noreturn = head.contains(&"noreturn");
        Some(Self { types, ctx, generic, noreturn, result, name, params, entry, shortcut })
    }

    fn name(&self, ty: Type, ctx: bool) -> String {
        self.name.replace('@', ty.name).replace("shmem_", if ctx { "shmem_ctx_" } else { "shmem_" })
    }

    fn prototype(&self, prefix: &str, ty: Type, ctx: bool) -> String {
        let params =
            ctx.then_some("shmem_ctx_t ctx").into_iter().chain(self.params.iter().copied());
        let params = parameters(params);
        let name = self.name(ty, ctx);
        let extension = if ty.class == "COMPLEX" { "__extension__ " } else { "" };
        typed(
            &format!("{extension}{}{}{prefix}{name}({params})", self.specifier(), self.result),
            ty.c,
            ty.c,
        )
    }

    fn specifier(&self) -> &str {
        if self.noreturn { "OXSHMEM_NORETURN_ " } else { "" }
    }

    /// The parameters that reach the entry point.
    fn passed(&self) -> impl Iterator<Item = &str> {
        self.params.iter().copied().filter(|param| *param != "...")
    }

    fn takes_context(&self) -> bool {
        // The deprecated atomics share their entry points with the current ones.
        self.ctx || self.entry.ends_with('#')
    }

    fn entry(&self, ty: Type) -> String {
        format!("oxs_{}", self.entry.replace('#', &ty.size.to_string()))
    }

    fn entry_params(&self) -> Vec<&str> {
        let ctx = self.takes_context().then_some("shmem_ctx_t ctx");
        self.passed().chain(ctx).chain(["const struct oxshmem_call_ *call"]).collect()
    }

    /// The prototype of a function `name` that is like the entry point.
    fn entry_prototype(&self, name: &str) -> String {
        let params = parameters(self.entry_params());
        typed(&format!("{}{}{name}({params})", self.specifier(), self.result), "uint64_t", "void")
    }

    /// The entry point's prototype, and the prototype and the definition of the exported function
    /// through which the skins reach it.
    fn entry_point(&self, ty: Type) -> [String; 3] {
        let entry = self.entry(ty);
        let exported = self.entry_prototype(&entry.replace("oxs_", "shmemx_entry_"));
        let args = parameters(self.entry_params().into_iter().map(|param| split(param).1));
        let verb = if self.result == "void " { "" } else { "return " };
        [
            self.entry_prototype(&entry) + ";\n",
            format!("{exported};\n"),
            format!("{exported} {{ {verb}{entry}({args}); }}\n"),
        ]
    }

    /// Whether it passes a long double. No integer holds one, so c/stub.h has those two entry points.
    fn is_wide(&self, ty: Type) -> bool {
        ty.size == 16 && self.entry.ends_with('#')
    }

    fn shortcut(&self, ty: Type, ctx: bool) -> Option<String> {
        let mut words = self.shortcut.filter(|_| !self.is_wide(ty))?.split(' ');
        let (name, ctx) = (words.next()?, if ctx { "ctx" } else { "SHMEM_CTX_DEFAULT" });
        let rest: String = words.map(|word| format!(", {word}")).collect();
        Some(format!("OXSHMEM_{name}_({ctx}, {}, {}{rest})", ty.c, ty.size))
    }

    /// The definition that lets a program's compiler take the shortcut.
    fn inline(&self, ty: Type, ctx: bool) -> Option<String> {
        let names = ctx.then_some("ctx").into_iter().chain(self.passed().map(|one| split(one).1));
        let (head, name) = (self.prototype("", ty, ctx), self.name(ty, ctx));
        let (shortcut, names) = (self.shortcut(ty, ctx)?, names.collect::<Vec<_>>().join(", "));
        Some(format!("OXSHMEM_INLINE_ {head}\n    OXSHMEM_TRY_({name}, {shortcut}, ({names}))\n"))
    }

    fn stub(&self, ty: Type, ctx: bool) -> String {
        let (to_bits, from_bits) = match ty.name {
            "float" | "double" => (format!("{}_bits", ty.name), format!("bits_{}", ty.name)),
            _ => Default::default(),
        };
        let pass = |param| match split(param) {
            ("T ", name) => format!("{to_bits}({name}), "),
            (_, name) => format!("{name}, "),
        };
        let mut args: String = self.passed().map(pass).collect();
        if self.takes_context() {
            args += if ctx { "ctx, " } else { "SHMEM_CTX_DEFAULT, " };
        }
        let call = format!("{}({args}call)", self.entry(ty));
        let statement = match self.result {
            "void " => call,
            "T " => format!("return {from_bits}({call})"),
            _ => format!("return {call}"),
        };
        let (name, head) = (self.name(ty, ctx), self.prototype("p", ty, ctx));
        let (Type { size, class, .. }, shortcut) = (ty, self.shortcut(ty, ctx).unwrap_or_default());
        let body = format!("OXSHMEM_NAME_CALL_({name}, {size}, {class}); {shortcut} {statement};");
        format!("{head} {{ {body} }}\nALIAS({name});\n")
    }

    /// The C11 macro, which selects on what the first pointer points to.
    fn generic(&self) -> String {
        let select = |pointer: &str, ctx: bool| {
            let mut seen = BTreeSet::new();
            let distinct = self.types.iter().filter(|ty| seen.insert(ty.base));
            let arms = distinct.map(|ty| format!(", \\\n    {}: {}", ty.c, self.name(*ty, ctx)));
            format!("_Generic(*{pointer}(__VA_ARGS__, 0){})", arms.collect::<String>())
        };
        let function = if self.ctx {
            let [with, without] = [true, false].map(|ctx| select("OXSHMEM_AFTER_CTX_", ctx));
            format!("OXSHMEM_IF_CTX_(OXSHMEM_FIRST_(__VA_ARGS__, 0), {with}, {without})")
        } else if self.params[0].starts_with("shmem_team_t") {
            select("OXSHMEM_SECOND_", false)
        } else {
            select("OXSHMEM_FIRST_", false)
        };
        format!("#define {}(...) {function}(__VA_ARGS__)\n", self.name.replace("@_", ""))
    }
}

/// What goes into the templates.
#[derive(Default)]
struct Text {
    standard: String,
    extensions: String,
    profiling: String,
    generics: String,
    inlines: String,
    /// By the entry point's name.
    entries: BTreeMap<String, [String; 3]>,
    stubs: String,
}

fn expand(table: &str) -> Text {
    let (mut text, mut comment) = (Text::default(), String::new());
    for row in table.lines().filter(|row| !row.is_empty() && !row.starts_with('#')) {
        if let Some(words) = row.strip_prefix("//") {
            comment =
                if comment.is_empty() { format!("\n/*{words}") } else { comment + "\n  " + words };
            continue;
        }
        let family = Family::parse(row).unwrap_or_else(|| panic!("api.txt: malformed row: {row}"));
        let extension = family.name.starts_with("shmemx_");
        let header = if extension { &mut text.extensions } else { &mut text.standard };
        if !comment.is_empty() {
            *header += &(std::mem::take(&mut comment) + " */\n");
        }
        for &ty in &family.types {
            if !family.is_wide(ty) {
                text.entries.entry(family.entry(ty)).or_insert_with(|| family.entry_point(ty));
            }
            for ctx in [false, true].into_iter().filter(|ctx| family.ctx || !ctx) {
                *header += &(family.prototype("", ty, ctx) + " OXSHMEM_CALL_;\n");
                text.profiling += &(family.prototype("p", ty, ctx) + ";\n");
                text.inlines.extend(family.inline(ty, ctx));
                text.stubs += &family.stub(ty, ctx);
            }
        }
        if family.generic {
            text.generics += &family.generic();
        }
    }
    text
}

fn main() -> std::io::Result<()> {
    for input in ["api.txt", "skins.txt", "include", "c"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let text = expand(&fs::read_to_string("api.txt")?);

    let include = out.join("include");
    fs::create_dir_all(include.join("mpp"))?;
    let headers = [
        ("shmem.h", &text.standard),
        ("shmemx.h", &text.extensions),
        ("pshmem.h", &text.profiling),
    ];
    for (name, functions) in headers {
        let template = fs::read_to_string(format!("include/{name}.in"))?;
        let header =
            template.replace("@FUNCTIONS@", functions).replace("@GENERICS@", &text.generics);
        fs::write(include.join(name), header.replace("@VERSION@", env!("CARGO_PKG_VERSION")))?;
        fs::write(include.join("mpp").join(name), format!("#include \"../{name}\"\n"))?;
    }

    let template = fs::read_to_string("include/shmem_inline.h.in")?;
    fs::write(include.join("shmem_inline.h"), template.replace("@INLINES@", &text.inlines))?;
    fs::copy("include/shmemx_gpu.hpp", include.join("shmemx_gpu.hpp"))?;

    let [entries, exported, forwards] =
        [0, 1, 2].map(|part| text.entries.values().map(|parts| &*parts[part]).collect::<String>());
    let template = fs::read_to_string("include/shmemx_entry.h.in")?;
    fs::write(include.join("shmemx_entry.h"), template.replace("@FUNCTIONS@", &exported))?;
    let names = skins::generate(&fs::read_to_string("skins.txt")?, &include.join("compat"))?;
    fs::write(out.join("names.inc"), names)?;

    let source =
        format!("#include \"call.h\"\n{entries}#include \"stub.h\"\n{}{forwards}", text.stubs);
    fs::write(out.join("stubs.c"), source)?;
    let mut build = cc::Build::new();
    build
        .file(out.join("stubs.c"))
        .file("c/combine.c")
        .file("c/mpi.c")
        .file("c/names.c")
        .include("c")
        .include(&out)
        .include(include);
    let level = if env::var("OPT_LEVEL").is_ok_and(|level| level != "0") { 2 } else { 0 };
    build.opt_level(level).flag("-fno-plt").debug(false).std("gnu11");
    build.compile("stubs");
    Ok(())
}
