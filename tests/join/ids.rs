//! Joining by a unique id, and through the program's own all-gather.

use oxshmem::{ErrorKind, Job, Result, UniqueId};

use crate::assert_whole;
use crate::common::{Launch, assert_error};

/// An all-gather such as a program has of its own.
pub fn gather(outer: &Job, mine: &[u8]) -> Result<Vec<u8>> {
    let mut all = vec![0; mine.len() * outer.pes()];
    outer.collect(&mut all, mine)?;
    Ok(all)
}

/// A new id, which the last PE makes.
pub fn shared_id(outer: &Job) -> Result<UniqueId> {
    let made = (outer.pe() + 1 == outer.pes()).then(UniqueId::new).transpose()?;
    let all = gather(outer, &made.map_or([0; UniqueId::BYTES], |id| id.to_bytes()))?;
    UniqueId::from_bytes(&all[all.len() - UniqueId::BYTES..])
}

/// Three PEs hold two jobs at once, and then two of them a third, whose id the other has made.
pub fn several_jobs(outer: &Job) -> Result<()> {
    let rank = outer.pe();
    let reversed = Job::from_id(2 - rank, 3, &shared_id(outer)?)?;
    let gathered = Job::from_allgather(rank, 3, |mine| gather(outer, mine))?;
    assert_eq!((reversed.pe(), gathered.pe()), (2 - rank, rank));
    for job in [reversed, gathered] {
        assert_whole(&job, 3)?;
        job.finish()?;
    }
    let id = shared_id(outer)?;
    if rank < 2 {
        Job::from_id(rank, 2, &id)?.run(|world| assert_whole(world, 2))?;
    }
    outer.barrier()
}

#[test]
fn jobs_live_side_by_side_and_follow_each_other_at_another_size() {
    let launch = Launch::mapped(3);
    for launch in [launch.clone(), launch.env("OXSHMEM_PES_PER_NODE", "1")] {
        launch.run(|| several_jobs(&Job::join().unwrap()).unwrap());
    }
}

#[test]
fn a_faulty_all_gather_or_interface_is_named() {
    Launch::mapped(1).env("OXSHMEM_INTERFACE", "none").run(|| {
        let short = Job::from_allgather(0, 2, |mine| Ok(mine.to_vec()));
        assert_error(short, ErrorKind::InvalidArgument, &["from each of 2 ranks"]);
        let doubled = Job::from_allgather(0, 2, |mine| Ok(mine.repeat(2)));
        assert_error(doubled, ErrorKind::InvalidArgument, &["rank 0 at position 1"]);
        assert_error(UniqueId::new(), ErrorKind::Setting, &["OXSHMEM_INTERFACE", "\"lo\""]);
    });
}
