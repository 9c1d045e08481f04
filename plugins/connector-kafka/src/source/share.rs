//! This process's part of the partitions, when several run one job.
//!
//! A partition is given up only in the `start` that follows the engine's commit, so its next owner finds the position
//! in the table. If the group loses patience first, the table's positions fence whichever of the two commits later.

use std::collections::BTreeSet;

use frazil_core::Result;

use super::cluster::Cluster;
use super::tally::Cursor;
use crate::librdkafka::Member;

pub struct Share {
    member: Member,
    group: String,
    topics: BTreeSet<String>,
    /// The names of this process's splits.
    ours: BTreeSet<String>,
    leads: bool,
}

impl Share {
    pub fn join(cluster: &Cluster, group: &str) -> Result<Self> {
        let member = Member::new(&cluster.properties.for_fetching("500"), group)?;
        Ok(Self { member, group: group.to_owned(), topics: BTreeSet::new(), ours: BTreeSet::new(), leads: false })
    }

    pub fn has_changed(&mut self) -> Result<bool> {
        self.member.has_offer()
    }

    /// Takes the group's latest word, and drops the cursors of the partitions that are others'.
    pub fn keep_ours(&mut self, cursors: &mut Vec<Cursor>) -> Result<()> {
        let (owned, all) = (self.member.accept()?.clone(), cursors.len());
        let topics: BTreeSet<_> = cursors.iter().map(|cursor| cursor.partition.topic.clone()).collect();
        if topics != self.topics {
            self.member.subscribe(topics.iter().map(String::as_str))?;
            self.topics = topics;
        }
        self.leads = cursors.first().is_some_and(|first| owned.contains(&first.partition.place()));
        cursors.retain(|cursor| owned.contains(&cursor.partition.place()));
        let ours: BTreeSet<_> = cursors.iter().map(|cursor| cursor.partition.split.name.clone()).collect();
        if ours != self.ours {
            log::info!("this process reads {} of {all} partitions in the group {}", ours.len(), self.group);
        }
        self.ours = ours;
        Ok(())
    }

    pub fn has(&self, split: &str) -> bool {
        self.ours.contains(split)
    }

    /// The owner of the first partition leads.
    pub fn leads(&self) -> bool {
        self.leads
    }
}
