use frazil_core::schema::ColumnType::Timestamp;
use serde_json::json;

use super::*;

fn inferring() -> Format {
    format(json!({"infer_schema": true}))
}

#[test]
fn columns_are_added_as_fields_appear() {
    let (format, nothing) = (inferring(), DeclaredSchema::default());
    assert_eq!(format.schema(&nothing).unwrap().columns, []);
    let first = [r#"{"id":1,"price":2,"later":null}"#, r#"{"ID":2,"price":2.5,"geo":{"x":1}}"#, r#"{"junk":1"#];
    assert_eq!(
        read(&format, &nothing, &first),
        [
            r#"{"id":1,"price":2.0,"geo":null}"#,
            r#"{"id":2,"price":2.5,"geo":{"x":1}}"#,
            "2: invalid JSON: the message ends where `,` or `}` should be"
        ]
    );

    // Another thread's decoder starts from the same types.
    let decoded =
        decode(&format.clone(), &nothing, &[r#"{"id":3}"#, r#"{"geo":{"y":[true]},"later":"x"}"#, r#"{"id":0.5}"#]);
    assert_eq!(decoded.parts.iter().map(|part| part.message_of_row.clone()).collect::<Vec<_>>(), [[0], [1]]);
    assert_eq!(decoded.rejected[0].reason, "0.5 would lose digits as bigint");
    assert_eq!(
        described(&format.schema(&nothing).unwrap().columns),
        ["id bigint", "price double", "geo {x = bigint, y = array<boolean>}", "later string"]
    );
    assert_eq!(format.for_topic("other").schema(&nothing).unwrap().columns, []);
}

#[test]
fn declared_columns_keep_their_types() {
    let lines = read(&inferring(), &schema(&[("at", Timestamp)]), &[r#"{"at":0,"day":"2026-03-08"}"#]);
    assert_eq!(lines, [r#"{"at":"1970-01-01T00:00:00","day":"2026-03-08"}"#]);
}

#[test]
fn the_number_of_columns_is_limited() {
    let messages: Vec<_> = (0..1002).map(|n| format!("{{\"f{n}\":1}}")).collect();
    let decoded = decode(&inferring(), &DeclaredSchema::default(), &messages);
    assert_eq!((decoded.parts[0].rows.num_columns(), decoded.rejected.len()), (1000, 2));
    assert!(decoded.rejected[0].reason.contains("at most 1000 columns"));
}

#[test]
fn what_is_too_deep_for_columns_is_kept_as_text() {
    let message = format!("{}1{}", r#"{"a":"#.repeat(60), "}".repeat(60));
    let decoded = decode(&inferring(), &DeclaredSchema::default(), &[message]);
    assert_eq!((decoded.parts[0].rows.num_rows(), decoded.rejected), (1, vec![]));
}

#[test]
fn inference_never_rejects_the_messages_that_it_saw() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sound = encode(&Format::json(), &batch(&random::table(seed, random::ANYTHING).1));
        let damaged: Vec<_> = sound.iter().map(|message| random::damaged(&mut random, message)).collect();
        let decoded = decode(&inferring(), &DeclaredSchema::default(), &[&sound[..], &damaged].concat());
        assert!(decoded.rejected.iter().all(|bad| bad.index >= sound.len()), "{:?}", decoded.rejected);
    }
}

#[test]
fn samples_give_columns_for_a_job_file() {
    let samples: [&[u8]; 3] = [
        br#"{"day":"2026-03-08","at":"2026-03-08T02:30:00+0000","local":"2026-03-08 02:30:00","none":null,"mixed":1}"#,
        b"not JSON",
        br#"[{"mixed":"a","big":123456789012345678901,"long":0.123456789012345678901,"items":[{"n":1}]}]"#,
    ];
    assert_eq!(
        described(&crate::infer(&samples).unwrap()),
        [
            "day date",
            "at timestamp_tz",
            "local timestamp",
            "none string",
            "mixed string",
            "big decimal(38, 0)",
            "long string",
            "items array<{n = bigint}>",
        ]
    );
    let events = format(json!({"format": "maxwell_json"})).infer(&[br#"{"type":"insert","data":{"id":1}}"#]);
    assert_eq!(described(&events.unwrap()), ["id bigint"]);
}
