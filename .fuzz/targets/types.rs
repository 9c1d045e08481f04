//! Type names, as job files and Flink spell them. Flink's spelling of any type must read back as that type.

#![no_main]

use frazil_core::schema::ColumnType;
use frazil_jobs::flink::{parse_type, type_name};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let kinds = [text.parse::<ColumnType>(), parse_type("column", text).map(|column| column.kind)];
    // The lexer makes a line feed of a carriage return, in a name too.
    for kind in kinds.into_iter().flatten().filter(|_| !text.contains('\r')) {
        let spelling = type_name(&kind);
        assert_eq!(type_name(&parse_type("column", &spelling).unwrap().kind), spelling);
    }
});
