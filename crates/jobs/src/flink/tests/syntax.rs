use fastrand::Rng;
use frazil_core::schema::{Column, ColumnType};

use super::{job, refusal, script};
use crate::Variables;
use crate::flink::syntax::holds_secret;
use crate::flink::{is_complete, parse_type, statements, type_name};

const WORK: &str = "SET 'pipeline.name' = 'n' ; CREATE VIEW v ( a , b ) AS SELECT * FROM events /*+ OPTIONS ( 'topic' = 'u' ) */ ; \
    CREATE TABLE k ( PRIMARY KEY ( id ) NOT ENFORCED , tags MAP < STRING , ROW < a DECIMAL ( 4 , 1 ) > ARRAY > ) LIKE nowhere ; \
    EXECUTE STATEMENT SET BEGIN INSERT INTO nowhere SELECT id , name FROM events ; \
    INSERT INTO k ( id , tags ) VALUES ( 1 , MAP [ 'a' , ARRAY [ ROW ( 1.5 ) ] ] ) ; END";

fn random_type(random: &mut Rng, depth: usize) -> ColumnType {
    let inner = |random: &mut Rng| Box::new(random_type(random, depth + 1));
    match random.usize(..if depth < 4 { 9 } else { 6 }) {
        0 => ColumnType::String,
        1 => ColumnType::Tinyint,
        2 => ColumnType::TimestampTz,
        3 => ColumnType::Time,
        4 => ColumnType::Float,
        5 => ColumnType::Decimal { precision: random.u8(9..=38), scale: random.i8(0..=9) },
        6 => ColumnType::Array(inner(random)),
        7 => ColumnType::Map { key: Box::new(ColumnType::Int), value: inner(random) },
        _ => ColumnType::Row((0..random.usize(1..4)).map(|n| Column::new(format!("a` {n}"), *inner(random))).collect()),
    }
}

#[test]
fn a_type_reads_back_as_it_is_spelled() {
    let mut random = Rng::with_seed(1);
    for _ in 0..500 {
        let kind = random_type(&mut random, 0);
        assert_eq!(parse_type("c", &type_name(&kind)).expect("its own spelling").kind, kind);
    }
}

#[test]
fn types_have_several_spellings() {
    for (spelling, meaning) in [
        ("ARRAY<ROW( productName STRING, unitPrice float )>", "ARRAY<ROW<`productName` STRING, `unitPrice` FLOAT>>"),
        ("varchar(20) not null array", "ARRAY<STRING>"),
        ("timestamp(3) with local time zone", "TIMESTAMP_LTZ(6)"),
        ("numeric", "DECIMAL(10, 0)"),
        ("MULTISET<DOUBLE PRECISION>", "MAP<DOUBLE, INT>"),
    ] {
        assert_eq!(type_name(&parse_type("c", spelling).expect(spelling).kind), meaning);
    }
    for wrong in ["ARRAY", "DECIMAL(39)", "INT INT", "", &"ARRAY<".repeat(9999), &format!("INT{}", " ARRAY".repeat(30))]
    {
        assert!(parse_type("c", wrong).is_err(), "{wrong}");
    }
}

#[test]
fn spacing_comments_case_and_line_ends_change_nothing() {
    let work = script(WORK).replace("LIKE nowhere", "LIKE nowhere ( INCLUDING OPTIONS )");
    let steps = |text: &str| {
        let job = job(text).expect(text);
        let steps = job.sources.iter().chain(&job.transforms).chain(&job.sinks);
        steps.map(|step| (step.connector.clone(), step.options.clone(), step.inputs.clone())).collect::<Vec<_>>()
    };
    let (expected, mut random) = (steps(&work), Rng::with_seed(2));
    for _ in 0..100 {
        let respelled = work.split_whitespace().map(|word| {
            let gap =
                random.choice([" ", "\r\n", "\t", "\r", " -- it's; \"\n", " /* ; ' */ ", "\u{a0}"]).unwrap_or(" ");
            (if random.bool() { word.to_lowercase() } else { word.to_owned() }) + gap
        });
        assert_eq!(steps(&format!("\u{feff};{}", respelled.collect::<String>())), expected);
    }
}

#[test]
fn a_damaged_script_is_read_or_refused_with_its_file() {
    let whole = script(&format!("{WORK} ; INSERT INTO nowhere WITH w AS ( SELECT * FROM v ) SELECT * FROM w , ( v )"));
    let (words, mut random) = (whole.split(' ').collect::<Vec<_>>(), Rng::with_seed(3));
    for _ in 0..3000 {
        let mut damaged = words.clone();
        for _ in 0..random.usize(1..4) {
            let (at, other) = (random.usize(..damaged.len()), words[random.usize(..words.len())]);
            damaged[at] = random.choice(["", "", other, other, "'", "é", "/*", "`"]).unwrap_or_default();
        }
        let text = damaged.join(" ");
        if let Err(error) = job(&text) {
            assert!(error.to_string().starts_with("job.sql"), "{error}: {text}");
        }
    }
}

#[test]
fn errors_point_at_line_and_column() {
    for (text, expected) in [
        ("SELCT 1", "job.sql:1:1: expected a statement, found `SELCT`\n  help: did you mean SELECT?"),
        (
            "CREATE TABLE t (\r\n  é STRNG)",
            "job.sql:2:5: a column cannot have the type STRNG\n  help: did you mean STRING?",
        ),
        ("CREATE TABLE t (a INT b INT)", "job.sql:1:23: expected `,` or `)`, found `b`"),
        ("EXPLAIN CREATE VIEW v AS SELECT 1", "job.sql:1:9: expected a query or an insert, found `CREATE`"),
        ("SELECT 'a", "job.sql:1:8: this ' is never closed"),
        ("SELECT (1;", "job.sql:1:8: this bracket is never closed"),
        ("BEGIN STATEMENT SET; INSERT INTO t VALUES (1);", "job.sql:1:1: this statement set has no `END`"),
        (
            "CREATE TABLE t WITH ('password' = hunter2)",
            "job.sql:1:35: the value of 'password' must be in single quotes",
        ),
        ("CREATE TABLE t WITH ('password' 'hunter2')", "job.sql:1:33: expected `=`, found a string"),
        (
            "SET 'pipeline.nam' = 'x'",
            "job.sql:1:1: unknown setting 'pipeline.nam'\n  help: did you mean `pipeline.name`?",
        ),
    ] {
        assert_eq!(refusal(text), expected);
    }
}

#[test]
fn typed_text_is_complete_at_its_last_semicolon() {
    let set = "EXECUTE STATEMENT SET BEGIN INSERT INTO t VALUES (CASE WHEN a THEN 1 END);";
    for text in ["", "-- note", "quit", "SELECT 1; -- note", &format!("{set} end;")] {
        assert!(is_complete(text), "{text}");
    }
    for text in ["SELECT 1", "SELECT ';", "SELECT 1 -- ;", "SELECT 1; SELECT", set] {
        assert!(!is_complete(text), "{text}");
    }
}

#[test]
fn secrets_are_told_from_message_keys() {
    let declared = ["pin".to_owned()];
    for text in [
        "('properties.sasl.jaas.config'='x')",
        "-- 'token' = 'x'",
        "SET s3.secret-key=x",
        "'pin'='1'",
        "'properties.ssl.keystore.password' = 'x'",
        "'http://a:sesame@b'",
    ] {
        assert!(holds_secret(text, &declared), "{text}");
    }
    for text in ["'key.format' = 'json', 'key.fields' = 'k', 'json.map-null-key.mode' = 'FAIL'", "SELECT `key` FROM t"]
    {
        assert!(!holds_secret(text, &declared), "{text}");
    }
}

#[test]
fn a_variable_stays_inside_its_quotes() {
    let mut variables = Variables::default();
    variables.add("name=a'; DROP TABLE events; --").expect("a variable");
    let text = script("SET 'pipeline.name' = '${name}${end:!}'; INSERT INTO nowhere SELECT * FROM events");
    let job =
        crate::flink::job(&statements(&text, None, Some(&variables)).expect("a script"), "", None).expect("a job");
    assert_eq!(job.name, "a'; DROP TABLE events; --!");
}
