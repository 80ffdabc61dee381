//! Makes the manual's Rust into documentation tests.

macro_rules! pages {
    ($($name:ident $path:literal)+) => {$(
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )+};
}

pages! {
    readme "README.md"
    channels "docs/channels.md"
    clusters "docs/clusters.md"
    collectives "docs/collectives.md"
    first_program "docs/first-program.md"
    memory_model "docs/memory-model.md"
    testing "docs/testing.md"
}

#[cfg(feature = "gpu")]
pages! {
    kernels "docs/kernels.md"
    streams "docs/streams.md"
}

#[cfg(feature = "ndarray")]
pages! {
    stencils "docs/stencils.md"
}
