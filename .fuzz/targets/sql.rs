//! Flink SQL scripts, as far as the job that they make.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    frazil_jobs::flink::is_complete(text);
    frazil_fuzz::read_job(text, "job.sql");
});
