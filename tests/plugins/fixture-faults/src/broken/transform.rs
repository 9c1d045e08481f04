use frazil_core::{Batch, Result, Table, Transform, TransformPlan, Transformed};

use super::Fault;

pub struct BrokenTransform(pub Fault);

impl Transform for BrokenTransform {
    fn plan(&mut self, inputs: &[Vec<Table>]) -> Result<TransformPlan> {
        let mut plan = TransformPlan::default();
        if !self.0.is("transform schemas") {
            plan.tables = inputs.concat();
        }
        Ok(plan)
    }

    fn apply(&mut self, _input: usize, batch: Batch) -> Result<Transformed> {
        Ok(if self.0.is("transform replay") { batch.slice(0, 1) } else { batch }.into())
    }
}
