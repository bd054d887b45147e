//! Each instant of each schedule ran as exactly one message.

use std::collections::{BTreeMap, BTreeSet};

use tidemill_queue_db::Status;

use super::{Evidence, Report};
use crate::journal::Event;
use crate::nodes::scheduler::{PERIOD, SCOPE};

pub(super) fn check(evidence: &Evidence, report: &mut Report) {
    for (name, &first) in &evidence.first_fires {
        let mut ran: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (_, event) in evidence.accounts.iter().flat_map(|(_, events)| events) {
            if let Event::Fired { job, instant, message } = event
                && job == name
            {
                ran.entry(*instant).or_default().insert(*message);
            }
        }

        let last = ran.keys().copied().fold(evidence.fires_until, i64::max);
        let owed: Vec<_> = (first..=last).step_by(PERIOD.as_micros() as usize).collect();
        for instant in &owed {
            let messages = ran.get(instant);
            let describe = || format!("{name} at {instant} ran as {messages:?}");
            report.check("no fire is lost or doubled", messages.is_some_and(|it| it.len() == 1), describe);
        }

        let queue = format!("job:{SCOPE}/{name}");
        let stored: Vec<_> = evidence.records.iter().filter(|record| record.queue == queue).collect();
        let completed = stored.iter().filter(|record| record.status == Status::Completed).count();
        let counts = [stored.len(), completed, ran.len()];
        let describe = || format!("{name} owed {}; stored, completed and run were {counts:?}", owed.len());
        report.check("a job has one completed message a fire", counts == [owed.len(); 3], describe);
    }
}
