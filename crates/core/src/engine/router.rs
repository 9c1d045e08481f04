//! A sink step: one target for each distinct filling of its table placeholders.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::Schema;
use serde_json::{Map, Value};

use super::graph::Lineage;
use super::target::{Target, Tier, Track};
use super::{audit, placeholders};
use crate::abi::host::Remote;
use crate::abi::wire::Call;
use crate::job::Step;
use crate::{
    Batch, ConnectorSpec, Error, ErrorKind, Options, Positions, Result, SinkContext, SinkInfo, Table, TableName,
    Written,
};

const ANCHOR_TABLE: &str = "frazil_positions";
const ANCHOR_DATABASE: &str = "frazil";

pub struct Router<'a> {
    pub step: &'a Step,
    pub lineage: Lineage,
    pub targets: Vec<Target>,
    /// Whether targets are made when their first row comes. An anchor then holds the job's place for them.
    pub on_demand: bool,
    /// What a target made on demand starts with.
    pub admission: Admission,
    /// Set if the job is being audited, and not run.
    pub audit: Option<audit::Scope>,
    plugin: &'a Remote,
    spec: &'a ConnectorSpec,
    context: SinkContext,
    max_tables: usize,
    by_options: HashMap<String, usize>,
    by_name: HashMap<TableName, usize>,
}

/// The run as a late target must join it.
#[derive(Default)]
pub struct Admission {
    pub tracks: BTreeMap<usize, Track>,
    pub resumed_at: BTreeMap<usize, Positions>,
    pub one_commit: bool,
    pub resumed: bool,
    pub reset: bool,
    pub housekeeping: bool,
}

impl<'a> Router<'a> {
    /// `context` lists every table known to come, and `more_tables` says whether others may.
    pub fn new(
        step: &'a Step,
        lineage: Lineage,
        (plugin, spec): (&'a Remote, &'a ConnectorSpec),
        context: SinkContext,
        more_tables: bool,
        max_tables: usize,
    ) -> Result<Self> {
        let per_table = !spec.routes_tables && placeholders::any(&step.options);
        let mut router = Self {
            step,
            lineage,
            targets: Vec::new(),
            on_demand: per_table && (more_tables || context.tables.is_empty()),
            admission: Admission::default(),
            audit: None,
            plugin,
            spec,
            context,
            max_tables,
            by_options: HashMap::new(),
            by_name: HashMap::new(),
        };
        if !per_table {
            router.add(&step.options, router.context.tables.clone())?;
        } else if !router.on_demand {
            router.add_known_tables()?;
        }
        Ok(router)
    }

    /// Makes the targets of the tables that are known to come.
    pub fn add_known_tables(&mut self) -> Result<()> {
        let tables = self.context.tables.clone();
        let fillings: Vec<_> = tables.iter().map(|table| self.options_for(table)).collect();
        for options in &fillings {
            let alike = tables.iter().zip(&fillings).filter(|(_, other)| *other == options);
            self.add(options, alike.map(|(table, _)| table.clone()).collect())?;
        }
        Ok(())
    }

    /// The target that keeps the job's place for those made on demand.
    pub fn anchor(&self) -> Result<Target> {
        let database = Some(ANCHOR_DATABASE.to_owned());
        let name = TableName { schema: database.clone(), database, table: ANCHOR_TABLE.to_owned() };
        let options = self.options_for(&Table::new(name, Arc::new(Schema::empty())));
        self.make(&options, SinkContext { anchor: true, tables: Vec::new(), ..self.context.clone() }, Tier::Anchor)
    }

    /// The options that only concern a JVM.
    pub fn jvm_options(&self) -> Vec<String> {
        let resolved = Options::resolve(&self.spec.options, &self.step.options);
        resolved.map(|options| options.jvm_only().to_vec()).unwrap_or_default()
    }

    /// Writes the rows that their target lacks, and says how many it took.
    pub fn write(&mut self, source: Option<usize>, batch: Batch) -> Result<(Written, u64)> {
        if let Some(reason) = self.on_demand.then(|| placeholders::unsafe_name(batch.table())).flatten() {
            let rejected = (0..batch.len()).map(|row| batch.reject(row, None, reason.clone())).collect();
            return Ok((Written { rejected, ..Written::default() }, 0));
        }
        let index = self.route(batch.table())?;
        let target = &mut self.targets[index];
        let batch = source.into_iter().try_fold(batch, |batch, source| target.withhold(source, batch))?;
        if batch.is_empty() {
            return Ok((Written::default(), 0));
        }
        let offered = batch.len();
        let written = target.sink.write(batch)?;
        let taken = offered.saturating_sub(written.rejected.len()) as u64;
        target.rows += taken;
        Ok((written, taken))
    }

    /// A name keeps its target when its schema changes, even if a placeholder such as `${field_names}` does not.
    fn route(&mut self, table: &Table) -> Result<usize> {
        if let Some(index) = self.by_name.get(&table.name) {
            return Ok(*index);
        }
        let index = self.add(&self.options_for(table), vec![table.clone()])?;
        if !self.targets[index].opened {
            self.targets[index].sink.connect()?;
            match &self.audit {
                Some(scope) => drop(audit::enlist(&mut self.targets[index], scope)?),
                None => self.admit(index)?,
            }
        }
        // Names that share a target are not limited in number, so only so many are remembered.
        if self.by_name.len() < self.max_tables {
            self.by_name.insert(table.name.clone(), index);
        }
        Ok(index)
    }

    /// Reads the positions of a target that was made on demand, and opens it.
    pub fn admit(&mut self, index: usize) -> Result<()> {
        let (target, run) = (&mut self.targets[index], &self.admission);
        if target.info.stores_positions && !run.tracks.is_empty() {
            let stored = target.sink.stored()?;
            (target.tracks, target.ledger, target.lost) = (run.tracks.clone(), stored.ledger, stored.lost.is_some());
            target.replace = run.one_commit || (run.reset && target.lost);
            for source in run.tracks.keys() {
                let inherits = stored.has_rows && !target.info.replaces_data && target.held(*source).is_none();
                target.tracks.entry(*source).and_modify(|track| track.inherited_rows = inherits);
            }
            let mut held =
                run.resumed_at.iter().filter_map(|(source, at)| Some((at, target.held(*source)?))).peekable();
            let rolled_back = held.peek().is_some() && stored.rolled_back;
            let differs = |(at, held): (&Positions, &crate::LedgerEntry)| {
                at.iter().any(|(split, at)| {
                    held.positions.get(split).is_some_and(|held| held.is_in_another_log(at.log_id.as_deref()))
                })
            };
            let cause = (stored.lost.filter(|_| !target.replace))
                .or_else(|| rolled_back.then(|| "it was rolled back".to_owned()))
                .or_else(|| held.any(differs).then(|| "its positions belong to a topic that was recreated".to_owned()));
            if let Some(cause) = cause {
                return Err(Error::new(ErrorKind::Lost, format!("{} cannot go on: {cause}", target.info.target))
                    .hint("`frazil run --reset` reads again from the start mode"));
            }
        }
        target.housekeeping = run.housekeeping;
        target.open(run.one_commit, run.resumed)
    }

    fn options_for(&self, table: &Table) -> Map<String, Value> {
        if self.spec.routes_tables { self.step.options.clone() } else { placeholders::fill(&self.step.options, table) }
    }

    fn add(&mut self, options: &Map<String, Value>, tables: Vec<Table>) -> Result<usize> {
        let key = Value::Object(options.clone()).to_string();
        if let Some(index) = self.by_options.get(&key) {
            return Ok(*index);
        }
        let tier = if self.lineage.dead_letters { Tier::DeadLetters } else { Tier::Tables };
        let target = self.make(options, SinkContext { tables, ..self.context.clone() }, tier)?;
        // Two instances of one target would fence each other.
        let twin = self.targets.iter().position(|other| same_store(&other.info, &target.info));
        if twin.is_none() && self.targets.len() >= self.max_tables {
            return Err(Error::config(format!(
                "{} would be one more than {} targets",
                target.info.target, self.max_tables
            ))
            .hint("check the field that names the tables, or raise `job.max_tables`"));
        }
        let index = twin.unwrap_or(self.targets.len());
        self.targets.extend(twin.is_none().then_some(target));
        self.by_options.insert(key, index);
        Ok(index)
    }

    fn make(&self, options: &Map<String, Value>, context: SinkContext, tier: Tier) -> Result<Target> {
        let options = Options::resolve(&self.spec.options, options)?;
        let call = Call::NewSink { name: self.spec.name.clone(), options, context };
        let sink = self.plugin.make(call, &self.context.job.cancel)?;
        let info = sink.try_describe()?;
        Ok(Target::new(Box::new(sink), info, tier))
    }
}

pub fn same_store(one: &SinkInfo, other: &SinkInfo) -> bool {
    one.stores_positions && one.target == other.target && one.address == other.address
}
