//! GPU heaps that are registered with a network card, on mocks of the GPUs and of libfabric.

use oxshmem::Result;
use oxshmem_gpu_tests::Card;
use oxshmem_harness::Launch;

use crate::{Pe, SYNC, body, prepared};

/// Moves data between GPU heaps, and between them and host memory, across the ends of chunks.
fn transfers(pe: &Pe<'_, '_>) -> Result<()> {
    const LEN: usize = (3 << 20) / 8 + 1;
    let words = |pe: usize| Vec::from_iter((pe << 32..).take(LEN));
    let (ctx, mut back) = (pe.world.ctx()?, vec![0; LEN]);
    let (first, second) = (pe.gpu.alloc::<usize>(LEN)?, pe.gpu.alloc::<usize>(LEN)?);
    ctx.put(&first, &words(pe.me), pe.right)?;
    pe.world.barrier()?;
    ctx.put(&second, &first, pe.right)?;
    pe.world.barrier()?;
    ctx.get(&first, &second, pe.right)?;
    pe.world.barrier()?;
    ctx.get(&mut back, &first, pe.right)?;
    assert!(back == words(pe.me));
    // Ordinary GPU memory is not registered, and is staged.
    ctx.put(&second, &pe.gpu.buffer_from(&words(7))?, pe.right)?;
    pe.world.barrier()?;
    assert!(second.to_vec()? == words(7));
    Ok(())
}

#[test]
fn gpu_chunks_are_registered_only_if_the_setting_asks() {
    let amd = prepared(Card::Mock(64), Launch::nodes(2, 1)).env("OXSHMEM_TRANSPORT", "fabric");
    let on = |launch: &Launch, provider| {
        launch.clone().on_fabric_mock(provider).env("OXSHMEM_GPU_RDMA", "1")
    };
    let by_address = "from a GPU yes; GPU chunks by address yes, by dma-buf no";
    let cases = [
        (on(&amd, "cxi"), "from a GPU yes; GPU chunks by address no, by dma-buf yes"),
        (on(&amd, "efa").env("MOCK_FABRIC_MINOR", "19"), by_address),
        (on(&amd.clone().on_cuda_mock(), "verbs;ofi_rxm"), by_address),
        (amd.on_fabric_mock("cxi"), "from a GPU no; GPU chunks by address no, by dma-buf no"),
    ];
    for (launch, words) in cases {
        launch.inspect(body(&SYNC, transfers), |outcome| {
            assert!(outcome.succeeded(), "{outcome}");
            assert_eq!(outcome.stderr.matches(words).count(), 2, "{words}: {outcome}");
        });
    }
}
