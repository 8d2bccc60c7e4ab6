//! Numbers are right, or the job says so: overflow, wide and exact aggregates, and keys that agree with `=`.

use floodmark_base::Result;
use floodmark_sql::expr::Value;

use crate::harness::{Row, Workspace};

const BATCH_MODE: &str = "SET 'execution.runtime-mode' = 'batch';";
const WRAP: &str = "SET 'floodmark.sql.overflow' = 'wrap';";

/// The table `t` has these columns, and a row for each word of `rows`.
fn run(settings: &str, columns: &str, rows: &str, query: &str) -> Result<Vec<Row>> {
    let mut workspace = Workspace::new(&[rows.replace(' ', "\n") + "\n"]);
    workspace.run(&format!(
        "{settings} CREATE TABLE t ({columns})
         WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv', 'csv.null-literal' = 'null');
         {query}"
    ))?;
    Ok(workspace.table())
}

/// The rows with spaces between them. A DECIMAL is shown without its point.
fn show(table: &[Row]) -> String {
    let value = |value: &Value| match value {
        Value::Null => "null".to_owned(),
        Value::Boolean(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Float(value) => format!("{value:?}"),
        Value::Decimal(digits) => digits.to_string(),
        Value::String(text) => text.to_string(),
        other => format!("{other:?}"),
    };
    table.iter().map(|row| row.iter().map(value).collect::<Vec<_>>().join(",")).collect::<Vec<_>>().join(" ")
}

pub(crate) fn answer(settings: &str, columns: &str, rows: &str, query: &str) -> String {
    show(&run(settings, columns, rows, query).unwrap_or_else(|error| panic!("{query}: {error}")))
}

pub(crate) fn assert_fails(settings: &str, columns: &str, rows: &str, query: &str, phrases: &[&str]) {
    let message = run(settings, columns, rows, query).expect_err(query).to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{query}: {message}");
}

const TIMED: &str =
    "second INT, ts AS TO_TIMESTAMP_LTZ(second, 0), WATERMARK FOR ts AS ts - INTERVAL '1' HOUR";
const LEAST_BIGINT: &str = "-9223372036854775808";

#[test]
fn an_expression_that_overflows_is_named_with_its_value_and_its_remedy_or_else_wraps() {
    let nines = "9".repeat(38);
    // The column's type and value, the expression, what the error says, and what Flink gives.
    let cases = [
        (
            "INT",
            "3000000",
            "v * 1000",
            "3000000000, does not fit INT; write CAST(v AS BIGINT)",
            "-1294967296",
        ),
        ("INT", "2147483647", "1 + v", "write CAST(v AS BIGINT)", "-2147483648"),
        ("TINYINT", "-128", "v - v / v", "-129, does not fit TINYINT", "127"),
        ("INT", "-2147483648", "-v", "2147483648, does not fit INT", "-2147483648"),
        ("BIGINT", LEAST_BIGINT, "ABS(v)", "write CAST(v AS DECIMAL(38, 0))", LEAST_BIGINT),
        ("BIGINT", LEAST_BIGINT, "v / -1", "9223372036854775808, does not fit BIGINT", LEAST_BIGINT),
        ("TINYINT", "127", "ROUND(v, -1)", "130, does not fit TINYINT", "-126"),
        ("INT", "300", "CAST(v AS TINYINT)", "CAST(300 AS TINYINT): the value does not fit", "44"),
        ("DOUBLE", "1e10", "CAST(v AS INT)", "use BIGINT, or TRY_CAST", "2147483647"),
        ("DOUBLE", "NaN", "CAST(v AS BIGINT)", "not finite", "0"),
        ("DOUBLE", "1000", "CAST(v AS DECIMAL(4, 2))", "use DECIMAL(38, 2)", "null"),
        ("DECIMAL(20, 0)", "4294967297", "CAST(v AS INT)", "use BIGINT", "1"),
        ("DECIMAL(5, 3)", "99.999", "CAST(v AS DECIMAL(4, 2))", "does not fit DECIMAL(4, 2)", "null"),
        ("STRING", "123.45", "CAST(v AS DECIMAL(4, 2))", "CAST('123.45' AS DECIMAL(4, 2))", "null"),
        ("DECIMAL(38, 0)", nines.as_str(), "v + 1", "write CAST(v AS DOUBLE)", "null"),
        ("DECIMAL(38, 0)", nines.as_str(), "v / 0.1", "does not fit DECIMAL(38, 6)", "null"),
        ("INT", "2000000000", "INTERVAL '2' MONTH * v", "outside the range of INTERVAL", "-294967296"),
        (
            "DATE",
            "2024-01-01",
            "TIMESTAMPDIFF(SECOND, DATE '1900-01-01', v)",
            "3913056000, does not fit INT; use a longer unit",
            "-381911296",
        ),
    ];
    for (data_type, value, expression, phrase, wrapped) in cases {
        let (column, query) = (format!("v {data_type}"), format!("SELECT {expression} FROM t"));
        assert_fails("", &column, value, &query, &[&format!("{expression}: "), phrase]);
        assert_eq!(answer(WRAP, &column, value, &query), wrapped, "{expression}");
    }
}

#[test]
fn a_row_that_does_not_reach_an_expression_cannot_overflow_in_it() {
    let ask = |query| answer("", "v INT", "5 2000000000 null", query);
    assert_eq!(ask("SELECT TRY_CAST(v AS TINYINT) FROM t"), "null null 5");
    assert_eq!(ask("SELECT v FROM t WHERE v < 100 AND CAST(v AS TINYINT) = 5"), "5");
    assert_eq!(ask("SELECT IF(v < 100, v * 1000, 0) FROM t"), "0 0 5000");
    assert_eq!(ask("SELECT NULLIF(v, 2000000000) * 1000 FROM t"), "null null 5000");
}

#[test]
fn a_value_that_does_not_fit_its_sink_names_the_column() {
    let query = "CREATE TABLE out (price DECIMAL(4, 2)) WITH ('connector' = 'blackhole'); INSERT INTO out SELECT v FROM t";
    assert_fails("", "v INT", "100", query, &["the column `price` of `out`", "does not fit DECIMAL(4, 2)"]);
    assert_fails(
        "SET 'floodmark.sql.overflow' = 'null';",
        "v INT",
        "1",
        "SELECT v FROM t",
        &["'error', 'wrap'"],
    );
}

#[test]
fn a_sum_is_judged_by_its_result() {
    let columns = format!("v INT, {TIMED}");
    let queries = [
        (BATCH_MODE, "SELECT SUM(v) FROM t"),
        (
            "",
            "SELECT SUM(v) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY window_start, window_end",
        ),
        ("", "SELECT SUM(v) FROM t GROUP BY SESSION(ts, INTERVAL '1' DAY)"),
        ("", "SELECT DISTINCT SUM(v) OVER (ORDER BY ts) FROM t"),
    ];
    for (mode, query) in queries {
        let remedy = "SUM(v): the result, 4000000000, does not fit INT; write SUM(CAST(v AS BIGINT))";
        assert_fails(mode, &columns, "2000000000,1 2000000000,1", query, &[remedy]);
        assert_eq!(
            answer(&format!("{mode}{WRAP}"), &columns, "2000000000,1 2000000000,1", query),
            "-294967296"
        );
        assert_eq!(answer(mode, &columns, "2000000000,1 2000000000,1 -2000000000,1", query), "2000000000");
    }
    let (largest, sum) = (i64::MAX, "SELECT SUM(v) FROM t");
    assert_eq!(answer(BATCH_MODE, "v BIGINT", &format!("{largest} 5 -6"), sum), (largest - 1).to_string());
    assert_fails(BATCH_MODE, "v BIGINT", &format!("{largest} 1"), sum, &["SUM(CAST(v AS DECIMAL(38, 0)))"]);
    let large = format!("9{}.5", "0".repeat(36));
    let too_large = format!("the result, 18{}1.0, does not fit DECIMAL(38, 1)", "0".repeat(35));
    assert_fails(BATCH_MODE, "v DECIMAL(38, 1)", &format!("{large} {large}"), sum, &[&too_large]);
    let passing = format!("{large} {large} -{large}");
    assert_eq!(answer(BATCH_MODE, "v DECIMAL(38, 1)", &passing, sum), large.replace('.', ""));
}

#[test]
fn means_and_variances_are_computed_wide_enough() {
    let ask = |column, rows: &str, calls| answer(BATCH_MODE, column, rows, &format!("SELECT {calls} FROM t"));
    let nanos = ["1700000000000000000"; 10].join(" ");
    assert_eq!(ask("v BIGINT", &nanos, "AVG(v), VAR_POP(v)"), "1700000000000000000,0");
    let extremes = format!("{0} -{0}", i64::MAX);
    assert_eq!(ask("v BIGINT", &extremes, "STDDEV_POP(v)"), i64::MAX.to_string());
    assert_eq!(
        ask("v INT", "100000 200000 300000", "STDDEV_POP(v), VAR_POP(CAST(v AS BIGINT))"),
        "81649,6666666666"
    );
    let query = "SELECT VAR_POP(v) FROM t";
    assert_fails(
        BATCH_MODE,
        "v INT",
        "100000 200000 300000",
        query,
        &["6666666666", "VAR_POP(CAST(v AS BIGINT))"],
    );

    let decimals: Vec<_> =
        (0..20).map(|index| format!("{}{}.000000", "9".repeat(31), index % 2 * 3)).collect();
    assert_eq!(ask("v DECIMAL(38, 6)", &decimals.join(" "), "VAR_POP(v), STDDEV_POP(v)"), "2250000,1500000");
    assert_eq!(ask("v DECIMAL(38, 20)", "0 2", "STDDEV_SAMP(v)"), "141421356237309504880");
    assert_eq!(ask("v DECIMAL(5, 0)", "-1 -1 0", "AVG(v), VAR_POP(v)"), "-666667,222222");
    assert_eq!(ask("v DOUBLE", "1e308 1e308", "AVG(v), SUM(v), VAR_POP(v)"), "1e308,inf,0.0");
    assert_eq!(ask("v DOUBLE", "1e200 -1e200", "STDDEV_POP(v)"), "1e200");
    assert_eq!(ask("v DOUBLE", "1000000000000001 1000000000000002", "VAR_SAMP(v)"), "0.5");
    assert_eq!(ask("v FLOAT", "16777216 1 1", "SUM(v)"), "16777218.0");
}

#[test]
fn a_double_that_has_left_a_frame_leaves_no_trace() {
    for mode in ["", BATCH_MODE] {
        for gone in ["NaN", "Infinity", "-Infinity", "1e20", "1e300", "1e-300"] {
            let query = "SELECT total, mean, deviation FROM (
                SELECT second, SUM(v) OVER w AS total, AVG(v) OVER w AS mean, STDDEV_POP(v) OVER w AS deviation
                FROM t WINDOW w AS (ORDER BY ts ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)) WHERE second = 4";
            let rows = format!("{gone},1 0.1,2 3,3 4,4");
            assert_eq!(answer(mode, &format!("v DOUBLE, {TIMED}"), &rows, query), "7.0,3.5,0.5", "{gone}");
        }
    }
    let ask = |rows| answer("", "v DOUBLE", rows, "SELECT SUM(v), VAR_POP(v) FROM t");
    assert_eq!(
        [ask("1 Infinity"), ask("Infinity -Infinity"), ask("-Infinity 2")],
        ["inf,NaN", "NaN,NaN", "-inf,NaN"]
    );
}

/// Each value is a multiple of 2^-40 below 2^70, so an `i128` holds the true sum.
#[test]
fn floating_point_aggregates_depend_only_on_the_values_that_stand() {
    const UNIT: f64 = (1_u64 << 40) as f64;
    let calls = "SUM(v), AVG(v), VAR_SAMP(v), STDDEV_POP(v)";
    let columns = format!("id INT, v DOUBLE, {TIMED}");
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut units: Vec<_> = (0..60).map(|_| random.i128(-1 << 50..1 << 50) << random.u32(..60)).collect();
        let lines = |units: &[i128]| {
            let line = |(id, &units): (usize, &i128)| format!("{id},{:e},{id}", units as f64 / UNIT);
            units.iter().enumerate().map(line).collect::<Vec<_>>().join(" ")
        };
        let expected = run(BATCH_MODE, &columns, &lines(&units), &format!("SELECT {calls} FROM t")).unwrap();
        assert_eq!(expected[0][0], Value::Float(units.iter().sum::<i128>() as f64 / UNIT));

        random.shuffle(&mut units);
        let (workers, batch_bytes) = (1 + seed % 3, [1, 200, 100_000][seed as usize / 2]);
        let settings =
            format!("SET 'floodmark.workers' = '{workers}'; SET 'floodmark.batch-size' = '{batch_bytes}';");
        let windowed = format!(
            "SELECT {calls} FROM CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '1' MINUTE)
             GROUP BY window_start, window_end HAVING COUNT(*) = 60"
        );
        assert_eq!(run(&settings, &columns, &lines(&units), &windowed).unwrap(), expected);
        let replaced = format!("0,NaN,0 1,1e300,0 2,-Infinity,0 3,1e-300,0 {}", lines(&units));
        let latest = format!(
            "SELECT {calls} FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY ts DESC) AS n FROM t)
             WHERE n = 1"
        );
        assert_eq!(run(&settings, &columns, &replaced, &latest).unwrap(), expected);
    }
}

#[test]
fn joins_and_subqueries_pair_the_rows_that_equality_does() {
    let doubles = "0.0,-0.0 -0.0,NaN NaN,0.0 1.5,2 2,null null,1.5";
    let tables = [
        ("x DECIMAL(38, 0), y DECIMAL(38, 18)", "2,1.5 1,2 0,0.4 null,2.4 100000000000000000000000,null"),
        ("x BIGINT, y DECIMAL(38, 30)", "2,1.5 1,2 0,0.4 9223372036854775807,null"),
        ("x DOUBLE, y DOUBLE", doubles),
        ("x FLOAT, y DOUBLE", doubles),
        ("x INT, y DOUBLE", "0,-0.0 2,NaN 1,2 null,1.5"),
    ];
    let conditions = [
        "l.x = r.y",
        "r.x = l.y",
        "l.x IS NOT DISTINCT FROM r.y",
        "ROW(l.x, 1) = ROW(r.y, 1)",
        "ARRAY[NULLIF(l.x, 1)] = ARRAY[r.y] AND l.x < 5",
    ];
    for (columns, rows) in tables {
        // A key would be computed for every row.
        let small = "WITH s AS (SELECT * FROM t WHERE x IS NULL OR NOT x > 5)";
        for (index, condition) in conditions.iter().enumerate() {
            let (with, table) = if index < 3 { ("", "t") } else { (small, "s") };
            let ask = |on: &str| {
                let query =
                    format!("{with} SELECT l.x, l.y, r.x, r.y FROM {table} l LEFT JOIN {table} r ON {on}");
                answer("SET 'floodmark.workers' = '3';", columns, rows, &query)
            };
            // Under IF, the condition is evaluated for each pair.
            assert_eq!(ask(condition), ask(&format!("IF({condition}, 1, 0) = 1")), "{columns}: {condition}");
        }
        let ask = |query| answer("", columns, rows, query);
        let matched = ask("SELECT x FROM t l WHERE EXISTS (SELECT * FROM t r WHERE IF(l.x = r.y, 1, 0) = 1)");
        assert_eq!(ask("SELECT x FROM t WHERE x IN (SELECT y FROM t)"), matched, "{columns}");
        assert_eq!(
            ask("SELECT x FROM t l WHERE (SELECT COUNT(*) FROM t r WHERE l.x = r.y) > 0"),
            matched,
            "{columns}"
        );
    }
}

#[test]
fn set_operations_and_groups_tell_apart_only_values_that_are_distinct() {
    let ask = |query| answer("", "x DECIMAL(38, 0), y DECIMAL(38, 1)", "2,1.5 3,3", query);
    assert_eq!(ask("SELECT x FROM t INTERSECT SELECT y FROM t"), "30");
    assert_eq!(ask("SELECT y FROM t EXCEPT ALL SELECT x FROM t"), "15");
    assert_eq!(ask("SELECT x FROM t UNION SELECT y FROM t"), "15 20 30");
    assert_eq!(ask("SELECT x IN ('1.5', '3'), ARRAY_CONTAINS(ARRAY[x], y) FROM t"), "false,false true,true");

    assert_eq!(ask("SELECT LEAST(x, y), CASE WHEN x = 2 THEN y ELSE x END FROM t"), "15,15 30,30");

    for rows in ["0.0 -0.0 NaN NaN", "NaN -0.0 NaN 0.0"] {
        for settings in ["SET 'floodmark.batch-size' = '1';", BATCH_MODE] {
            let ask = |query| answer(settings, "v DOUBLE", rows, query);
            assert_eq!(ask("SELECT v, COUNT(*) FROM t GROUP BY v"), "0.0,2 NaN,2");
            assert_eq!(ask("SELECT COUNT(DISTINCT v), MIN(v), MAX(v) FROM t"), "2,-0.0,NaN");
            assert_eq!(ask("SELECT v FROM t INTERSECT SELECT -v FROM t"), "0.0 NaN");
            assert_eq!(ask("SELECT v FROM t EXCEPT SELECT -v FROM t"), "");
            assert_eq!(ask("SELECT DISTINCT GREATEST(-v, 1E0) FROM t"), "1.0 NaN");
        }
    }
}

#[test]
fn any_and_all_as_values_follow_three_valued_logic() {
    let sets: [&[Option<i64>]; 6] =
        [&[], &[None], &[Some(1)], &[Some(1), Some(1), None], &[Some(1), Some(2)], &[Some(2), None]];
    let text = |value: Option<i64>| value.map_or(String::new(), |value| value.to_string());
    for (set, value) in sets.iter().flat_map(|set| [None, Some(1)].map(|value| (set, value))) {
        let members: String = set.iter().map(|&member| format!("2,{}\n", text(member))).collect();
        let mut workspace = Workspace::new(&[&format!("1,{}\n{members}", text(value))]);
        let as_number = |test| format!("CAST(x {test} (SELECT x FROM t WHERE g = 2) AS BIGINT)");
        let script = format!(
            "CREATE TABLE t (g INT, x BIGINT) WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');
             SELECT {}, {} FROM t WHERE g = 1",
            as_number("<> ANY"),
            as_number("= ALL")
        );
        workspace.run(&script).unwrap();
        let verdicts: Vec<_> = set.iter().map(|&member| Some(value? != member?)).collect();
        let any =
            if verdicts.contains(&Some(true)) { Some(1) } else { (!verdicts.contains(&None)).then_some(0) };
        let expected = crate::streams::row([any, any.map(|any| 1 - any)]);
        assert_eq!(workspace.table(), [expected], "{value:?} against {set:?}");
    }
}

#[test]
fn nothing_is_above_or_below_all_of_a_set_with_nan() {
    for (comparison, expected) in [("> ALL", 0), ("<= ALL", 0), ("<> ALL", 1), ("> ANY", 1)] {
        let mut workspace = Workspace::new(&["1,2\n2,1\n2,NaN\n"]);
        let script = format!(
            "CREATE TABLE t (g INT, x DOUBLE) WITH ('connector' = 'filesystem', 'path' = '$INPUT', 'format' = 'csv');
             SELECT x FROM t WHERE g = 1 AND x {comparison} (SELECT x FROM t WHERE g = 2)"
        );
        workspace.run(&script).unwrap();
        assert_eq!(workspace.table().len(), expected, "{comparison}");
    }
}
