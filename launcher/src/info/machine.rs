//! This machine and this build: processors, memory, limits, MPI, GPUs and settings.

use std::collections::BTreeMap;
use std::fmt;

use oxshmem_core::segment::MAX_PES;
use oxshmem_core::settings::VARIABLES;
use oxshmem_core::size::Bytes;
use oxshmem_proxy::mpi;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

use super::text::{host_name, ranges};
use crate::run::{allowed_cores, allowed_cpus};

/// The limits of a process that can stop a job: the name in JSON, and the flag of `ulimit`.
const LIMITS: [(&str, char, Resource); 5] = [
    ("address_space_bytes", 'v', Resource::As),
    ("file_size_bytes", 'f', Resource::Fsize),
    ("locked_memory_bytes", 'l', Resource::Memlock),
    ("open_files", 'n', Resource::Nofile),
    ("processes", 'u', Resource::Nproc),
];

#[derive(Serialize)]
pub struct Machine {
    version: &'static str,
    features: Vec<&'static str>,
    host: String,
    cpu: Cpu,
    memory: Memory,
    /// `None` is unlimited.
    limits: BTreeMap<&'static str, Option<u64>>,
    max_pes: usize,
    mpi: Option<Mpi>,
    #[cfg(feature = "gpu")]
    gpu: super::gpu::Gpus,
    settings: Vec<Setting>,
}

#[derive(Serialize)]
struct Cpu {
    model: String,
    /// Those that this process may use.
    cpus: Vec<usize>,
    /// The physical cores among them.
    cores: usize,
}

#[derive(Serialize)]
struct Memory {
    total_bytes: usize,
    /// What the heaps of all PEs here could still take.
    available_bytes: Option<usize>,
    limited_by: Option<String>,
}

#[derive(Serialize)]
struct Mpi {
    library: String,
    file: Option<String>,
    /// What `OXSHMEM_TRANSPORT=auto` tries here.
    transport: &'static str,
}

#[derive(Serialize)]
struct Setting {
    name: &'static str,
    value: Option<String>,
    help: &'static str,
}

impl Mpi {
    fn read() -> Option<Self> {
        let transport = if mpi::has_rdma() { "windows" } else { "messages" };
        let (library, file) = (mpi::library()?, mpi::Library::locate().ok());
        Some(Self { library, file: file.map(|file| file.display().to_string()), transport })
    }
}

impl Machine {
    pub fn read() -> Self {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let model = model.map_or(std::env::consts::ARCH, |(_, model)| model).into();
        let (system, room) = (rustix::system::sysinfo(), oxshmem::sys::headroom());
        // An MPI that a plug-in loads serves as well as one that the feature links.
        let mpi = Mpi::read();
        let features = [("gpu", cfg!(feature = "gpu")), ("mpi", mpi.is_some())];
        let value = |name| oxshmem_core::settings::read(name, |text| Ok(text.to_owned())).ok()?;
        Self {
            version: env!("CARGO_PKG_VERSION"),
            features: features.into_iter().filter(|(_, on)| *on).map(|(name, _)| name).collect(),
            host: host_name(),
            cpu: Cpu { model, cpus: allowed_cpus(), cores: allowed_cores().len() },
            memory: Memory {
                total_bytes: system.totalram as usize * system.mem_unit as usize,
                available_bytes: room.as_ref().map(|room| room.bytes),
                limited_by: room.map(|room| room.limit),
            },
            limits: LIMITS.map(|(name, _, resource)| (name, getrlimit(resource).current)).into(),
            max_pes: MAX_PES,
            mpi,
            #[cfg(feature = "gpu")]
            gpu: super::gpu::Gpus(oxshmem_device::report()),
            settings: VARIABLES
                .iter()
                .map(|v| Setting { name: v.name, value: value(v.name), help: v.help })
                .collect(),
        }
    }
}

/// How many GPUs a job here would use.
pub fn gpu_count() -> usize {
    #[cfg(feature = "gpu")]
    let counts = oxshmem_device::report().runtimes.into_iter().map(|runtime| runtime.gpus.len());
    #[cfg(not(feature = "gpu"))]
    let counts = std::iter::empty();
    counts.max().unwrap_or(0)
}

impl Machine {
    /// The description for a bug report, with only those settings that are set.
    pub fn summary(&self) -> String {
        let mut text = String::new();
        let _ = self.write_hardware(&mut text);
        let set = |one: &Setting| Some(format!("{}={}", one.name, one.value.as_ref()?));
        let set = Vec::from_iter(self.settings.iter().filter_map(set));
        let system = rustix::system::uname();
        let [kernel, arch] =
            [system.release(), system.machine()].map(|name| name.to_string_lossy());
        let set = if set.is_empty() { "none".into() } else { set.join(" ") };
        format!("{text}Linux    {kernel} on {arch}\nSettings {set}\n")
    }

    fn write_hardware(&self, f: &mut impl fmt::Write) -> fmt::Result {
        let Self { version, host, cpu, memory, max_pes, .. } = self;
        let features =
            if self.features.is_empty() { "none".into() } else { self.features.join(", ") };
        writeln!(f, "oxshmem {version} on {host}; features: {features}\n")?;
        writeln!(
            f,
            "CPU      {}; allowed CPUs {}, physical cores {}",
            cpu.model,
            ranges(&cpu.cpus),
            cpu.cores
        )?;
        write!(f, "Memory   {}", Bytes(memory.total_bytes))?;
        if let (Some(bytes), Some(limit)) = (memory.available_bytes, &memory.limited_by) {
            write!(f, "; {} available, by {limit}", Bytes(bytes))?;
        }
        let limits = LIMITS.map(|(name, flag, _)| match self.limits[name] {
            None => format!("-{flag} unlimited"),
            Some(most) if name.ends_with("bytes") => format!("-{flag} {}", Bytes(most as usize)),
            Some(most) => format!("-{flag} {most}"),
        });
        writeln!(f, "\nLimits   {max_pes} PEs; ulimit {}", limits.join(", "))?;
        match &self.mpi {
            Some(Mpi { library, file, transport }) => {
                let file = file.as_ref().map(|file| format!(" in {file}")).unwrap_or_default();
                writeln!(f, "MPI      {library}{file}; first tried for bulk data: {transport}")
            }
            None => {
                let why = mpi::load().err().map(|why| format!(": {why}")).unwrap_or_default();
                writeln!(f, "MPI      none{why}")
            }
        }?;
        #[cfg(feature = "gpu")]
        writeln!(f, "GPU      {}", self.gpu.0.to_string().trim_end().replace('\n', "\n         "))?;
        #[cfg(not(feature = "gpu"))]
        writeln!(f, "GPU      none: build with `--features gpu`")?;
        Ok(())
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_hardware(f)?;
        writeln!(f, "\nSettings")?;
        for Setting { name, value, help } in &self.settings {
            let value = value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
            writeln!(f, "  {name}{value}\n      {help}")?;
        }
        Ok(())
    }
}
