//! Describes the chunks of a GPU's heap to a transport that registers them with a network card.

use oxshmem_device::{Gpu, Vendor};

use crate::engine::Proxy;
use crate::transport::GpuRange;

/// Lets the transport register the GPU heap, which lies in the memory of `gpu`. It is called before the
/// heap has its first chunk.
pub fn offer_heap(proxy: &Proxy, gpu: Gpu) {
    proxy.describe_gpu_by(Box::new(move |address, len| {
        let (info, dmabuf) = (gpu.info(), gpu.export_dmabuf(address, len).ok());
        let dmabuf = dmabuf.map(|dmabuf| (dmabuf.fd, dmabuf.offset));
        GpuRange { is_amd: info.vendor == Vendor::Amd, ordinal: info.ordinal, dmabuf }
    }));
}
