//! The build helper on real compilers, and the real ROCm runtimes on a machine with no GPU.

use std::path::{Path, PathBuf};

use oxshmem_build::Build;
use oxshmem_harness::Launch;

const TARGETS: &str = "gfx90a,gfx942,gfx950,gfx1100,gfx1201,sm_90";

pub fn folder(name: &str) -> PathBuf {
    let folder = std::env::current_exe().unwrap().with_file_name(format!("compilers-{name}"));
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

pub fn tools() -> PathBuf {
    std::env::var_os("OXSHMEM_TOOLS").expect("scripts/test sets OXSHMEM_TOOLS").into()
}

pub fn with_compilers() -> Launch {
    let launch = Launch::mapped(1).timeout(std::time::Duration::from_secs(600));
    launch.env("OXSHMEM_NVCC", tools().join("cuda/bin/nvcc"))
}

#[test]
fn with_no_compiler_the_build_passes_and_says_what_is_missing() {
    let none = ["OXSHMEM_HIPCC", "OXSHMEM_CLANG", "OXSHMEM_NVCC"];
    let launch = none.iter().fold(Launch::mapped(1), |launch, name| launch.env(name, "none"));
    launch.env("OXSHMEM_GPU_TARGETS", "").run(|| {
        let build = Build::new().file("kernels/probe.hip").out_dir(folder("none"));
        let built = build.try_compile().unwrap();
        assert!(built.objects.is_empty());
        let missing = "for sm_90, nvcc was not found (set OXSHMEM_NVCC)";
        assert!(built.not_compiled.iter().any(|why| why == missing), "{built:?}");
        let refusal =
            |targets| build.clone().targets(targets).try_compile().unwrap_err().to_string();
        assert!(refusal("sm_90").contains(missing));
        assert!(refusal("gfx90a$(x)").contains("is not a target"));
    });
}

#[test]
#[ignore = "needs the compilers of scripts/test"]
fn only_what_changed_is_compiled_and_an_error_fails_the_build() {
    with_compilers().env("OXSHMEM_KERNEL_CACHE", "").run(|| {
        let folder = folder("changes");
        let write = |name, text: &str| std::fs::write(folder.join(name), text).unwrap();
        write("k.hip", "#include <oxshmem/port.hpp>\n#include \"v.h\"\nextern \"C\" __global__ void k(int *p) { *p = V; }");
        let build = Build::new().file(folder.join("k.hip")).targets("gfx942").out_dir(&folder);
        let compile = |value: &str| {
            write("v.h", &format!("#define V {value}"));
            let path = build.try_compile()?.objects.remove(0).path;
            Ok::<_, oxshmem_build::Error>((path.metadata().unwrap().modified().unwrap(), std::fs::read(path).unwrap()))
        };
        let first = compile("1").unwrap();
        assert!(compile("1").unwrap() == first);
        assert!(compile("2").unwrap().1 != first.1);
        assert!(compile("unknown_name").unwrap_err().to_string().contains("unknown_name"));
    });
}

#[test]
#[ignore = "needs the compilers of scripts/test"]
fn every_kernel_in_the_repository_compiles_for_both_vendors() {
    fn sources(folder: &Path) -> Vec<PathBuf> {
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let found = paths.flat_map(|path| match path.file_name().unwrap().to_str() {
            Some("target") => Vec::new(),
            _ if path.is_dir() => sources(&path),
            _ => vec![path],
        });
        found.filter(|path| path.extension().is_some_and(|e| e == "hip")).collect()
    }
    with_compilers().run(|| {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let product = ["device/kernels", "examples", "launcher/kernels"];
        // The tests' kernels take minutes for each target, so they get one of each vendor.
        for (folders, targets) in [(&product[..], TARGETS), (&["tests"], "gfx942,sm_90")] {
            let all = Vec::from_iter(folders.iter().flat_map(|name| sources(&root.join(name))));
            assert!(all.len() >= 2);
            let build = Build::new().files(&all).targets(targets).out_dir(folder("all"));
            let built = build.deny_oversized_kernels().try_compile().unwrap();
            assert_eq!(built.objects.len(), targets.split(',').count() * all.len());
            for object in built.objects.iter().filter(|object| object.target.starts_with("gfx")) {
                // Given no target that it knows, hipcc builds for another and reports success.
                let code =
                    String::from_utf8_lossy(&std::fs::read(&object.path).unwrap()).into_owned();
                assert!(code.contains(&format!("amdhsa--{}", object.target)), "{object:?}");
            }
        }
    });
}

/// ROCm 6 has this compiler's habit of giving accumulators to functions that are not inlined.
#[test]
#[ignore = "needs the compilers of scripts/test"]
fn a_kernel_that_cannot_launch_fails_the_build_and_clang_19_makes_none_of_ours() {
    with_compilers().env("OXSHMEM_CLANG", "clang-19").run(|| {
        let folder = folder("registers");
        let for_gfx942 = || Build::new().targets("gfx942").out_dir(&folder);
        let ours = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../device/kernels/stream.hip");
        for_gfx942().file(ours).deny_oversized_kernels().try_compile().unwrap();

        let kernel = |name: &str, threads: u32| {
            let body = r#"asm volatile("v_mov_b32 v167, 0" ::: "v167");"#;
            format!(
                "extern \"C\" __global__ void __launch_bounds__({threads}) {name}() {{ {body} }}\n"
            )
        };
        let source = folder.join("wide.hip");
        let text =
            ["#include <oxshmem/port.hpp>\n".into(), kernel("fits", 768), kernel("wide", 769)];
        std::fs::write(&source, text.concat()).unwrap();
        let build = for_gfx942().file(source);
        let words = "wide needs 168 registers, but a block of 769 threads can have 128";
        let warnings = build.try_compile().unwrap().objects.remove(0).warnings;
        assert!(warnings.contains(words) && !warnings.contains("fits needs"), "{warnings}");
        let error = build.deny_oversized_kernels().try_compile().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    });
}

#[test]
#[ignore = "needs ROCm 5.2 and 6.3 from scripts/test, and no AMD card"]
fn the_real_runtimes_say_that_there_is_no_gpu_and_the_host_heap_works() {
    let launch = Launch::mapped(2).env("OXSHMEM_GPU_VENDOR", "amd");
    for (folder, hip) in
        [(PathBuf::new(), "libamdhip64.so.5"), (tools().join("rocm6/lib"), "libamdhip64.so.6")]
    {
        launch.clone().env("LD_LIBRARY_PATH", folder).run(|| {
            let job = oxshmem::Job::join().unwrap();
            let error = job.gpu().unwrap_err().to_string();
            assert!(error.contains("no AMD GPU: hsa_init failed"), "{error}");
            let count = job.atomic(0u64).unwrap();
            job.ctx().unwrap().atomic_add(&count, 1, job.ring(1)).unwrap();
            count.wait_until(oxshmem::Cmp::Eq, 1).unwrap();
            assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains(hip));
        });
    }
}
