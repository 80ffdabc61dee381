//! Each PE passes a block to its right-hand neighbour, and all count themselves in on PE 0.
//!
//! `oxshmem run -n 4 target/debug/examples/ring`

use oxshmem::Cmp;

fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let mut block = world.alloc::<f64>(1024)?;
        let inbox = world.alloc::<f64>(1024)?;
        let ready = world.atomic(0u64)?;
        let arrived = world.atomic(0usize)?;
        let ctx = world.ctx()?;

        let me = world.pe();
        world.exclusive(&mut block, |block| block.fill(me as f64))?;

        ctx.put_signal(&inbox, &block, &ready, 1, world.ring(1))?;
        ready.wait_until(Cmp::Eq, 1)?;
        let left = world.ring(-1);
        assert!(inbox.view(..).iter().all(|value| value == left as f64));

        let turn = ctx.atomic_fetch_inc(&arrived, 0)?;
        println!(
            "PE {me} of {} has PE {left}'s block, and was number {turn} to say so",
            world.pes()
        );
        Ok(())
    })
}
