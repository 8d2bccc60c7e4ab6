//! Finds the logged statements that change a table's rows without the log having those rows.

use std::sync::LazyLock;

use regex::Regex;

use crate::database::schema::TableName;

/// A comment or a string, which is passed over; or a quoted name, a word or a sign, which is the group.
static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?s)/\*.*?\*/|(?:--\s|#)[^\n]*|'(?:[^'\\]|\\.)*'|(`(?:[^`]|``)*`|"[^"]*"|[\w$]+|\S)"#).ok()
});

fn tokens(sql: &str) -> Vec<&str> {
    let mut tokens: Vec<_> = TOKEN
        .iter()
        .flat_map(|token| token.captures_iter(sql))
        .filter_map(|found| Some(found.get(1)?.as_str()))
        .collect();
    // MariaDB's `SET STATEMENT ... FOR`.
    if tokens.first().is_some_and(|first| first.eq_ignore_ascii_case("SET")) {
        tokens.drain(
            ..tokens.iter().position(|token| token.eq_ignore_ascii_case("FOR")).map_or(0, |index| index + 1),
        );
    }
    tokens
}

fn unquoted(token: &str) -> String {
    match token.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
        Some(name) => name.replace("``", "`"),
        None => token.trim_matches('"').to_owned(),
    }
}

/// The table of an `ALTER TABLE`, and the columns that it drops or renames.
pub(super) fn removed_columns(sql: &str, database: &str) -> Option<(TableName, Vec<String>)> {
    let is = |token: &str, word: &str| token.eq_ignore_ascii_case(word);
    let mut tokens = tokens(sql);
    tokens.retain(|token| !["COLUMN", "IF", "EXISTS"].iter().any(|word| is(token, word)));
    let table = match tokens[..] {
        [verb, object, ..] if !is(verb, "ALTER") || !is(object, "TABLE") => return None,
        [_, _, schema, ".", name, ..] => TableName::new(&unquoted(schema), &unquoted(name)),
        [_, _, name, ..] => TableName::new(database, &unquoted(name)),
        _ => return None,
    };
    let removed = (1..tokens.len()).filter(|&index| {
        let keeps_name =
            tokens.get(index + 1).is_some_and(|next| is(&unquoted(next), &unquoted(tokens[index])));
        is(tokens[index - 1], "DROP")
            || is(tokens[index - 1], "RENAME")
            || (is(tokens[index - 1], "CHANGE") && !keeps_name)
    });
    let is_keyword = |token: &&str| {
        ["CHECK", "CONSTRAINT", "DEFAULT", "FOREIGN", "INDEX", "KEY", "PARTITION", "PRIMARY"]
            .iter()
            .any(|word| is(token, word))
    };
    Some((
        table,
        removed.map(|index| tokens[index]).filter(|token| !is_keyword(token)).map(unquoted).collect(),
    ))
}

/// The kind of such a statement, and all in it that may name a table. `database` is the session's.
pub(super) fn unlogged_change(sql: &str, database: &str) -> Option<(&'static str, Vec<TableName>)> {
    let tokens = tokens(sql);
    let words: Vec<_> = tokens.iter().map(|token| token.to_ascii_uppercase()).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let has = |phrase: &[&str]| words.windows(phrase.len()).any(|own| own == phrase);
    let name_at = |index: usize| match tokens.get(index..)? {
        _ if index > 0 && tokens[index - 1] == "." => None,
        [schema, ".", name, ..] => Some(TableName { schema: unquoted(schema), name: unquoted(name) }),
        [name, ..] => Some(TableName { schema: database.to_owned(), name: unquoted(name) }),
        [] => None,
    };
    let after = |keywords: &[&str]| -> Vec<_> {
        let follows = |index: &usize| {
            keywords.contains(&words[index - 1])
                && !["TABLE", "IF", "INTO", "IGNORE"].contains(&words[*index])
        };
        (1..words.len()).filter(follows).filter_map(name_at).collect()
    };
    let first = |mut names: Vec<TableName>| {
        names.truncate(1);
        names
    };
    let moves_rows = ["DROP", "TRUNCATE", "EXCHANGE", "DISCARD", "IMPORT"]
        .iter()
        .any(|verb| has(&[verb, "PARTITION"]) || has(&[verb, "TABLESPACE"]));
    Some(match words[..] {
        ["TRUNCATE", ..] => ("TRUNCATE", after(&["TRUNCATE", "TABLE"])),
        ["DROP", "TABLE" | "TABLES", ..] => ("DROP TABLE", after(&["TABLE", "TABLES", "EXISTS", ","])),
        ["CREATE", "OR", "REPLACE", "TABLE", ..] => ("CREATE OR REPLACE TABLE", first(after(&["TABLE"]))),
        ["DROP", "DATABASE" | "SCHEMA", ..] => {
            ("DROP DATABASE", vec![TableName { schema: unquoted(tokens.last()?), name: String::new() }])
        }
        ["RENAME", "TABLE" | "TABLES", ..] => ("RENAME TABLE", after(&["TABLE", "TABLES", "TO", ","])),
        ["ALTER", ..] if moves_rows => ("ALTER TABLE on a partition", after(&["TABLE"])),
        ["ALTER", "TABLE", ..]
            if words
                .windows(2)
                .any(|pair| pair[0] == "RENAME" && !["COLUMN", "INDEX", "KEY"].contains(&pair[1])) =>
        {
            ("ALTER TABLE ... RENAME", after(&["TABLE", "RENAME", "TO", "AS"]))
        }
        ["INSERT" | "REPLACE" | "UPDATE" | "DELETE", ..] => (
            "a change that was logged as a statement",
            first(after(&["INTO", "INSERT", "REPLACE", "IGNORE", "UPDATE", "FROM"])),
        ),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dropped_and_renamed_columns_are_found() {
        let sql = "alter table e.t drop a, DROP INDEX b, change c `c` int, CHANGE COLUMN d e INT, rename column `f` to g";
        assert_eq!(
            removed_columns(sql, "d"),
            Some((TableName::new("e", "t"), ["a", "d", "f"].map(str::to_owned).into()))
        );
    }

    #[test]
    fn only_statements_that_move_rows_are_found() {
        for (sql, expected) in [
            ("/* app */ truncate t", "d.t"),
            ("TRUNCATE TABLE `a``b` . `t`", "a`b.t"),
            ("DROP TABLE IF EXISTS `t`,`e`.`u` /* generated by server */", "d.t e.u"),
            ("RENAME TABLE t TO old, new TO t", "d.t d.old d.new d.t"),
            ("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u", "d.t d.u"),
            ("DELETE FROM t WHERE a IN (SELECT a FROM u)", "d.t"),
            ("DROP DATABASE IF EXISTS e", "e."),
            ("ALTER TABLE t ADD c INT COMMENT 'drop partition', RENAME COLUMN a TO b", ""),
            ("SET STATEMENT max_statement_time = 9 FOR TRUNCATE t", "d.t"),
            ("DROP TEMPORARY TABLE t", ""),
            ("CREATE TABLE u LIKE t", ""),
        ] {
            let names: Vec<_> = unlogged_change(sql, "d")
                .into_iter()
                .flat_map(|(_, names)| names)
                .map(|name| name.to_string())
                .collect();
            assert_eq!(names.join(" "), expected, "{sql}");
        }
    }
}
