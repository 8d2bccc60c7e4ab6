//! CREATE TABLE.

use super::Parser;
use super::ast::{ColumnDefinition, CreateTable, Feature, Header, Like, Merge, Name};
use crate::Span;
use crate::problems::{Result, invalid};

impl Parser<'_> {
    pub(super) fn create_table(&mut self, header: Header) -> Result<CreateTable> {
        let mut table = CreateTable {
            header,
            columns: Vec::new(),
            watermark: None,
            primary_key: Vec::new(),
            partitioned_by: Vec::new(),
            options: Vec::new(),
            around_options: Default::default(),
            like: None,
            query: None,
        };
        if self.at("(") {
            self.tuple(|parser| parser.table_element(&mut table))?;
        }
        self.after("COMMENT", Self::string)?;
        let start = self.here();
        if self.eat("DISTRIBUTED") {
            self.eat_any(&["BY HASH", "BY RANGE", "BY"]);
            self.skip_parentheses();
            self.after("INTO", |parser| parser.whole_number::<u32>().and_then(|_| parser.expect("BUCKETS")))?;
            self.refuse(start, "DISTRIBUTED", "no connector has buckets, so remove the clause");
        }
        table.partitioned_by =
            self.after("PARTITIONED BY", |parser| parser.tuple(Self::name))?.unwrap_or_default();
        let before_options = self.last();
        table.options = self.after("WITH", Self::options)?.unwrap_or_default();
        table.around_options = [before_options, self.here()];
        table.like = self.after("LIKE", Self::like)?;
        table.query = self.after("AS", Self::query)?;
        Ok(table)
    }

    fn table_element(&mut self, table: &mut CreateTable) -> Result<()> {
        let start = self.here();
        if self.eat("WATERMARK FOR") {
            let column = self.name()?;
            self.expect("AS")?;
            if table.watermark.replace((column, self.expression()?)).is_some() {
                return Err(invalid(self.since(start), "a table can have only one WATERMARK"));
            }
            return Ok(());
        }
        if ["CONSTRAINT", "PRIMARY KEY", "UNIQUE ("].iter().any(|phrase| self.at(phrase)) {
            return self.constraint(table, None);
        }
        let name = self.name()?;
        let definition = if self.eat("AS") {
            ColumnDefinition::Computed(self.expression()?)
        } else {
            let data_type = self.data_type()?;
            if self.eat("METADATA") {
                let key = self.after("FROM", Self::string)?.map(|key| key.text);
                ColumnDefinition::Metadata { data_type, key, is_virtual: self.eat("VIRTUAL") }
            } else {
                ColumnDefinition::Physical(data_type)
            }
        };
        if ["CONSTRAINT", "PRIMARY", "UNIQUE"].iter().any(|phrase| self.at(phrase)) {
            self.constraint(table, Some(&name))?;
        }
        self.after("COMMENT", Self::string)?;
        table.columns.push((name, definition));
        Ok(())
    }

    /// A constraint on `column`, or on the columns that it lists.
    fn constraint(&mut self, table: &mut CreateTable, column: Option<&Name>) -> Result<()> {
        self.after("CONSTRAINT", Self::name)?;
        let start = self.here();
        if self.eat("UNIQUE") {
            self.skip_parentheses();
            self.eat("NOT ENFORCED");
            self.refuse(start, "a UNIQUE constraint", "use PRIMARY KEY (...) NOT ENFORCED");
            return Ok(());
        }
        self.expect("PRIMARY KEY")?;
        let key = match column {
            Some(column) => vec![column.clone()],
            None => self.tuple(Self::name)?,
        };
        self.primary_key(table, key, start)
    }

    fn primary_key(&mut self, table: &mut CreateTable, key: Vec<Name>, start: Span) -> Result<()> {
        if !self.eat("NOT ENFORCED") {
            return Err(invalid(self.since(start), "a primary key is never checked, and has to say so")
                .help("add NOT ENFORCED after it"));
        }
        if !std::mem::replace(&mut table.primary_key, key).is_empty() {
            return Err(invalid(self.since(start), "a table can have only one PRIMARY KEY")
                .help("list its columns together: PRIMARY KEY (a, b) NOT ENFORCED"));
        }
        Ok(())
    }

    fn like(&mut self) -> Result<Like> {
        const MERGES: [(&str, Merge); 3] = [
            ("INCLUDING", Merge::Including),
            ("EXCLUDING", Merge::Excluding),
            ("OVERWRITING", Merge::Overwriting),
        ];
        const FEATURES: [(&str, Option<Feature>); 8] = [
            ("ALL", None),
            ("CONSTRAINTS", Some(Feature::Constraints)),
            ("DISTRIBUTION", Some(Feature::Distribution)),
            ("GENERATED", Some(Feature::Generated)),
            ("METADATA", Some(Feature::Metadata)),
            ("OPTIONS", Some(Feature::Options)),
            ("PARTITIONS", Some(Feature::Partitions)),
            ("WATERMARKS", Some(Feature::Watermarks)),
        ];
        let mut like = Like { table: self.table_path()?, rules: Vec::new() };
        if self.eat("(") {
            while let Some(merge) = self.choose(&MERGES) {
                let feature =
                    self.choose(&FEATURES).ok_or_else(|| self.expected("ALL, OPTIONS or another feature"))?;
                like.rules.push((merge, feature));
                self.eat(",");
            }
            self.expect(")")?;
        }
        Ok(like)
    }
}
