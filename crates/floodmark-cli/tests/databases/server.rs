//! The tests' own view of the servers, through their command-line clients.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{Running, eventually, json_lines, repository};

pub(crate) const PASSWORD: &str = "floodmark-secret";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Postgres,
    Mysql,
}

fn setting(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set: run these tests with scripts/test-servers"))
}

impl Kind {
    pub(crate) fn pick<T>(self, postgres: T, mysql: T) -> T {
        if self == Self::Postgres { postgres } else { mysql }
    }

    fn name(self) -> &'static str {
        self.pick("postgres", "mysql")
    }

    fn script(self) -> Command {
        let mut command = Command::new(repository().join("scripts/database"));
        command.arg(self.name());
        command
    }

    /// That of the shared server. The one two above it is free.
    pub(crate) fn port(self) -> u16 {
        setting("FLOODMARK_TEST_DATABASE_PORT").parse::<u16>().unwrap() + self.pick(0, 1)
    }

    pub(crate) fn folder(self) -> PathBuf {
        Path::new(&setting("FLOODMARK_TEST_DATABASE_DATA")).join(self.name())
    }

    /// Starts a server that a test may kill, or starts it again.
    pub(crate) fn start_own(self) -> Running {
        let folder = self.folder().with_extension("own");
        Running::start(self.script().arg((self.port() + 2).to_string()).arg(folder))
    }

    fn client(self, port: u16, database: &str) -> Command {
        static FOLDERS: LazyLock<[String; 2]> = LazyLock::new(|| {
            [Kind::Postgres, Kind::Mysql]
                .map(|kind| String::from_utf8(kind.script().arg("--bin").output().unwrap().stdout).unwrap())
        });
        let mut command =
            Command::new(Path::new(FOLDERS[self.pick(0, 1)].trim()).join(self.pick("psql", "mysql")));
        let arguments = self.pick(
            format!("-XqAt -F, -v ON_ERROR_STOP=1 -h 127.0.0.1 -U floodmark -p {port} {database}"),
            format!("--no-defaults -NB --default-character-set=utf8mb4 --ssl-mode=DISABLED --get-server-public-key -h 127.0.0.1 -u floodmark -P {port} {database}"),
        );
        command
            .args(arguments.split_whitespace())
            .env("PGPASSWORD", PASSWORD)
            .env("MYSQL_PWD", PASSWORD)
            .env("PGCLIENTENCODING", "UTF8");
        command
    }
}

/// A new database.
#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    port: u16,
}

impl Database {
    pub(crate) fn new(kind: Kind, setup: &str) -> Self {
        Self::at(kind, kind.port(), setup)
    }

    pub(crate) fn at(kind: Kind, port: u16, setup: &str) -> Self {
        let (server, name) =
            (Self { kind, name: kind.name().to_owned(), port }, format!("test_{}", fastrand::u32(..)));
        server.wait_until_ready().sql(&format!("CREATE DATABASE {name}"));
        let database = Self { name, ..server };
        database.sql(setup);
        database
    }

    pub(crate) fn wait_until_ready(&self) -> &Self {
        eventually(|| self.try_sql("SELECT 1").ok()).unwrap();
        self
    }

    /// The rows of the results, sorted, with commas between their values.
    pub(crate) fn try_sql(&self, statements: &str) -> Result<Vec<String>, String> {
        let (mut client, script) =
            (self.kind.client(self.port, &self.name), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&script, statements).unwrap();
        let output = client.stdin(script.reopen().unwrap()).output().unwrap();
        let mut rows: Vec<_> =
            String::from_utf8_lossy(&output.stdout).lines().map(|line| line.replace('\t', ",")).collect();
        rows.sort();
        if output.status.success() {
            Ok(rows)
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into_owned())
        }
    }

    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> Vec<String> {
        self.try_sql(statements).unwrap()
    }

    /// Waits until a query gives these rows, while a job runs.
    #[track_caller]
    pub(crate) fn await_rows(&self, job: &mut Running, query: &str, expected: &[impl AsRef<str>]) {
        let expected: Vec<_> = expected.iter().map(AsRef::as_ref).collect();
        eventually(|| (self.sql(query) == expected || job.has_exited()).then_some(()));
        assert!(
            self.sql(query) == expected,
            "{:.2000}\nis not\n{:.2000}\n{}",
            self.sql(query).join(" "),
            expected.join(" "),
            job.stderr.text()
        );
    }

    /// Makes the log have the tables' old rows.
    pub(crate) fn capturing(self, tables: &[&str]) -> Self {
        tables
            .iter()
            .filter(|_| self.kind == Kind::Postgres)
            .for_each(|table| _ = self.sql(&format!("ALTER TABLE {table} REPLICA IDENTITY FULL")));
        self
    }

    /// A query for the numbers from 1, as `n`.
    pub(crate) fn numbers(kind: Kind, count: u32) -> String {
        let digits = |name| {
            format!(
                "(SELECT 0 AS d {}) {name}",
                (1..50).map(|digit| format!("UNION ALL SELECT {digit} ")).collect::<String>()
            )
        };
        let mysql = format!(
            "(SELECT * FROM (SELECT 1 + a.d + 50 * b.d + 2500 * c.d AS n FROM {}, {}, {}) every WHERE n <= {count}) numbers",
            digits("a"),
            digits("b"),
            digits("c")
        );
        kind.pick(format!("generate_series(1, {count}) numbers(n)"), mysql)
    }

    pub(crate) fn url(&self) -> String {
        format!("jdbc:{}://127.0.0.1:{}/{}", self.kind.pick("postgresql", "mysql"), self.port, self.name)
    }

    /// The start of a table's options.
    pub(crate) fn jdbc(&self, table: &str) -> String {
        format!(
            "'connector' = 'jdbc', 'url' = '{}', 'table-name' = '{table}', 'username' = 'floodmark', 'password' = '{PASSWORD}'",
            self.url()
        )
    }

    pub(crate) fn slot(&self, table: &str) -> String {
        format!("{}_{}", self.name, table.replace(|character: char| !character.is_alphanumeric(), ""))
    }

    pub(crate) fn cdc(&self, table: &str) -> String {
        let own = self
            .kind
            .pick(format!(", 'schema-name' = 'public', 'slot.name' = '{}'", self.slot(table)), String::new());
        format!(
            "'connector' = '{}-cdc', 'hostname' = '127.0.0.1', 'port' = '{}', 'username' = 'floodmark', 'password' = '{PASSWORD}',
             'database-name' = '{}', 'table-name' = '{table}'{own}",
            self.kind.name(),
            self.port,
            self.name
        )
    }
}

/// The rows that are left of printed changes. No retraction may be of a row that is not there.
pub(crate) fn table_of(changes: &str) -> Vec<Value> {
    let mut counts = BTreeMap::<String, usize>::new();
    for change in json_lines(changes) {
        let count = counts.entry(change["row"].to_string()).or_default();
        *count = count
            .checked_add_signed(if change["op"].as_str().unwrap().starts_with('+') { 1 } else { -1 })
            .unwrap_or_else(|| panic!("{change} takes back nothing"));
    }
    counts.into_iter().flat_map(|(row, count)| vec![serde_json::from_str(&row).unwrap(); count]).collect()
}
