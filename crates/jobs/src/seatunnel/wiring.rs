//! Joins the steps by their streams: fills in the names that a small job may omit, and checks the graph.

use std::collections::{HashMap, HashSet};

use frazil_core::job::{Job, Step};
use frazil_core::{Error, Result, suggest};
use indexmap::IndexMap;

use super::step::{DEAD_LETTER_OUTPUT, INPUT, OUTPUT};

/// Each stream with the step and the option that name it.
type Producers<'a> = IndexMap<&'a str, (&'a Step, &'static str)>;

pub(super) fn wire(job: &mut Job) -> Result<()> {
    name_small_job(job);
    let producers = producers(job)?;
    let consumers = || job.transforms.iter().chain(&job.sinks);
    consumers().try_for_each(|step| check_inputs(step, &producers))?;
    let unnamed_output = job.sources.iter().chain(&job.transforms).find(|step| step.output.is_empty());
    let unnamed_input = consumers().find(|step| step.inputs.is_empty());
    let unnamed = unnamed_output.map(|step| (step, OUTPUT)).or(unnamed_input.map(|step| (step, INPUT)));
    let consumed: HashSet<&str> = consumers().flat_map(|step| &step.inputs).map(String::as_str).collect();
    if let Some((step, option)) = unnamed {
        let hint = "only a job of one source, at most one transform and one sink may leave its streams unnamed";
        return Err(step.locate(Error::config(format!("the option `{option}` is required")).hint(hint)));
    }
    if let Some((stream, (step, option))) = producers.iter().find(|(stream, _)| !consumed.contains(*stream)) {
        let unused = Error::config(format!("nothing consumes the stream `{stream}`")).option(*option);
        return Err(step.locate(unused.hint(format!("give a sink `{INPUT} = \"{stream}\"`"))));
    }
    check_acyclic(job)
}

/// A small job is a chain of one source, at most one transform and one sink. Steps that only handle dead letters do
/// not count.
fn name_small_job(job: &mut Job) {
    let Job { sources, transforms, sinks, .. } = job;
    let mut taken: HashSet<String> = HashSet::new();
    for step in sources.iter().chain(&*transforms).chain(&*sinks) {
        taken.extend(
            step.inputs.iter().chain([&step.output]).cloned().chain(step.dead_letter_stream().map(str::to_owned)),
        );
    }
    let [source] = sources.as_mut_slice() else { return };
    let aside = downstream(source.dead_letter_stream(), transforms);
    let in_chain = |step: &&mut Step| !step.inputs.iter().any(|input| aside.contains(input));
    let mut transforms: Vec<_> = transforms.iter_mut().filter(in_chain).collect();
    let mut sinks: Vec<_> = sinks.iter_mut().filter(in_chain).collect();
    match (transforms.as_mut_slice(), sinks.as_mut_slice()) {
        ([], [sink]) => link(source, sink, &mut taken),
        ([transform], [sink]) => {
            link(source, transform, &mut taken);
            // A transform may take over its source's name, and the sink then means the transform.
            if transform.output == source.output {
                transform.output.clear();
                sink.inputs.retain(|input| *input != source.output);
            }
            if transform.output.is_empty() && sink.inputs.contains(&source.output) {
                transform.output = fresh_name(transform, &mut taken);
            }
            link(transform, sink, &mut taken);
        }
        _ => {}
    }
}

/// Whichever end of the link has a name gives it to the other.
fn link(producer: &mut Step, consumer: &mut Step, taken: &mut HashSet<String>) {
    if producer.output.is_empty() {
        producer.output = consumer.inputs.first().cloned().unwrap_or_else(|| fresh_name(producer, taken));
    }
    if consumer.inputs.is_empty() {
        consumer.inputs.push(producer.output.clone());
    }
}

fn fresh_name(producer: &Step, taken: &mut HashSet<String>) -> String {
    let mut name = producer.connector.to_lowercase();
    while !taken.insert(name.clone()) {
        name.push('_');
    }
    name
}

/// The stream and those that transforms make of it.
fn downstream(stream: Option<&str>, transforms: &[Step]) -> HashSet<String> {
    let mut reached = HashSet::new();
    let mut pending: Vec<&str> = stream.into_iter().collect();
    while let Some(stream) = pending.pop() {
        if reached.insert(stream.to_owned()) {
            let consumers = transforms.iter().filter(|step| step.inputs.iter().any(|input| input == stream));
            pending.extend(consumers.map(|step| step.output.as_str()));
        }
    }
    reached
}

fn producers(job: &Job) -> Result<Producers<'_>> {
    let mut producers = Producers::new();
    for step in job.sources.iter().chain(&job.transforms) {
        let output = (!step.output.is_empty()).then_some((step.output.as_str(), OUTPUT));
        for (stream, option) in
            output.into_iter().chain(step.dead_letter_stream().map(|name| (name, DEAD_LETTER_OUTPUT)))
        {
            if producers.insert(stream, (step, option)).is_some() {
                let twice = Error::config(format!("two streams are called `{stream}`")).option(option);
                return Err(step.locate(twice.hint(format!("rename one; `{INPUT}` takes a list to read both"))));
            }
        }
    }
    Ok(producers)
}

fn check_inputs(step: &Step, producers: &Producers) -> Result<()> {
    let mut seen = HashSet::new();
    for input in &step.inputs {
        let error = if !producers.contains_key(input.as_str()) {
            let others = producers.keys().copied().filter(|stream| *stream != step.output);
            let hint = match suggest(input, others.clone()) {
                Some(stream) => format!("did you mean `{stream}`?"),
                None => match others.collect::<Vec<_>>().join(", ").as_str() {
                    "" => format!("give a source `{OUTPUT} = \"{input}\"`"),
                    streams => format!("the streams are: {streams}"),
                },
            };
            Error::config(format!("no step produces the stream `{input}`")).hint(hint)
        } else if !seen.insert(input) {
            Error::config(format!("`{INPUT}` names `{input}` twice")).hint("remove one, or each row would come twice")
        } else {
            continue;
        };
        return Err(step.locate(error.option(INPUT)));
    }
    Ok(())
}

fn check_acyclic(job: &Job) -> Result<()> {
    let mut waiting: HashMap<&str, &Step> = job.transforms.iter().map(|step| (step.output.as_str(), step)).collect();
    loop {
        let is_ready = |step: &&Step| step.inputs.iter().all(|input| !waiting.contains_key(input.as_str()));
        let ready: Vec<&Step> = waiting.values().copied().filter(is_ready).collect();
        if ready.is_empty() {
            break;
        }
        for step in ready {
            waiting.remove(step.output.as_str());
        }
    }
    job.transforms.iter().find(|step| waiting.contains_key(step.output.as_str())).map_or(Ok(()), |step| {
        let circle = Error::config("this transform's input comes from a circle of transforms").option(INPUT);
        Err(step.locate(circle.hint("a transform cannot read its own output, even through others")))
    })
}
