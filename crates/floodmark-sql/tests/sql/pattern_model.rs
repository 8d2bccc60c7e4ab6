//! MATCH_RECOGNIZE over long runs of rows, against a search that tries each first row afresh and shares nothing.

use fastrand::Rng;
use floodmark_runtime::Outcome;

use crate::harness::{Row, Workspace};
use crate::streams::{millis, row};

/// A condition's text, with `$` for its variable, and what it says of the rows of each variable so far.
type Condition = (&'static str, fn(&[Vec<i64>]) -> bool);

fn own(rows: &[Vec<i64>]) -> &[i64] {
    &rows[rows.len() - 1]
}

fn newest(rows: &[Vec<i64>]) -> i64 {
    own(rows)[own(rows).len() - 1]
}

const OFTEN: [Condition; 7] = [
    ("$.v > 0", |rows| newest(rows) > 0),
    ("$.v < 39", |rows| newest(rows) < 39),
    ("$.v >= 0", |_| true),
    ("LAST($.v, 1) IS NULL OR LAST($.v, 1) <> $.v", |rows| !own(rows).ends_with(&[newest(rows); 2])),
    ("$.v * 2 - 1 <> FIRST(p0.v)", |rows| newest(rows) * 2 - 1 != rows[0][0]),
    ("AVG($.v) > 5", |rows| own(rows).iter().sum::<i64>() / own(rows).len() as i64 > 5),
    ("COUNT(DISTINCT $.v) < 25", |rows| (0..40).filter(|value| own(rows).contains(value)).count() < 25),
];
const SELDOM: [Condition; 4] = [
    ("$.v = 0", |rows| newest(rows) == 0),
    ("$.v > 99", |_| false),
    ("$.v = LAST(p0.v)", |rows| Some(&newest(rows)) == rows[0].last()),
    ("MOD(SUM(p0.v) + $.v, 50) = 0", |rows| (rows[0].iter().sum::<i64>() + newest(rows)) % 50 == 0),
];
/// The text, the least and most rows, and whether it is greedy. The first variable takes one of the first five.
const QUANTIFIERS: [(&str, usize, usize, bool); 7] = [
    ("", 1, 1, true),
    ("+", 1, usize::MAX, true),
    ("+?", 1, usize::MAX, false),
    ("{3,}", 3, usize::MAX, true),
    ("{2,20}?", 2, 20, false),
    ("*", 0, usize::MAX, true),
    ("*?", 0, usize::MAX, false),
];

/// The rows of each variable in the first match that begins with these values.
fn first_match(pattern: &[(usize, Condition)], values: &[i64]) -> Option<Vec<Vec<i64>>> {
    let mut branches = vec![vec![Vec::new()]];
    for &value in values {
        for mut branch in std::mem::take(&mut branches) {
            for index in branch.len() - 1..pattern.len() {
                let ((_, min, max, is_greedy), (_, test)) = (QUANTIFIERS[pattern[index].0], pattern[index].1);
                branch.resize(index + 1, Vec::new());
                let (count, mut longer) = (branch[index].len(), branch.clone());
                longer[index].push(value);
                let fits = count < max && test(&longer);
                if fits && index == pattern.len() - 1 {
                    return Some(longer);
                }
                branches.extend(fits.then_some(longer));
                if count < min || (fits && is_greedy && max > 1) {
                    break;
                }
            }
        }
        if branches.is_empty() {
            break;
        }
    }
    None
}

#[test]
fn attempts_that_share_work_find_what_separate_ones_do() {
    let mut matches = 0;
    for seed in 0..120 {
        let mut random = Rng::with_seed(seed);
        let values: Vec<_> = (0..130).map(|_| random.i64(0..40)).collect();
        let mut pattern = vec![(random.usize(..5), OFTEN[random.usize(..OFTEN.len())])];
        pattern
            .extend((0..random.usize(..2)).map(|_| (random.usize(..7), OFTEN[random.usize(..OFTEN.len())])));
        pattern.push((0, SELDOM[random.usize(..SELDOM.len())]));
        let (overlaps, within) = (random.bool(), [12, 30, 60][random.usize(..3)]);

        let (mut expected, mut start) = (Vec::<Row>::new(), 0);
        while start < values.len() {
            let found = first_match(&pattern, &values[start..values.len().min(start + within)]);
            let len = found.as_ref().map(|rows| rows.concat().len());
            expected.extend(found.zip(len).map(|(rows, len)| {
                row([start as i64, rows[0].len() as i64, rows[0].iter().sum(), len as i64].map(Some))
            }));
            start += len.filter(|_| !overlaps).unwrap_or(1);
        }
        matches += expected.len();

        let variables = pattern.iter().enumerate().map(|(index, part)| (format!("p{index}"), part));
        let (terms, definitions): (Vec<_>, Vec<_>) = variables
            .map(|(name, (quantifier, (text, _)))| {
                (
                    format!("{name}{}", QUANTIFIERS[*quantifier].0),
                    format!("{name} AS {}", text.replace('$', &name)),
                )
            })
            .unzip();
        let script = format!(
            "SET 'floodmark.workers' = '1'; SET 'floodmark.batch-size' = '200'; SET 'floodmark.stop-after-records' = '70';
             CREATE TABLE t (id BIGINT, v BIGINT, ts AS TO_TIMESTAMP_LTZ(id, 3), WATERMARK FOR ts AS ts)
             WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');
             SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts
               MEASURES FIRST(p0.id) AS began, COUNT(p0.v) AS opening, SUM(p0.v) AS total, COUNT(*) AS len
               AFTER MATCH SKIP {} PATTERN ({}) WITHIN {} DEFINE {})",
            if overlaps { "TO NEXT ROW" } else { "PAST LAST ROW" },
            terms.join(" "),
            millis(within as i64),
            definitions.join(", ")
        );
        let lines: Vec<_> = values.iter().enumerate().map(|(id, value)| format!("{id},{value}\n")).collect();
        let mut workspace = Workspace::new(&[lines.concat()]);
        while workspace.run(&script).unwrap_or_else(|error| panic!("{error}\n{script}")) != Outcome::Finished
        {
        }
        assert_eq!(workspace.table(), expected, "seed {seed}: {script}");
    }
    assert!(matches > 500, "{matches}");
}
