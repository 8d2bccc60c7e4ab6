//! A database's tables without `CREATE TABLE`, and that statement for one of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use floodmark_base::options::Options;
use floodmark_base::{Result, bail};
use floodmark_planner::catalog::ExternalCatalog;
use floodmark_planner::plan::{Column, ColumnSource, Table, TableColumn};

use crate::database::address::{Address, Dialect};
use crate::database::schema::{ServerTable, TableName};
use crate::database::session::Session;

const BASE_URL: &str = "base-url";
/// The schema of a name that has none.
const PUBLIC: &str = "public";

struct JdbcCatalog {
    address: Address,
    /// As they are written, with any `${NAME}`.
    options: BTreeMap<String, String>,
}

/// `expanded` has the options with their variables replaced.
pub(crate) fn open_catalog(
    options: &BTreeMap<String, String>,
    expanded: &Options,
) -> Result<Arc<dyn ExternalCatalog>> {
    let mut address = Address::from_options(BASE_URL, expanded)?;
    expanded.get("default-database").inspect(|database| address.database = (*database).to_owned());
    if address.database.is_empty() {
        expanded.required("default-database")?;
    }
    expanded.refuse_unread()?;
    Ok(Arc::new(JdbcCatalog { address, options: options.clone() }))
}

impl JdbcCatalog {
    fn session(&self, database: &str) -> Session {
        let mut address = self.address.clone();
        address.database = database.to_owned();
        Session::outside_job(&Arc::new(address))
    }
}

/// The address with another database.
fn url_of(base: &str, database: &str) -> String {
    let (place, query) = base.split_at(base.find('?').unwrap_or(base.len()));
    let host = place.find("//").map_or(0, |start| start + 2);
    let server = place[host..].find('/').map_or(place, |end| &place[..host + end]);
    format!(
        "{server}/{}{query}",
        percent_encoding::utf8_percent_encode(database, percent_encoding::NON_ALPHANUMERIC)
    )
}

impl ExternalCatalog for JdbcCatalog {
    fn default_database(&self) -> &str {
        &self.address.database
    }

    fn databases(&self) -> Result<Vec<String>> {
        self.session(&self.address.database).once(|server| server.databases())
    }

    fn names(&self, database: &str) -> Result<Vec<String>> {
        let name = |table: TableName| match self.address.dialect {
            Dialect::Postgres => Some(if table.schema == PUBLIC { table.name } else { table.to_string() }),
            Dialect::Mysql => (table.schema == database).then_some(table.name),
        };
        Ok(self.session(database).once(|server| server.tables(true))?.into_iter().filter_map(name).collect())
    }

    fn table(&self, database: &str, name: &str) -> Result<Option<Table>> {
        let name = match (self.address.dialect, name.split_once('.')) {
            (Dialect::Postgres, Some((schema, name))) => TableName::new(schema, name),
            (Dialect::Postgres, None) => TableName::new(PUBLIC, name),
            (Dialect::Mysql, _) => TableName::new(database, name),
        };
        let Some(table) = self.session(database).once(|server| server.describe(&name))? else {
            return Ok(None);
        };
        let mut options = self.options.clone();
        options.retain(|key, _| key == "username" || key == "password");
        let own = [
            ("connector", "jdbc".to_owned()),
            ("url", url_of(&self.options[BASE_URL], database)),
            ("table-name", name.quoted(self.address.dialect)),
        ];
        options.extend(own.map(|(key, value)| (key.to_owned(), value)));
        let columns = table.columns.into_iter().map(|own| TableColumn {
            column: Column { name: own.name, data_type: own.data_type, time_attribute: None },
            source: ColumnSource::Physical,
        });
        Ok(Some(Table {
            columns: columns.collect(),
            primary_key: Some(table.key).filter(|key| !key.is_empty()),
            options,
            ..Table::default()
        }))
    }
}

/// The options that read a table with a connector. None has the password.
fn table_options(
    connector: &str,
    url: &str,
    address: &Address,
    table: &ServerTable,
) -> Result<Vec<(&'static str, String)>> {
    let [schema, name] = [&table.name.schema, &table.name.name].map(|name| regex::escape(name));
    let server = vec![("hostname", address.host.clone()), ("port", address.port.to_string())];
    let own = match (connector, address.dialect) {
        ("jdbc", dialect) => {
            let (place, query) = url.split_once('?').unwrap_or((url, ""));
            let place = place
                .split_once("//")
                .zip(place.rsplit_once('@'))
                .map_or(place.to_owned(), |((scheme, _), (_, host))| format!("{scheme}//{host}"));
            let kept: Vec<_> = query
                .split('&')
                .filter(|pair| {
                    !pair.is_empty()
                        && !pair.to_lowercase().contains("password=")
                        && !pair.starts_with("user=")
                })
                .collect();
            let is_plain = TableName::parse(&table.name.to_string()) == table.name;
            let name = if is_plain { table.name.to_string() } else { table.name.quoted(dialect) };
            vec![
                ("url", if kept.is_empty() { place } else { format!("{place}?{}", kept.join("&")) }),
                ("table-name", name),
            ]
        }
        ("postgres-cdc", Dialect::Postgres) => {
            let slot = table
                .name
                .name
                .to_lowercase()
                .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
            [
                server,
                vec![
                    ("database-name", address.database.clone()),
                    ("schema-name", schema),
                    ("table-name", name),
                    ("slot.name", slot),
                ],
            ]
            .concat()
        }
        ("mysql-cdc", Dialect::Mysql) => {
            [server, vec![("database-name", schema), ("table-name", name)]].concat()
        }
        _ => bail!(Invalid, "the connector '{connector}' does not read {address}"),
    };
    let password = (!address.password.is_empty()).then(|| ("password", "${DATABASE_PASSWORD}".to_owned()));
    Ok([
        vec![("connector", connector.to_owned())],
        own,
        vec![("username", address.user.clone())],
        Vec::from_iter(password),
    ]
    .concat())
}

/// The `CREATE TABLE` for a table at an address. `settings` may have a `connector`, a `username` and a `password`.
pub fn table_statement(url: &str, name: &str, settings: &[(String, String)]) -> Result<String> {
    let options: Options = settings.iter().cloned().chain([("url".to_owned(), url.to_owned())]).collect();
    let (mut address, connector) =
        (Address::from_options("url", &options)?, options.get("connector").unwrap_or("jdbc"));
    options.refuse_unread()?;
    if address.password.is_empty() {
        address.password = std::env::var("DATABASE_PASSWORD").unwrap_or_default();
    }
    let address = Arc::new(address);
    let table = Session::outside_job(&address).once(|server| server.table(&TableName::parse(name)))?;
    // Flink SQL quotes names as MySQL does.
    let quote = |name: &str| Dialect::Mysql.quote(name);
    let mut lines: Vec<_> = table
        .columns
        .iter()
        .map(|own| {
            format!(
                "{} {}{}",
                quote(&own.name),
                own.data_type.kind,
                if own.data_type.nullable { "" } else { " NOT NULL" }
            )
        })
        .collect();
    lines.extend(
        (!table.key.is_empty())
            .then(|| format!("PRIMARY KEY ({}) NOT ENFORCED", table.list(&table.key, Dialect::Mysql))),
    );
    let options = table_options(connector, url, &address, &table)?;
    let options: Vec<_> =
        options.iter().map(|(key, value)| format!("'{key}' = '{}'", value.replace('\'', "''"))).collect();
    Ok(format!(
        "CREATE TABLE {} (\n  {}\n) WITH (\n  {}\n);\n",
        quote(&table.name.name),
        lines.join(",\n  "),
        options.join(",\n  ")
    ))
}
