//! Ranking, deduplication, upserts, OVER and patterns against plain models of the time contract.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::streams::{Record, Streams, millis, row};

const SEEDS: u64 = 16;

/// Each key's records, in the order they were given.
fn by_key<K: Ord>(records: impl IntoIterator<Item = Record>, key: impl Fn(&Record) -> K) -> Vec<Vec<Record>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    records.into_iter().for_each(|record| groups.entry(key(&record)).or_default().push(record));
    groups.into_values().collect()
}

/// Each key's records that are ahead of the watermark, by time, and the number of the others.
fn on_time(records: &[Record]) -> (Vec<Vec<Record>>, usize) {
    let (mut kept, late): (Vec<Record>, Vec<Record>) =
        records.iter().partition(|record| record.time > record.watermark);
    kept.sort_by_key(|record| record.time);
    (by_key(kept, |record| record.key), late.len())
}

#[test]
fn top_n_holds_the_first_rows_and_ties_go_to_the_earlier() {
    for seed in 0..2 * SEEDS {
        let mut streams = Streams::new(seed);
        let (is_numbered, retracts) = (seed % 2 == 0, seed / 2 % 2 == 0);
        let first = streams.random.usize(1..4);
        let last = first + [0, 2, 40][streams.random.usize(..3)];
        let (mut records, mut source) = (streams.a.clone(), "a");
        if retracts {
            source = "(SELECT id, k, v FROM
                (SELECT *, ROW_NUMBER() OVER (PARTITION BY MOD(id, 23) ORDER BY id DESC) AS n FROM a) WHERE n = 1)";
            records.drain(..records.len().saturating_sub(23));
        }
        let mut expected = Vec::new();
        for mut group in by_key(records, |record| record.key) {
            group.sort_by_key(|record| Reverse(record.value));
            let ranked = (1..).zip(group).take(last).skip(first - 1);
            expected.extend(
                ranked.map(|(rank, record)| row([Some(record.id), Some(if is_numbered { rank } else { 0 })])),
            );
        }
        let query = format!(
            "SELECT id, {} FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) AS place FROM {source})
             WHERE place BETWEEN {first} AND {last}",
            if is_numbered { "place" } else { "0" }
        );
        streams.check(&query, expected, 0);
    }
}

#[test]
fn window_top_n_ranks_the_rows_that_came_before_their_window_fired() {
    for seed in 0..SEEDS {
        let mut streams = Streams::new(seed);
        let size = streams.random.i64(1..40);
        let end = |record: &Record| (record.time.div_euclid(size) + 1) * size;
        let (kept, late): (Vec<Record>, Vec<Record>) =
            streams.a.iter().partition(|record| end(record) - 1 > record.watermark);
        let mut expected = Vec::new();
        for mut group in by_key(kept, |record| (record.key, end(record))) {
            group.sort_by_key(|record| record.value);
            expected.extend((1..=2).zip(group).map(|(rank, record)| row([Some(record.id), Some(rank)])));
        }
        let query = format!(
            "SELECT id, place FROM (
               SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k ORDER BY v) AS place
               FROM TUMBLE(TABLE a, DESCRIPTOR(ts), {})) WHERE place <= 2",
            millis(size)
        );
        streams.check(&query, expected, late.len());
    }
}

#[test]
fn deduplication_keeps_the_earliest_row_on_time_or_the_latest_of_all() {
    for seed in 0..SEEDS {
        let (mut streams, keeps_last) = (Streams::new(seed), seed % 2 == 0);
        let (kept, late): (Vec<Record>, Vec<Record>) =
            streams.a.iter().partition(|record| keeps_last || record.time >= record.watermark);
        let pick = |group: Vec<Record>| {
            let records = group.into_iter();
            let picked = if keeps_last {
                records.max_by_key(|record| record.time)
            } else {
                records.min_by_key(|record| record.time)
            };
            row([picked.map(|record| record.id)])
        };
        let query = format!(
            "SELECT id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k, v ORDER BY ts {}) AS n FROM a) WHERE n = 1",
            if keeps_last { "DESC" } else { "ASC" }
        );
        streams.check(
            &query,
            by_key(kept, |record| (record.key, record.value)).into_iter().map(pick).collect(),
            late.len(),
        );
    }
}

#[test]
fn over_aggregates_each_kind_of_frame() {
    for seed in 0..2 * SEEDS {
        let mut streams = Streams::new(seed);
        let (by_rows, reach) = (seed % 2 == 0, (seed / 2 % 2 == 0).then(|| streams.random.i64(0..12)));
        if reach.is_some() {
            streams.a.retain(|record| record.time > record.watermark);
        }
        let (groups, late) = on_time(&streams.a);
        let mut expected = Vec::new();
        for group in groups {
            let place = |index: usize| if by_rows { index as i64 } else { group[index].time };
            for (index, record) in group.iter().enumerate() {
                let frame = reach.map_or(i64::MIN, |reach| place(index) - reach)..=place(index);
                let values = (0..group.len())
                    .filter(|&other| frame.contains(&place(other)))
                    .map(|other| group[other].value);
                expected.push(row([Some(record.id), Some(values.clone().sum()), values.min()]));
            }
        }
        let frame = match (by_rows, reach) {
            (true, Some(rows)) => format!("ROWS BETWEEN {rows}"),
            (false, Some(range)) => format!("RANGE BETWEEN {}", millis(range)),
            (true, None) => "ROWS BETWEEN UNBOUNDED".to_owned(),
            (false, None) => "RANGE BETWEEN UNBOUNDED".to_owned(),
        };
        let query = format!(
            "SELECT id, SUM(v) OVER w, MIN(v) OVER w FROM a
             WINDOW w AS (PARTITION BY k ORDER BY ts {frame} PRECEDING AND CURRENT ROW)"
        );
        streams.check(&query, expected, late);
    }
}

#[test]
fn a_pattern_finds_each_dip_that_ends_in_time() {
    for seed in 0..SEEDS {
        let (mut streams, overlaps) = (Streams::new(seed), seed % 2 == 0);
        let within = streams.random.i64(5..60);
        let (groups, late) = on_time(&streams.a);
        let mut expected = Vec::new();
        for group in groups {
            let mut start = 0;
            while let Some(top) = group.get(start) {
                let dip = group[start + 1..].iter().take_while(|record| record.value < top.value).count();
                let end = group.get(start + dip + 1).filter(|end| dip > 0 && end.time - top.time < within);
                expected.extend(end.map(|end| row([Some(top.id), Some(dip as i64), Some(end.id)])));
                start += if end.is_none() || overlaps { 1 } else { dip + 2 };
            }
        }
        let query = format!(
            "SELECT began, depth, ended FROM a MATCH_RECOGNIZE (
               PARTITION BY k ORDER BY ts MEASURES x.id AS began, COUNT(y.id) AS depth, z.id AS ended
               AFTER MATCH SKIP {} PATTERN (x y+ z) WITHIN {} DEFINE y AS y.v < x.v)",
            if overlaps { "TO NEXT ROW" } else { "PAST LAST ROW" },
            millis(within)
        );
        streams.check(&query, expected, late);
    }
}

#[test]
fn over_in_another_order_than_time_follows_rows_that_come_and_go() {
    for seed in 0..SEEDS {
        let mut streams = Streams::new(seed);
        let standing = by_key(streams.a.clone(), |record| (record.key, record.time % 5));
        let standing: Vec<_> = standing.iter().filter_map(|records| records.last()).collect();
        let result = |record: &&Record| {
            let frame =
                standing.iter().filter(|other| other.key == record.key && other.value <= record.value);
            row([Some(record.id), Some(frame.map(|other| other.id).sum())])
        };
        let query = "SELECT id, SUM(id) OVER (PARTITION BY k ORDER BY v)
            FROM (SELECT * FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k, t % 5 ORDER BY id DESC) = 1)";
        streams.check(query, standing.iter().map(result).collect(), 0);
    }
}

#[test]
fn upserts_leave_each_key_the_latest_of_its_rows_that_still_stand() {
    for seed in 0..SEEDS {
        let mut streams = Streams::new(seed);
        // Several keys can have the same `v` at once, and each moves on to another.
        let standing = by_key(streams.a.clone(), |record| record.key)
            .into_iter()
            .filter_map(|records| records.last().copied());
        let latest = by_key(standing, |record| record.value)
            .into_iter()
            .filter_map(|records| records.into_iter().max_by_key(|record| record.id));
        let expected = latest.map(|record| row([Some(record.value), Some(record.id)])).collect();
        streams.check_upserts(
            "SELECT v, id FROM a QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY id DESC) = 1",
            expected,
        );
    }
}
