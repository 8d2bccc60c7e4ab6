//! PostgreSQL's write-ahead log: the checks, the publication and the slot that reading it takes.

use floodmark_base::{Result, error};

use super::pgoutput::Pgoutput;
use super::replication::Replication;
use crate::database::address::Dialect::Postgres;
use crate::database::cdc::cursor::{CdcCursor, OpenTransactions, Visibility};
use crate::database::cdc::log::{Capture, Log, LogReader, Position, Problems};
use crate::database::cdc::options::{Settings, Startup};
use crate::database::connection::{Attempt, Cancel, Connection};
use crate::database::schema::ServerTable;

const OLDEST_VERSION: u32 = 130_000;
const MAX_NAME_BYTES: usize = 63;
/// What Flink's connector makes.
const DEBEZIUMS_PUBLICATION: &str = "dbz_publication";

pub(in crate::database) struct Wal<'a>(pub(in crate::database) &'a Settings);

fn parse_position(text: &str) -> Result<Position> {
    let half = |digits| u64::from_str_radix(digits, 16).ok();
    let position = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
    position.ok_or_else(|| error!(Data, "`{text}` is no position in the log"))
}

fn show_position(position: Position) -> String {
    format!("{:X}/{:X}", position >> 32, position as u32)
}

/// The server would cut a longer name, and two slots could then share a publication.
fn default_publication(slot: &str) -> String {
    match format!("floodmark_{slot}") {
        name if name.len() <= MAX_NAME_BYTES => name,
        name => format!("{name:.46}_{:016x}", xxhash_rust::xxh3::xxh3_64(slot.as_bytes())),
    }
}

impl Wal<'_> {
    /// Where the slot stands, if it exists.
    fn slot_position(&self, server: &mut dyn Connection) -> Attempt<Option<Position>> {
        let slot = &self.0.slot;
        let sql = "SELECT confirmed_flush_lsn::text, wal_status, (plugin = 'pgoutput' AND database = current_database())::text
                   FROM pg_replication_slots WHERE slot_name = $1";
        let Some([confirmed, status, fits]) = server.row(sql, &[slot.as_bytes()])? else { return Ok(None) };
        let remedy = format!("run `SELECT pg_drop_replication_slot('{slot}')`, and start afresh");
        if fits != "true" {
            return Err(error!(Invalid, "the slot {slot} is of another database, or of a plugin other than pgoutput; choose another 'slot.name'").into());
        }
        if status == "lost" {
            return Err(error!(Data, "the server has removed log that the slot {slot} needed; raise max_slot_wal_keep_size, {remedy}").into());
        }
        if confirmed.is_empty() {
            return Err(error!(Io, "the slot {slot} is still being made by another connection, which waits for open transactions to end; try again then").into());
        }
        Ok(Some(parse_position(&confirmed)?))
    }

    fn has_publication(server: &mut dyn Connection, name: &str) -> Attempt<bool> {
        Ok(!server
            .query("SELECT pubname FROM pg_publication WHERE pubname = $1", &[name.as_bytes()])?
            .is_empty())
    }

    /// Makes the publication have all changes of the tables.
    fn publish(
        &self,
        server: &mut dyn Connection,
        cursor: &CdcCursor,
        tables: &[ServerTable],
    ) -> Attempt<()> {
        let (publication, quoted) = (&cursor.log_name, Postgres.quote(&cursor.log_name));
        let sql = "SELECT schemaname, tablename, to_jsonb(p) ->> 'rowfilter', to_jsonb(p) ->> 'attnames' FROM pg_publication_tables p WHERE pubname = $1";
        let published: Vec<[String; 4]> = server.rows(sql, &[publication.as_bytes()])?;
        let mut missing = Vec::new();
        for table in tables {
            let Some([_, _, filter, columns]) = published
                .iter()
                .find(|[schema, name, ..]| (schema, name) == (&table.name.schema, &table.name.name))
            else {
                if cursor.has_table(&table.name) {
                    return Err(error!(Data, "{} has been made anew, or has left the publication {quoted}, so changes are lost; start the job afresh", table.name).into());
                }
                missing.push(table.name.quoted(Postgres));
                continue;
            };
            let lacks = |all: Vec<String>| {
                table
                    .columns(&self.0.column_names())
                    .is_ok_and(|read| table.names(&read).iter().any(|name| !all.contains(name)))
            };
            if !filter.is_empty() || serde_json::from_str(columns).is_ok_and(lacks) {
                return Err(error!(Invalid, "the publication {quoted} leaves out rows or columns of {}; name another in 'debezium.publication.name'", table.name).into());
            }
        }
        if !missing.is_empty() {
            let list = missing.join(", ");
            // An open transaction would have its earlier changes left out, so the lock waits for those.
            let (lock, statement) = if Self::has_publication(server, publication)? {
                let change = format!("ALTER PUBLICATION {quoted} ADD TABLE {list}");
                (format!("SET LOCAL lock_timeout = '2s'; LOCK {list} IN SHARE MODE; "), change)
            } else {
                (
                    String::new(),
                    format!(
                        "CREATE PUBLICATION {quoted} FOR TABLE {list} WITH (publish_via_partition_root = true)"
                    ),
                )
            };
            let remedy = format!("have the tables' owner run `{statement}`");
            server.execute(&(lock + &statement)).map_err(|failure| failure.granted_by(remedy))?;
        }
        let sql = "SELECT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)::text FROM pg_publication WHERE pubname = $1";
        if server.value(sql, &[publication.as_bytes()])? != "true" {
            return Err(error!(Invalid, "the publication leaves out changes; run `ALTER PUBLICATION {quoted} SET (publish = 'insert, update, delete, truncate')`").into());
        }
        Ok(())
    }

    fn check_table(
        &self,
        server: &mut dyn Connection,
        table: &ServerTable,
        problems: &mut Problems,
    ) -> Attempt<()> {
        let (settings, name) = (self.0, table.name.quoted(Postgres));
        let sql = "SELECT oid::regclass::text, relreplident::text, relpersistence::text FROM pg_class
                   WHERE oid = $1::regclass OR oid IN (SELECT relid FROM pg_partition_tree($1::regclass))";
        let declared_key = table.columns(&settings.key)?;
        let has_declared_key = table.key.len() == declared_key.len()
            && table.key.iter().all(|column| declared_key.contains(column));
        for [part, identity, persistence] in server.rows(sql, &[name.as_bytes()])? {
            if identity != "f" && !(settings.is_upsert && identity == "d" && has_declared_key) {
                let other_way = if settings.is_upsert { "" } else { ", or set 'changelog-mode' = 'upsert'" };
                problems.add(format!("the log would lack the old rows of {part}; run `ALTER TABLE {part} REPLICA IDENTITY FULL`{other_way}"));
            }
            if persistence == "u" {
                problems.add(format!("{part} is not logged; run `ALTER TABLE {part} SET LOGGED`"));
            }
        }
        // Within a transaction two rows may then have one key, and the deletion of either would take the other.
        let sql = "SELECT conname::text, (SELECT jsonb_agg(attname) FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY(conkey))::text
                   FROM pg_constraint WHERE conrelid = $1::regclass AND contype IN ('p', 'u') AND condeferrable";
        let key_names = table.names(&declared_key);
        for [constraint, columns] in server.rows(sql, &[name.as_bytes()])? {
            let is_key = |columns: Vec<String>| columns.iter().all(|column| key_names.contains(column));
            if serde_json::from_str(&columns).is_ok_and(is_key) {
                problems.add(format!(
                    "the key of {name} may repeat within a transaction, since {} is DEFERRABLE; leave the PRIMARY KEY out of CREATE TABLE",
                    Postgres.quote(&constraint)
                ));
            }
        }
        let sql = "SELECT row_security_active($1)::text, (relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = oid))::text
                   FROM pg_class WHERE oid = $1::regclass";
        let [hides_rows, has_heirs] = server.row(sql, &[name.as_bytes()])?.unwrap_or_default();
        if hides_rows == "true" {
            problems.add(format!(
                "a snapshot of {name} would lack rows that the log has; run `ALTER ROLE {} BYPASSRLS`",
                Postgres.quote(&settings.address.user)
            ));
        }
        if has_heirs == "true" {
            problems.add(format!(
                "other tables inherit from {name}, which is not supported; read those tables instead"
            ));
        }
        for column in table
            .columns(&settings.column_names())?
            .into_iter()
            .map(|column| &table.columns[column])
            .filter(|column| column.is_generated)
        {
            problems.add(format!(
                "the log lacks the generated column `{}` of {name}; compute it in CREATE TABLE",
                column.name
            ));
        }
        Ok(())
    }
}

impl Log for Wal<'_> {
    fn check(
        &self,
        server: &mut dyn Connection,
        tables: &[ServerTable],
        problems: &mut Problems,
    ) -> Attempt<()> {
        let sql = "SELECT current_setting('server_version_num'), current_setting('wal_level'), pg_is_in_recovery()::text,
                       (rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')))::text
                   FROM pg_roles WHERE rolname = current_user";
        let [version, level, is_standby, may_replicate] = server.row(sql, &[])?.unwrap_or_default();
        if version.parse().is_ok_and(|version: u32| version < OLDEST_VERSION) || is_standby == "true" {
            return Err(error!(
                Unsupported,
                "the log can be read only from a primary of PostgreSQL 13 or later"
            )
            .into());
        }
        if level != "logical" {
            problems.add("wal_level is not logical; run `ALTER SYSTEM SET wal_level = logical`, and restart the server".to_owned());
        }
        if may_replicate != "true" {
            problems.add(format!(
                "the user may not read the log; run `ALTER ROLE {} REPLICATION`",
                Postgres.quote(&self.0.address.user)
            ));
        }
        tables.iter().try_for_each(|table| self.check_table(server, table, problems))
    }

    fn without_partitions(&self, server: &mut dyn Connection, tables: &mut Vec<ServerTable>) -> Attempt<()> {
        let sql =
            "SELECT nspname, relname FROM pg_partition_tree($1::regclass) JOIN pg_class c ON c.oid = relid
                   JOIN pg_namespace n ON n.oid = relnamespace WHERE level > 0";
        let mut partitions = Vec::<[String; 2]>::new();
        for table in tables.iter() {
            partitions.extend(server.rows(sql, &[table.name.quoted(Postgres).as_bytes()])?);
        }
        tables.retain(|table| {
            !partitions.iter().any(|[schema, name]| (schema, name) == (&table.name.schema, &table.name.name))
        });
        Ok(())
    }

    fn server_id(&self, server: &mut dyn Connection) -> Attempt<String> {
        server.value("SELECT system_identifier::text FROM pg_control_system()", &[])
    }

    fn start(
        &self,
        server: &mut dyn Connection,
        tables: &[ServerTable],
        cursor: &mut CdcCursor,
    ) -> Attempt<Position> {
        let (slot, existing) = (&self.0.slot, self.slot_position(server)?);
        cursor.log_name = self.0.publication.clone().unwrap_or_else(|| default_publication(slot));
        // The log is decoded with the publications that there were when it was written.
        if existing.is_some() && !Self::has_publication(server, &cursor.log_name)? {
            if self.0.publication.is_some() || !Self::has_publication(server, DEBEZIUMS_PUBLICATION)? {
                return Err(error!(
                    Invalid,
                    "the slot {slot} is there, but not the publication {}; name its own in 'debezium.publication.name', or run `SELECT pg_drop_replication_slot('{slot}')`",
                    cursor.log_name
                ).into());
            }
            cursor.log_name = DEBEZIUMS_PUBLICATION.to_owned();
        }
        if existing.is_none() && self.0.startup == Startup::Committed {
            return Err(error!(
                Invalid,
                "there is no slot {slot} to go on from; choose another 'scan.startup.mode'"
            )
            .into());
        }
        self.publish(server, cursor, tables)?;
        cursor.has_made_slot = existing.is_none();
        match existing {
            Some(_) if self.0.startup == Startup::Latest => Ok(self.end(server)?.0),
            Some(position) => Ok(position),
            None => Ok(parse_position(&server.value(
                "SELECT lsn::text FROM pg_create_logical_replication_slot($1, 'pgoutput')",
                &[slot.as_bytes()],
            )?)?),
        }
    }

    fn resume(
        &self,
        server: &mut dyn Connection,
        tables: &[ServerTable],
        cursor: &CdcCursor,
        position: Position,
    ) -> Attempt<()> {
        let problem = match self.slot_position(server)? {
            Some(_) if position > self.end(server)?.0 => {
                "is on a server that has gone back to an earlier state".to_owned()
            }
            None => "is gone".to_owned(),
            Some(confirmed) if confirmed > position => {
                format!("has been moved to {} by a later run or another job", show_position(confirmed))
            }
            Some(_) => return self.publish(server, cursor, tables),
        };
        let (slot, position) = (&self.0.slot, show_position(position));
        Err(error!(
            Data,
            "the slot {slot} {problem}, so the changes from {position} on are lost; start the job afresh"
        )
        .into())
    }

    fn end(&self, server: &mut dyn Connection) -> Attempt<(Position, i64)> {
        let sql =
            "SELECT floor(extract(epoch FROM now()) * 1000)::bigint::text, pg_current_wal_flush_lsn()::text";
        let [now, position] = server.row(sql, &[])?.unwrap_or_default();
        Ok((parse_position(&position)?, now.parse().unwrap_or(0)))
    }

    fn begin_snapshot(
        &self,
        server: &mut dyn Connection,
        tables: &[&ServerTable],
        _: &CdcCursor,
        _: &Cancel,
    ) -> Attempt<Visibility> {
        // A table that is rewritten after a snapshot has begun looks empty to it. A right on some columns allows no lock.
        let mut begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".to_owned();
        for name in tables.iter().map(|table| table.name.quoted(Postgres)) {
            if server.value("SELECT has_table_privilege($1, 'SELECT')::text", &[name.as_bytes()])? == "true" {
                begin += &format!("; LOCK {name} IN ACCESS SHARE MODE");
            }
        }
        server.execute(&begin)?;
        let [snapshot, position] = server
            .row("SELECT pg_current_snapshot()::text, pg_current_wal_insert_lsn()::text", &[])?
            .unwrap_or_default();
        // It is `first open:next:open,open`. The log has the low halves of these ids.
        let mut ids =
            snapshot.split([':', ',']).skip(1).filter_map(|id| id.parse::<u64>().ok()).map(|id| id as u32);
        let next = ids.next().ok_or_else(|| error!(Data, "`{snapshot}` is no snapshot"))?;
        Ok(Visibility {
            before: parse_position(&position)?,
            except: Some(OpenTransactions { next, open: ids.collect() }),
        })
    }

    fn open(
        &self,
        _: &mut dyn Connection,
        cursor: &CdcCursor,
        from: Position,
        capture: Capture,
        _: &Cancel,
    ) -> Attempt<Box<dyn LogReader>> {
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{}')",
            Postgres.quote(&self.0.slot),
            show_position(from),
            Postgres.quote(&cursor.log_name).replace('\'', "''")
        );
        Ok(Box::new(Pgoutput::new(
            Replication::start(&self.0.address, &command)?,
            capture,
            !self.0.is_upsert,
        )))
    }

    fn release(&self, server: &mut dyn Connection) -> Attempt<()> {
        server.query("SELECT pg_drop_replication_slot($1)::text", &[self.0.slot.as_bytes()]).map(drop)
    }
}
