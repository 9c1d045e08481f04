//! `EXPLAIN`.

use frazil_core::job::{Job, Step};
use frazil_core::{Error, Result, engine};
use serde_json::json;

use super::builtin::{Results, VALUES};
use super::connectors::schema_option;
use super::plan::SQL;
use super::session::declared;
use super::syntax::Command;
use super::{Action, Query, Session, listings};

impl Session<'_> {
    /// The job's steps, and a query for the plans of its SQL transforms.
    pub(super) fn explain(&self, command: &Command) -> Result<Action> {
        let (mut job, _results) = match command {
            Command::Query(query) => {
                let (mut job, stream) = self.query(query)?;
                let results = Results::attach(&mut job, &stream);
                (job, Some(results))
            }
            Command::Inserts(inserts) => (self.insert_job(inserts)?, None),
            _ => return Ok(Action::Done),
        };
        let mode = format!("a {:?} job", job.mode).to_lowercase();
        let steps = [mode].into_iter().chain(engine::check(&job, self.catalogs.registry()?, false)?);
        let steps = listings::text_rows(["step"], steps.map(|step| [step]))?;

        let feeds_sql =
            |step: &Step, all: &[Step]| all.iter().any(|it| it.connector == SQL && it.inputs.contains(&step.output));
        let all = job.transforms.clone();
        job.sinks.clear();
        job.transforms.retain(|step| step.connector == SQL || feeds_sql(step, &all));
        job.sources.retain(|source| job.transforms.iter().any(|step| step.inputs.contains(&source.output)));
        let mut plans = Vec::new();
        for step in job.transforms.iter_mut().filter(|step| step.connector == SQL) {
            step.options.insert("explain".to_owned(), true.into());
            plans.push(step.output.clone());
        }
        let Some(first) = plans.first() else { return Ok(Action::Explain(steps, None)) };
        let mut job = self.without_rows(job)?;
        let results = Results::attach(&mut job, first);
        job.sinks.iter_mut().for_each(|sink| sink.inputs.clone_from(&plans));
        job.forgets_positions = true;
        Ok(Action::Explain(steps, Some(Box::new(Query { job, results, limit: None }))))
    }

    /// A job in which each source is replaced by one with its columns and no rows.
    fn without_rows(&self, mut job: Job) -> Result<Job> {
        for source in &mut job.sources {
            let mut alone = Job::default();
            (alone.mode, alone.sources) = (job.mode, vec![source.clone()]);
            let table = Results::probe(alone, &source.output, self.catalogs.registry()?)?;
            let options =
                json!({"schema": schema_option(&declared(&table)?)?, "rows": [], "changelog": table.changelog});
            let mut empty = Step::default();
            (empty.connector, empty.output) = (VALUES.to_owned(), source.output.clone());
            empty.options = serde_json::from_value(options).map_err(Error::other)?;
            *source = empty;
        }
        Ok(job)
    }
}
