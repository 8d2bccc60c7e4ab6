//! Where a database is, and how to log in.

use std::fmt;
use std::time::Duration;

use floodmark_base::options::{Options, closest};
use floodmark_base::{Result, bail, error};
use floodmark_expr::TimeZone;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    /// MariaDB too.
    Mysql,
}

impl Dialect {
    pub(super) fn quote(self, name: &str) -> String {
        match self {
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
            Self::Mysql => format!("`{}`", name.replace('`', "``")),
        }
    }

    /// The place of a statement's parameter, counted from 1.
    pub(super) fn placeholder(self, number: usize) -> String {
        match self {
            Self::Postgres => format!("${number}"),
            Self::Mysql => "?".to_owned(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// It has no `Debug`, and its `Display` leaves the password out.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) dialect: Dialect,
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) database: String,
    pub(super) user: String,
    pub(super) password: String,
    /// PostgreSQL's search path.
    pub(super) schemas: Option<String>,
    /// The zone of the times that the database keeps without one.
    pub(super) zone: Option<TimeZone>,
    pub(super) connect_timeout: Duration,
    pub(super) application: String,
    tls_mode: TlsMode,
    /// Paths.
    pub(super) root_certificates: Option<String>,
    pub(super) client_certificate: Option<String>,
    pub(super) client_key: Option<String>,
    pub(super) client_key_password: Option<String>,
}

/// Parameters that only tune the Java drivers, or ask for what is always done here.
const WITHOUT_EFFECT: &[&str] = &[
    "allowMultiQueries",
    "allowPublicKeyRetrieval",
    "autoReconnect",
    "binaryTransfer",
    "cachePrepStmts",
    "characterEncoding",
    "characterSetResults",
    "clientCertificateKeyStoreType",
    "defaultFetchSize",
    "defaultRowFetchSize",
    "failOverReadOnly",
    "loginTimeout",
    "maxReconnects",
    "nullCatalogMeansCurrent",
    "prepStmtCacheSize",
    "prepStmtCacheSqlLimit",
    "prepareThreshold",
    "reWriteBatchedInserts",
    "rewriteBatchedStatements",
    "socketTimeout",
    "stringtype",
    "tcpKeepAlive",
    "tinyInt1isBit",
    "useCursorFetch",
    "useInformationSchema",
    "useLegacyDatetimeCode",
    "useServerPrepStmts",
    "useUnicode",
    "yearIsDateType",
    "zeroDateTimeBehavior",
];

impl Address {
    pub(super) fn new(dialect: Dialect, host: &str, port: Option<u16>) -> Self {
        Self {
            dialect,
            host: host.trim_matches(['[', ']']).to_owned(),
            port: port.unwrap_or(if dialect == Dialect::Postgres { 5432 } else { 3306 }),
            database: String::new(),
            user: String::new(),
            password: String::new(),
            schemas: None,
            zone: None,
            connect_timeout: Duration::from_secs(30),
            application: "floodmark".to_owned(),
            tls_mode: TlsMode::Prefer,
            root_certificates: None,
            client_certificate: None,
            client_key: None,
            client_key_password: None,
        }
    }

    /// From the JDBC address in the option `key`, and the options `username` and `password`.
    pub(super) fn from_options(key: &str, options: &Options) -> Result<Self> {
        let mut address = Self::parse(options.required(key)?)
            .map_err(|error| error.at(format_args!("the option '{key}'")))?;
        address.log_in(options);
        Ok(address)
    }

    pub(super) fn log_in(&mut self, options: &Options) {
        options.get("username").inspect(|user| self.user = (*user).to_owned());
        options.get("password").inspect(|password| self.password = (*password).to_owned());
    }

    /// No error repeats the text, which may hold a password.
    fn parse(text: &str) -> Result<Self> {
        let malformed = || {
            error!(
                Invalid,
                "it must be jdbc:postgresql://HOST:PORT/DATABASE or jdbc:mysql://HOST:PORT/DATABASE, with one host"
            )
        };
        let url = text.trim().strip_prefix("jdbc:").ok_or_else(malformed)?;
        let dialect = match url.split(':').next() {
            Some("postgresql") => Dialect::Postgres,
            Some("mysql" | "mariadb") => Dialect::Mysql,
            _ => bail!(
                Unsupported,
                "only jdbc:postgresql:, jdbc:mysql: and jdbc:mariadb: addresses are supported"
            ),
        };
        // A password may have a `#`, which is no fragment to JDBC.
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let url = url::Url::parse(url).map_err(|_| malformed())?;
        let host = url.host_str().filter(|host| !host.contains(',')).ok_or_else(malformed)?;
        let decoded =
            |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut address = Self::new(dialect, host, url.port());
        address.database = decoded(url.path().trim_matches('/'));
        (address.user, address.password) =
            (decoded(url.username()), decoded(url.password().unwrap_or_default()));
        form_urlencoded::parse(query.as_bytes()).try_for_each(|(key, value)| address.set(&key, &value))?;
        Ok(address)
    }

    /// Takes one of the drivers' parameters.
    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let is_on = value.is_empty() || value.eq_ignore_ascii_case("true");
        let path = || Some(value.strip_prefix("file:").unwrap_or(value).to_owned());
        match key {
            "user" => self.user = value.to_owned(),
            "password" => self.password = value.to_owned(),
            "currentSchema" => self.schemas = Some(value.to_owned()),
            "ApplicationName" => self.application = value.to_owned(),
            "serverTimezone" | "connectionTimeZone" => {
                self.zone = Some(TimeZone::parse(&value.replace(' ', "+"))?)
            }
            "connectTimeout" => {
                let unit = if self.dialect == Dialect::Postgres {
                    Duration::from_secs
                } else {
                    Duration::from_millis
                };
                let timeout =
                    value.parse().map_err(|_| error!(Invalid, "connectTimeout must be a whole number"))?;
                self.connect_timeout = if timeout == 0 { self.connect_timeout } else { unit(timeout) };
            }
            "sslmode" | "sslMode" => self.tls_mode = parse_tls_mode(value)?,
            // An explicit mode wins, wherever it stands.
            "ssl" if is_on && self.tls_mode == TlsMode::Prefer => self.tls_mode = TlsMode::VerifyFull,
            "useSSL" | "useSsl" if !is_on && self.tls_mode == TlsMode::Prefer => {
                self.tls_mode = TlsMode::Disable
            }
            "useSSL" | "useSsl" | "requireSSL" if is_on => {
                self.tls_mode = self.tls_mode.max(TlsMode::Require)
            }
            "verifyServerCertificate" if is_on => self.tls_mode = self.tls_mode.max(TlsMode::VerifyCa),
            "ssl" | "useSSL" | "useSsl" | "requireSSL" | "verifyServerCertificate" => {}
            "sslrootcert" | "serverSslCert" => self.root_certificates = path(),
            "sslcert" | "clientCertificateKeyStoreUrl" => self.client_certificate = path(),
            "sslkey" => self.client_key = path(),
            "clientCertificateKeyStorePassword" => self.client_key_password = Some(value.to_owned()),
            "trustCertificateKeyStoreUrl" => {
                bail!(Unsupported, "Java's trust stores are not read; give a PEM file in serverSslCert")
            }
            _ if WITHOUT_EFFECT.contains(&key) => {}
            // What has no value may be the rest of a password with a `&`.
            _ if value.is_empty() => {
                bail!(Invalid, "a parameter has no value; write a & in a password as %26")
            }
            _ => {
                let known = WITHOUT_EFFECT.iter().copied().chain([
                    "sslmode",
                    "sslrootcert",
                    "serverTimezone",
                    "currentSchema",
                ]);
                let hint =
                    closest(key, known).map_or(String::new(), |meant| format!("; did you mean {meant}?"));
                bail!(Unsupported, "the parameter {key} is not supported{hint}")
            }
        }
        Ok(())
    }

    /// As for libpq, to give the certificates is to have them checked.
    pub(super) fn tls_mode(&self) -> TlsMode {
        let has_roots = self.tls_mode == TlsMode::Require && self.root_certificates.is_some();
        if has_roots { TlsMode::VerifyCa } else { self.tls_mode }
    }
}

fn parse_tls_mode(value: &str) -> Result<TlsMode> {
    Ok(match value.to_lowercase().replace('_', "-").as_str() {
        "disable" | "disabled" => TlsMode::Disable,
        "allow" | "prefer" | "preferred" => TlsMode::Prefer,
        "require" | "required" | "trust" => TlsMode::Require,
        "verify-ca" => TlsMode::VerifyCa,
        "verify-full" | "verify-identity" => TlsMode::VerifyFull,
        _ => bail!(
            Invalid,
            "the TLS mode `{value}` is none of disable, prefer, require, verify-ca and verify-full"
        ),
    })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = if self.dialect == Dialect::Postgres { "PostgreSQL" } else { "MySQL" };
        write!(f, "{server} at {}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_the_drivers_read_them() {
        let address =
            Address::parse("jdbc:mysql://db/my%20shop?useSSL=false&password=a#b&serverTimezone=GMT+8")
                .unwrap();
        assert_eq!((address.port, &*address.database, &*address.password), (3306, "my shop", "a#b"));
        assert_eq!(
            (address.tls_mode(), address.zone.unwrap().offset_ms(0)),
            (TlsMode::Disable, 8 * 3_600_000)
        );
        for (query, mode) in [
            ("ssl=true", TlsMode::VerifyFull),
            ("sslmode=require&ssl=true", TlsMode::Require),
            ("", TlsMode::Prefer),
        ] {
            assert_eq!(
                Address::parse(&format!("jdbc:postgresql://[::1]:5/d?{query}")).unwrap().tls_mode(),
                mode
            );
        }
    }

    #[test]
    fn no_error_shows_a_password() {
        for text in [
            "jdbc:postgresql://u:hunter2@a:1,b:2/d",
            "jdbc:oracle:thin:u/hunter2@h",
            "jdbc:mysql://h/d?password=x&hunter2",
            "hunter2",
        ] {
            assert!(!Address::parse(text).err().unwrap().to_string().contains("hunter2"), "{text}");
        }
    }
}
