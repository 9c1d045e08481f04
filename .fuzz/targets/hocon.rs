//! SeaTunnel job files, as HOCON and as JSON.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| frazil_fuzz::read_job(text, "job.conf"));
