//! Compiles the kernels of `oxshmem bench --heap gpu`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "gpu")]
    oxshmem_build::Build::new().files(["kernels/bench.hip", "kernels/bare.hip"]).compile();
}
