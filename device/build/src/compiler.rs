//! Finding GPU compilers, choosing one for each target, and running it.

use std::ffi::OsString;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Error;
use crate::registers::Oversized;
use crate::script::{in_parallel, variable, write_if_changed};

const TARGETS: &str = "OXSHMEM_GPU_TARGETS";
const DEFAULT_TARGETS: &str = "gfx90a,gfx942,gfx950,gfx1100,gfx1201,sm_80,sm_90";

/// What changes the outcome. `PATH` is left out: tools change it often, and it would cost a rebuild.
pub(crate) const VARIABLES: [&str; 6] =
    [TARGETS, "OXSHMEM_HIPCC", "OXSHMEM_CLANG", "OXSHMEM_NVCC", "ROCM_PATH", "CUDA_HOME"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Hipcc,
    /// For AMD chips that the installed hipcc does not know. It has neither HIP's headers nor its
    /// device libraries.
    Clang,
    Nvcc,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Hipcc => "hipcc",
            Self::Clang => "clang",
            Self::Nvcc => "nvcc",
        }
    }

    fn variable(self) -> String {
        format!("OXSHMEM_{}", self.name().to_ascii_uppercase())
    }

    /// The compilers that may know `target`, best first.
    fn serving(target: &str) -> Result<&'static [Self], Error> {
        let plain = target.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match target {
            _ if plain && target.starts_with("gfx") => Ok(&[Self::Hipcc, Self::Clang]),
            _ if plain && target.starts_with("sm_") => Ok(&[Self::Nvcc]),
            _ => Err(Error(format!("{TARGETS}: {target:?} is not a target like gfx90a or sm_90"))),
        }
    }

    /// Where to look when no variable names the compiler.
    fn candidates(self) -> Vec<PathBuf> {
        let (root, usual, below) = match self {
            Self::Hipcc => ("ROCM_PATH", "/opt/rocm", "bin"),
            Self::Clang => ("ROCM_PATH", "/opt/rocm", "llvm/bin"),
            Self::Nvcc => ("CUDA_HOME", "/usr/local/cuda", "bin"),
        };
        let path = variable("PATH").unwrap_or_default();
        let folders: Vec<PathBuf> = (variable(root).map(|root| Path::new(&root).join(below)))
            .into_iter()
            .chain(std::env::split_paths(&path))
            .chain([Path::new(usual).join(below)])
            .collect();
        let versions = (17..=30).rev().filter(|_| self == Self::Clang);
        let names = versions.map(|version| format!("clang-{version}")).chain([self.name().into()]);
        names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name))).collect()
    }
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Compiler {
    kind: Kind,
    path: PathBuf,
    version: String,
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.version)
    }
}

impl Compiler {
    fn find(kind: Kind) -> Result<Option<Self>, Error> {
        let named = variable(&kind.variable());
        let path = match &named {
            Some(name) if name.eq_ignore_ascii_case("none") => None,
            Some(path) => Some(path.into()),
            None => kind.candidates().into_iter().find(|path| path.is_file()),
        };
        let Some(path) = path else { return Ok(None) };
        let mut command = Command::new(&path);
        if kind == Kind::Hipcc {
            // Given no target, hipcc searches the machine for one.
            command.arg("--offload-arch=gfx90a");
        }
        let output = match command.arg("--version").output() {
            Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
            Err(_) if named.is_none() => return Ok(None),
            Err(error) => return Err(Error(format!("{}={path:?}: {error}", kind.variable()))),
        };
        let version =
            (output.split_whitespace().map(|word| word.trim_start_matches('V'))).find(|word| {
                word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() > 1
            });
        Ok(Some(Self { kind, path, version: version.unwrap_or("of unknown version").into() }))
    }

    pub fn flags(&self, target: &str) -> Vec<String> {
        // Otherwise the header's rare paths save registers in accumulators, and each keeps its values
        // in registers that its callees leave alone. The whole kernel then holds all of those.
        let spill = "-mllvm -amdgpu-spill-vgpr-to-agpr=0 -mllvm -enable-ipra=0";
        let own = match self.kind {
            Kind::Hipcc => format!("-x hip --genco --offload-arch={target} {spill}"),
            Kind::Clang => format!(
                "-x hip --cuda-device-only --offload-arch={target} -nogpulib -nogpuinc \
                 -mcode-object-version=4 {spill}"
            ),
            Kind::Nvcc => {
                // The PTX lets a later GPU run it.
                let ptx = target.replacen("sm_", "compute_", 1);
                format!(
                    "-x cu -fatbin -gencode arch={ptx},code={target} -gencode arch={ptx},code={ptx}"
                )
            }
        };
        own.split(' ').chain(["-std=c++17", "-O3"]).map(String::from).collect()
    }

    /// Compiles `source`, and gives the warnings. `output` appears whole or not at all.
    pub fn run(
        &self,
        target: &str,
        flags: &[OsString],
        source: &Path,
        output: &Path,
    ) -> Result<String, Error> {
        static RUNS: AtomicUsize = AtomicUsize::new(0);
        let run = RUNS.fetch_add(1, Ordering::Relaxed);
        let partial = output.with_extension(format!("{}-{run}.part", std::process::id()));
        let mut messages = self.invoke(target, flags, source, &partial)?;
        if !Oversized::find(target, &partial)?.is_empty() {
            // Up to LLVM 19, a function that is not inlined takes half of its registers as accumulators,
            // which then count on top of its kernel's own. Without matrix instructions there are none.
            // A source that uses those fails here, and keeps its first result.
            let no_accumulators = ["-Xclang", "-target-feature", "-Xclang", "-mai-insts"];
            let flags = [flags, &no_accumulators.map(OsString::from)].concat();
            let second = partial.with_extension("retry");
            if let Ok(warnings) = self.invoke(target, &flags, source, &second) {
                std::fs::rename(&second, &partial).map_err(Error::at(&second))?;
                messages = warnings;
            }
        }
        std::fs::rename(&partial, output).map_err(Error::at(&partial))?;
        Ok(messages)
    }

    fn invoke(
        &self,
        target: &str,
        flags: &[OsString],
        source: &Path,
        output: &Path,
    ) -> Result<String, Error> {
        let mut command = Command::new(&self.path);
        command.args(self.flags(target)).args(flags).arg(source).arg("-o").arg(output);
        command.env("HIP_PLATFORM", "amd");
        let result = command.output().map_err(Error::at(&self.path))?;
        let messages = String::from_utf8_lossy(&result.stderr).into_owned();
        if !result.status.success() {
            let _ = std::fs::remove_file(output);
            let what = format!("{self} could not compile {} for {target}", source.display());
            return Err(Error(format!("{what}:\n{messages}\nThe command was {command:?}")));
        }
        Ok(messages)
    }

    /// Compiles an empty file, once, to learn whether this compiler can serve `target`.
    fn probe(&self, target: &str, cache: &Path) -> Result<(), Error> {
        let mut hasher = DefaultHasher::new();
        (self, self.flags(target)).hash(&mut hasher);
        let output = cache.join(format!("probe.{target}.{:016x}.bin", hasher.finish()));
        if output.exists() {
            return Ok(());
        }
        let source = cache.join("probe.hip");
        write_if_changed(&source, b"")?;
        self.run(target, &[], &source, &output).map(drop)
    }
}

/// The compiler of each target.
#[derive(Default)]
pub(crate) struct Toolchain {
    pub targets: Vec<(String, Compiler)>,
    pub not_compiled: Vec<String>,
}

impl Toolchain {
    /// Takes `chosen` targets, else the variable's, else the default ones that have a compiler.
    pub fn find(chosen: Option<&str>, cache: &Path) -> Result<Self, Error> {
        let from_variable = || Some(variable(TARGETS)?.to_string_lossy().into_owned());
        let named = chosen.map(String::from).or_else(from_variable);
        let list = named.as_deref().unwrap_or(DEFAULT_TARGETS).trim().to_ascii_lowercase();
        let mut toolchain = Self::default();
        if list == "none" {
            toolchain.not_compiled.push(format!("{TARGETS} was none at build time"));
            return Ok(toolchain);
        }
        let mut targets: Vec<(&str, &[Kind])> = Vec::new();
        for target in list.split([',', ';', ' ']).filter(|target| !target.is_empty()) {
            if targets.iter().all(|(seen, _)| *seen != target) {
                targets.push((target, Kind::serving(target)?));
            }
        }
        let mut compilers = Vec::new();
        for kind in [Kind::Hipcc, Kind::Clang, Kind::Nvcc] {
            if targets.iter().any(|(_, kinds)| kinds.contains(&kind)) {
                compilers.extend(Compiler::find(kind)?);
            }
        }
        let choices = in_parallel(targets, |(target, kinds)| {
            (target, choose(target, kinds, &compilers, cache))
        });
        for (target, choice) in choices {
            match choice {
                Ok(compiler) => toolchain.targets.push((target.into(), compiler.clone())),
                Err(why) if named.is_some() => return Err(Error(format!("{TARGETS}: {why}"))),
                Err(why) => toolchain.not_compiled.push(why),
            }
        }
        Ok(toolchain)
    }
}

/// The first of `kinds` that can compile for `target`, or what is wrong with each.
fn choose<'a>(
    target: &str,
    kinds: &[Kind],
    compilers: &'a [Compiler],
    cache: &Path,
) -> Result<&'a Compiler, String> {
    let mut reasons = Vec::new();
    for kind in kinds {
        let Some(compiler) = compilers.iter().find(|compiler| compiler.kind == *kind) else {
            reasons.push(format!("{} was not found (set {})", kind.name(), kind.variable()));
            continue;
        };
        let Err(Error(messages)) = compiler.probe(target, cache) else { return Ok(compiler) };
        let first = messages.lines().nth(1).unwrap_or(&messages).trim();
        reasons.push(format!("{compiler} failed ({first})"));
    }
    Err(format!("for {target}, {}", reasons.join(" and ")))
}
