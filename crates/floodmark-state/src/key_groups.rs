//! Key groups: the unit in which keys are given to workers, and in which state is stored.
//!
//! A key's group depends on its bytes alone, and a worker owns a range of groups. So a checkpoint that one number of
//! workers wrote can be restored by any other, a group at a time, without looking at a single key.

/// The number of key groups, and so the most workers that a job can use. Checkpoints depend on it.
pub const KEY_GROUPS: usize = 256;

/// The unit in which keys are given to workers and state is stored.
pub type KeyGroup = u8;

/// The key group of an encoded key. Checkpoints depend on it, so it never changes.
#[inline]
pub fn key_group(key: &[u8]) -> KeyGroup {
    (xxhash_rust::xxh3::xxh3_64(key) >> 56) as KeyGroup
}

/// The worker that owns a key group.
#[inline]
pub fn owner(group: KeyGroup, workers: usize) -> usize {
    usize::from(group) * workers / KEY_GROUPS
}

/// The first and the last key group that a worker owns.
pub fn groups_of_worker(worker: usize, workers: usize) -> (KeyGroup, KeyGroup) {
    let start = |worker: usize| (worker * KEY_GROUPS).div_ceil(workers);
    (start(worker) as KeyGroup, (start(worker + 1) - 1) as KeyGroup)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_groups_are_those_that_checkpoints_were_written_with() {
        // The top byte of XXH3's published hash of no bytes, 0x2D06800538D394C2.
        assert_eq!(key_group(b""), 0x2D);
    }

    #[test]
    fn a_worker_has_the_groups_that_it_owns() {
        for workers in 1..=KEY_GROUPS {
            for group in 0..=KeyGroup::MAX {
                let (first, last) = groups_of_worker(owner(group, workers), workers);
                assert!((first..=last).contains(&group) && owner(first, workers) == owner(last, workers));
            }
        }
    }
}
