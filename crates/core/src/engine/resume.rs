//! Where a job starts.
//!
//! Each source resumes at the lowest position that any of its targets holds, and a target that is further on is
//! spared what it has. So no order of crashes, rollbacks or edits to the list of sinks leaves a gap.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::Lineage;
use super::pipeline::{Pipeline, SourceNode, TransformNode};
use super::router::Admission;
use super::state_file::StateFile;
use super::target::{Prepared, Target, Tier, Track};
use super::{RunOptions, StartFrom};
use crate::{Error, ErrorKind, LedgerEntry, LedgerUpdate, Owner, Positions, Result, Sink, Source, SourceInfo, Split};

const SPLITS_SHOWN: usize = 6;

/// The commits that store the starting positions, and a line for each source that says where it starts and why.
pub struct Resumed {
    pub commits: Vec<Prepared>,
    pub lines: Vec<String>,
}

/// Finds each source's positions and opens the targets. Changes nothing unless every target agrees to the start.
pub fn resume(pipeline: &mut Pipeline<'_>, start_from: StartFrom, options: &RunOptions) -> Result<Resumed> {
    let one_commit = pipeline.is_one_commit();
    // A job that replaces a table records how far it read, so that a streaming job can go on from there.
    let stores = !pipeline.holds_rows && (!one_commit || pipeline.replaces_data());
    if stores && !one_commit {
        add_state_file(pipeline, options)?;
    }
    let Pipeline { sources, transforms, sinks, anchors, .. } = pipeline;
    let fixed = sinks.iter_mut().filter(|router| !router.on_demand).flat_map(|router| {
        let lineage = &router.lineage;
        router.targets.iter_mut().map(move |target| (target, lineage))
    });
    let anchors = anchors.iter_mut().filter(|(anchor, _)| anchor.info.stores_positions && !one_commit);
    let mut targets = Vec::new();
    for (target, lineage) in fixed.chain(anchors.map(|(anchor, lineage)| (anchor, &*lineage))) {
        if stores && target.info.stores_positions {
            target.tracks = tracks(lineage, sources, transforms, &BTreeMap::new());
            target.replace = one_commit || start_from == StartFrom::Reset;
            read_positions(target, sources, start_from)?;
        }
        targets.push(target);
    }

    let mut epochs = BTreeMap::new();
    let mut lines = Vec::new();
    for (index, node) in sources.iter_mut().enumerate() {
        let stored = targets.iter().filter_map(|target| target.ledger.get(&node.owner));
        let epoch = stored.map(|entry| entry.epoch).max().unwrap_or(0) + u64::from(start_from == StartFrom::Reset);
        targets.iter_mut().filter_map(|target| target.tracks.get_mut(&index)).for_each(|track| track.epoch = epoch);
        epochs.insert(index, epoch);
        let line = position_source(index, node, &targets).map_err(|error| node.step.locate(error))?;
        lines.push(format!("{} ({}) {line}", node.step.connector, node.info.subject));
    }

    let positions: BTreeMap<_, _> = sources.iter().map(|node| node.positions.clone()).enumerate().collect();
    // A reset deletes no rows, so it is no first start for a sink that stores no positions either.
    let is_reset = start_from == StartFrom::Reset && targets.iter().any(|target| target.knows_the_job());
    let resumed = is_reset || sources.iter().any(|node| node.resumed);
    let housekeeping = sources.iter().all(|node| !node.info.follows);
    let mut commits = Vec::new();
    for target in targets {
        target.open(one_commit, resumed && target.tracks.is_empty())?;
        target.housekeeping = housekeeping;
        let is_unplaced = |source: &usize| placed(target, *source, &sources[*source].info).is_none();
        let unplaced: Vec<_> = target.tracks.keys().copied().filter(is_unplaced).collect();
        for (source, track) in target.tracks.iter_mut().filter(|(source, _)| unplaced.contains(source)) {
            let starts = positions[source].iter().filter(|(_, at)| at.offset != 0);
            track.starts = starts.map(|(split, at)| (split.clone(), at.offset)).collect();
        }
        let is_settled = unplaced.is_empty() && target.adoptions.is_empty();
        if !one_commit && !is_settled {
            commits.push(target.prepare(target.updates(&positions), false)?);
        }
    }
    for router in sinks.iter_mut().filter(|router| router.on_demand) {
        let tracks = if stores { tracks(&router.lineage, sources, transforms, &epochs) } else { BTreeMap::new() };
        router.admission = Admission {
            tracks,
            resumed_at: positions.clone(),
            one_commit,
            resumed,
            housekeeping,
            reset: start_from == StartFrom::Reset || router.admission.reset,
        };
        (0..router.targets.len()).try_for_each(|index| router.admit(index))?;
    }
    Ok(Resumed { commits, lines })
}

/// Two pipelines that kept one source's positions in one target would each resume past the other's records.
pub fn claim_positions(pipeline: &Pipeline<'_>, claims: &mut BTreeSet<(Owner, [String; 3])>) -> Result<()> {
    for router in pipeline.sinks.iter().filter(|_| !pipeline.holds_rows && !pipeline.is_one_commit()) {
        let sources = router.lineage.sources.iter().map(|source| &pipeline.sources[*source]);
        for info in router.targets.iter().map(|target| &target.info).filter(|info| info.stores_positions) {
            for node in sources.clone().filter(|node| node.info.resumable) {
                let claim = [&node.info.subject, &info.target, &info.address].map(String::clone);
                if !claims.insert((node.owner.clone(), claim)) {
                    let what = format!("two sinks write {} to {}", node.info.subject, info.target);
                    return Err(router.step.locate(Error::config(what).hint("give one sink both inputs")));
                }
            }
        }
    }
    Ok(())
}

fn add_state_file(pipeline: &mut Pipeline<'_>, options: &RunOptions) -> Result<()> {
    let stores = |target: &Target| target.info.stores_positions;
    let tables = pipeline.sinks.iter().filter(|router| router.targets.iter().any(stores)).map(|router| &router.lineage);
    let anchors = pipeline.anchors.iter().filter(|(anchor, _)| stores(anchor)).map(|(_, lineage)| lineage);
    let mut homeless = Lineage::default();
    homeless.sources.extend((0..pipeline.sources.len()).filter(|index| pipeline.sources[*index].info.resumable));
    tables.chain(anchors).for_each(|served| homeless.sources.retain(|source| !served.sources.contains(source)));
    let Some(first) = homeless.sources.first() else { return Ok(()) };

    let mut names: Vec<_> =
        pipeline.targets().map(|target| format!("{} {}", target.info.target, target.info.address)).collect();
    names.sort();
    let identity = &pipeline.sources[*first].owner.identity;
    let file = StateFile::new(options.state_folder.as_deref(), identity, &names.join("\n"))?;
    let info = file.describe();
    pipeline.anchors.push((Target::new(Box::new(file), info, Tier::Anchor), homeless));
    Ok(())
}

fn tracks(
    lineage: &Lineage,
    sources: &[SourceNode<'_>],
    transforms: &[TransformNode<'_>],
    epochs: &BTreeMap<usize, u64>,
) -> BTreeMap<usize, Track> {
    let steps = lineage.transforms.iter().map(|index| transforms[*index].step);
    let text: String =
        steps.map(|step| serde_json::json!([step.connector.to_lowercase(), step.options]).to_string()).collect();
    // A query is padded to its place in a script, which changes with the lines above it.
    let text: String = text.replace("\\n", "").split_whitespace().collect();
    let transforms = (!text.is_empty()).then(|| format!("{:08x}", crc32fast::hash(text.as_bytes())));
    let track = |source: &usize| {
        let epoch = epochs.get(source).copied().unwrap_or_default();
        (
            *source,
            Track {
                owner: sources[*source].owner.clone(),
                epoch,
                transforms: transforms.clone(),
                starts: BTreeMap::new(),
                inherited_rows: false,
            },
        )
    };
    lineage.sources.iter().map(track).collect()
}

/// The target's entry for a source, unless it speaks only of splits that the source does not read.
fn overlapping<'t>(target: &'t Target, source: usize, info: &SourceInfo) -> Option<&'t LedgerEntry> {
    let known = |entry: &&LedgerEntry| info.splits.iter().any(|split| entry.positions.contains_key(&split.name));
    target.held(source).filter(|entry| info.splits.is_empty() || entry.positions.is_empty() || known(entry))
}

/// The entry that a source goes on from. One whose splits come and go may have lost all that it had.
fn placed<'t>(target: &'t Target, source: usize, info: &SourceInfo) -> Option<&'t LedgerEntry> {
    if info.splits_come_and_go { target.held(source) } else { overlapping(target, source, info) }
}

fn read_positions(target: &mut Target, sources: &[SourceNode<'_>], start_from: StartFrom) -> Result<()> {
    let name = target.info.target.clone();
    let stored = target.sink.stored().map_err(|error| error.context(&name))?;
    (target.ledger, target.lost) = (stored.ledger, stored.lost.is_some());
    if start_from == StartFrom::Reset && stored.has_rows {
        log::warn!("{name}: --reset deletes no rows, so rows that are appended will repeat those already there");
        target.tracks.values_mut().for_each(|track| track.inherited_rows = true);
    }
    if target.replace {
        return Ok(());
    }
    if let Some(cause) = stored.lost {
        return Err(Error::new(ErrorKind::Lost, format!("{name} cannot go on: {cause}"))
            .hint("`frazil run --reset` starts again from the start mode, and deletes no rows"));
    }
    if stored.rolled_back {
        log::warn!("{name} was rolled back; the records that it lost are read again");
    }
    for (index, track) in target.tracks.clone() {
        let info = &sources[index].info;
        if overlapping(target, index, info).is_none() {
            adopt(target, &track, &info.splits, sources, start_from)?;
        }
        match placed(target, index, info) {
            Some(entry) if entry.transforms != track.transforms && target.tier != Tier::Anchor => {
                log::warn!("{name}: the job's transforms have changed; the rows already there stay as they are");
            }
            None if stored.has_rows && !target.info.replaces_data && info.resumable => {
                log::warn!("{name} has rows but no positions of this job; what it has of {} may repeat", info.subject);
                target.tracks.entry(index).and_modify(|track| track.inherited_rows = true);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Takes over, or refuses to pass over, positions that another owner holds for the same splits.
fn adopt(
    target: &mut Target,
    track: &Track,
    splits: &[Split],
    sources: &[SourceNode<'_>],
    from: StartFrom,
) -> Result<()> {
    let shared = |entry: &LedgerEntry| -> Positions {
        let held = splits.iter().filter_map(|split| Some((split, entry.positions.get(&split.name)?)));
        held.filter(|(split, at)| !at.is_in_another_log(split.log_id.as_deref()))
            .map(|(split, at)| (split.name.clone(), at.clone()))
            .collect()
    };
    let is_stranger = |owner: &Owner| sources.iter().all(|node| node.owner != *owner);
    let mut others: Vec<_> =
        target.ledger.entries().filter(|(owner, entry)| is_stranger(owner) && !shared(entry).is_empty()).collect();
    // The same identity under another source name is this job, from before it gained or lost a source.
    let renamed = others.iter().any(|(owner, _)| owner.identity == track.owner.identity);
    others.retain(|(owner, _)| !renamed || owner.identity == track.owner.identity);

    let (owner, entry) = match (others.as_slice(), from) {
        ([], _) | (_, StartFrom::Apart) => return Ok(()),
        ([only], _) if renamed || from == StartFrom::Adopt => *only,
        (several, _) => {
            let names: Vec<_> = several.iter().map(|(owner, _)| format!("`{}`", owner.identity)).collect();
            let (target, names, ours) = (&target.info.target, names.join(" and "), &track.owner.identity);
            let adopt =
                if several.len() == 1 { "run with --adopt-positions" } else { "give this job one of those identities" };
            return Err(Error::config(format!(
                "{target} holds positions for this source under the identity {names}, not `{ours}`"
            ))
            .hint(format!(
                "if this is the same job, {adopt}; to read the source a second time, run with --start-apart. \
                     A job's identity is its consumer group, or else its name"
            )));
        }
    };
    log::info!("{}: job `{}` adopts the positions of `{}`", target.info.target, track.owner.identity, owner.identity);
    let positions = shared(entry);
    let kept = LedgerEntry { positions: Positions::new(), ..entry.clone() };
    let release = LedgerUpdate {
        released: positions.keys().cloned().collect(),
        ..LedgerUpdate::new(owner.clone(), Some(entry.clone()), kept)
    };
    let ours = target.ledger.get(&track.owner).cloned().unwrap_or_default();
    let taken = LedgerEntry { epoch: ours.epoch.max(entry.epoch), positions, ..entry.clone() };
    let adoption = [release, LedgerUpdate::new(track.owner.clone(), Some(ours), taken)];
    target.ledger = target.ledger.advanced(&adoption)?;
    target.adoptions.extend(adoption);
    Ok(())
}

/// Starts the source, and says where.
fn position_source(index: usize, node: &mut SourceNode<'_>, targets: &[&mut Target]) -> Result<String> {
    let holders = targets.iter().filter(|target| target.tracks.contains_key(&index));
    let held: Vec<_> =
        holders.clone().filter_map(|target| Some((target, placed(target, index, &node.info)?))).collect();
    // A target whose positions a reset outdated follows the others; one that has none needs the start mode.
    let outdated = |target: &Target| target.ledger.get(&node.owner).is_some() && target.held(index).is_none();
    // Offsets beside a cursor count from the job's first start, so a second start would number the records anew.
    let counted =
        held.iter().flat_map(|(_, entry)| entry.positions.values()).any(|at| at.cursor.is_some() && at.offset > 0);
    let follows = |target: &Target| outdated(target) || (counted && target.tier == Tier::DeadLetters);
    let newcomer = holders.into_iter().any(|target| placed(target, index, &node.info).is_none() && !follows(target));
    if newcomer && counted && node.info.resumable {
        return Err(Error::config("a sink cannot be added to a job that has already read from this source")
            .hint("give the new sink a job of its own, or run with --reset"));
    }
    node.resumed = !held.is_empty() && node.info.resumable;

    let mut candidates: Vec<_> =
        held.iter().filter(|_| node.resumed).map(|(_, entry)| entry.positions.clone()).collect();
    let mut reason = String::new();
    if !node.resumed || newcomer {
        let start = node.source.initial_positions()?;
        candidates.push(start.positions);
        reason = start.reason;
    }
    node.positions = lowest(candidates, &node.info.splits);
    node.source.start(&node.positions)?;
    node.info.follows = node.source.try_describe::<SourceInfo>()?.follows;

    let at = list(&node.positions);
    let identity = &node.owner.identity;
    let was_reset =
        targets.iter().any(|target| target.replace && target.tracks.get(&index).is_some_and(|track| track.epoch > 0));
    Ok(match held.first().filter(|_| node.resumed).map(|(target, _)| &target.info.target) {
        Some(target) if newcomer => format!("starts{at}: a new target needs {reason}; {target} is spared what it has"),
        Some(target) => format!("resumes{at}: stored in {target} for job `{identity}`"),
        None if was_reset => format!("starts{at}: {reason}, as job `{identity}` is reset"),
        None if targets
            .iter()
            .any(|target| target.held(index).is_none() && target.tracks.contains_key(&index) && !target.replace) =>
        {
            format!("starts{at}: {reason}, as no positions are stored for job `{identity}`")
        }
        None => format!("starts{at}: {reason}; this job does not resume"),
    })
}

/// A split that any candidate lacks is left out, so that it is read from its beginning.
fn lowest(candidates: Vec<Positions>, splits: &[Split]) -> Positions {
    let by_name: BTreeMap<_, _> = splits.iter().map(|split| (&split.name, split)).collect();
    let names =
        candidates.iter().flat_map(Positions::keys).filter(|name| splits.is_empty() || by_name.contains_key(name));
    let pick = |name: &String| {
        let all = candidates.iter().map(|positions| positions.get(name));
        // A position in a log that has since been recreated must reach the source, which refuses it.
        let stale = all
            .clone()
            .flatten()
            .find(|at| by_name.get(name).is_some_and(|split| at.is_in_another_log(split.log_id.as_deref())));
        let position = stale.or_else(|| all.min_by_key(|at| at.map(|at| at.offset))?)?;
        Some((name.clone(), position.clone()))
    };
    names.filter_map(pick).collect()
}

fn list(positions: &Positions) -> String {
    let mut shown: Vec<_> =
        positions.iter().take(SPLITS_SHOWN).map(|(split, at)| format!("{split}@{}", at.offset)).collect();
    shown.extend((positions.len() > SPLITS_SHOWN).then(|| format!("and {} more", positions.len() - SPLITS_SHOWN)));
    if shown.is_empty() { String::new() } else { format!(" at {}", shown.join(", ")) }
}
