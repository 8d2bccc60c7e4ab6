//! Seeded random input, sound and damaged, against the oracles.

use fastrand::Rng;
use floodmark_expr::DataType;

use crate::oracles::{check_csv, check_guessing, check_json};
use crate::support::{Table, encode, fields};

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn string(random: &mut Rng) -> String {
    let parts = [
        "a",
        "plain text that is longer than a window",
        "é",
        "李",
        r"\n",
        r#"\""#,
        r"\\",
        r"\u00e9",
        r"\ud83d\ude00",
        "{",
        ",",
    ];
    format!("\"{}\"", (0..random.usize(..4)).map(|_| pick(random, &parts)).collect::<String>())
}

fn integer(random: &mut Rng) -> String {
    (random.i64(..) >> random.u32(..64)).to_string()
}

fn value(random: &mut Rng, key: &str, depth: usize) -> String {
    let items = |random: &mut Rng, item: &dyn Fn(&mut Rng) -> String| {
        (0..random.usize(..3)).map(|_| item(random)).collect::<Vec<_>>().join(pick(random, &[",", " , "]))
    };
    match if random.usize(..5) == 0 { pick(random, &["n", "s", "x", "list", "map", "other"]) } else { key } {
        "n" => integer(random),
        "s" => string(random),
        "x" => format!("{}{}", integer(random), pick(random, &[".5", "e-3", ".25E+2", ""])),
        "list" if depth < 3 => format!("[{}]", items(random, &|random| object(random, depth + 1))),
        "map" => {
            format!("{{{}}}", items(random, &|random| format!("{}:{}", string(random), integer(random))))
        }
        _ => pick(random, &["null", "true", "false", "[[],{}]", "0"]).to_owned(),
    }
}

/// Mostly the same keys in the same order, as real records have.
fn object(random: &mut Rng, depth: usize) -> String {
    let mut keys = vec!["n", "skipped", "s", "a key that is too long for one window", "x", "list", "map"];
    if random.usize(..4) == 0 {
        keys.extend(["n", "list", r"\u0073"]);
        random.shuffle(&mut keys);
        keys.truncate(random.usize(..8));
    }
    let colon = pick(random, &[":", ":", ":", ": ", " :  "]);
    let members: Vec<_> =
        keys.iter().map(|key| format!("\"{key}\"{colon}{}", value(random, key, depth))).collect();
    format!("{{{}}}", members.join(pick(random, &[",", ",", ", "])))
}

fn damage(random: &mut Rng, text: &mut Vec<u8>) {
    let (at, byte) = (
        random.usize(..text.len()),
        *random.choice(b"\"\\{}[],:;0-.e \t\r\n\0\xff\xc3un#").expect("some bytes"),
    );
    match random.usize(..3) {
        0 => text[at] = byte,
        1 => text.insert(at, byte),
        _ => drop(text.drain(at..text.len().min(at + random.usize(1..20)))),
    }
}

#[test]
fn json_agrees_with_serde_json() {
    for seed in 0..80 {
        let mut random = Rng::with_seed(seed);
        let mut text = (0..12).map(|_| object(&mut random, 0) + "\n").collect::<String>().into_bytes();
        (0..seed % 8).for_each(|_| damage(&mut random, &mut text));
        check_json(&text);
    }
}

#[test]
fn blocks_agree_with_reading_each_record_alone() {
    let columns = fields([("n", DataType::INT.not_null()), ("s", DataType::STRING), ("x", DataType::DOUBLE)]);
    for (seed, format) in (0..12).zip(["json", "csv"].into_iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let record = |_| {
            let (n, x) = (random.i64(..) >> random.u32(31..64), value(&mut random, "x", 3));
            let (s, odd) = (string(&mut random), random.usize(..40) == 0);
            match format {
                "json" if odd => object(&mut random, 0) + "\n",
                "json" => format!("{{\"n\":{n},\"other\":{},\"s\":{s},\"x\":{x}}}\n", string(&mut random)),
                _ if odd => {
                    pick(&mut random, &[",,\n", "\"\",\"\",\n", "NA,a,1\r\n", "1,\"a\nb\",1\n"]).to_owned()
                }
                _ => format!("{n},{},{x}\n", s.replace("\\\"", "\"\"")),
            }
        };
        let mut text = (0..400).map(record).collect::<String>().into_bytes();
        (0..seed).for_each(|_| damage(&mut random, &mut text));
        text.retain(|byte| *byte != 0xff);
        let text = String::from_utf8_lossy(&text).into_owned();
        let table = Table::new(format, &columns, &[("ignore-parse-errors", "true")]);
        // A chunk this short has no room for a block.
        let alone = table.read_stream(text.as_bytes(), 1).unwrap();
        assert!(alone.rows.len() > 200);
        assert_eq!(table.read_stream(text.as_bytes(), 1 << 20).unwrap(), alone, "seed {seed}");
    }
}

/// A record with one of two nested objects, and now and then something else in their place.
fn nested_record(random: &mut Rng) -> String {
    let long_string = |random: &mut Rng| {
        let parts = [
            "some text ",
            "x",
            r"\\",
            r"\\\\",
            r#"\""#,
            r"\/",
            r"\t",
            "é",
            "more text that is plain",
            r"\u0041",
        ];
        format!("\"{}\"", (0..random.usize(..25)).map(|_| pick(random, &parts)).collect::<String>())
    };
    let inner = |random: &mut Rng| match random.usize(..30) {
        0 => object(random, 2),
        1 => pick(random, &["{}", "7", "[]", "\"s\"", "{\"in\":{},\"in\":null}", " {\"n\":1 } "]).to_owned(),
        _ => {
            let deep = pick(random, &["null", "{\"n\":5}", "{\"x\":[1],\"n\":null}"]);
            format!(
                "{{\"n\":{},\"other\":{},\"s\":{},\"in\":{deep}}}",
                integer(random),
                long_string(random),
                long_string(random)
            )
        }
    };
    match random.usize(..10) {
        0 => format!("{{\"a\":{},\"b\":null,\"x\":1}}", inner(random)),
        1 => format!("{{\"b\":{},\"a\":{}}}", inner(random), inner(random)),
        _ => format!("{{\"a\":null,\"b\":{},\"x\":{}}}", inner(random), integer(random)),
    }
}

#[test]
fn nested_rows_in_blocks_of_lines_or_messages_agree_with_reading_each_alone() {
    let deep = DataType::row(fields([("n", DataType::INT)]));
    let inner = DataType::row(fields([("n", DataType::BIGINT), ("s", DataType::STRING), ("in", deep)]));
    let columns = fields([("a", inner.clone()), ("b", inner), ("x", DataType::DOUBLE)]);
    for (seed, max_depth) in (0..12).zip(["1000", "1000", "3"].into_iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let mut text = (0..300).map(|_| nested_record(&mut random) + "\n").collect::<String>().into_bytes();
        (0..3 * seed).for_each(|_| damage(&mut random, &mut text));
        let text = String::from_utf8_lossy(&text).into_owned();
        let table =
            Table::new("json", &columns, &[("ignore-parse-errors", "true"), ("max-depth", max_depth)]);
        let alone = table.read_stream(text.as_bytes(), 1).unwrap();
        assert!(alone.rows.len() > 150);
        assert_eq!(table.read_stream(text.as_bytes(), 1 << 20).unwrap(), alone, "seed {seed}");

        let messages: Vec<_> = text.split_inclusive('\n').map(str::as_bytes).collect();
        let read = |batch_len: usize| {
            let (mut rows, mut bad) = (Vec::new(), Vec::new());
            for (first, batch) in (0..).step_by(batch_len).zip(messages.chunks(batch_len)) {
                let decoded = table.decoder.decode_messages(batch);
                rows.extend(
                    decoded
                        .origins
                        .iter()
                        .map(|origin| first + origin)
                        .zip(encode(&table.encoder, &decoded.batch)),
                );
                bad.extend(decoded.malformed.into_iter().map(|bad| (first + bad.origin, bad.message)));
            }
            (rows, bad)
        };
        assert_eq!(read(100), read(1), "seed {seed}");
    }
}

#[test]
fn one_odd_line_among_unquoted_ones_reads_as_it_does_alone() {
    let columns = fields([("s", DataType::STRING), ("n", DataType::INT), ("t", DataType::STRING)]);
    let table = Table::new("csv", &columns, &[("ignore-parse-errors", "true"), ("allow-comments", "true")]);
    let odd = [
        "#a,1,b",
        "\u{feff}a,1,b",
        "",
        ",,",
        "s,n,t",
        "a,1\nb,2,c,d",
        "a\nb,2",
        "\"a\",1,b",
        "a,1,b\r",
        "a,x,",
    ];
    let mut random = Rng::with_seed(1);
    for (odd, at) in odd.into_iter().flat_map(|odd| [0, 50, 95, 96].map(|at| (odd, at))) {
        let mut lines: Vec<_> =
            (0..220).map(|n| format!("{},{n},é", "a".repeat(random.usize(..9)))).collect();
        lines[at] = odd.to_owned();
        let text = format!("s,n,t\n{}\n", lines.join("\n"));
        let [alone, in_blocks] = [1, 1 << 20].map(|bytes| table.read_stream(text.as_bytes(), bytes).unwrap());
        assert_eq!(in_blocks, alone, "{odd:?} at {at}");
    }
}

#[test]
fn csv_agrees_with_the_csv_crate() {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let style = if random.bool() { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
        let end = if random.bool() { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') };
        let mut writer = csv::WriterBuilder::new().quote_style(style).terminator(end).from_writer(Vec::new());
        for _ in 0..10 {
            let parts =
                ["a", "text that is longer than one window is", "李", "\"", ",", "\n", "\r\n", "\\", ";"];
            let mut cell = || (0..random.usize(..4)).map(|_| pick(&mut random, &parts)).collect::<String>();
            writer.write_record([cell(), cell(), cell()]).unwrap();
        }
        let mut text = writer.into_inner().unwrap();
        (0..seed % 3).for_each(|_| damage(&mut random, &mut text));
        check_csv(&text);
    }
}

#[test]
fn what_fuzzing_has_found_stays_mended() {
    // DOS's end-of-file mark was a record, or not, by where the chunk ended.
    check_csv(b"abcdefghijklmnop\n\x1a\nabcdefghijklmnopqrstuvwxyz\n");
}

#[test]
fn damaged_files_read_alike_in_chunks_of_any_size() {
    let samples = [
        "Title\n\nS;N;x;ts;day;list\n\"a\nb\";1;1,5;2024-03-01T10:00:00.5+01:00;2024/3/1;10:00\nc;NA;2;1709287200;1 Mar 2024;\n",
        "# note\n1,a\\,b,1e2,2024-03-01 10:00:00,2024-03-01,10:00:00;11:00\n2,\"c\",,,,\n",
        "[\n  {\"n\": 1, \"s\": {\"a\": [1.50]},\n   \"list\": [\"10:00\"]},\n  {\"x\": \"1.5\", \"ts\": 1709287200000}, {}\n]\n",
    ];
    for seed in 0..80 {
        let mut random = Rng::with_seed(seed);
        let mut text = pick(&mut random, &samples).as_bytes().to_vec();
        (0..seed % 4).for_each(|_| damage(&mut random, &mut text));
        check_guessing(&text);
    }
}

#[test]
fn the_quick_paths_agree_with_the_general_ones() {
    let table = Table::new(
        "csv",
        &fields([("n", DataType::BIGINT), ("ts", DataType::timestamp(3))]),
        &[("ignore-parse-errors", "true"), ("header", "false"), ("field-delimiter", "|")],
    );
    let mut random = Rng::with_seed(1);
    let (mut quick, mut general) = (String::new(), String::new());
    for _ in 0..3000 {
        let (day, hour, minute, second) =
            (random.u8(27..32), random.u8(..26), random.u8(..62), random.u8(..62));
        let fraction = pick(&mut random, &["", ".5", ".25", ".125", ".125Z"]);
        let mut cells =
            [integer(&mut random), format!("2024-02-{day} {hour:02}:{minute:02}:{second:02}{fraction}")];
        if let Some(cell) = cells.get_mut(random.usize(..6)) {
            let at = random.usize(..cell.len());
            cell.replace_range(at..=at, pick(&mut random, &["/", ":", ";", "0", "9", "-", "a", "?"]));
        }
        quick += &format!("{}|{}\n", cells[0], cells[1]);
        // A leading space is one thing that the quick paths leave alone.
        general += &format!(" {}| {}\n", cells[0], cells[1]);
    }
    let read = |text: &str| table.read_stream(text.as_bytes(), 1 << 20).unwrap().rows;
    for ((quick, general), line) in read(&quick).iter().zip(read(&general)).zip(quick.lines()) {
        assert_eq!(*quick, general, "{line}");
    }
}
