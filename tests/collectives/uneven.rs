//! Gathers, scatters, and alltoalls that size their own result.

use oxshmem::ErrorKind::{InvalidArgument, InvalidPe, Mismatch, OutOfBounds};

use crate::common::{assert_error, by_every_route};

#[test]
fn blocks_of_any_length_arrive_in_vectors_of_the_right_one() {
    by_every_route(5, |world| {
        let (me, pes, array) = (world.pe(), world.pes(), world.alloc::<u32>(5 * 9000)?);
        for (case, most) in [0, 1, 3, 9000].into_iter().enumerate() {
            let block = |from: usize, to: usize| {
                let mut rng = fastrand::Rng::with_seed((100 * case + 10 * from + to) as u64);
                Vec::from_iter((0..rng.usize(..=most)).map(|_| rng.u32(..)))
            };
            let out = Vec::from_iter((0..pes).map(|to| block(me, to)));
            let back = Vec::from_iter((0..pes).map(|from| block(from, me)));
            let lengths = |blocks: &[Vec<u32>]| Vec::from_iter(blocks.iter().map(Vec::len));
            let (private, counts, root) = (out.concat(), lengths(&out), (case + 2) % pes);
            let symmetric = array.view(..private.len());
            symmetric.copy_from(&private)?;

            let want = (back.concat(), lengths(&back));
            assert!(world.alltoallv_vec(&private, &counts)? == want);
            assert!(world.alltoallv_vec(symmetric, &counts)? == want);
            let start: usize = counts[..root].iter().sum();
            let want = if me == root { back.concat() } else { Vec::new() };
            assert!(world.gather(&out[root], root)? == want);
            assert!(world.gather(symmetric.view(start..start + counts[root]), root)? == want);
            assert!(world.scatterv(symmetric, &counts, root)? == back[root]);
            let (source, counts) = if me == root { (private, counts) } else { Default::default() };
            assert!(world.scatterv(&source, &counts, root)? == back[root]);
        }
        let all = if me == 3 { Vec::from_iter(0..10) } else { vec![99] };
        assert_eq!(world.scatter(&all, 3)?, [2 * me, 2 * me + 1]);
        Ok(())
    });
}

#[test]
fn a_bad_root_count_or_type_fails_on_all() {
    by_every_route(3, |world| {
        let (me, four) = (world.pe(), [0u8; 4]);
        assert_error(world.gather(&four, 3), InvalidPe, &["root of a gather is 3"]);
        assert_error(world.scatter(&four, usize::MAX), InvalidPe, &["root of a scatter"]);
        assert_error(world.gather(&four, me / 2), Mismatch, &["to root 0", "to root 1"]);
        assert_error(world.scatter(&four, 1), InvalidArgument, &["on PE 1", "no multiple"]);
        assert_error(world.scatterv(&four, &[1, 1], 2), InvalidArgument, &["each of 3 PEs"]);
        assert_error(world.scatterv(&four, &[1, usize::MAX, 1], 2), OutOfBounds, &["has 4"]);
        let mixed = match me {
            0 => world.gather(&[0u64], 0).map(drop),
            _ => world.gather(&four[..3], 0).map(drop),
        };
        assert_error(mixed, Mismatch, &["14 bytes arrive"]);
        assert_eq!(world.gather(&[me], 0)?.len(), if me == 0 { 3 } else { 0 });
        Ok(())
    });
}
