//! Programs for rocSHMEM and NVSHMEM, built as their users build them. Kernels run on the CPU
//! stand-in, behind the mock of CUDA.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use oxshmem_gpu_tests::Card;
use oxshmem_harness::{Launch, Outcome};

use crate::{CRATE, MPI, PREFIX, succeed};

const PES: usize = 3;

/// `program`, in the prefix, with the prefix's `compat` for the library's home.
fn tool(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(&*PREFIX).args(["-Icompat/include", "-Lcompat/lib"]);
    command
}

fn source(name: &str) -> String {
    format!("{CRATE}/tests/skins/{name}")
}

/// Flags that make a plain compiler take kernels.
fn stand_in() -> Vec<String> {
    let port = format!("-include{CRATE}/../tests/gpu/emulation/port.hpp");
    let flags = ["-std=c++17", "-Iinclude", "-DEMULATED_WAVE=32", &port];
    flags.into_iter().map(String::from).chain([format!("-I{}", source("mock"))]).collect()
}

fn build(name: &str, libraries: &[&str]) -> PathBuf {
    let mut compiler = tool(if MPI { "mpicxx" } else { "c++" });
    compiler.args(stand_in()).args(["-Wall", "-Werror", "-Wno-unknown-pragmas", "-pthread"]);
    compiler
        .args([source(&format!("{name}.cpp")), format!("{CRATE}/../tests/gpu/emulation/grid.cpp")]);
    succeed(compiler.args(libraries).args(["-Wl,-rpath,$ORIGIN/lib", "-o", name]));
    PREFIX.join(name)
}

static ROCSHMEM: LazyLock<PathBuf> = LazyLock::new(|| build("rocshmem", &["-lrocshmem"]));
static NVSHMEM: LazyLock<PathBuf> =
    LazyLock::new(|| build("nvshmem", &["-lnvshmem_host", "-lnvshmem_device"]));

fn run(launch: Launch, program: &Path, args: &[&str]) -> Outcome {
    Card::Mock(32)
        .prepare(launch.timeout(Duration::from_secs(300)), &[])
        .on_cuda_mock()
        .start(program, args)
        .finish()
}

#[track_caller]
fn assert_passed(outcome: &Outcome) {
    assert!(outcome.succeeded() && outcome.stdout.matches("passed").count() == PES, "{outcome}");
}

/// Mapped, and through the proxy.
fn routes() -> impl Iterator<Item = Launch> {
    [Launch::mapped(PES)].into_iter().chain(MPI.then(|| Launch::nodes(PES, 1)))
}

#[test]
fn every_family_of_rocshmem_works() {
    routes().for_each(|launch| assert_passed(&run(launch, &ROCSHMEM, &["all"])));
}

#[test]
fn every_family_of_nvshmem_works() {
    routes().for_each(|launch| assert_passed(&run(launch, &NVSHMEM, &["all"])));
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the feature mpi")]
fn rocshmem_starts_mpi_for_the_program() {
    assert_passed(&run(Launch::mpirun(PES), &ROCSHMEM, &["calls_mpi"]));
    let failed = run(Launch::mpirun(PES), &ROCSHMEM, &["fails_in_mpi"]);
    assert!(!failed.succeeded() && !failed.stdout.contains("passed"), "{failed}");
}

/// The names in `text` that start with `library`, without their types.
fn families(text: &str, library: &str) -> BTreeSet<String> {
    let types = "half bfloat float double char schar short int long longlong size ptrdiff";
    let family = |name: &str| {
        let words = name.split('_').map(|word| word.trim_end_matches(char::is_numeric));
        let is_type = |word: &str| types.split(' ').any(|ty| ty == word.trim_start_matches('u'));
        let words = words.filter(|word| !is_type(word)).map(|word| word.trim_end_matches("mem"));
        words.collect::<Vec<_>>().join("_")
    };
    let names = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    names.filter(|name| name.starts_with(library) && !name.ends_with("_t")).map(family).collect()
}

#[test]
fn the_programs_call_every_family_of_the_table() {
    for library in ["rocshmem", "nvshmem"] {
        let header = PREFIX.join(format!("compat/include/oxshmem_skin/{library}_calls.h"));
        let offered = families(&fs::read_to_string(header).unwrap(), library);
        let text =
            succeed(tool("c++").args(stand_in()).args(["-E", &source(&format!("{library}.cpp"))]));
        let called = families(text.split_once("struct Extra").unwrap().1, library);
        let missed: Vec<_> = offered.difference(&called).collect();
        assert!(offered.len() > 150 && missed.is_empty(), "of {}: {missed:?}", offered.len());
    }
}

#[test]
fn jobs_start_from_unique_ids_and_obey_each_librarys_variables() {
    let (roc, nv) = ("ROCSHMEM_HEAP_SIZE", "NVSHMEM_SYMMETRIC_SIZE");
    for (program, own, other) in [(&*ROCSHMEM, roc, nv), (&*NVSHMEM, nv, roc)] {
        let (id, launch) = (program.with_extension("id"), Launch::mapped(PES).env(other, "abc"));
        let by_id = run(
            launch.clone().env("NVSHMEM_VERSION", "1"),
            program,
            &["by_id", id.to_str().unwrap()],
        );
        assert_passed(&by_id);
        assert_eq!(by_id.stdout.contains("oxshmem"), own == nv, "{by_id}");
        // Only rocSHMEM's is a limit.
        let large = run(
            launch.clone().env(own, if own == roc { "32M" } else { "16k" }),
            program,
            &["large"],
        );
        assert_passed(&large);
        assert_eq!(large.stderr.contains(own), own == roc, "{large}");
        run(launch.env(own, "-1"), program, &["large"]).assert_failed_with(&[own, "-1"]);
    }
}

#[test]
fn rocshmem_has_as_many_teams_as_its_manual_says() {
    let launch = Launch::mapped(PES).env("NVSHMEM_MAX_TEAMS", "2");
    assert_passed(&run(launch.clone(), &ROCSHMEM, &["teams", "40"]));
    assert_passed(&run(launch.env("ROCSHMEM_MAX_NUM_TEAMS", "43"), &ROCSHMEM, &["teams", "43"]));
}

#[test]
fn errors_and_stall_reports_name_the_call_that_the_program_made() {
    let mapped = || Launch::mapped(PES);
    run(mapped(), &NVSHMEM, &["no_pe_on_host"]).assert_failed_with(&["nvshmem_float_p: pe is 3"]);
    run(mapped(), &NVSHMEM, &["no_pe_in_kernel"]).assert_failed_with(&["nvshmemx_putmem_nbi_warp"]);
    run(mapped(), &NVSHMEM, &["no_module"]).assert_failed_with(&["nvshmemx_cumodule_init"]);
    run(mapped(), &ROCSHMEM, &["no_module"]).assert_failed_with(&["rocshmem_hipmodule_init"]);
    let impatient = mapped().env("OXSHMEM_STALL_SECONDS", "3").env("OXSHMEM_STALL_FATAL", "1");
    run(impatient, &ROCSHMEM, &["stall"])
        .assert_failed_with(&["rocshmem_barrier_all", "rocshmem_uint64_wait_until"]);
    for program in [&*ROCSHMEM, &*NVSHMEM] {
        let outcome = run(mapped(), program, &["exit"]);
        assert!(outcome.statuses.iter().all(|status| status.code() == Some(7)), "{outcome}");
    }
}

/// Flags for a file with no kernels, from the real toolkit that `scripts/test` installs.
fn cuda_headers() -> String {
    let tools = std::env::var("OXSHMEM_TOOLS").expect("scripts/test sets OXSHMEM_TOOLS");
    format!("-isystem{tools}/cuda/targets/{}-linux/include", std::env::consts::ARCH)
}

#[test]
#[ignore = "needs the compilers of scripts/test"]
fn their_builds_work_and_find_nothing_unasked() {
    let (host, cuda) = (source("host.c"), cuda_headers());
    succeed(tool(if MPI { "mpicc" } else { "cc" }).args([
        &cuda,
        "-Wall",
        "-Wextra",
        "-Werror",
        &host,
        "-lnvshmem",
        "-lm",
        "-o",
        "linked",
    ]));
    succeed(tool("cc").args(["-D__HIP_PLATFORM_AMD__", "-Werror", "-fsyntax-only", &host]));
    let absent = tool("cc").args([&cuda, "-DABSENT", "-fsyntax-only", &host]).output().unwrap();
    assert!(
        !absent.status.success()
            && String::from_utf8_lossy(&absent.stderr).contains("nvshmemx_signal_counted_reset")
    );

    let line = r#"pkg-config --exists oxshmem-rocshmem &&
        eval "cc \"\$0\" \"\$1\" $(pkg-config --cflags --libs oxshmem-nvshmem) -o configured_nvshmem""#;
    let mut shell = Command::new("sh");
    shell.current_dir(&*PREFIX).env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
    succeed(shell.args(["-c", line, &cuda, &host]));

    let project = format!(
        "cmake_minimum_required(VERSION 3.16)\nproject(ring C)\nadd_compile_options(\"{cuda}\")\n\
         find_package(NVSHMEM 3.2 REQUIRED)\nfind_package(rocshmem REQUIRED)\nadd_executable(ring \"{host}\")\n\
         target_link_libraries(ring nvshmem::nvshmem_host nvshmem::nvshmem_device nvshmem::nvshmem roc::rocshmem)\n"
    );
    let folder = PREFIX.join("skins");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("CMakeLists.txt"), project).unwrap();
    let cmake = |prefix: &Path, args: [&str; 2]| {
        let mut cmake = Command::new("cmake");
        cmake.current_dir(&folder).env("CMAKE_PREFIX_PATH", prefix).args(args).output().unwrap()
    };
    assert!(
        !cmake(&PREFIX, ["-B", "."]).status.success() && !PREFIX.join("include/nvshmem.h").exists()
    );
    for args in [["-B", "."], ["--build", "."]] {
        let output = cmake(&PREFIX.join("compat"), args);
        assert!(output.status.success(), "{output:?}");
    }
    for program in ["linked", "configured_nvshmem", "skins/ring"] {
        assert_passed(&run(Launch::mapped(PES), &PREFIX.join(program), &[]));
    }
}

#[test]
#[ignore = "needs the compilers of scripts/test"]
fn both_headers_compile_for_both_vendors() {
    let (tools, both) = (std::env::var("OXSHMEM_TOOLS").unwrap(), source("both.hip"));
    let mut nvcc = tool(format!("{tools}/cuda/bin/nvcc"));
    nvcc.args([
        "-arch=sm_90",
        "-Werror=all-warnings",
        "-Xnvlink=--warning-as-error",
        "-rdc=true",
        "-dlink",
    ]);
    succeed(nvcc.args(["-x", "cu", &both, "-lnvshmem_device"]));

    // As rocSHMEM's own examples are built.
    let folder = PREFIX.join("both");
    let project = "cmake_minimum_required(VERSION 3.16)\nproject(both CXX)\nfind_package(rocshmem REQUIRED)\n\
                   add_executable(both both.cpp)\ntarget_link_libraries(both roc::rocshmem -fgpu-rdc)\n";
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("CMakeLists.txt"), project).unwrap();
    fs::copy(both, folder.join("both.cpp")).unwrap();
    for args in [["-B", "."], ["--build", "."]] {
        let mut cmake = Command::new("cmake");
        cmake
            .current_dir(&folder)
            .env("CMAKE_PREFIX_PATH", PREFIX.join("compat"))
            .env("HIP_PLATFORM", "amd");
        succeed(
            cmake
                .env("CXX", "hipcc")
                .env("CXXFLAGS", "-std=c++17 --offload-arch=gfx90a")
                .args(args),
        );
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU to itself, nvcc and the build tree"]
fn every_family_of_both_works_on_card() {
    for name in ["rocshmem", "nvshmem"] {
        let (program, mut nvcc) = (
            format!("{name}_on_card"),
            tool(std::env::var("OXSHMEM_NVCC").unwrap_or("nvcc".into())),
        );
        nvcc.args([
            "-arch=native",
            "--split-compile=0",
            "--Ofast-compile=min",
            "-x",
            "cu",
            &source(&format!("{name}.cpp")),
            "-lnvshmem_host",
            "-o",
            &program,
        ]);
        succeed(&mut nvcc);
        routes().for_each(|launch| {
            let launch = launch.env("LD_LIBRARY_PATH", PREFIX.join("compat/lib"));
            assert_passed(&launch.start(PREFIX.join(&program), ["all"]).finish())
        });
    }
}
