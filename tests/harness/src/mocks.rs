//! Runs a job on mocks of AMD's or NVIDIA's libraries or of libfabric, which are loaded in place of the real ones.
//!
//! | variable | meaning |
//! |---|---|
//! | `MOCK_KERNELS` | shared objects, separated by colons, with kernels compiled for the CPU |
//! | `MOCK_GPUS` | how many GPUs the machine has; 8 at most, and by default |
//! | `MOCK_HIDDEN` | GPUs that no process sees, such as `1,5`; or `others`, for all but the rank's |
//! | `MOCK_ISOLATED` | if set, NVML does not see hidden GPUs either, and CUDA cannot import their memory |
//! | `MOCK_NO_ATOMICS` | GPUs with no atomics to or from any other; a kernel that tries one aborts |
//! | `MOCK_UNREACHABLE` | GPUs with no peer access to or from any other |
//! | `MOCK_PCIE` | AMD GPUs whose peers lie across PCIe, not XGMI |
//! | `MOCK_BAR` | `small` if the CPU can get no access to an AMD GPU's memory; `used` if it needs that to each heap chunk |
//! | `MOCK_FULL` | if set, any kernel fills an AMD GPU, so that a copy by a kernel waits for it |
//! | `MOCK_STUCK_COPY` | HSA's copies of this many bytes never finish |
//! | `MOCK_POOLS` | a GPU's most coherent pool: `extended` (the default), `fine` or `coarse` |
//! | `MOCK_TARGET`, `MOCK_WAVE` | the chip, by default `cpu`, which needs no images; its wave size, 64 |
//! | `MOCK_OLD_DRIVER` | if set, the kernel driver has neither virtual memory nor dma-buf |
//! | `MOCK_FAIL`, `MOCK_FAIL_RANK` | fail the Nth call, or all calls of a name; only on this rank |
//! | `MOCK_STUCK_EVENTS` | if set, a query finds no event done |
//! | `MOCK_LEAKS` | if set, print `mock: leaked` at exit for each handle that is still held |
//! | `MOCK_FABRIC_MINOR` | libfabric's version is 1 and this; by default 20 |
//! | `MOCK_LOCKED` | libfabric registers no more than this many bytes for RMA |
//! | `MOCK_LOST` | libfabric loses each endpoint's Nth message |

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{FlockOperation, flock};

use crate::Launch;

macro_rules! sources {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../mock/", $name)))),+] };
}

const SOURCES: [(&str, &str); 8] = sources!(
    "calls.hpp",
    "cuda.cpp",
    "fabric.cpp",
    "rocm.cpp",
    "hip.hpp",
    "hsa.hpp",
    "machine.hpp",
    "vmem.hpp"
);

impl Launch {
    /// Runs the job on mocks of ROCm 6, with eight GPUs.
    #[must_use]
    pub fn on_mocks(self) -> Self {
        self.on_mocks_of(6)
    }

    /// Runs the job on mocks of this version of ROCm. Version 5 lacks the symbols of virtual
    /// memory and dma-buf.
    #[must_use]
    pub fn on_mocks_of(self, rocm: u32) -> Self {
        let names = ["libhsa-runtime64.so.1", "libamdhip64.so.7"];
        self.with_libraries(folder(&["rocm.cpp", &format!("-DROCM={rocm}")], names), "amd")
    }

    /// Runs the job on mocks of the CUDA driver and NVML, with eight GPUs.
    #[must_use]
    pub fn on_cuda_mock(self) -> Self {
        self.with_libraries(folder(&["cuda.cpp"], ["libcuda.so.1", "libnvidia-ml.so.1"]), "nvidia")
    }

    /// Runs the job on a mock of libfabric with one provider: `verbs;ofi_rxm`, `efa` or `cxi`.
    #[must_use]
    pub fn on_fabric_mock(self, provider: &str) -> Self {
        // Open MPI would load it too.
        let launch = self.env("OMPI_MCA_btl", "^ofi").env("OMPI_MCA_mtl", "^ofi");
        let folder = folder(&["fabric.cpp"], ["mock.so", "libfabric.so.1"]);
        launch.loading_from(folder).env("MOCK_PROVIDER", provider)
    }

    fn with_libraries(self, folder: PathBuf, vendor: &str) -> Self {
        self.loading_from(folder).env("OXSHMEM_GPU_VENDOR", vendor)
    }

    fn loading_from(self, folder: PathBuf) -> Self {
        let given = self.env.iter().rfind(|(name, _)| name == "LD_LIBRARY_PATH");
        let given = given.map(|(_, path)| path.clone());
        let inherited = given.or_else(|| std::env::var_os("LD_LIBRARY_PATH")).unwrap_or_default();
        let others = std::env::split_paths(&inherited).filter(|path| path.is_absolute());
        let path = std::env::join_paths([folder].into_iter().chain(others));
        self.env("LD_LIBRARY_PATH", path.expect("the target folder has no colon in its name"))
    }
}

/// The folder that holds a mock under the real libraries' `names`, compiled on first use with `arguments`.
fn folder(arguments: &[&str], names: [&str; 2]) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (SOURCES, arguments).hash(&mut hasher);
    let program = std::env::current_exe().expect("the test program has a path");
    let folder = program.with_file_name(format!("mocks-{:016x}", hasher.finish()));
    let [first, second] = names.map(|name| folder.join(name));
    let build = || {
        std::fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        flock(&lock, FlockOperation::LockExclusive)?;
        if second.exists() {
            return Ok(());
        }
        SOURCES.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))?;
        let flags = "-std=c++17 -g1 -Wall -Werror -shared -fPIC -pthread -fvisibility=hidden";
        let mut command = Command::new("g++");
        command.current_dir(&folder).args(flags.split(' ')).args(arguments);
        let output = command.arg("-o").arg(&first).arg("-ldl").output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        // One file under both names is loaded once, so the two share their machine.
        std::fs::hard_link(&first, &second)
    };
    build().unwrap_or_else(|error| panic!("building the mocks with g++ in {folder:?}: {error}"));
    folder
}
