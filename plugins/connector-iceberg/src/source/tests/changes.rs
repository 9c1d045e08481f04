use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use fastrand::Rng;
use frazil_core::{Cancel, RowKind};
use iceberg::spec::{NestedField, PrimitiveType, Schema};

use crate::read::filter::Filter;
use crate::read::tests::{Lake, entry};
use crate::read::{Reader, Task};
use crate::source::changes::Changes;
use crate::source::cursor::Place;
use crate::source::difference::{Difference, GIVEN, TAKEN};
use crate::source::matching::settle;
use crate::source::parallel::{Decoders, Read};

type Change = (RowKind, i64, i64);

fn files(lake: &Lake, list: usize, rows: &BTreeMap<i64, i64>, random: &mut Rng) -> Vec<Read> {
    let mut rows: Vec<_> = rows.iter().collect();
    random.shuffle(&mut rows);
    let read = |(file, rows): (usize, &[(&i64, &i64)])| {
        let (ids, values): (Vec<i64>, Vec<i64>) = rows.iter().map(|(id, value)| (**id, **value)).unzip();
        let arrays = [ids, values].map(|column| Arc::new(Int64Array::from(column)) as ArrayRef);
        let data = entry(&lake.parquet(&lake.columns, arrays.into(), Default::default()), 1);
        Read {
            task: Task { data, deletes: Vec::new() },
            only: None,
            place: Place { list, file, row: 0 },
            rows_after: 0,
        }
    };
    rows.chunks(12).enumerate().map(read).collect()
}

#[test]
fn a_rewrite_gives_its_net_changes_and_the_same_ones_from_any_place() {
    let lake = Lake::new(&[("id", PrimitiveType::Long), ("value", PrimitiveType::Long)], None);
    let required = lake.columns.iter().map(|column| Arc::new(NestedField { required: true, ..(**column).clone() }));
    let schema = Schema::builder().with_fields(required).with_identifier_field_ids([1]).build().unwrap();
    let reader = Reader::new(&lake.table, &lake.columns).unwrap();
    let (decoders, mut random) = (Decoders { threads: 2, stop: Cancel::default() }, Rng::with_seed(1));
    for _ in 0..10 {
        let [before, after] = [(); 2].map(|()| (0..50).map(|_| (random.i64(0..60), random.i64(0..2))).collect());
        let (taken, given) = (files(&lake, TAKEN, &before, &mut random), files(&lake, GIVEN, &after, &mut random));
        // Each place that a checkpoint could store, with the number of changes before it.
        let read_from = |from: Place| {
            let mut difference = Difference { taken: taken.clone(), given: given.clone(), rewrites: true };
            let updates = settle(&mut difference, &schema, &Filter::ALWAYS, &reader, &decoders).unwrap();
            let (mut found, mut places) = (Vec::<Change>::new(), Vec::new());
            let changes = Changes { difference: &difference, updates: &updates, reader: &reader, decoders: &decoders };
            let outcome = changes.emit(from, &mut |piece| {
                let cell = |column, row| piece.rows.column(column).as_primitive::<Int64Type>().value(row);
                let kind = |row| piece.kinds.as_ref().map_or(RowKind::Insert, |kinds| kinds[row]);
                found.extend((0..piece.rows.num_rows()).map(|row| (kind(row), cell(0, row), cell(1, row))));
                places.push((piece.next, found.len()));
                Ok(())
            });
            outcome.map(|()| (found, places)).unwrap()
        };

        let (found, places) = read_from(Place::default());
        let mut state: BTreeMap<i64, i64> = before.clone();
        for (index, (kind, id, value)) in found.iter().copied().enumerate() {
            let old = if kind.retracts() { state.remove(&id) } else { state.insert(id, value) };
            assert_eq!(old, kind.retracts().then_some(value));
            assert_ne!(before.get(&id), after.get(&id), "a copied row is no change");
            assert_eq!(kind == RowKind::Delete, !after.contains_key(&id));
            assert!(kind != RowKind::UpdateBefore || found[index + 1] == (RowKind::UpdateAfter, id, 1 - value));
        }
        assert_eq!(state, after);
        assert!(found.is_sorted_by_key(|(kind, ..)| *kind != RowKind::Delete));
        for (place, count) in places {
            assert_eq!(read_from(place).0, found[count..]);
        }
    }
}
